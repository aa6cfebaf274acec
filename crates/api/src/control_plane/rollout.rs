use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::spec::is_default;
use super::{Validation, Window};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.progressDeadlineSeconds) || self.?soakSeconds.orValue(0) < self.progressDeadlineSeconds",
    "fieldPath": ".soakSeconds",
    "message": "must be below progressDeadlineSeconds, or every rollout would miss its deadline",
}]))]
pub struct Rollout {
    /// Once this time has passed, every Machine created before it is replaced. RFC 3339, such as
    /// 2027-01-31T22:00:00Z.
    #[serde(default, deserialize_with = "crate::time::optional", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub after: Option<Timestamp>,
    /// Replaces Machines ahead of an event.
    #[serde(default, skip_serializing_if = "is_default")]
    pub before: RolloutBefore,
    /// The order in which Machines come and go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
    /// If set, each replacement waits until the whole cluster's Nodes and critical pods are healthy. Failures within a
    /// worker group do not count. {} gives the defaults. Remediation never waits for validation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation: Option<Validation>,
    /// Finishes the replacement under way and starts no other. Unlike the Cluster's spec.paused, it does not stop
    /// remediation. `quorate rollout pause` also sets an annotation with the same effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: bool,
    /// If set, a replacement starts only within one of these weekly maintenance windows. Remediation never waits for a
    /// window.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 32))]
    pub windows: Vec<Window>,
    /// How long a new Machine must have stayed healthy before the rollout takes its next step.
    #[serde(default, deserialize_with = "crate::number::optional", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub soak_seconds: Option<i32>,
    /// Further static pods in kube-system that must be Ready on every Machine that stays, such as kube-vip. Give the
    /// name in the pod's manifest, without the Node's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(min = 1, max = 63), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")))]
    pub required_static_pods: Vec<String>,
    /// After this long without progress, the condition Progressing turns False. The rollout still goes on if it can.
    #[serde(default, deserialize_with = "crate::number::optional", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub progress_deadline_seconds: Option<i32>,
    /// Replaces Machines until they are spread evenly over the failure domains.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rebalance: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutBefore {
    /// Replaces a Machine whose certificates expire within this many days. At least 7.
    #[serde(default, deserialize_with = "crate::number::optional", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 7))]
    pub certificates_expiry_days: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Strategy {
    /// RollingUpdate, the only strategy and the default.
    #[serde(default, rename = "type")]
    pub kind: StrategyKind,
    /// The settings of a rolling update.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rolling_update: RollingUpdate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum StrategyKind {
    #[default]
    RollingUpdate,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RollingUpdate {
    /// 1, the default, adds a new Machine before it removes an old one. 0 removes first, for when there is no spare
    /// host; it needs at least 3 replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_surge: Option<MaxSurge>,
}

/// KubeadmControlPlane takes a number or a string here.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum MaxSurge {
    Number(i64),
    Text(String),
}

impl JsonSchema for MaxSurge {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "MaxSurge".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({
            "x-kubernetes-int-or-string": true,
            "x-kubernetes-validations": [{
                "rule": "type(self) == int ? self == 0 || self == 1 : self == '0' || self == '1'",
                "message": "must be 0 or 1",
            }],
        })
    }
}
