//! Gathers the clusters that a QuorateUpgrade selects, and deals with those that cannot be read.
//!
//! A cluster with a malformed Cluster, control plane or worker group must not be passed over. It would lose its record
//! and its hooks, a canary would be skipped, and the upgrade would call itself complete. So it stays in the fleet as a
//! cluster of which nothing is known, which the planner finds unfit and leaves alone.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use quorate_api::cluster_api::{Cluster, Reference, WorkerGroup};
use quorate_api::condition::Reason;
use quorate_api::upgrade::{Phase, QuorateUpgradeStatus, Upgrade};
use quorate_api::validation::Scope;
use quorate_api::{names, text};
use quorate_reconciler::upgrade::{Path, Subject};
use quorate_transport::CallError;

use crate::management::{Entry, Key, Malformed, Management, ReadError, Source, Watched, metadata};

pub(super) type GroupKinds = Vec<(fn(String) -> Scope, Arc<Watched<WorkerGroup>>)>;

#[derive(Default)]
pub(super) struct Selected {
    /// In order of name.
    pub(super) subjects: Vec<Subject>,
    /// Those that do not exist, and those that cannot be read.
    pub(super) missing_templates: Vec<Reference>,
    /// The worker groups of the unreadable clusters. Any of them may be rolling, so its hooks must stay.
    pub(super) unknown_groups: Vec<String>,
    /// Why a cluster, or a template that it needs, cannot be read; by the cluster's name.
    faults: BTreeMap<String, String>,
}

impl Selected {
    /// It fails only if the management cluster throttles us.
    pub(super) async fn by(upgrade: &Upgrade, management: &Management, kinds: &GroupKinds) -> Result<Self, CallError> {
        let mut selected = Selected::default();
        for cluster in management.clusters.cache.all() {
            let own = metadata(&cluster);
            let is_selected =
                own.namespace == upgrade.metadata.namespace && upgrade.spec.cluster_selector.matches(&own.labels);
            if is_selected && !own.is_deleting() {
                selected.add(&cluster, management, kinds);
            }
        }
        selected.subjects.sort_by(|a, b| a.name().cmp(b.name()));
        selected.unknown_groups.sort();
        selected.find_templates(upgrade, management).await?;
        Ok(selected)
    }

    fn add(&mut self, cluster: &Entry<Cluster>, management: &Management, kinds: &GroupKinds) {
        let own = metadata(cluster);
        let mut groups = Vec::new();
        for (scope, watched) in kinds {
            let live = watched.cache.of_cluster(&Key::of(own)).into_iter().filter(|it| !metadata(it).is_deleting());
            groups.extend(live.map(|group| (scope(metadata(&group).name.clone()), group)));
        }
        let subject = read(cluster, &groups, management).unwrap_or_else(|malformed| {
            self.faults.insert(own.name.clone(), malformed.to_string());
            self.unknown_groups.extend(groups.iter().map(|(_, group)| metadata(group).name.clone()));
            let cluster = Arc::new(Cluster { metadata: own.clone(), ..Cluster::default() });
            Subject { cluster, control_plane: None, groups: Vec::new() }
        });
        self.subjects.push(subject);
    }

    async fn find_templates(&mut self, upgrade: &Upgrade, management: &Management) -> Result<(), CallError> {
        // The planner reports a path that is not valid.
        let Ok(path) = Path::of(&upgrade.spec) else { return Ok(()) };
        let needed: Vec<Reference> = self.subjects.iter().flat_map(|subject| path.templates(subject)).collect();
        let mut seen = HashSet::new();
        for template in needed.into_iter().filter(|template| seen.insert(template.clone())) {
            match exists(&template, &upgrade.metadata.namespace, management).await {
                Ok(true) => continue,
                Ok(false) => {}
                Err(ReadError::Call { cause, .. }) if cause.code() == Some(429) => return Err(cause),
                Err(error) => {
                    for subject in self.subjects.iter().filter(|it| path.templates(it).contains(&template)) {
                        self.faults.entry(subject.name().to_owned()).or_insert_with(|| error.to_string());
                    }
                }
            }
            self.missing_templates.push(template);
        }
        Ok(())
    }

    /// The planner takes what could not be read for missing. This puts the true cause in its place.
    pub(super) fn explain(&self, mut status: QuorateUpgradeStatus) -> QuorateUpgradeStatus {
        if self.faults.is_empty() {
            return status;
        }
        for record in &mut status.clusters {
            if let Some(fault) = self.faults.get(&record.name).filter(|_| record.phase == Phase::Failed) {
                record.message = text::printable(fault, 600);
            }
        }
        if status.conditions.0.iter().any(|condition| condition.reason == Reason::UnfitCluster.as_str()) {
            let faults = self.faults.iter().map(|(name, fault)| format!("Cluster {name}: {fault}"));
            let message = text::printable(&format!("No cluster is started: {}", text::list(faults, "; ")), 4000);
            for condition in &mut status.conditions.0 {
                condition.message.clone_from(&message);
            }
        }
        status
    }
}

fn read(
    cluster: &Entry<Cluster>,
    groups: &[(Scope, Entry<WorkerGroup>)],
    management: &Management,
) -> Result<Subject, Arc<Malformed>> {
    let cluster = cluster.clone()?;
    let named = cluster.spec.control_plane_ref.as_ref().filter(|named| named.kind == names::CONTROL_PLANE_KIND);
    let key = named.map(|named| Key::new(&cluster.metadata.namespace, &named.name));
    let control_plane = key.and_then(|key| management.control_planes.cache.get(&key)).transpose()?;
    let groups = groups.iter().map(|(scope, group)| group.clone().map(|group| (scope.clone(), group)));
    Ok(Subject { groups: groups.collect::<Result<_, _>>()?, cluster, control_plane })
}

async fn exists(template: &Reference, namespace: &str, management: &Management) -> Result<bool, ReadError> {
    let failed = |cause| ReadError::Call { kind: template.kind.clone(), cause };
    let Some(templates) = management.template_kind(&template.group_kind()).await.map_err(failed)? else {
        return Ok(false);
    };
    Ok(templates.get(&Key::new(namespace, &template.name), Source::Cache).await?.is_some())
}
