//! Clusters that have started once, and whose endpoint now accepts a connection and never answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use quorate_lab::{Kind, Lab, Object, Objects, UNTENDED_NAMESPACE};
use serde_json::{Value, json};
use tokio::net::TcpSocket;
use tokio_util::task::AbortOnDropHandle;

const DEADLINE: Duration = Duration::from_mins(10);

pub struct SilentFleet {
    accepted: Arc<AtomicUsize>,
    _endpoint: AbortOnDropHandle<()>,
}

impl SilentFleet {
    /// Writes the objects and statuses that Cluster API would. Returns when the running controller has found each
    /// cluster unreachable.
    pub async fn create(lab: &Lab, count: usize) -> Result<Self> {
        let (socket, accepted) = (TcpSocket::new_v4()?, Arc::<AtomicUsize>::default());
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let (port, listener, counter) = (socket.local_addr()?.port(), socket.listen(4096)?, accepted.clone());
        let endpoint = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                counter.fetch_add(1, Ordering::Relaxed);
                tokio::spawn(async move { tokio::io::copy(&mut client, &mut tokio::io::sink()).await });
            }
        }));

        lab.kubectl(&["create", "namespace", UNTENDED_NAMESPACE], "").await?.ok()?;
        let objects = |kind| Objects::namespaced(lab.client(), kind, UNTENDED_NAMESPACE);
        let (machines, control_planes) = (objects(Kind::MACHINE), objects(Kind::CONTROL_PLANE));
        let template = json!({"metadata": {"name": "silent"}, "spec": {"template": {"spec": {}}}});
        objects(Kind::LAB_MACHINE_TEMPLATE).create(template).await?;
        for name in (0..count).map(|index| format!("silent-{index}")) {
            let spec = json!({
                "controlPlaneRef": reference(Kind::CONTROL_PLANE, &name),
                "controlPlaneEndpoint": {"host": "127.0.0.1", "port": port},
            });
            let cluster = objects(Kind::CLUSTER).create(json!({"metadata": {"name": name}, "spec": spec})).await?;
            let initialization = json!({"status": {"initialization": {"infrastructureProvisioned": true}}});
            objects(Kind::CLUSTER).patch_status(&name, initialization).await?;
            control_planes.create(control_plane(&cluster)).await?;
        }

        for machine in machines.wait_for("each first Machine", DEADLINE, |all| all.len() == count).await? {
            machines.patch_status(machine.name(), json!({"status": {"nodeRef": {"name": machine.name()}}})).await?;
            let started = json!({"status": {"initialization": {"controlPlaneInitialized": true}}});
            control_planes.patch_status(machine["spec"]["clusterName"].text(), started).await?;
        }
        let is_silent = |it: &Value| it.condition("Settled")["message"].text().contains("nothing answers");
        control_planes.wait_for("each to be found silent", DEADLINE, |all| all.iter().all(is_silent)).await?;
        Ok(Self { accepted, _endpoint: endpoint })
    }

    /// How many connections the endpoint has accepted so far.
    pub fn connections(&self) -> usize {
        self.accepted.load(Ordering::Relaxed)
    }
}

fn reference(kind: Kind, name: &str) -> Value {
    json!({"apiGroup": kind.group, "kind": kind.name, "name": name})
}

fn control_plane(cluster: &Value) -> Value {
    let owner =
        json!({"apiVersion": cluster["apiVersion"], "kind": "Cluster", "name": cluster.name(), "uid": cluster.uid()});
    json!({
        "metadata": {"name": cluster.name(), "ownerReferences": [owner]},
        "spec": {
            "version": "v1.34.3",
            "machineTemplate": {"spec": {"infrastructureRef": reference(Kind::LAB_MACHINE_TEMPLATE, "silent")}},
            // Five RSA keys for each would take minutes.
            "kubeadmConfigSpec": {"clusterConfiguration": {"encryptionAlgorithm": "ECDSA-P256"}},
        },
    })
}
