use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::spec::is_default;
use super::{DeletionTimeouts, EtcdSettings, MachineNaming, Remediation, Rollout, Taint};
use crate::cluster_api::TemplateMeta;
use crate::kubeadm::KubeadmConfigSpec;

/// The control plane of a ClusterClass.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "controlplane.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "QuorateControlPlaneTemplate",
    namespaced,
    category = "cluster-api",
    doc = "QuorateControlPlaneTemplate is what a ClusterClass makes its QuorateControlPlanes from.",
    crates(kube_core = "::kube_core")
)]
pub struct QuorateControlPlaneTemplateSpec {
    /// The QuorateControlPlane to make.
    pub template: TemplateBody,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TemplateBody {
    /// Labels and annotations for the QuorateControlPlane.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: TemplateMeta,
    /// Its spec, without the replicas, version, infrastructureRef and readinessGates that the topology sets.
    /// Immutable: to change it, make another template and name that in the ClusterClass.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spec: TemplateSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateSpec {
    /// What each Machine is made from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine_template: TemplateMachine,
    /// How kubeadm sets up each Machine. A misspelt field is refused.
    #[serde(default, skip_serializing_if = "KubeadmConfigSpec::is_empty")]
    pub kubeadm_config_spec: KubeadmConfigSpec,
    /// When and how Machines are replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Rollout,
    /// Limits on replacing Machines that a MachineHealthCheck finds unhealthy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remediation: Remediation,
    /// How new Machines, their InfraMachines and their KubeadmConfigs are named.
    #[serde(default, skip_serializing_if = "is_default")]
    pub machine_naming: MachineNaming,
    /// Automatic maintenance of etcd.
    #[serde(default, skip_serializing_if = "is_default")]
    pub etcd: EtcdSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMachine {
    /// Labels and annotations for each Machine, its InfraMachine and its KubeadmConfig.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: TemplateMeta,
    /// The settings of each Machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub spec: TemplateMachineSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMachineSpec {
    /// Taints that Cluster API puts on each Machine's Node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"]))]
    pub taints: Vec<Taint>,
    /// How long Cluster API waits at each stage of deleting a Machine.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion: DeletionTimeouts,
}
