//! Runs the QuorateUpgrades. A pass reads the caches, and sends requests only for the clusters that are under way.

mod cluster;
mod subjects;
mod write;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use quorate_api::condition::{Conditions, Reason, Verdict};
use quorate_api::names;
use quorate_api::upgrade::{QuorateUpgradeStatus, Upgrade};
use quorate_api::validation::Scope;
use quorate_reconciler::upgrade::Fleet;
use quorate_transport::{CallError, Gate};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::Instrument;

use self::cluster::Driver;
use self::subjects::{GroupKinds, Selected};
use crate::management::{Entry, Key, Management, Resource, Stored};
use crate::run::panics::{self, Backoff};

/// A fleet changes all the time, and one pass can answer many changes.
const PAUSE: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Memory {
    /// By UID: a survey's credentials fit no later cluster of the same name.
    clusters: BTreeMap<String, cluster::Memory>,
    /// The MachineDeployments whose hooks were left standing at the last sweep.
    served: Option<Vec<String>>,
    /// A status that could not be written. It knows of versions that we have set.
    unwritten: Option<QuorateUpgradeStatus>,
}

impl Memory {
    /// After a panic. What we know of our own writes stays, since the caches may lack it.
    fn reset(&mut self) {
        self.served = None;
        self.clusters.values_mut().for_each(cluster::Memory::reset);
    }
}

/// One that is malformed has no spec here. Its status still claims the clusters that it has started.
fn best_view(entry: &Entry<Upgrade>) -> Arc<Upgrade> {
    entry.clone().unwrap_or_else(|malformed| Arc::new(malformed.without_spec()))
}

pub(crate) async fn run(management: Arc<Management>, gate: Gate) {
    tokio::join!(management.synced(), management.upgrades.synced());
    let (mut memories, mut kinds) = (BTreeMap::<String, (Memory, Backoff)>::new(), None);
    loop {
        let entries = management.upgrades.cache.all();
        let all: Vec<Arc<Upgrade>> = entries.iter().map(best_view).collect();
        memories.retain(|uid, _| all.iter().any(|upgrade| upgrade.metadata.uid == *uid));
        if all.is_empty() {
            management.upgrade_changed.notified().await;
            continue;
        }
        if kinds.is_none() {
            match panics::contain(group_kinds(&management)).await {
                Ok(Ok(found)) => kinds = Some(found),
                Ok(Err(error)) => tracing::warn!("Worker groups cannot be watched: {error}"),
                Err(panics::Panicked) => sleep(IDLE).await,
            }
        }
        let Some(kinds) = &kinds else {
            sleep(RETRY).await;
            continue;
        };
        let mut passes = Vec::new();
        for (upgrade, entry) in all.iter().zip(&entries) {
            let (memory, after_panic) = memories.remove(&upgrade.metadata.uid).unwrap_or_default();
            let span = tracing::error_span!(parent: None, "upgrade", upgrade = %Key::of(&upgrade.metadata));
            let (upgrade, fault) = ((**upgrade).clone(), entry.as_ref().err().map(ToString::to_string));
            let pass = Pass { management: &management, gate: &gate, kinds, all: &all, upgrade, fault, memory };
            passes.push(pass.run(after_panic).instrument(span));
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
    /// Why the stored object cannot be read. Then `upgrade` has an empty spec.
    fault: Option<String>,
    memory: Memory,
}

impl Pass<'_> {
    /// Returns its UID, what to remember, and when it wants another pass.
    async fn run(mut self, mut after_panic: Backoff) -> (String, (Memory, Backoff), Instant) {
        let mut again = None;
        if after_panic.remaining().is_zero() {
            match after_panic.contain(self.attempt()).await {
                Ok(due) => again = Some(due),
                Err(panicked) => {
                    self.memory.reset();
                    if let Ok(Err(error)) = panics::contain(self.publish_fault(&panicked.to_string())).await {
                        tracing::warn!("The status cannot be written: {error}");
                    }
                }
            }
        }
        let again = again.unwrap_or_else(|| Instant::now() + after_panic.remaining());
        (self.upgrade.metadata.uid, (self.memory, after_panic), again)
    }

    /// Returns when it wants another pass.
    async fn attempt(&mut self) -> Instant {
        if let Err(error) = self.reconcile().await {
            if error.code() != Some(409) {
                tracing::warn!("{error}");
            }
            return Instant::now() + RETRY;
        }
        let looks = self.memory.clusters.values().filter_map(|cluster| Some(cluster.next_look.as_ref()?.1));
        looks.min().unwrap_or_else(|| Instant::now() + IDLE)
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
        // Its hooks stay, as in a pause. Deleting it, above, needs no spec and releases them.
        if let Some(fault) = self.fault.clone() {
            self.memory.reset();
            return self.publish_fault(&fault).await;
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

        let upgrade = self.upgrade.clone();
        let selected = Selected::by(&upgrade, self.management, self.kinds).await?;
        let rivals = self
            .all
            .iter()
            .map(AsRef::as_ref)
            .filter(|it| it.metadata.namespace == own.namespace && it.metadata.uid != own.uid);
        let fleet = Fleet {
            upgrade: &upgrade,
            subjects: &selected.subjects,
            rivals: rivals.collect(),
            missing_templates: selected.missing_templates.clone(),
            now: Timestamp::now(),
        };
        let mut roster = fleet.roster();
        // A cluster's place is stored before it is touched.
        self.publish(selected.explain(fleet.status(&roster))).await?;

        let served = [roster.served(), selected.unknown_groups.clone()].concat();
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
        let status = selected.explain(fleet.status(&roster));
        self.memory.unwritten = Some(status.clone());
        self.publish(status).await
    }

    /// Says why nothing is known of the upgrade, and leaves its record of the clusters as it is.
    async fn publish_fault(&mut self, cause: &str) -> Result<(), CallError> {
        let (own, stored) = (&self.upgrade.metadata, &self.upgrade.status.conditions);
        let verdict = Verdict::unknown(Reason::InternalError, cause);
        let unknown = |kind| stored.record(kind, &verdict, own.generation, Timestamp::now());
        let conditions = Conditions(["Complete", "SpecValid"].map(unknown).into());
        if conditions == *stored {
            return Ok(());
        }
        self.patch(true, json!({"status": {"conditions": conditions}})).await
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
        let reply: Stored =
            if is_status { call.at("status") } else { call }.merge(&patch).send(&self.management.client).await?;
        self.management.upgrades.absorb_merged(reply.clone(), |_, _| false);
        self.upgrade = match reply.view("QuorateUpgrade") {
            Ok(upgrade) => upgrade,
            Err(malformed) if self.fault.is_some() => malformed.without_spec(),
            Err(malformed) => return Err(CallError::Unreadable(malformed.to_string())),
        };
        Ok(())
    }
}
