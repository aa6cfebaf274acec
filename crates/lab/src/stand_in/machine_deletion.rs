//! A Machine's deletion: hooks, then its infrastructure, its bootstrap config and its Node.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::timeout;

use super::machine::{FINALIZER, NODE_REQUEST_TIMEOUT, Parts};
use super::machine_status::report;
use crate::cache::{Cache, Edit};
use crate::object::is_control_plane;
use crate::{Kind, Object, Objects};

pub(super) async fn proceed(cache: &Cache, mut edit: Edit<'_>, parts: &Parts) -> Result<()> {
    let machine = edit.object.clone();
    let node_matters = node_matters(cache, &machine, parts);
    if node_matters && has_hook(&machine, "pre-drain") {
        return report(&mut edit, parts, Some("WaitingForPreDrainHook")).await;
    }
    if has_hook(&machine, "pre-terminate") {
        return report(&mut edit, parts, Some("WaitingForPreTerminateHook")).await;
    }
    for (reason, kind, part) in [
        ("WaitingForInfrastructureDeletion", Kind::LAB_MACHINE, &parts.infrastructure),
        ("WaitingForBootstrapDeletion", Kind::KUBEADM_CONFIG, &parts.config),
    ] {
        if let Some(part) = part {
            cache.edit(kind, part.clone()).delete().await?;
            return report(&mut edit, parts, Some(reason)).await;
        }
    }
    if node_matters
        && let Err(error) = delete_node(parts).await
        && !node_deletion_timed_out(&machine)
    {
        report(&mut edit, parts, Some("DeletingNode")).await?;
        return Err(error);
    }
    edit.set_finalizer(FINALIZER, false).await
}

/// Core leaves a Node alone when its whole cluster or control plane is going, or no other machine could serve.
fn node_matters(cache: &Cache, machine: &Value, parts: &Parts) -> bool {
    let cluster = &parts.cluster;
    let control_plane = cache.follow(Kind::CONTROL_PLANE, cluster, &cluster["spec"]["controlPlaneRef"]);
    !cluster.is_deleting()
        && control_plane.is_none_or(|it| !it.is_deleting())
        && (machine["spec"]["providerID"].is_string() || parts.node.is_some())
        && cache.machines_of(cluster).iter().any(|it| is_control_plane(it) && !it.is_deleting())
}

fn has_hook(machine: &Value, stage: &str) -> bool {
    let prefix = format!("{stage}.delete.hook.machine.cluster.x-k8s.io");
    machine["metadata"]["annotations"].as_object().is_some_and(|all| all.keys().any(|key| key.starts_with(&prefix)))
}

async fn delete_node(parts: &Parts) -> Result<()> {
    let (Some(workload), Some(node)) = (&parts.workload, &parts.node) else { return Ok(()) };
    let nodes = Objects::all(&workload.client, Kind::NODE);
    timeout(NODE_REQUEST_TIMEOUT, nodes.delete(node.name())).await?.context("deleting the Node")
}

/// The time counts from the start of the Machine's deletion, and zero means no limit.
fn node_deletion_timed_out(machine: &Value) -> bool {
    let limit = machine["spec"]["deletion"]["nodeDeletionTimeoutSeconds"].as_i64().unwrap_or(10);
    let started = machine["metadata"]["deletionTimestamp"].text().parse::<Timestamp>();
    limit > 0 && started.is_ok_and(|started| Timestamp::now().as_second() - started.as_second() > limit)
}
