//! Runs the QuorateUpgrades. A pass reads the caches, and sends requests only for the clusters that are under way.

mod cluster;
mod write;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use quorate_api::cluster_api::{Reference, WorkerGroup};
use quorate_api::names;
use quorate_api::upgrade::{QuorateUpgradeStatus, Upgrade};
use quorate_api::validation::Scope;
use quorate_reconciler::upgrade::{Fleet, Path, Subject};
use quorate_transport::{CallError, Gate};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::Instrument;

use self::cluster::Driver;
use crate::management::{Key, Management, Resource, Source, Stored, Watched};

/// A fleet changes all the time, and one pass can answer many changes.
const PAUSE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_secs(30);

type GroupKinds = Vec<(fn(String) -> Scope, Arc<Watched<WorkerGroup>>)>;

#[derive(Default)]
struct Memory {
    /// By UID: a survey's credentials fit no later cluster of the same name.
    clusters: BTreeMap<String, cluster::Memory>,
    /// The MachineDeployments whose hooks were left standing at the last sweep.
    served: Option<Vec<String>>,
    /// A status that could not be written. It knows of versions that we have set.
    unwritten: Option<QuorateUpgradeStatus>,
}

pub(crate) async fn run(management: Arc<Management>, gate: Gate) {
    tokio::join!(management.synced(), management.upgrades.synced());
    let (mut memories, mut kinds) = (BTreeMap::<String, Memory>::new(), None);
    loop {
        let all: Vec<Arc<Upgrade>> = management.upgrades.cache.all().into_iter().flatten().collect();
        memories.retain(|uid, _| all.iter().any(|upgrade| upgrade.metadata.uid == *uid));
        if kinds.is_none() && !all.is_empty() {
            kinds = group_kinds(&management)
                .await
                .inspect_err(|error| tracing::warn!("Worker groups cannot be watched: {error}"))
                .ok();
        }
        if all.is_empty() {
            management.upgrade_changed.notified().await;
            continue;
        }
        let mut passes = Vec::new();
        for (upgrade, kinds) in all.iter().filter_map(|upgrade| Some((upgrade, kinds.as_ref()?))) {
            let memory = memories.remove(&upgrade.metadata.uid).unwrap_or_default();
            let span = tracing::error_span!(parent: None, "upgrade", upgrade = %Key::of(&upgrade.metadata));
            passes.push(
                Pass { management: &management, gate: &gate, kinds, all: &all, upgrade: (**upgrade).clone(), memory }
                    .run()
                    .instrument(span),
            );
        }
        let mut next = Instant::now() + IDLE;
        for (uid, memory, again) in join_all(passes).await {
            memories.insert(uid, memory);
            next = next.min(again);
        }
        sleep(PAUSE).await;
        let _ = timeout_at(next, management.fleet_changed.notified()).await;
    }
}

async fn group_kinds(management: &Management) -> Result<GroupKinds, CallError> {
    let mut kinds = GroupKinds::new();
    for (kind, scope) in
        [("MachineDeployment", Scope::MachineDeployment as fn(_) -> _), ("MachinePool", Scope::MachinePool)]
    {
        if let Some(watched) = management.worker_kind(kind).await? {
            timeout(IDLE, watched.synced()).await.map_err(|_| CallError::TimedOut)?;
            kinds.push((scope, watched));
        }
    }
    Ok(kinds)
}

struct Pass<'a> {
    management: &'a Management,
    gate: &'a Gate,
    kinds: &'a GroupKinds,
    all: &'a [Arc<Upgrade>],
    upgrade: Upgrade,
    memory: Memory,
}

