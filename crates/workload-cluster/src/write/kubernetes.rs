//! Writes through the workload cluster's API server: `kubeadm-config`, add-ons, role bindings and Node deletion.

use std::time::Duration;

use quorate_api::addons::{Addon, RoleBinding};
use quorate_api::text;
use quorate_transport::{Call, CallError};
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use crate::client::api::Api;
use crate::client::objects::{CLUSTER_CONFIGURATION_KEY, KUBEADM_CONFIG_PATH, addon_location};

const WRITE_TIMEOUT: Duration = Duration::from_secs(15);
const RBAC: &str = "rbac.authorization.k8s.io";

async fn send_once(api: &Api, call: Call) -> Result<(), CallError> {
    call.within(WRITE_TIMEOUT).send::<IgnoredAny>(&api.client).await.map(drop)
}

pub(crate) async fn patch_kubeadm_config(
    api: &Api,
    resource_version: &str,
    content: &Map<String, Value>,
) -> Result<(), CallError> {
    let yaml = text::yaml(content).map_err(CallError::Unreadable)?;
    let patch = json!({"metadata": {"resourceVersion": resource_version}, "data": {CLUSTER_CONFIGURATION_KEY: yaml}});
    send_once(api, Call::to(KUBEADM_CONFIG_PATH).merge(&patch)).await
}

pub(crate) async fn patch_addon(
    api: &Api,
    addon: Addon,
    resource_version: &str,
    content: &Value,
) -> Result<(), CallError> {
    let metadata = json!({"resourceVersion": resource_version});
    let patch = match addon {
        Addon::Corefile => json!({"metadata": metadata, "data": content}),
        Addon::KubeProxy | Addon::CoreDns => json!({"metadata": metadata, "spec": {"template": {"spec": content}}}),
    };
    send_once(api, addon_location(addon).0.merge(&patch)).await
}

pub(crate) async fn ensure_binding(api: &Api, binding: &RoleBinding) -> Result<(), CallError> {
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
    send_once(api, bindings().create(&object)).await
}

pub(crate) async fn delete_node(api: &Api, name: &str, uid: &str) -> Result<(), CallError> {
    let options = json!({"preconditions": {"uid": uid}});
    match send_once(api, Call::to("/api/v1/nodes").at(name).delete(&options)).await {
        Err(error) if error.code() == Some(404) => Ok(()),
        outcome => outcome,
    }
}
