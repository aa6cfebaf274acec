//! Connections to workload clusters.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::Value;

use crate::cache::Cache;
use crate::{Kind, Object, kubeconfig};

struct Connection {
    kubeconfig: String,
    nodes: Arc<Cache>,
}

/// The watched Nodes of each Cluster, by its UID.
#[derive(Default)]
pub(super) struct Workloads(Mutex<BTreeMap<String, Connection>>);

impl Workloads {
    /// Connects once the cluster has a kubeconfig, and again whenever that changes.
    pub async fn connect(&self, cache: &Cache, cluster: &Value) -> Result<()> {
        let Some(kubeconfig) = cache.secret_of(cluster, "kubeconfig").and_then(|it| it.secret("value")) else {
            return Ok(());
        };
        if self.0.lock().get(cluster.uid()).is_none_or(|known| known.kubeconfig != kubeconfig) {
            let client = kubeconfig::client_without_retries(&kubeconfig).await?;
            let nodes = Arc::new(Cache::start(client, &[Kind::NODE], cache.changed.clone()));
            self.0.lock().insert(cluster.uid().into(), Connection { kubeconfig, nodes });
        }
        Ok(())
    }

    pub fn disconnect(&self, cluster: &Value) {
        self.0.lock().remove(cluster.uid());
    }

    /// `None` until the Nodes have been listed.
    pub fn nodes(&self, cluster: &Value) -> Option<Arc<Cache>> {
        self.0.lock().get(cluster.uid()).map(|it| it.nodes.clone()).filter(|nodes| nodes.is_filled())
    }
}