impl Pass<'_> {
    /// Returns its UID, what to remember, and when it wants another pass.
    async fn run(mut self) -> (String, Memory, Instant) {
        let outcome = self.reconcile().await;
        if let Some(error) = outcome.as_ref().err().filter(|error| error.code() != Some(409)) {
            tracing::warn!("{error}");
        }
        let looks = self.memory.clusters.values().filter_map(|cluster| Some(cluster.next_look.as_ref()?.1));
        let again =
            if outcome.is_ok() { looks.min().unwrap_or_else(|| Instant::now() + IDLE) } else { Instant::now() + RETRY };
        (self.upgrade.metadata.uid, self.memory, again)
    }

    async fn reconcile(&mut self) -> Result<(), CallError> {
        let own = self.upgrade.metadata.clone();
        let others = own.finalizers.iter().map(String::as_str).filter(|name| *name != names::FINALIZER);
        match (own.is_deleting(), own.has_finalizer(names::FINALIZER)) {
            (true, false) => return Ok(()),
            (true, true) => {
                self.memory = Memory::default();
                write::sweep(self.management, &own, &[]).await?;
                return self.patch(false, json!({"metadata": {"finalizers": others.collect::<Vec<_>>()}})).await;
            }
            (false, false) => {
                self.patch(
                    false,
                    json!({"metadata": {"finalizers": others.chain([names::FINALIZER]).collect::<Vec<_>>()}}),
                )
                .await?
            }
            (false, true) => {}
        }
        if let Some(status) = self.memory.unwritten.clone() {
            self.publish(status).await?;
        }
        // On a cache's word, the hooks of a roll that has begun would be swept away.
        for cluster in self.memory.clusters.values_mut() {
            if let Some((subject, scope)) = &cluster.in_doubt {
                write::read_back(self.management, subject, scope).await?;
                cluster.in_doubt = None;
            }
        }

        let (upgrade, subjects) = (self.upgrade.clone(), self.subjects()?);
        let rivals = self
            .all
            .iter()
            .map(AsRef::as_ref)
            .filter(|it| it.metadata.namespace == own.namespace && it.metadata.uid != own.uid);
        let missing_templates = self.missing_templates(&subjects).await;
        let fleet = Fleet {
            upgrade: &upgrade,
            subjects: &subjects,
            rivals: rivals.collect(),
            missing_templates,
            now: Timestamp::now(),
        };
        let mut roster = fleet.roster();
        // A cluster's place is stored before it is touched.
        self.publish(fleet.status(&roster)).await?;

        let served = roster.served();
        for cluster in self.memory.clusters.values_mut() {
            self.memory.served.take_if(|_| std::mem::take(&mut cluster.may_have_left_hooks));
        }
        if self.memory.served.as_ref() != Some(&served) {
            write::sweep(self.management, &own, &served).await?;
            self.memory.served = Some(served);
        }

        let mut memories = std::mem::take(&mut self.memory.clusters);
        let mut drives = Vec::new();
        for (subject, record, stage) in &mut roster.started {
            let (Some(stage), subject) = (stage.as_ref(), *subject) else { continue };
            let mut memory = memories.remove(&subject.cluster.metadata.uid).unwrap_or_default();
            let soak = fleet.soak(subject);
            let (management, gate, upgrade) = (self.management, self.gate, &upgrade);
            let drive = async move {
                let is_done = Driver { management, gate, upgrade, subject, soak, memory: &mut memory }
                    .advance(stage, record)
                    .await;
                (subject, memory, is_done)
            };
            drives.push(drive.instrument(tracing::error_span!("cluster", cluster = subject.name())));
        }
        for (subject, memory, is_done) in join_all(drives).await {
            if is_done {
                tracing::info!(cluster = subject.name(), "The cluster has reached the target");
                roster.finish(subject);
            } else {
                self.memory.clusters.insert(subject.cluster.metadata.uid.clone(), memory);
            }
        }
        self.memory.unwritten = Some(fleet.status(&roster));
        self.publish(fleet.status(&roster)).await
    }

    fn subjects(&self) -> Result<Vec<Subject>, CallError> {
        let (management, namespace) = (self.management, &self.upgrade.metadata.namespace);
        let clusters = management.clusters.cache.all().into_iter().flatten().filter(|cluster| {
            let own = &cluster.metadata;
            own.namespace == *namespace && !own.is_deleting() && self.upgrade.spec.cluster_selector.matches(&own.labels)
        });
        let mut subjects = Vec::new();
        for cluster in clusters {
            let named = cluster.spec.control_plane_ref.as_ref().filter(|named| named.kind == names::CONTROL_PLANE_KIND);
            let control_plane =
                named.and_then(|named| management.control_planes.cache.get(&Key::new(namespace, &named.name))?.ok());
            let mut groups = Vec::new();
            for (scope, watched) in self.kinds {
                for group in watched.cache.of_cluster(&Key::of(&cluster.metadata)) {
                    // A group that we passed over could be left beyond the skew policy.
                    let group = group.map_err(|malformed| CallError::Unreadable(malformed.to_string()))?;
                    groups.extend(
                        (!group.metadata.is_deleting()).then(|| (scope(group.metadata.name.clone()), group.clone())),
                    );
                }
            }
            subjects.push(Subject { cluster, control_plane, groups });
        }
        subjects.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(subjects)
    }

    async fn missing_templates(&self, subjects: &[Subject]) -> Vec<Reference> {
        let Ok(path) = Path::of(&self.upgrade.spec) else { return Vec::new() };
        let needed: HashSet<Reference> = subjects.iter().flat_map(|subject| path.templates(subject)).collect();
        let mut missing = Vec::new();
        for template in needed {
            let key = Key::new(&self.upgrade.metadata.namespace, &template.name);
            let found = match self.management.template_kind(&template.group_kind()).await {
                Ok(Some(templates)) => templates.get(&key, Source::Cache).await.ok().flatten(),
                _ => None,
            };
            missing.extend(found.is_none().then_some(template));
        }
        missing
    }

    async fn publish(&mut self, status: QuorateUpgradeStatus) -> Result<(), CallError> {
        if status != self.upgrade.status {
            self.patch(true, json!({"status": status})).await?;
        }
        self.memory.unwritten = None;
        Ok(())
    }

    async fn patch(&mut self, is_status: bool, mut patch: Value) -> Result<(), CallError> {
        let own = &self.upgrade.metadata;
        let metadata =
            patch.as_object_mut().and_then(|fields| fields.entry("metadata").or_insert(json!({})).as_object_mut());
        metadata.map(|metadata| metadata.insert("resourceVersion".to_owned(), json!(own.resource_version)));
        let call = Resource::upgrades().object(&Key::of(own));
        let reply: Value =
            if is_status { call.at("status") } else { call }.merge(&patch).send(&self.management.client).await?;
        let unreadable = |error: serde_json::Error| CallError::Unreadable(error.to_string());
        self.management.upgrades.absorb_merged(Stored::deserialize(&reply).map_err(unreadable)?, |_, _| false);
        self.upgrade = serde_json::from_value(reply).map_err(unreadable)?;
        Ok(())
    }
}
