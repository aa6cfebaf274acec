//! The QuorateUpgrade resource. Doc comments on fields are the text of `kubectl explain`.

#![allow(clippy::doc_markdown, reason = "backticks would show in kubectl explain")]

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube_core::CustomResourceExt;
use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::condition::Conditions;
use crate::control_plane::{LabelSelector, VERSION, Validation, finished};
use crate::meta::Object;

/// A QuorateUpgrade in the shape of the other views.
pub type Upgrade = Object<QuorateUpgradeSpec, QuorateUpgradeStatus>;

/// Which clusters go to which version, and how many at a time.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "controlplane.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "QuorateUpgrade",
    namespaced,
    shortname = "qup",
    category = "cluster-api",
    status = "QuorateUpgradeStatus",
    doc = "QuorateUpgrade takes clusters to a Kubernetes version: minor by minor, the control plane first and then each worker group, with validation before every step.",
    crates(kube_core = "::kube_core")
)]
#[serde(rename_all = "camelCase")]
pub struct QuorateUpgradeSpec {
    /// The Clusters of this namespace to upgrade. {} is all of them.
    pub cluster_selector: LabelSelector,
    /// The versions to go through, lowest first and with no minor left out. The last is the target. A cluster skips
    /// those that it has passed.
    #[schemars(length(min = 1, max = 32))]
    pub path: Vec<PathEntry>,
    /// How many clusters are under way at one time. One that has failed keeps its place.
    #[serde(default = "number::<1>", deserialize_with = "crate::number::required")]
    #[schemars(with = "i32", range(min = 1))]
    pub max_concurrent: u32,
    /// No further cluster is started while this many have failed or timed out.
    #[serde(default = "number::<1>", deserialize_with = "crate::number::required")]
    #[schemars(with = "i32", range(min = 1))]
    pub max_failed: u32,
    /// Clusters that must finish before any other starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
    /// While true, no version is written and no healthy worker is let go. A control plane that is rolling finishes, and
    /// so does all that a topology's version has set off.
    #[serde(default)]
    pub paused: bool,
    /// Lets workers stay behind, up to the three minors that the kubelet skew policy allows, and so be replaced less
    /// often.
    #[serde(default)]
    pub skip_worker_minors: bool,
    /// A cluster has failed if one roll of its control plane, or the wait for one worker, lasts longer than this.
    #[serde(default = "number::<3600>", deserialize_with = "crate::number::required")]
    #[schemars(with = "i32", range(min = 1))]
    pub roll_timeout_seconds: u32,
    /// The check before each step, between a MachineDeployment's Machines, and at the end.
    #[serde(default)]
    pub validation: Validation,
}

fn number<const N: u32>() -> u32 {
    N
}

/// One version on the way. In a template's name, {{ .cluster.name }} stands for the Cluster's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PathEntry {
    /// A Kubernetes version, such as v1.34.3.
    #[schemars(length(max = 256), pattern(VERSION))]
    pub version: String,
    /// The machine template that the control plane gets with this version, of the kind that it has now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control_plane_template: Option<String>,
    /// The machine template that each MachineDeployment gets with this version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker_template: Option<String>,
    /// Machine templates for single MachineDeployments, by name, with or without the Cluster's name in front.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub group_templates: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Canary {
    /// Which of the selected Clusters go first.
    pub cluster_selector: LabelSelector,
    /// How long each must go on passing validation at the target.
    #[serde(default, deserialize_with = "crate::number::required")]
    #[schemars(with = "i32", range(min = 0))]
    pub soak_seconds: u32,
}

/// Progress is read from the clusters. If this is lost, timeouts and soaks start again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QuorateUpgradeStatus {
    /// Complete says how far it is and what the clusters that have not started wait for. SpecValid says whether it
    /// can be carried out.
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Conditions,
    /// The last version of the path.
    pub target: String,
    /// How many clusters are at the target.
    #[serde(deserialize_with = "crate::number::required")]
    #[schemars(with = "i32")]
    pub done: usize,
    /// How many are under way and have not failed.
    #[serde(deserialize_with = "crate::number::required")]
    #[schemars(with = "i32")]
    pub in_progress: usize,
    /// How many have not started.
    #[serde(deserialize_with = "crate::number::required")]
    #[schemars(with = "i32")]
    pub waiting: usize,
    /// How many have failed, timed out or been set back.
    #[serde(deserialize_with = "crate::number::required")]
    #[schemars(with = "i32")]
    pub failed: usize,
    /// The clusters that have started and are not done.
    pub clusters: Vec<Progress>,
    /// Eight characters for each cluster that has been done, so that one which is set back is not upgraded again.
    pub finished: String,
}

/// One cluster that is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    /// The Cluster's name.
    pub name: String,
    /// A cluster that has Failed goes on if it recovers. One that was SetBack is left alone.
    pub phase: Phase,
    /// What it waits for.
    pub stage: String,
    /// Why it still does.
    #[serde(default)]
    pub message: String,
    /// When that stage began.
    #[serde(deserialize_with = "crate::time::required")]
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub since: Timestamp,
    /// The version that each part of the cluster was last given, or had when its turn came; the most recent last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub written: Vec<Written>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    InProgress,
    Failed,
    SetBack,
}

/// A version that was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Written {
    /// The cluster's topology, its control plane or a worker group.
    pub part: String,
    /// The version.
    pub version: String,
}

/// The CRD, as shipped.
pub fn crd() -> Value {
    let column = |name: &str, kind: &str, path: &str| json!({"name": name, "type": kind, "jsonPath": path});
    let complete = |field: &str| format!(".status.conditions[?(@.type==\"Complete\")].{field}");
    let columns = json!([
        column("Target", "string", ".status.target"),
        column("Done", "integer", ".status.done"),
        column("In-progress", "integer", ".status.inProgress"),
        column("Waiting", "integer", ".status.waiting"),
        column("Failed", "integer", ".status.failed"),
        column("State", "string", &complete("reason")),
        column("Age", "date", ".metadata.creationTimestamp"),
        {"name": "Message", "type": "string", "priority": 1, "jsonPath": complete("message")},
    ]);
    let additions = [
        ("/spec/versions/0", "additionalPrinterColumns", columns),
        // No Cluster owns it, so clusterctl move must be told to take it along.
        ("/metadata/labels", "clusterctl.cluster.x-k8s.io/move", json!("")),
    ];
    finished(json!(QuorateUpgrade::crd()), additions)
}
