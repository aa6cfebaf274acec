//! The QuorateRestore resource. Doc comments on fields are the text of `kubectl explain`.

#![allow(clippy::doc_markdown, reason = "backticks would show in kubectl explain")]

use std::collections::BTreeMap;

use kube_core::CustomResourceExt;
use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::condition::{Conditions, Status};
use crate::control_plane::{finished, unobserved_status};
use crate::meta::{Object, Owner};
use crate::{named_enum, names};

/// A QuorateRestore as an [`Object`], like the other objects that Quorate reads.
pub type Restore = Object<QuorateRestoreSpec, QuorateRestoreStatus>;

pub const KIND: &str = "QuorateRestore";
/// While a restore has paused a control plane, the value of its annotation `cluster.x-k8s.io/paused` is this and the restore's name.
pub const PAUSED_BY: &str = "QuorateRestore/";

/// What to restore, and which Machines may be deleted for it. Only hostsOff can be changed.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "controlplane.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "QuorateRestore",
    namespaced,
    shortname = "qrs",
    category = "cluster-api",
    status = "QuorateRestoreStatus",
    doc = "QuorateRestore is one restore of one cluster's etcd. It deletes every control-plane Machine. Create it with: quorate restore",
    crates(kube_core = "::kube_core")
)]
#[serde(rename_all = "camelCase")]
pub struct QuorateRestoreSpec {
    /// The Cluster, in this namespace.
    #[schemars(length(min = 1, max = 63))]
    pub cluster_name: String,
    /// Survivor is the etcd member that has the newest data. Backup and File are a snapshot that quorate restore has put into the
    /// policy's bucket.
    pub source: Source,
    /// The control-plane Machines that may be deleted. If the cluster has any other, the restore is refused. So an old
    /// QuorateRestore that is applied again does nothing.
    #[serde(default)]
    #[schemars(length(max = 64), inner(length(max = 253)))]
    pub machines: Vec<String>,
    /// The Machine whose member is the source, for when the controller cannot reach the members to choose and check one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub survivor: Option<String>,
    /// The QuorateBackupPolicy whose bucket holds the snapshot, and takes the new Machine's report if that fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<PolicyName>,
    /// Allows the restore of a cluster that has quorum. A backup is then taken first.
    #[serde(default)]
    pub rollback: bool,
    /// Where the first new Machine goes. By default, that is the failure domain of a survivor.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 256))]
    pub failure_domain: Option<String>,
    /// The Machines whose hosts a person has switched off for good, because their provider cannot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 253)))]
    pub hosts_off: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Source {
    #[default]
    Survivor,
    Backup,
    File,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyName {
    /// The policy's namespace.
    #[schemars(length(min = 1, max = 63))]
    pub namespace: String,
    /// The policy's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

/// How far the restore has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QuorateRestoreStatus {
    /// Complete has the present stage as its reason. SourceVerified, Serving and OldNodesDeleted turn True on the way. Ready,
    /// Reconciling and Stalled sum it up.
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Conditions,
    /// The metadata.generation that this status was computed for, or -1 until Quorate has seen the object.
    #[serde(deserialize_with = "crate::number::observed_generation", skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The old Machines that are kept until the restored cluster serves, the one with the newest data first. They are too few for quorum.
    pub survivors: Vec<String>,
    /// The backup that was taken before a rollback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub safety_backup: Option<String>,
    /// Worker Machines whose Node is not in the restored data. Restart their kubelet, or delete them.
    pub unknown_workers: Vec<String>,
    /// Workers' Nodes in the restored data whose Machine does not exist. Delete each once you know that its host is gone.
    pub nodes_without_machine: Vec<String>,
}

named_enum! {
    /// The reason of the condition `Complete`, in order.
    pub enum Stage {
        Preparing, BackingUp, StoppingOldHosts, StartingSeed, DeletingSurvivors, Resuming, ComparingMembers, Complete,
        HostsNotStopped, SeedFailed, Refused, Superseded, MembersDiffer,
    }
}

named_enum! {
    /// The conditions that turn True once, and stay so.
    pub enum Milestone { SourceVerified, Serving, OldNodesDeleted }
}

impl Stage {
    /// Whether the restore takes no further step.
    pub fn is_final(self) -> bool {
        matches!(self, Stage::Complete | Stage::Refused | Stage::Superseded | Stage::MembersDiffer)
    }

    /// Whether a person has to act. A restore that is not final still goes on by itself if the cause goes away.
    pub fn is_failure(self) -> bool {
        self > Stage::Complete
    }
}

impl QuorateRestoreStatus {
    pub const COMPLETE: &str = "Complete";

    /// `None` until the controller has seen the restore.
    pub fn stage(&self) -> Option<Stage> {
        Stage::parse(&self.conditions.get(Self::COMPLETE)?.reason)
    }

    pub fn message(&self) -> &str {
        self.conditions.get(Self::COMPLETE).map_or("", |complete| &complete.message)
    }

    pub fn has_reached(&self, milestone: Milestone) -> bool {
        self.conditions.status(milestone.as_str()) == Status::True
    }

    pub fn has_ended(&self) -> bool {
        self.stage().is_some_and(Stage::is_final)
    }
}

impl Restore {
    pub fn as_owner(&self) -> Owner {
        self.metadata.as_owner(names::CONTROL_PLANE_API_VERSION, KIND)
    }

    /// The value of the annotations that it adds to other objects, by which it knows them for its own.
    pub fn signature(&self) -> String {
        format!("{PAUSED_BY}{}", self.metadata.name)
    }

    /// The Secret in which `quorate restore` describes the snapshot that it has put into the bucket.
    pub fn source_secret_name(&self) -> String {
        format!("{}-source", self.metadata.name)
    }
}

/// What a direct connection to the etcd member on one host shows. It needs neither quorum nor an API server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemberState {
    Serving {
        revision: i64,
        applied_index: u64,
        voters: usize,
        has_leader: bool,
    },
    /// It answers, but is no source for a snapshot. The text says why.
    Unfit(&'static str),
    /// Its port is open, and it does not answer. That is what etcd does after a restart, until it has quorum.
    Restarted,
    Unreachable,
}

impl MemberState {
    pub fn has_leader(&self) -> bool {
        matches!(self, MemberState::Serving { has_leader: true, .. })
    }
}

/// By the name of the member's Machine.
pub type MemberStates = BTreeMap<String, MemberState>;

/// Whether a cluster's API can read from etcd.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApiState {
    /// `identity` is the UID of the namespace `kube-system`.
    Serving { identity: String },
    /// Nothing answers, or an API server answers that it has failed. The text says which.
    Down(String),
    /// A proxy, a certificate or our credentials are at fault, so the cluster may well be serving others.
    Unclear(String),
}

/// What a restore needs to know of a Node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeSummary {
    pub name: String,
    pub uid: String,
    pub is_control_plane: bool,
    /// The Machine that Cluster API has tied it to.
    pub machine: Option<String>,
}

