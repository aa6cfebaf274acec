//! The Machine controller.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::workloads::Workloads;
use super::{adopt, hold_if_paused, machine_deletion, machine_status};
use crate::cache::{Cache, Edit};
use crate::object::{CLUSTER_NAME_LABEL, controller_reference, is_control_plane, owner_reference};
use crate::reconcile::Reconciler;
use crate::{Kind, Object};

pub(super) const FINALIZER: &str = "machine.cluster.x-k8s.io";
/// The timeout of a write to a Node, since the workload cluster may be down.
pub(super) const NODE_REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Machines {
    pub workloads: Arc<Workloads>,
}

/// The objects that a Machine refers to, or that stand for it.
pub(super) struct Related {
    pub cluster: Arc<Value>,
    pub config: Option<Arc<Value>>,
    pub infrastructure: Option<Arc<Value>>,
    /// The workload cluster, if it has been reached.
    pub workload: Option<Arc<Cache>>,
    pub node: Option<Arc<Value>>,
}

impl Reconciler for Machines {
    const KIND: Kind = Kind::MACHINE;

    async fn reconcile(&self, cache: &Cache, mut edit: Edit<'_>) -> Result<()> {
        let machine = edit.object.clone();
        let Some(cluster) = cache.cluster_of(&machine) else { return Ok(()) };
        if !machine.is_deleting() {
            edit.set_finalizer(FINALIZER, true).await?;
        }
        if hold_if_paused(&mut edit, &cluster).await? {
            return Ok(());
        }
        let related = self.related(cache, &machine, cluster);
        // As in Cluster API, a failure to annotate the Node is retried, but does not hold up the rest.
        let annotated = annotate_node(&machine, &related).await;
        if machine.is_deleting() {
            return machine_deletion::proceed(cache, edit, &related).await.and(annotated);
        }

        let creator = if is_control_plane(&machine) {
            related.cluster["spec"]["controlPlaneRef"]["kind"].clone()
        } else {
            Kind::MACHINE_DEPLOYMENT.name.into()
        };
        for (kind, object) in [(Kind::KUBEADM_CONFIG, &related.config), (Kind::LAB_MACHINE, &related.infrastructure)] {
            if let Some(object) = object {
                let owner = controller_reference(Kind::MACHINE, &machine);
                adopt(&mut cache.edit(kind, object.clone()), owner, &creator, related.cluster.name()).await?;
            }
        }
        edit.patch(completed(&machine, &related)).await?;
        machine_status::report(&mut edit, &related, None).await.and(annotated)
    }
}

impl Machines {
    fn related(&self, cache: &Cache, machine: &Value, cluster: Arc<Value>) -> Related {
        let (spec, workload) = (&machine["spec"], self.workloads.nodes(&cluster));
        let nodes = workload.iter().flat_map(|workload| workload.list(Kind::NODE));
        let infrastructure = cache.follow(Kind::LAB_MACHINE, machine, &spec["infrastructureRef"]);
        Related {
            config: cache.follow(Kind::KUBEADM_CONFIG, machine, &spec["bootstrap"]["configRef"]),
            node: { nodes }.find(|node| is_node_of(machine, infrastructure.as_deref(), node)),
            infrastructure,
            workload,
            cluster,
        }
    }
}

/// A Machine that is deleted before it has a providerID never gets one, so Cluster API then uses its InfraMachine's.
fn is_node_of(machine: &Value, host: Option<&Value>, node: &Value) -> bool {
    let mut provider_id = machine["spec"]["providerID"].as_str();
    if provider_id.is_none() && machine.is_deleting() {
        provider_id = host.and_then(|host| host["spec"]["providerID"].as_str());
    }
    match provider_id {
        Some(id) => node["spec"]["providerID"] == id,
        None => machine.is_deleting() && machine["status"]["nodeRef"]["name"] == node.name(),
    }
}

/// Records on the Node which Machine it belongs to and what controls that Machine, as Cluster API does when it sets
/// `status.nodeRef`. Does nothing until the Machine has a providerID and a Node.
async fn annotate_node(machine: &Value, related: &Related) -> Result<()> {
    let (Some(workload), Some(node)) = (&related.workload, &related.node) else { return Ok(()) };
    if !machine["spec"]["providerID"].is_string() {
        return Ok(());
    }
    let owners = machine["metadata"]["ownerReferences"].items();
    let controller = owners.iter().find(|it| it["controller"] == true).unwrap_or(&Value::Null);
    let patch = json!({"metadata": {"annotations": {
        "cluster.x-k8s.io/cluster-name": machine["spec"]["clusterName"],
        "cluster.x-k8s.io/cluster-namespace": machine.namespace(),
        "cluster.x-k8s.io/machine": machine.name(),
        "cluster.x-k8s.io/owner-kind": controller["kind"],
        "cluster.x-k8s.io/owner-name": controller["name"],
    }}});
    let mut edit = workload.edit(Kind::NODE, node.clone());
    timeout(NODE_REQUEST_TIMEOUT, edit.patch(patch)).await.context("no answer").flatten().context("annotating the Node")
}

/// What Cluster API fills in on a Machine, as a patch.
fn completed(machine: &Value, related: &Related) -> Value {
    let mut patch = json!({"metadata": {"labels": {CLUSTER_NAME_LABEL: related.cluster.name()}}});
    let metadata = &machine["metadata"];
    if metadata["ownerReferences"].is_null() && metadata["labels"]["cluster.x-k8s.io/control-plane-name"].is_null() {
        patch["metadata"]["ownerReferences"] = json!([owner_reference(Kind::CLUSTER, &related.cluster)]);
    }
    if let Some(config) =
        related.config.as_ref().filter(|it| it["status"]["initialization"]["dataSecretCreated"] == true)
    {
        patch["spec"]["bootstrap"]["dataSecretName"] = config["status"]["dataSecretName"].clone();
    }
    if let Some(host) =
        related.infrastructure.as_ref().filter(|it| it["status"]["initialization"]["provisioned"] == true)
    {
        patch["spec"]["providerID"] = host["spec"]["providerID"].clone();
    }
    patch
}
