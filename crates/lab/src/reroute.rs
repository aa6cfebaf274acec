//! Sends a controller's connections another way, by editing the kubeconfigs that it reads.
//!
//! The environment cannot do that: as with kubectl, `HTTPS_PROXY` does not apply to loopback addresses. The lab's own
//! clients read the same Secrets, and [ignore the route](crate::kubeconfig).

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use serde_json::{Value, json};

use crate::folder::write_private;
use crate::object::{merge, would_change};
use crate::objects::is_stale;
use crate::{Change, Kind, Management, Object, Objects};

impl Management {
    /// Copies a kubeconfig to a file called `name` among the lab's state. `route` is a merge patch for its cluster,
    /// such as `{"proxy-url": …}`.
    pub fn reroute_file(&self, kubeconfig: &Path, name: &str, route: &Value) -> Result<PathBuf> {
        let mut kubeconfig: Value = serde_saphyr::from_str(&std::fs::read_to_string(kubeconfig)?)?;
        merge(cluster_of(&mut kubeconfig)?, route);
        write_private(&self.dir().join("state"), name, &kubeconfig.to_string()).map(PathBuf::from)
    }

    /// Applies such a patch to the kubeconfig in a workload cluster's Secret, which must exist.
    pub async fn reroute_cluster(&self, cluster: &str, route: &Value) -> Result<()> {
        let secrets = self.objects(Kind::SECRET);
        loop {
            match reroute_secret(&secrets, &secrets.get(&format!("{cluster}-kubeconfig")).await?, route).await {
                Err(error) if is_stale(&error) => {}
                result => return result,
            }
        }
    }
}

/// Applies `route` to every kubeconfig Secret, present or future, until it is dropped. A controller creates that Secret
/// before the first Machine, so the route is in place long before there is an API server to reach.
pub(crate) async fn reroute_every_cluster(secrets: Objects, route: Value) {
    let mut changes = secrets.changes();
    while let Some(change) = changes.next().await {
        let changed = match change {
            Change::Listed(all) => all,
            Change::Applied(secret) => vec![secret],
            Change::Deleted(_) => continue,
        };
        for secret in changed.iter().filter(|it| it.name().ends_with("-kubeconfig")) {
            // If the Secret was stale, the watch is about to deliver the newer version.
            if let Err(error) = reroute_secret(&secrets, secret, &route).await
                && !is_stale(&error)
            {
                tracing::warn!("Secret {} was not rerouted: {error:#}", secret.name());
            }
        }
    }
}

async fn reroute_secret(secrets: &Objects, secret: &Value, route: &Value) -> Result<()> {
    let text = secret.secret("value").context("the kubeconfig Secret has no value")?;
    // The parser's error would quote a key.
    let mut kubeconfig: Value = serde_saphyr::from_str(&text).ok().context("the Secret's value is not YAML")?;
    let cluster = cluster_of(&mut kubeconfig)?;
    if !would_change(cluster, route) {
        return Ok(());
    }
    merge(cluster, route);
    let patch = json!({
        "metadata": {"resourceVersion": secret["metadata"]["resourceVersion"]},
        "data": {"value": BASE64_STANDARD.encode(serde_saphyr::to_string(&kubeconfig)?)},
    });
    secrets.patch(secret.name(), patch).await.map(drop)
}

fn cluster_of(kubeconfig: &mut Value) -> Result<&mut Value> {
    kubeconfig.pointer_mut("/clusters/0/cluster").context("the kubeconfig has no cluster")
}
