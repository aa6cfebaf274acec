//! A Machine's deletion: hooks, then its infrastructure, its bootstrap config and its Node.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::timeout;

use super::machine::{FINALIZER, NODE_REQUEST_TIMEOUT, Related};
use super::machine_status::report;
use crate::cache::{Cache, Edit};
use crate::object::is_control_plane;
use crate::{Kind, Object, Objects};

pub(super) async fn proceed(cache: &Cache, mut edit: Edit<'_>, related: &Related) -> Result<()> {
    let machine = edit.object.clone();
    let node_matters = node_matters(cache, &machine, related);
    if node_matters && has_hook(&machine, "pre-drain") {
        return report(&mut edit, related, Some("WaitingForPreDrainHook")).await;
    }
    if has_hook(&machine, "pre-terminate") {
        return report(&mut edit, related, Some("WaitingForPreTerminateHook")).await;
    }
    for (reason, kind, object) in [
        ("WaitingForInfrastructureDeletion", Kind::LAB_MACHINE, &related.infrastructure),
        ("WaitingForBootstrapDeletion", Kind::KUBEADM_CONFIG, &related.config),
    ] {
        if let Some(object) = object {
            cache.edit(kind, object.clone()).delete().await?;
            return report(&mut edit, related, Some(reason)).await;
        }
    }
    if node_matters
        && let Err(error) = delete_node(related).await
        && !node_deletion_timed_out(&machine)
    {
        report(&mut edit, related, Some("DeletingNode")).await?;
        return Err(error);
    }
    edit.set_finalizer(FINALIZER, false).await
}

/// Whether to drain and delete the Node. Cluster API does neither while the Cluster, the control plane or every
/// control-plane Machine is being deleted.
fn node_matters(cache: &Cache, machine: &Value, related: &Related) -> bool {
    let cluster = &related.cluster;
    let control_plane = cache.follow(Kind::CONTROL_PLANE, cluster, &cluster["spec"]["controlPlaneRef"]);
    !cluster.is_deleting()
        && control_plane.is_none_or(|it| !it.is_deleting())
        && (machine["spec"]["providerID"].is_string() || related.node.is_some())
        && cache.machines_of(cluster).iter().any(|it| is_control_plane(it) && !it.is_deleting())
}

fn has_hook(machine: &Value, stage: &str) -> bool {
    let prefix = format!("{stage}.delete.hook.machine.cluster.x-k8s.io");
    machine["metadata"]["annotations"].as_object().is_some_and(|all| all.keys().any(|key| key.starts_with(&prefix)))
}

async fn delete_node(related: &Related) -> Result<()> {
    let (Some(workload), Some(node)) = (&related.workload, &related.node) else { return Ok(()) };
    let nodes = Objects::all(&workload.client, Kind::NODE);
    timeout(NODE_REQUEST_TIMEOUT, nodes.delete(node.name())).await?.context("deleting the Node")
}

/// The time counts from the start of the Machine's deletion, and zero means no limit.
fn node_deletion_timed_out(machine: &Value) -> bool {
    let limit = machine["spec"]["deletion"]["nodeDeletionTimeoutSeconds"].as_i64().unwrap_or(10);
    let started = machine["metadata"]["deletionTimestamp"].text().parse::<Timestamp>();
    limit > 0 && started.is_ok_and(|started| Timestamp::now().as_second() - started.as_second() > limit)
}