/// The CRD, as shipped.
pub fn crd() -> Value {
    let complete = |field: &str| format!(".status.conditions[?(@.type==\"Complete\")].{field}");
    let columns = json!([
        {"name": "Cluster", "type": "string", "jsonPath": ".spec.clusterName"},
        {"name": "Source", "type": "string", "jsonPath": ".spec.source"},
        {"name": "Stage", "type": "string", "jsonPath": complete("reason")},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Message", "type": "string", "priority": 1, "jsonPath": complete("message")},
    ]);
    let unchanged = ["clusterName", "source", "machines", "survivor", "policy", "rollback", "failureDomain"].map(|field| {
        let rule = format!("has(self.{field}) == has(oldSelf.{field}) && (!has(self.{field}) || self.{field} == oldSelf.{field})");
        json!({"fieldPath": format!(".{field}"), "rule": rule, "message": "cannot be changed: run quorate restore again"})
    });
    let schema = "/spec/versions/0/schema/openAPIV3Schema";
    // The name becomes a label's value.
    let short_name =
        json!([{"rule": "size(self.metadata.name) <= 63", "message": "the name must be at most 63 characters"}]);
    let additions = [
        ("/spec/versions/0", "additionalPrinterColumns", columns),
        unobserved_status(),
        (schema, "x-kubernetes-validations", short_name),
        (&format!("{schema}/properties/spec"), "x-kubernetes-validations", json!(unchanged)),
    ];
    finished(json!(QuorateRestore::crd()), additions)
}
