//! The manifests of a lab cluster.

use std::fmt;

use anyhow::{Result, ensure};

use crate::programs::parse_version;

/// A Cluster, LabCluster, LabMachineTemplate and QuorateControlPlane of one name. `to_string` gives their YAML.
#[derive(Clone, Debug)]
pub struct ClusterManifest {
    name: String,
    replicas: u32,
    version: String,
    node_name_prefix: Option<String>,
}

impl ClusterManifest {
    pub fn new(name: &str, replicas: u32, version: &str) -> Result<Self> {
        let is_label = name.len() <= 63
            && name.split('-').all(|part| part.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit()))
            && !name.is_empty()
            && name.trim_matches('-') == name;
        ensure!(
            is_label,
            "NAME: {name:?} is no cluster name; use up to 63 lower-case letters, digits and inner dashes"
        );
        ensure!(replicas % 2 == 1, "--replicas: etcd needs an odd number, such as 1, 3 or 5, not {replicas}");
        ensure!(parse_version(version).is_some(), "--version: {version:?} is no version; write one like v1.34.3");
        Ok(Self { name: name.into(), replicas, version: version.into(), node_name_prefix: None })
    }

    /// Names each Node, and so each etcd member, `prefix` followed by its Machine's name.
    #[must_use]
    pub fn with_node_name_prefix(mut self, prefix: &str) -> Self {
        self.node_name_prefix = Some(prefix.into());
        self
    }
}

impl fmt::Display for ClusterManifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, replicas, version, node_name_prefix } = self;
        // YAML would read these names as numbers, booleans or null.
        let ambiguous = name.starts_with(|it: char| it.is_ascii_digit())
            || ["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&name.as_str());
        let name = if ambiguous { format!("{name:?}") } else { name.clone() };
        let machine = node_name_prefix.as_ref().map_or("{}".into(), |it| format!("{{nodeNamePrefix: {it:?}}}"));
        write!(
            f,
            "\
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: {name}
  namespace: default
  labels:
    cluster.x-k8s.io/cluster-name: {name}
spec:
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: QuorateControlPlane
    name: {name}
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: LabCluster
    name: {name}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LabCluster
metadata:
  name: {name}
  namespace: default
spec: {{}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: LabMachineTemplate
metadata:
  name: {name}
  namespace: default
spec:
  template:
    spec: {machine}
---
apiVersion: controlplane.cluster.x-k8s.io/v1alpha1
kind: QuorateControlPlane
metadata:
  name: {name}
  namespace: default
spec:
  replicas: {replicas}
  version: {version}
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: LabMachineTemplate
        name: {name}
  kubeadmConfigSpec:
    clusterConfiguration:
      apiServer:
        certSANs: [localhost]
"
        )
    }
}
