//! kube-proxy, CoreDNS and kubeadm's role bindings.

use quorate_api::addons::{Addon, AddonState, RoleBinding};
use quorate_transport::{Call, CallError};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::api::Api;
use super::limits;

const RBAC: &str = "rbac.authorization.k8s.io";

/// The object, and the path of the part that matters.
fn place(addon: Addon) -> (Call, &'static str) {
    let (path, content) = match addon {
        Addon::KubeProxy => ("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy", "/spec/template/spec"),
        Addon::CoreDns => ("/apis/apps/v1/namespaces/kube-system/deployments/coredns", "/spec/template/spec"),
        Addon::Corefile => ("/api/v1/namespaces/kube-system/configmaps/coredns", "/data"),
    };
    (Call::to(path), content)
}

pub(super) async fn read(api: &Api, addon: Addon) -> (Addon, AddonState) {
    let (call, content) = place(addon);
    let state = match api.read::<Value>(call.reply_at_most(limits::ADDON_BYTES)).await {
        Ok(mut object) => AddonState::Found {
            resource_version: object
                .pointer("/metadata/resourceVersion")
                .and_then(Value::as_str)
                .unwrap_or_default()
                .to_owned(),
            content: object.pointer_mut(content).map(Value::take).unwrap_or_default(),
        },
        Err(error) if error.code() == Some(404) => AddonState::Absent,
        Err(error) => AddonState::Unread(error.to_string()),
    };
    (addon, state)
}

pub(super) async fn patch(api: &Api, addon: Addon, resource_version: &str, content: &Value) -> Result<(), CallError> {
    let metadata = json!({"resourceVersion": resource_version});
    let patch = match addon {
        Addon::Corefile => json!({"metadata": metadata, "data": content}),
        Addon::KubeProxy | Addon::CoreDns => json!({"metadata": metadata, "spec": {"template": {"spec": content}}}),
    };
    api.write(place(addon).0.merge(&patch)).await
}

pub(super) async fn ensure_binding(api: &Api, binding: &RoleBinding) -> Result<(), CallError> {
    let bindings = || Call::to("/apis").at(RBAC).at("v1").at("clusterrolebindings");
    match api.read::<IgnoredAny>(bindings().at(binding.name)).await {
        Err(error) if error.code() == Some(404) => {}
        found => return found.map(drop),
    }
    let object = json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": binding.name},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": binding.role},
        "subjects": [{"apiGroup": RBAC, "kind": binding.subject.0, "name": binding.subject.1}],
    });
    api.write(bindings().create(&object)).await
}
