//! A stand-in kubelet: it registers the Node, mirrors the static pods and forwards ports.
//!
//! It also marks its Node when it has been away for a while, which is the node lifecycle controller's job in a real
//! cluster. That needs no heartbeats, so a busy machine never makes a Node look dead.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::state::Pod;
use super::{Component, Node, State, mirror_pod, port_forward};
use crate::address::port;
use crate::object::{now, would_change};
use crate::{Kind, Object, Objects};

const GRACE_PERIOD: Duration = Duration::from_secs(4);
/// How soon it notices that somebody has edited or deleted one of its objects.
const RESYNC_PERIOD: Duration = Duration::from_secs(10);
const REQUEST_DEADLINE: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(100);
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

pub(super) async fn run(node: Arc<Node>) {
    node.until(State::kubelet_may_run).await;
    loop {
        node.state.send_modify(|state| state.kubelet_running = true);
        tokio::select! {
            biased;
            () = node.until(|state| !state.kubelet_may_run()) => {}
            Err(error) = port_forward::serve(&node) => tracing::warn!("{}: {error:#}", node.spec.machine),
            () = report(&node) => {}
        }
        node.state.send_modify(|state| state.kubelet_running = false);

        let absence = async {
            sleep(GRACE_PERIOD).await;
            while !succeeds(sync_node(&node, false)).await {
                sleep(RETRY_DELAY).await;
            }
            std::future::pending::<()>().await;
        };
        let comeback = async {
            sleep(RETRY_DELAY).await;
            node.until(State::kubelet_may_run).await;
        };
        tokio::select! {
            () = absence => {}
            () = comeback => {}
        }
    }
}

/// Sets Ready to Unknown on the Node of a host that has been deleted, if that Node still exists after the grace
/// period. Retries for as long as `is_needed` holds.
pub(crate) async fn mark_node_of_deleted_host(node: &Node, is_needed: impl Fn() -> bool) {
    sleep(GRACE_PERIOD).await;
    while is_needed() && !succeeds(sync_node(node, false)).await {
        sleep(RETRY_DELAY).await;
    }
}

async fn succeeds(request: impl Future<Output = Result<()>>) -> bool {
    let result = timeout(REQUEST_DEADLINE, request).await.context("no answer").flatten();
    result.inspect_err(|error| tracing::debug!("a kubelet's request failed: {error:#}")).is_ok()
}

async fn report(node: &Node) {
    while !succeeds(register(node)).await {
        sleep(RETRY_DELAY).await;
    }
    let node_status = async {
        loop {
            sleep(if succeeds(sync_node(node, true)).await { RESYNC_PERIOD } else { RETRY_DELAY }).await;
        }
    };
    let pod_statuses = Component::ALL.map(|component| async move {
        node.until(|state| state.pod(component).declared).await;
        loop {
            let pod = node.state().pod(component);
            let pause = if succeeds(sync_pod(node, component, pod)).await { RESYNC_PERIOD } else { RETRY_DELAY };
            timeout(pause, node.until(|state| state.pod(component) != pod)).await.ok();
        }
    });
    tokio::join!(node_status, futures::future::join_all(pod_statuses));
}

/// Like a real kubelet, it registers once for each of its starts: a Node that is deleted stays deleted.
async fn register(node: &Node) -> Result<()> {
    let (nodes, spec) = (Objects::all(&node.api, Kind::NODE), &node.spec);
    if nodes.find(&spec.name).await?.is_some() {
        return Ok(());
    }
    let mut labels = json!({"kubernetes.io/os": "linux"});
    if let Some(zone) = &spec.zone {
        labels["topology.kubernetes.io/zone"] = zone.as_str().into();
    }
    let object = json!({
        "metadata": {"name": spec.name, "labels": labels},
        "spec": {"providerID": spec.provider_id},
        "status": {
            "addresses": node.addresses(),
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port::KUBELET}},
            "nodeInfo": {"kubeletVersion": spec.version, "operatingSystem": "linux", "osImage": "Quorate lab"},
            "conditions": conditions(true),
        },
    });
    nodes.create(object).await.map(drop)
}

/// Cluster API calls a Node healthy only once it has reported all four.
fn conditions(present: bool) -> [Value; 4] {
    [
        ("Ready", "True", "KubeletReady"),
        ("MemoryPressure", "False", "KubeletHasSufficientMemory"),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure"),
        ("PIDPressure", "False", "KubeletHasSufficientPID"),
    ]
    .map(|(kind, status, reason)| {
        let (status, reason, message) = if present {
            (status, reason, "The kubelet is running")
        } else {
            ("Unknown", "NodeStatusUnknown", "The kubelet has stopped reporting")
        };
        json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": now()})
    })
}

async fn sync_node(node: &Node, present: bool) -> Result<()> {
    let (nodes, name) = (Objects::all(&node.api, Kind::NODE), &node.spec.name);
    let Some(mut current) = nodes.find(name).await? else { return Ok(()) };
    if current.is_true("Ready") != present {
        current = nodes.patch_status(name, json!({"status": {"conditions": conditions(present)}})).await?;
    }

    let mut taints = current["spec"]["taints"].items().to_vec();
    taints.retain(|taint| taint["key"] != UNREACHABLE && taint["key"] != "node.kubernetes.io/not-ready");
    if !present {
        taints.extend(["NoSchedule", "NoExecute"].map(|effect| json!({"key": UNREACHABLE, "effect": effect})));
    }
    if taints != current["spec"]["taints"].items() {
        let metadata = json!({"resourceVersion": current["metadata"]["resourceVersion"]});
        nodes.patch(name, json!({"metadata": metadata, "spec": {"taints": taints}})).await?;
    }
    Ok(())
}

async fn sync_pod(node: &Node, component: Component, pod: Pod) -> Result<()> {
    let (pods, name) = (Objects::namespaced(&node.api, Kind::POD, "kube-system"), component.pod_name(&node.spec.name));
    let current = match pods.find(&name).await? {
        Some(current) => current,
        None => pods.create(mirror_pod::object(node, component)).await?,
    };
    let patch = json!({"status": mirror_pod::status(node, component, pod, &current)});
    if would_change(&current, &patch) {
        pods.patch_status(&name, patch).await?;
    }
    Ok(())
}
