//! The LabMachine controller: boots a node from each Machine's bootstrap data, and destroys it when the Machine goes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Rack;
use super::node::{Node, NodeSpec, State, address};
use crate::cache::{Cache, Edit};
use crate::object::{condition, is_control_plane};
use crate::reconcile::Reconciler;
use crate::{Kind, Object};

const FINALIZER: &str = "labmachine.infrastructure.cluster.x-k8s.io";
const BOOT_RETRY_DELAY: Duration = Duration::from_secs(30);
/// A node has no way to announce a change, so it is polled this often.
const WATCH_PERIOD: Duration = Duration::from_millis(250);

pub(super) struct LabMachines {
    rack: Arc<Rack>,
    /// When a boot last failed and why, by the LabMachine's UID.
    failures: Mutex<BTreeMap<String, (Instant, String)>>,
}

impl Reconciler for LabMachines {
    const KIND: Kind = Kind::LAB_MACHINE;

    async fn reconcile(&self, cache: &Cache, mut edit: Edit<'_>) -> Result<()> {
        let lab_machine = edit.object.clone();
        if lab_machine.is_deleting() {
            self.rack.destroy(lab_machine.uid()).await?;
            return edit.set_finalizer(FINALIZER, false).await;
        }
        let Some(machine) = cache.owner(Kind::MACHINE, &lab_machine) else { return Ok(()) };
        if let Some(node) = self.rack.node(lab_machine.uid()) {
            return report(edit, &machine, &node).await;
        }

        let Some(cluster) = cache.cluster_of(&machine) else { return Ok(()) };
        let data = cache.get(Kind::SECRET, machine.namespace(), machine["spec"]["bootstrap"]["dataSecretName"].text());
        let Some(data) = data.and_then(|secret| secret.secret("value")) else { return Ok(()) };
        if machine.is_deleting() || cluster["spec"]["paused"] == true {
            return Ok(());
        }
        edit.set_finalizer(FINALIZER, true).await?;

        let failure = self.failures.lock().get(lab_machine.uid()).cloned();
        if let Some((_, cause)) = failure.filter(|(at, _)| at.elapsed() < BOOT_RETRY_DELAY) {
            edit.report(json!({}), vec![condition("Ready", false, "BootFailed", &cause)]).await?;
            bail!(cause);
        }
        let booting = async {
            let spec = self.node_spec(cache, &lab_machine, &machine, &cluster).await?;
            self.rack.boot(lab_machine.uid(), spec, &data).await
        };
        let node = booting.await.inspect_err(|error| {
            self.failures.lock().insert(lab_machine.uid().into(), (Instant::now(), format!("{error:#}")));
        })?;
        signal_changes(cache, &node);
        report(edit, &machine, &node).await
    }

    async fn forget(&self, lab_machine: &Value) {
        self.failures.lock().remove(lab_machine.uid());
        if let Err(error) = self.rack.destroy(lab_machine.uid()).await {
            tracing::warn!("LabMachine {}: {error:#}", lab_machine.name());
        }
    }
}

impl LabMachines {
    pub fn new(rack: Arc<Rack>) -> Self {
        Self { rack, failures: Mutex::default() }
    }

    async fn node_spec(
        &self,
        cache: &Cache,
        lab_machine: &Value,
        machine: &Value,
        cluster: &Value,
    ) -> Result<NodeSpec> {
        let lab_cluster = cache.follow(Kind::LAB_CLUSTER, cluster, &cluster["spec"]["infrastructureRef"]);
        let name = format!("{}{}", lab_machine["spec"]["nodeNamePrefix"].text(), machine.name());
        ensure!(name.len() <= 64, "the host name {name} is longer than 64 characters; give the cluster a shorter name");
        let (kubernetes, images) = self.rack.machine_image(machine["spec"]["version"].text()).await?;
        Ok(NodeSpec {
            machine: machine.name().into(),
            name,
            provider_id: format!("lab://{}/{}", lab_machine.namespace(), lab_machine.name()),
            is_control_plane: is_control_plane(machine),
            load_balancer: self.rack.load_balancer(lab_cluster.context("the Cluster has no LabCluster")?.uid())?,
            kubernetes,
            images,
        })
    }
}

fn signal_changes(cache: &Cache, node: &Arc<Node>) {
    let (changed, mut known, node) = (cache.changed.clone(), node.state(), Arc::downgrade(node));
    tokio::spawn(async move {
        while let Some(state) = node.upgrade().map(|node| node.state()) {
            if std::mem::replace(&mut known, state) != state {
                changed.send_replace(());
            }
            tokio::time::sleep(WATCH_PERIOD).await;
        }
    });
}

async fn report(mut edit: Edit<'_>, machine: &Value, node: &Node) -> Result<()> {
    edit.patch(json!({"spec": {"providerID": node.spec.provider_id}})).await?;
    let see_log = format!("See {}", node.log().display());
    let ready = match node.state() {
        State::Off => condition("Ready", false, "PoweredOff", "The machine has no power"),
        State::Booting => condition("Ready", false, "Booting", &see_log),
        State::Failed => condition("Ready", false, "BootFailed", &see_log),
        State::Ready => condition("Ready", true, "Ready", ""),
    };
    let fields = json!({
        "initialization": {"provisioned": true},
        "addresses": [
            {"type": "InternalIP", "address": address(node.number)},
            {"type": "Hostname", "address": node.spec.name},
        ],
        "failureDomain": machine["spec"]["failureDomain"],
    });
    edit.report(fields, vec![ready]).await
}
