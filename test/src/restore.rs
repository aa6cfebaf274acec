//! The loss of hosts, and a restore. The same steps run on every kind of node, and for both kinds of control plane.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use quorate_lab::{Bucket, Fault, Kind, Lab, Object, Objects};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{quorate, until};

const KINDS: [Kind; 3] = [Kind::CONFIG_MAP, Kind::SECRET, Kind { name: "Namespace", ..Kind::SECRET }];

/// The UID of each of a cluster's ConfigMaps, Secrets and Namespaces, by its key in etcd.
pub struct Inventory(BTreeMap<String, String>);

impl Inventory {
    /// Adds a Secret and a ConfigMap of its own first.
    pub async fn take(lab: &Lab) -> Result<Inventory> {
        let client = lab.workload_client("demo").await?;
        for kind in [Kind::CONFIG_MAP, Kind::SECRET] {
            let object = json!({"metadata": {"generateName": "before-"}, "data": {"key": "a2VwdA=="}});
            Objects::namespaced(&client, kind, "default").create(object).await?;
        }
        Inventory::read(lab).await
    }

    async fn read(lab: &Lab) -> Result<Inventory> {
        let (client, mut uids) = (lab.workload_client("demo").await?, BTreeMap::new());
        for kind in KINDS {
            // Cluster API makes a bootstrap token for each join, and Kubernetes deletes it again.
            for object in
                Objects::all(&client, kind).list().await?.iter().filter(|it| !it.name().starts_with("bootstrap-token-"))
            {
                let namespace =
                    object["metadata"]["namespace"].as_str().map(|name| format!("{name}/")).unwrap_or_default();
                uids.insert(
                    format!("/registry/{}/{namespace}{}", kind.resource().plural, object.name()),
                    object.uid().to_owned(),
                );
            }
        }
        Ok(Inventory(uids))
    }

    /// Asserts that every object has kept its UID, and that each Machine's own member has all of them. Returns how many there are.
    pub async fn is_intact(&self, lab: &Lab) -> Result<usize> {
        let now = until("the API", async || Ok(Inventory::read(lab).await.ok())).await?;
        for (key, uid) in &self.0 {
            assert_eq!(now.0.get(key), Some(uid), "{key}");
        }
        for machine in control_plane_machines(lab).await? {
            let words = ["get", "/registry/", "--prefix", "--keys-only", "--consistency=s"];
            let output = lab.etcdctl(&machine)?.command().args(words).output()?;
            let keys = String::from_utf8(output.stdout)?;
            let missing: Vec<_> = self.0.keys().filter(|key| keys.lines().all(|line| line != *key)).collect();
            assert!(missing.is_empty(), "{machine} lacks {missing:?}: {}", String::from_utf8_lossy(&output.stderr));
        }
        Ok(self.0.len())
    }
}

pub async fn control_plane_machines(lab: &Lab) -> Result<Vec<String>> {
    let machines = lab.objects(Kind::MACHINE).list().await?;
    let own = machines.iter().filter(|it| it["metadata"]["labels"]["cluster.x-k8s.io/control-plane"].is_string());
    Ok(own.map(|machine| machine.name().to_owned()).collect())
}

/// Switches a majority of the control-plane hosts off, and returns their Machines once the rest know that they have no leader.
pub async fn lose_hosts(lab: &Lab, count: usize) -> Result<Vec<String>> {
    let mut machines = control_plane_machines(lab).await?;
    let survivors = machines.split_off(count);
    for machine in &machines {
        lab.inject(machine, Fault::PowerOff).await?;
    }
    for survivor in survivors {
        let has_noticed = async || {
            let status = lab.etcdctl(&survivor)?.command().args(["endpoint", "status"]).output()?.stdout;
            Ok(String::from_utf8(status)?.contains("no leader").then_some(()))
        };
        until("the survivor to miss its leader", has_noticed).await?;
    }
    Ok(machines)
}

/// Returns the backup's id.
pub async fn back_up(lab: &Lab) -> Result<String> {
    let created = quorate(lab, "backup create demo -o json").await?.json(0)?;
    Ok(created["id"].as_str().context("no id")?.to_owned())
}

pub fn from_backup(bucket: &Bucket, id: &str) -> String {
    format!("restore demo --from-backup {id} --identity {}", bucket.identity().display())
}

/// Runs a restore of a dead cluster to its end, and returns how long after the command its API first served a read.
pub async fn restore(lab: &Lab, line: &str) -> Result<Duration> {
    let (started, client) = (Instant::now(), lab.workload_client("demo").await?);
    let config_maps = Objects::namespaced(&client, Kind::CONFIG_MAP, "kube-system");
    let answering = async {
        while !matches!(timeout(Duration::from_secs(1), config_maps.get("kubeadm-config")).await, Ok(Ok(_))) {
            sleep(Duration::from_millis(200)).await;
        }
        Ok(started.elapsed())
    };
    let running = async { quorate(lab, &format!("{line} --yes")).await?.with(0) };
    let (took, output) = tokio::try_join!(answering, running)?;
    eprint!("{output}");
    Ok(took)
}

/// Asserts that the newest restore has ended with nothing of it left: no Secret, no staged file, no pause and no old Node.
pub async fn left_nothing_behind(lab: &Lab, bucket: Option<&Bucket>) -> Result<()> {
    let are_done = |all: &[Value]| all.iter().all(|restore| restore["metadata"]["finalizers"].items().is_empty());
    lab.objects(Kind::RESTORE).wait_for("every restore to be cleaned up after", crate::DEADLINE, are_done).await?;
    for secret in lab.objects(Kind::SECRET).list().await? {
        ensure!(
            secret["metadata"]["ownerReferences"][0]["kind"] != "QuorateRestore",
            "Secret {} is left",
            secret.name()
        );
    }
    if let Some(bucket) = bucket {
        let keys = bucket.keys().await?;
        ensure!(keys.iter().all(|key| !key.contains("/restores/")), "{keys:#?}");
    }
    let nodes = Objects::all(&lab.workload_client("demo").await?, Kind::NODE);
    let machines = lab.objects(Kind::MACHINE).list().await?;
    let has_machine = |node: &Value| machines.iter().any(|it| it["status"]["nodeRef"]["name"] == node.name());
    nodes.wait_for("only Nodes that have a Machine", crate::DEADLINE, |all| all.iter().all(has_machine)).await.map(drop)
}
