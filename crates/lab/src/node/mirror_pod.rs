//! The Pod objects that show a node's processes.

use serde_json::{Value, json};

use super::state::Pod;
use super::{Component, Node};
use crate::Object;
use crate::object::now;

pub(super) fn object(node: &Node, component: Component) -> Value {
    json!({
        "metadata": {
            "name": component.pod_name(&node.spec.name),
            "labels": {"component": component.name(), "tier": "control-plane"},
            "annotations": {"kubernetes.io/config.source": "file", "kubernetes.io/config.mirror": node.spec.machine},
        },
        "spec": {
            "nodeName": node.spec.name,
            "hostNetwork": true,
            "priorityClassName": "system-node-critical",
            // So that deleting one needs no word from the kubelet.
            "terminationGracePeriodSeconds": 0,
            "containers": [{"name": component.name(), "image": image(node, component)}],
        },
    })
}

/// The status that `current` should have, as a merge patch. A timestamp changes only when its state does.
pub(super) fn status(node: &Node, component: Component, pod: Pod, current: &Value) -> Value {
    let kept = |time: &Value, unchanged: bool| match time.as_str() {
        Some(time) if unchanged => time.to_owned(),
        _ => now(),
    };
    let ready = if pod.ready { "True" } else { "False" };
    let conditions = [("PodScheduled", "True"), ("Initialized", "True"), ("ContainersReady", ready), ("Ready", ready)]
        .map(|(kind, status)| {
            let old = current.condition(kind);
            let since = kept(&old["lastTransitionTime"], old["status"] == status);
            json!({"type": kind, "status": status, "lastTransitionTime": since, "lastProbeTime": null})
        });
    let old = current["status"]["containerStatuses"].items().first().unwrap_or(&Value::Null);
    let state = match (pod.running, pod.last_exit_code) {
        (true, _) => json!({"running": {"startedAt": kept(&old["state"]["running"]["startedAt"], true)}}),
        (false, Some(_)) => json!({"waiting": {"reason": "CrashLoopBackOff"}}),
        (false, None) => json!({"waiting": {"reason": "ContainerCreating"}}),
    };
    let last_state = pod.last_exit_code.map_or(json!({}), |code| {
        let reason = if code == 0 { "Completed" } else { "Error" };
        json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": null, "finishedAt": null}})
    });
    json!({
        "phase": if pod.starts == 0 { "Pending" } else { "Running" },
        "hostIP": node.address.ip,
        "conditions": conditions,
        "containerStatuses": [{
            "name": component.name(),
            "image": image(node, component),
            "imageID": "",
            "ready": pod.ready,
            "started": pod.running,
            "restartCount": pod.starts.saturating_sub(1),
            "state": state,
            "lastState": last_state,
        }],
    })
}

fn image(node: &Node, component: Component) -> String {
    match component {
        Component::Etcd => "lab.invalid/etcd".into(),
        _ => format!("lab.invalid/{}:{}", component.name(), node.spec.version.replace('+', "_")),
    }
}
