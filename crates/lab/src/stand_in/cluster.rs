//! The Cluster controller.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::workloads::Workloads;
use super::{adopt, hold_if_paused, mirror, not_paused};
use crate::cache::{Cache, Edit};
use crate::object::{condition, is_control_plane, owner_reference, plain_condition};
use crate::reconcile::Reconciler;
use crate::{Kind, Object};

const FINALIZER: &str = "cluster.cluster.x-k8s.io";

pub(super) struct Clusters {
    pub workloads: Arc<Workloads>,
}

impl Reconciler for Clusters {
    const KIND: Kind = Kind::CLUSTER;

    async fn reconcile(&self, cache: &Cache, mut edit: Edit<'_>) -> Result<()> {
        let cluster = edit.object.clone();
        if !cluster.is_deleting() {
            edit.set_finalizer(FINALIZER, true).await?;
        }
        if hold_if_paused(&mut edit, &cluster).await? {
            return Ok(());
        }
        let infrastructure = cache.follow(Kind::LAB_CLUSTER, &cluster, &cluster["spec"]["infrastructureRef"]);
        let control_plane = cache.follow(Kind::CONTROL_PLANE, &cluster, &cluster["spec"]["controlPlaneRef"]);
        if cluster.is_deleting() {
            return delete(cache, edit, control_plane, infrastructure).await;
        }

        for (kind, object) in [(Kind::LAB_CLUSTER, &infrastructure), (Kind::CONTROL_PLANE, &control_plane)] {
            if let Some(object) = object {
                let owner = owner_reference(Kind::CLUSTER, &cluster);
                adopt(&mut cache.edit(kind, object.clone()), owner, &Value::Null, cluster.name()).await?;
            }
        }
        let endpoint = infrastructure.as_ref().map_or(&Value::Null, |it| &it["spec"]["controlPlaneEndpoint"]);
        if cluster["spec"]["controlPlaneEndpoint"].is_null() && endpoint.is_object() {
            edit.patch(json!({"spec": {"controlPlaneEndpoint": endpoint}})).await?;
        }
        let (fields, conditions) = status(&edit.object, infrastructure.as_deref(), control_plane.as_deref());
        edit.report(fields, conditions).await?;
        self.workloads.connect(cache, &cluster).await
    }

    async fn forget(&self, cluster: &Value) {
        self.workloads.disconnect(cluster);
    }
}

fn status(cluster: &Value, infrastructure: Option<&Value>, control_plane: Option<&Value>) -> (Value, Vec<Value>) {
    let latched = |own: &str, source: Option<&Value>, theirs: &str| {
        cluster["status"]["initialization"][own] == true
            || source.is_some_and(|it| it["status"]["initialization"][theirs] == true)
    };
    let provisioned = latched("infrastructureProvisioned", infrastructure, "provisioned");
    let initialized = latched("controlPlaneInitialized", control_plane, "controlPlaneInitialized");

    let phase = if provisioned { "Provisioned" } else { "Provisioning" };
    let mut fields = json!({"phase": phase, "observedGeneration": cluster["metadata"]["generation"]});
    if provisioned {
        fields["initialization"]["infrastructureProvisioned"] = true.into();
    }
    if initialized {
        fields["initialization"]["controlPlaneInitialized"] = true.into();
    }
    if let Some(domains) = infrastructure.and_then(|it| it["status"].get("failureDomains")) {
        fields["failureDomains"] = domains.clone();
    }
    if let Some(control_plane) = control_plane {
        fields["controlPlane"]["desiredReplicas"] = control_plane["spec"]["replicas"].clone();
        for counter in ["replicas", "readyReplicas", "availableReplicas", "upToDateReplicas", "versions"] {
            fields["controlPlane"][counter] = control_plane["status"][counter].clone();
        }
    }

    let mut conditions = vec![
        mirror("InfrastructureReady", infrastructure, "Ready"),
        mirror("ControlPlaneAvailable", control_plane, "Available"),
    ];
    let available = conditions.iter().all(|it| it["status"] == "True");
    conditions.extend([
        plain_condition("Available", available, "Available"),
        plain_condition("ControlPlaneInitialized", initialized, "Initialized"),
        plain_condition("Deleting", false, "Deleting"),
        not_paused(),
    ]);
    conditions.extend(["RollingOut", "ScalingUp", "ScalingDown"].map(|kind| mirror(kind, control_plane, kind)));
    (fields, conditions)
}

/// Workers go first, then the control plane, then the infrastructure.
async fn delete(
    cache: &Cache,
    mut edit: Edit<'_>,
    control_plane: Option<Arc<Value>>,
    infrastructure: Option<Arc<Value>>,
) -> Result<()> {
    let mut workers = cache.machines_of(&edit.object);
    workers.retain(|machine| !is_control_plane(machine));
    let mut deployments = cache.list(Kind::MACHINE_DEPLOYMENT);
    deployments.retain(|it| cache.cluster_of(it).is_some_and(|cluster| cluster.uid() == edit.object.uid()));
    let stages = [
        ("WaitingForWorkersDeletion", Kind::MACHINE_DEPLOYMENT, deployments),
        ("WaitingForWorkersDeletion", Kind::MACHINE, workers),
        ("WaitingForControlPlaneDeletion", Kind::CONTROL_PLANE, Vec::from_iter(control_plane)),
        ("WaitingForInfrastructureDeletion", Kind::LAB_CLUSTER, Vec::from_iter(infrastructure)),
    ];
    let Some((reason, kind, objects)) = stages.into_iter().find(|(.., objects)| !objects.is_empty()) else {
        return edit.set_finalizer(FINALIZER, false).await;
    };
    for object in objects {
        cache.edit(kind, object).delete().await?;
    }
    let conditions = [condition("Deleting", true, reason, ""), plain_condition("Available", false, "Available")];
    edit.report(json!({"phase": "Deleting"}), [&conditions[..], &[not_paused()]].concat()).await
}
