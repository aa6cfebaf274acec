//! `quorate backup create`. The controller takes the backup, so the command needs neither the bucket nor the cluster's keys.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use quorate_api::names::annotation;
use quorate_controller::inspect::Stored;
use quorate_controller::{Key, Resource};
use serde_json::json;

use super::vault::{Vault, read_policy};
use crate::flags::Site;
use crate::output::{self, Format};
use crate::page::{Page, Tone};

const POLL: Duration = Duration::from_millis(250);
const HINT_AFTER: Duration = Duration::from_secs(30);

pub(super) async fn run(site: &Site, vault: &Vault, format: Format) -> Result<()> {
    let (key, policy_key, request) = (&vault.cluster, Key::of(&vault.policy.metadata), Timestamp::now().to_string());
    let patch = json!({"metadata": {"annotations": {annotation::BACKUP_REQUEST: request}}});
    let call = Resource::clusters().object(key).merge(&patch).with("fieldManager", "quorate-backup");
    let cluster: Stored =
        call.metadata_only().send(&site.client).await.with_context(|| format!("Cluster {key} cannot be annotated"))?;

    let mut hint_at = Some(Instant::now() + HINT_AFTER);
    let entry = loop {
        let policy = read_policy(site, &policy_key).await?;
        if let Some(entry) = policy.entry(cluster.metadata()).filter(|entry| entry.request.as_ref() == Some(&request)) {
            break entry.clone();
        }
        let is_current = policy.status.observed_generation == Some(policy.metadata.generation);
        if is_current && let Some(fault) = policy.fault() {
            bail!("QuorateBackupPolicy {policy_key} is not valid: {fault}");
        }
        let now: Stored = Resource::clusters().object(key).metadata_only().send(&site.client).await?;
        if now.metadata().annotations.get(annotation::BACKUP_REQUEST) != Some(&request) {
            bail!("someone else has asked for a backup of {key} meanwhile: see `quorate backup list`");
        }
        if hint_at.take_if(|time| *time < Instant::now()).is_some() {
            output::tell(
                "Still waiting. The snapshot may be large or queued behind others, or Quorate's controller may not be running.",
            );
        }
        tokio::time::sleep(POLL).await;
    };
    let Some(id) = entry.requested_backup else {
        bail!("{key} was not backed up: {}", entry.failure.or(entry.skipped).unwrap_or_default())
    };
    let mut page = Page::new();
    page.line(Tone::Good, format!("{key}: backup {id} is stored"));
    page.items("Note: ", &entry.failure);
    format.print(&json!({"namespace": key.namespace, "name": key.name, "id": id}), || page.finish()).map(drop)
}
