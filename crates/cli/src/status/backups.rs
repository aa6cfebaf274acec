//! A cluster's newest backups, and the restore that has paused it.

use jiff::Timestamp;
use quorate_api::backup::ClusterBackups;
use quorate_api::names::annotation;
use quorate_api::restore::PAUSED_BY;
use quorate_controller::Key;
use quorate_reconciler::Objects;
use serde::Serialize;

use crate::backup::age;
use crate::page::{Page, Tone};

/// What one policy has of the cluster.
#[derive(Serialize)]
pub(super) struct Backup {
    policy: String,
    id: Option<String>,
    time: Option<Timestamp>,
    /// Why the latest attempt failed, or why none is made.
    failure: Option<String>,
}

impl Backup {
    pub(super) fn all(objects: &Objects) -> Vec<Backup> {
        let mut all = Vec::new();
        for policy in &objects.backup_policies {
            let entry = objects
                .cluster
                .as_ref()
                .and_then(|cluster| policy.entry(&cluster.metadata))
                .cloned()
                .unwrap_or_default();
            let (time, ClusterBackups { latest, failure, skipped, .. }) = (entry.latest_time(), entry);
            all.push(Backup {
                policy: Key::of(&policy.metadata).to_string(),
                id: latest,
                time,
                failure: policy.fault().map(str::to_owned).or(failure).or(skipped),
            });
        }
        all
    }

    pub(super) fn render(&self, page: &mut Page) {
        let newest = self
            .time
            .map_or("There is no backup yet".to_owned(), |time| format!("The newest backup is {} old", age(time)));
        match &self.failure {
            Some(failure) => {
                page.line(Tone::Bad, format!("{newest} ({}), and no new one can be taken: {failure}.", self.policy))
            }
            None => page.line(Tone::Plain, format!("{newest} ({}).", self.policy)),
        }
    }
}

pub(super) fn restore_note(objects: &Objects) -> Option<String> {
    let own = &objects.control_plane;
    let restore = own.metadata.annotations.get(annotation::PAUSED)?.strip_prefix(PAUSED_BY)?;
    let (cluster, namespace) = (own.cluster_name()?, &own.metadata.namespace);
    Some(format!(
        "QuorateRestore {restore} has paused the control plane. To follow it, run `quorate restore {cluster} -n {namespace}`"
    ))
}
