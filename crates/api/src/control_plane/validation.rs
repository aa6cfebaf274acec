use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Validation {
    /// How many consecutive checks must find no blocking failure. A failure between two checks also restarts the count.
    #[serde(deserialize_with = "crate::number::required")]
    #[schemars(with = "i32", range(min = 1, max = 1000))]
    pub success_count: u32,
    /// The time between two checks.
    #[serde(deserialize_with = "crate::number::required")]
    #[schemars(with = "i32", range(min = 1, max = 3600))]
    pub interval_seconds: u32,
    /// After this long the condition reports that validation has timed out. The rollout still continues if the cluster
    /// recovers.
    #[serde(deserialize_with = "crate::number::required")]
    #[schemars(with = "i32", range(min = 1))]
    pub timeout_seconds: u32,
    /// Pods that do not fail validation when they are unhealthy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub ignore: Vec<PodSelector>,
}

impl Default for Validation {
    fn default() -> Validation {
        Validation { success_count: 2, interval_seconds: 10, timeout_seconds: 900, ignore: Vec::new() }
    }
}

/// Selects the pods that match every field that is set. At least one field must be set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1))]
pub struct PodSelector {
    /// The pod's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub namespace: Option<String>,
    #[serde(flatten)]
    pub labels: LabelSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that the object must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("minProperties" = 1))]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that the object's labels must meet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 64))]
    pub match_expressions: Vec<LabelTest>,
}

/// A test on one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct LabelTest {
    /// The label's key.
    pub key: String,
    /// As in any label selector.
    pub operator: LabelOperator,
    /// The values for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum LabelOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl PodSelector {
    pub fn matches(&self, namespace: &str, labels: &BTreeMap<String, String>) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace) && self.labels.matches(labels)
    }
}

impl LabelSelector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let holds = |test: &LabelTest| {
            let value = labels.get(&test.key);
            let is_listed = value.is_some_and(|value| test.values.contains(value));
            match test.operator {
                LabelOperator::In => is_listed,
                LabelOperator::NotIn => !is_listed,
                LabelOperator::Exists => value.is_some(),
                LabelOperator::DoesNotExist => value.is_none(),
            }
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }
}
