//! The add-ons and role bindings that kubeadm installs in a workload cluster, and that the control-plane provider must
//! keep up to date.

use std::fmt;

use serde_json::Value;

/// An object in `kube-system`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Addon {
    KubeProxy,
    CoreDns,
    Corefile,
}

impl fmt::Display for Addon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Addon::KubeProxy => "DaemonSet kube-system/kube-proxy",
            Addon::CoreDns => "Deployment kube-system/coredns",
            Addon::Corefile => "ConfigMap kube-system/coredns",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AddonState {
    Absent,
    /// It could not be read; the text says why.
    Unread(String),
    Found {
        resource_version: String,
        /// A pod template's spec, or a ConfigMap's data.
        content: Value,
    },
}

/// A `ClusterRoleBinding` that newer kubeadm relies on, and makes only in `init` and `upgrade`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RoleBinding {
    pub name: &'static str,
    pub role: &'static str,
    /// The subject's kind and name.
    pub subject: (&'static str, &'static str),
}

impl RoleBinding {
    pub const OF_KUBEADM: [RoleBinding; 2] = [
        RoleBinding {
            name: "kubeadm:cluster-admins",
            role: "cluster-admin",
            subject: ("Group", "kubeadm:cluster-admins"),
        },
        RoleBinding {
            name: "kubeadm:apiserver-kubelet-client",
            role: "system:kubelet-api-admin",
            subject: ("User", "kube-apiserver-kubelet-client"),
        },
    ];
}
