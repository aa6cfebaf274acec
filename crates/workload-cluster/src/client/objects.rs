//! The paths of the objects that are both read and written.

use quorate_api::addons::Addon;
use quorate_transport::Call;

pub(crate) const KUBEADM_CONFIG_PATH: &str = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";
pub(crate) const CLUSTER_CONFIGURATION_KEY: &str = "ClusterConfiguration";

/// A request for the add-on's object, and the JSON pointer to the content that Quorate manages.
pub(crate) fn addon_location(addon: Addon) -> (Call, &'static str) {
    let (path, content) = match addon {
        Addon::KubeProxy => ("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy", "/spec/template/spec"),
        Addon::CoreDns => ("/apis/apps/v1/namespaces/kube-system/deployments/coredns", "/spec/template/spec"),
        Addon::Corefile => ("/api/v1/namespaces/kube-system/configmaps/coredns", "/data"),
    };
    (Call::to(path), content)
}
