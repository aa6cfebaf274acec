//! The KubeadmConfig controller.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{hold_if_paused, not_paused};
use crate::cache::{Cache, Edit};
use crate::object::{CLUSTER_NAME_LABEL, condition, controller_reference, is_control_plane, plain_condition};
use crate::reconcile::Reconciler;
use crate::{Kind, Object, Objects};

#[derive(Default)]
pub(super) struct KubeadmConfigs {
    /// The UID of the Machine that may run `kubeadm init`, by its Cluster's UID.
    init_locks: Mutex<BTreeMap<String, String>>,
}

impl Reconciler for KubeadmConfigs {
    const KIND: Kind = Kind::KUBEADM_CONFIG;

    async fn reconcile(&self, cache: &Cache, mut edit: Edit<'_>) -> Result<()> {
        let config = edit.object.clone();
        let Some(machine) = cache.owner(Kind::MACHINE, &config) else { return Ok(()) };
        let Some(cluster) = cache.cluster_of(&machine) else { return Ok(()) };
        if hold_if_paused(&mut edit, &cluster).await? || config.is_deleting() {
            return Ok(());
        }

        let rendered = config["status"]["dataSecretName"].is_string()
            || machine["spec"]["bootstrap"]["dataSecretName"].is_string()
            || cache.get(Kind::SECRET, config.namespace(), config.name()).is_some();
        if !rendered {
            match self.command(cache, &config, &machine, &cluster) {
                Ok(command) => render(cache, &mut edit, &cluster, command).await?,
                Err(wait) => {
                    let waiting = vec![condition("Ready", false, "NotReady", &wait), not_paused()];
                    return edit.report(json!({}), waiting).await;
                }
            }
        }
        let conditions = vec![
            plain_condition("Ready", true, "Ready"),
            plain_condition("CertificatesAvailable", true, "Available"),
            plain_condition("DataSecretAvailable", true, "Available"),
            not_paused(),
        ];
        edit.report(json!({"dataSecretName": config.name(), "initialization": {"dataSecretCreated": true}}), conditions)
            .await
    }
}

#[derive(Clone, Copy)]
enum Command {
    Init,
    Join,
}

impl KubeadmConfigs {
    /// What the Machine is to run, or what it waits for.
    fn command(&self, cache: &Cache, config: &Value, machine: &Value, cluster: &Value) -> Result<Command, String> {
        let initialization = &cluster["status"]["initialization"];
        if initialization["infrastructureProvisioned"] != true {
            return Err("Waiting for the Cluster's infrastructure".into());
        }
        let mut needed = if is_control_plane(machine) { vec!["ca", "etcd", "proxy", "sa"] } else { vec!["ca"] };
        if config["spec"]["clusterConfiguration"]["etcd"]["external"].is_object() {
            needed.push("apiserver-etcd-client");
        }
        if let Some(missing) = needed.iter().find(|it| cache.secret_of(cluster, it).is_none()) {
            return Err(format!("Waiting for Secret {}-{missing}, labelled {CLUSTER_NAME_LABEL}", cluster.name()));
        }
        if initialization["controlPlaneInitialized"] == true {
            Ok(Command::Join)
        } else if is_control_plane(machine) && self.take_init_lock(cache, machine, cluster) {
            Ok(Command::Init)
        } else {
            Err("Waiting for the control plane to be initialized".into())
        }
    }

    fn take_init_lock(&self, cache: &Cache, machine: &Value, cluster: &Value) -> bool {
        let mut locks = self.init_locks.lock();
        let holder = locks.entry(cluster.uid().into()).or_default();
        // A Machine with bootstrap data shows that init has run, even if the Cluster has lost its status.
        let taken = cache
            .machines_of(cluster)
            .iter()
            .filter(|other| other.uid() != machine.uid())
            .any(|other| other.uid() == holder || other["spec"]["bootstrap"]["dataSecretName"].is_string());
        if !taken {
            *holder = machine.uid().into();
        }
        !taken
    }
}

/// Writes the endpoint into the spec, as the real provider does, and then the data Secret.
async fn render(cache: &Cache, edit: &mut Edit<'_>, cluster: &Value, command: Command) -> Result<()> {
    let config = edit.object.clone();
    let endpoint = &cluster["spec"]["controlPlaneEndpoint"];
    let endpoint = format!("{}:{}", endpoint["host"].text(), endpoint["port"]);
    let verb = match command {
        Command::Init => {
            if config["spec"]["clusterConfiguration"]["controlPlaneEndpoint"].is_null() {
                edit.patch(json!({"spec": {"clusterConfiguration": {"controlPlaneEndpoint": endpoint}}})).await?;
            }
            "init"
        }
        Command::Join => {
            if config["spec"]["joinConfiguration"]["discovery"].is_null() {
                let random = RandomState::new().hash_one(config.uid());
                let token = format!("{:06x}.{random:016x}", random >> 40);
                let token = json!({"apiServerEndpoint": endpoint, "token": token, "unsafeSkipCAVerification": true});
                edit.patch(json!({"spec": {"joinConfiguration": {"discovery": {"bootstrapToken": token}}}})).await?;
            }
            "join"
        }
    };
    let data = format!("#cloud-config\nruncmd:\n- kubeadm {verb} --config /run/kubeadm/kubeadm.yaml\n");
    let secret = json!({
        "metadata": {
            "name": config.name(),
            "labels": {CLUSTER_NAME_LABEL: cluster.name()},
            "ownerReferences": [controller_reference(Kind::KUBEADM_CONFIG, &config)],
        },
        "type": "cluster.x-k8s.io/secret",
        "stringData": {"format": "cloud-config", "value": data},
    });
    Objects::namespaced(&cache.client, Kind::SECRET, config.namespace()).create(secret).await.map(drop)
}
