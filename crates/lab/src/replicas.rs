//! Controller replicas that compete for a Lease, each with a Pod as a Deployment would give it.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Controller, ControllerOptions, Kind, Management, Object, Objects};

const DEADLINE: Duration = Duration::from_mins(3);

impl Management {
    /// The objects of one kind in `quorate-system`.
    pub fn own_objects(&self, kind: Kind) -> Objects {
        Objects::namespaced(self.client(), kind, "quorate-system")
    }

    /// Creates a Pod that no kubelet runs, and starts a candidate as its container.
    pub async fn start_replica(&self, pod: &str, args: &[&str]) -> Result<Controller> {
        self.create_pod(pod, &json!({})).await?;
        self.start_controller(ControllerOptions::replica(pod, args)).await
    }

    pub async fn create_pod(&self, name: &str, labels: &Value) -> Result<()> {
        let spec = json!({"serviceAccountName": "quorate", "containers": [{"name": "manager", "image": "quorate"}]});
        self.own_objects(Kind::POD)
            .create(json!({"metadata": {"name": name, "labels": labels}, "spec": spec}))
            .await
            .map(drop)
    }

    /// Waits until someone other than `former` holds the Lease `quorate`, and returns who.
    pub async fn leader_after(&self, former: &str) -> Result<String> {
        let holder = |lease: &Value| lease["spec"]["holderIdentity"].text().to_owned();
        let is_new = |lease: &Value| !["", former].contains(&holder(lease).as_str());
        let lease = self.own_objects(Kind::LEASE).wait_for_one("quorate", "a new leader", DEADLINE, is_new).await;
        Ok(holder(&lease.context("no replica took the Lease")?))
    }
}
