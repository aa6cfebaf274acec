//! The LabMachine controller: boots a node for each Machine, and switches it off when the Machine goes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{ClusterId, Datacenter, id_of};
use crate::cache::{Cache, Edit};
use crate::node::{Authorities, EtcdTrust, Node, NodeSpec, Progress, Role, Seed};
use crate::object::{condition, is_control_plane};
use crate::pki::{Authority, Identity};
use crate::reconcile::Reconciler;
use crate::{Fault, Kind, Object};

const FINALIZER: &str = "labmachine.infrastructure.cluster.x-k8s.io";
const BOOT_RETRY_DELAY: Duration = Duration::from_secs(30);

pub(super) struct LabMachines {
    datacenter: Arc<Datacenter>,
    /// When a boot last failed and why, by the LabMachine's UID.
    failures: Mutex<BTreeMap<String, (Instant, String)>>,
}

impl Reconciler for LabMachines {
    const KIND: Kind = Kind::LAB_MACHINE;

    async fn reconcile(&self, cache: &Cache, mut edit: Edit<'_>) -> Result<()> {
        let lab_machine = edit.object.clone();
        if lab_machine.is_deleting() {
            if self.datacenter.node(&id_of(&lab_machine)).is_some_and(|node| node.state().has(Fault::StuckDeletion)) {
                return edit.report(json!({}), vec![condition("Ready", false, "DeletionStuck", "No answer")]).await;
            }
            self.datacenter.switch_off(&id_of(&lab_machine)).await;
            return edit.set_finalizer(FINALIZER, false).await;
        }
        let Some(machine) = cache.owner(Kind::MACHINE, &lab_machine) else { return Ok(()) };
        if let Some(node) = self.datacenter.node(&id_of(&lab_machine)) {
            return report(edit, &machine, &node).await;
        }

        let Some(cluster) = cache.cluster_of(&machine) else { return Ok(()) };
        let data = cache.get(Kind::SECRET, machine.namespace(), machine["spec"]["bootstrap"]["dataSecretName"].text());
        let Some(data) = data.and_then(|secret| secret.secret("value")) else { return Ok(()) };
        if machine.is_deleting() || cluster["spec"]["paused"] == true {
            return Ok(());
        }
        edit.set_finalizer(FINALIZER, true).await?;
        if !self.datacenter.has_capacity_for(machine.name()) {
            return edit.report(json!({}), vec![condition("Ready", false, "NoCapacity", "No host is free")]).await;
        }

        let failure = self.failures.lock().get(lab_machine.uid()).cloned();
        if let Some((_, cause)) = failure.filter(|(at, _)| at.elapsed() < BOOT_RETRY_DELAY) {
            edit.report(json!({}), vec![condition("Ready", false, "BootFailed", &cause)]).await?;
            bail!(cause);
        }
        let booting = async {
            let spec = self.node_spec(cache, &lab_machine, &machine, &cluster, &data).await?;
            self.datacenter.boot(&id_of(&lab_machine), spec).await
        };
        match booting.await {
            Ok(node) => report(edit, &machine, &node).await,
            Err(error) => {
                self.failures.lock().insert(lab_machine.uid().into(), (Instant::now(), format!("{error:#}")));
                Err(error)
            }
        }
    }

    async fn forget(&self, lab_machine: &Value) {
        self.failures.lock().remove(lab_machine.uid());
        self.datacenter.switch_off(&id_of(lab_machine)).await;
    }
}

impl LabMachines {
    pub fn new(datacenter: Arc<Datacenter>) -> Self {
        Self { datacenter, failures: Mutex::default() }
    }

    async fn node_spec(
        &self,
        cache: &Cache,
        lab_machine: &Value,
        machine: &Value,
        cluster: &Value,
        bootstrap_data: &str,
    ) -> Result<NodeSpec> {
        let config = cache.follow(Kind::KUBEADM_CONFIG, machine, &machine["spec"]["bootstrap"]["configRef"]);
        let config = config.context("the Machine has no KubeadmConfig")?["spec"].clone();
        let identity = |suffix: &str| {
            let secret = cache.secret_of(cluster, suffix).unwrap_or_default();
            let pair = secret.secret("tls.crt").zip(secret.secret("tls.key"));
            pair.map(|(cert, key)| Identity { cert, key }).context("it, its tls.crt or its tls.key is missing")
        };
        let named = |suffix: &str| format!("Secret {}-{suffix}", cluster.name());
        let authority = |suffix: &str| identity(suffix).and_then(Authority::load).with_context(|| named(suffix));
        let (host, version) = (&self.datacenter.host, machine["spec"]["version"].text());
        let endpoint = &cluster["spec"]["controlPlaneEndpoint"];
        let servers = || host.programs.kubernetes(version, &host.processes);
        let seed = Seed::of(&config, |name, key| cache.get(Kind::SECRET, machine.namespace(), name)?.secret(key))?;
        let role = if !is_control_plane(machine) {
            Role::Worker
        } else if let Some(seed) = seed {
            Role::Seed(servers().await?, seed)
        } else if bootstrap_data.contains("kubeadm init --config ") {
            Role::First(servers().await?)
        } else {
            Role::Further(servers().await?)
        };
        let etcd = if matches!(role, Role::Worker) {
            // A worker is given nothing that etcd would trust.
            EtcdTrust::Stacked(Authority::generate()?.into())
        } else if config["clusterConfiguration"]["etcd"]["external"].is_object() {
            let ca = cache.secret_of(cluster, "etcd").and_then(|it| it.secret("tls.crt"));
            let client = identity("apiserver-etcd-client").with_context(|| named("apiserver-etcd-client"))?;
            EtcdTrust::External(ca.with_context(|| format!("{} has no tls.crt", named("etcd")))?, client)
        } else {
            EtcdTrust::Stacked(authority("etcd")?.into())
        };
        Ok(NodeSpec {
            cluster: ClusterId::of(cluster),
            machine: machine.name().into(),
            name: format!("{}{}", lab_machine["spec"]["nodeNamePrefix"].text(), machine.name()),
            provider_id: format!("lab://{}/{}", lab_machine.namespace(), lab_machine.name()),
            zone: machine["spec"]["failureDomain"].as_str().map(String::from),
            endpoint: format!("{}:{}", endpoint["host"].text(), endpoint["port"]).parse().context("the endpoint")?,
            role,
            spdy_only: lab_machine["spec"]["spdyOnly"] == true,
            config,
            authorities: Authorities {
                cluster: authority("ca")?,
                etcd,
                service_accounts: identity("sa").with_context(|| named("sa"))?,
            },
            version: version.into(),
            changed: cache.changed.clone(),
        })
    }
}

async fn report(mut edit: Edit<'_>, machine: &Value, node: &Node) -> Result<()> {
    edit.patch(json!({"spec": {"providerID": node.spec.provider_id}})).await?;
    let state = node.state();
    let ready = match &state.progress {
        _ if state.has(Fault::PowerOff) => condition("Ready", false, "PoweredOff", "The machine has no power"),
        Progress::Booting(step) => condition("Ready", false, "Booting", step),
        Progress::Failed(cause) => condition("Ready", false, "BootFailed", cause),
        Progress::Done => condition("Ready", true, "Ready", ""),
    };
    let fields = json!({
        "initialization": {"provisioned": true},
        "addresses": node.addresses(),
        "failureDomain": machine["spec"]["failureDomain"],
    });
    edit.report(fields, vec![ready]).await
}
