//! One reconcile of a control plane: read, observe, decide, execute, publish.

mod access;
mod act;
mod dry_run;
mod execute;
mod history;
mod publish;
mod read;
mod requeue;
mod stored_secret;
mod validation;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use quorate_api::health::StaticPods;
use quorate_reconciler::optimisations::startup_stagger;
use quorate_reconciler::{Freshness, Input, Need, Objects, decide, observation_scope};
use quorate_transport::Gate;
use quorate_workload_cluster::{EtcdTimeouts, Observation, TimedObservation, assess};
use tokio::time::Instant;

pub(crate) use self::access::Access;
pub(crate) use self::dry_run::DryRuns;
pub use self::dry_run::refusal;
pub(crate) use self::execute::issue_kubeconfig;
pub(crate) use self::history::HistoryReader;
pub(crate) use self::publish::event;
pub(crate) use self::read::{find_template, gather};
use self::requeue::{DeferredStatus, Requeue};
use self::validation::Validating;
use crate::Metrics;
use crate::budget::Budget;
use crate::management::{Key, Management, ReadError, Source};
use crate::stagger::Stagger;
use crate::workers::{Permit, Workers};

/// What the reconciles of all control planes share.
pub(crate) struct Context {
    pub(crate) management: Arc<Management>,
    pub(crate) gate: Gate,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) workers: Workers,
    pub(crate) stagger: Stagger,
    pub(crate) budget: Budget,
    pub(crate) etcd_timeouts: EtcdTimeouts,
}

/// What one control plane keeps between its reconciles. To lose it costs some work, and starts validation's streak again.
#[derive(Default)]
pub(crate) struct Memory {
    /// When the first reconcile is to begin, if the control plane seems at rest until then.
    start: Option<Instant>,
    access: Access,
    dry_runs: DryRuns,
    history: HistoryReader,
    requeue: Requeue,
    deferred_status: DeferredStatus,
    validating: Option<Validating>,
    /// A live read has shown something that the caches lacked, or a write since may be missing from them.
    caches_lag: bool,
}

impl Memory {
    pub(crate) fn new(etcd_timeouts: EtcdTimeouts) -> Memory {
        Memory { access: Access::with_timeouts(etcd_timeouts), ..Memory::default() }
    }

    /// The reconcile that panicked may have made a write that the caches lack, so the next one reads live.
    pub(crate) fn after_panic(etcd_timeouts: EtcdTimeouts) -> Memory {
        Memory { start: Some(Instant::now()), caches_lag: true, ..Memory::new(etcd_timeouts) }
    }
}

struct Reconcile<'a> {
    management: &'a Management,
    gate: &'a Gate,
    metrics: &'a Metrics,
    budget: &'a Budget,
    permit: Permit<'a>,
    key: &'a Key,
    memory: &'a mut Memory,
}

/// Reconciles one control plane. Returns how long to wait for the next reconcile, if no watch wakes it sooner.
pub(crate) async fn run(context: &Context, key: &Key, memory: &mut Memory) -> Duration {
    let Context { management, gate, metrics, workers, budget, .. } = context;
    if let Some(delay) = startup_delay(context, key, memory) {
        return delay;
    }
    let mut reconcile = Reconcile { management, gate, metrics, budget, permit: workers.permit().await, key, memory };
    let started = Instant::now();
    let again = match reconcile.run().await {
        Ok(again) => again,
        // Nothing new is known of the cluster, and a status would be one more request to a server that wants fewer.
        Err(error) if error.is_throttled() => {
            tracing::warn!("The management cluster throttles us: {error}");
            metrics.reconcile_failed();
            reconcile.memory.validating = None;
            reconcile.memory.requeue.after_throttling()
        }
        Err(error) => {
            tracing::warn!("{error}");
            reconcile.memory.validating = None;
            report_failure(context, key, &error.to_string()).await;
            reconcile.memory.requeue.after_failure()
        }
    };
    metrics.reconcile_ended(started.elapsed());
    again
}

/// Counts a reconcile that did not get as far as a decision, and puts the cause in the control plane's conditions.
pub(crate) async fn report_failure(Context { management, metrics, .. }: &Context, key: &Key, cause: &str) {
    metrics.reconcile_failed();
    match publish::failed_read(management, metrics, key, cause).await {
        Err(error) if error.code() != Some(409) => tracing::warn!("The status cannot be written: {error}"),
        // After a conflict, the next reconcile writes it.
        _ => {}
    }
}

/// How long this process's first reconcile of a resting control plane has yet to wait. A change ends the wait at once.
fn startup_delay(Context { management, stagger, .. }: &Context, key: &Key, memory: &mut Memory) -> Option<Duration> {
    if memory.start.is_some_and(|start| start <= Instant::now()) {
        return None;
    }
    let start =
        if is_at_rest(management, key) { memory.start.unwrap_or_else(|| stagger.next_start()) } else { Instant::now() };
    Some(*memory.start.insert(start) - Instant::now()).filter(|left| !left.is_zero())
}

fn is_at_rest(management: &Management, key: &Key) -> bool {
    let Some(Ok(control_plane)) = management.control_planes.cache.get(key) else { return false };
    let cluster = Key::new(&key.namespace, control_plane.cluster_name().unwrap_or_default());
    let machines: Result<Vec<_>, _> = management.machines.cache.of_cluster(&cluster).into_iter().collect();
    machines.is_ok_and(|machines| startup_stagger::may_start_later(&control_plane, &machines))
}

impl Reconcile<'_> {
    /// Starts from the cheapest input, and fetches what `decide` needs until it answers.
    async fn run(&mut self) -> Result<Duration, ReadError> {
        let source = if self.memory.caches_lag { Source::Live } else { Source::Cache };
        let Some(mut objects) = self.read(source).await? else { return Ok(requeue::IDLE) };
        let (mut observed, mut freshness) = match self.reusable_observation(&objects) {
            Some(reused) => reused,
            None => (self.observe(&objects).await, Freshness::CachedObjects),
        };
        let (mut rollout_slot, mut findings) = (self.budget.not_requested(), None);
        // Kept apart from the observation, which a later reconcile may reuse. No watch follows these pods.
        let mut static_pods = StaticPods::NotListed;
        // Validation's watch and streak are dropped here unless this reconcile needs them again.
        let mut validating = self.memory.validating.take();
        loop {
            let mut reused_age = Duration::ZERO;
            if let Freshness::ReusedObservation { age, .. } = &mut freshness {
                // It grows older while a need is met.
                *age = observed.began.elapsed();
                reused_age = *age;
            }
            let mut health = assess(&objects.expected(), &observed.observation);
            health.extras.static_pods.clone_from(&static_pods);
            let (now, validation) = (Timestamp::now(), findings.as_ref());
            let need =
                match decide(&Input { objects: &objects, health: &health, now, freshness, rollout_slot, validation }) {
                    Ok(decision) => return Ok(Box::pin(self.act(&objects, &decision, observed, reused_age)).await),
                    Err(need) => need,
                };
            match need {
                Need::DryRun => {
                    objects.dry_run = self.memory.dry_runs.verdict(self.management, &objects.control_plane).await
                }
                Need::Revision(number) => {
                    Box::pin(self.memory.history.load_fallback(self.management, &mut objects, number)).await
                }
                Need::StaticPods => {
                    static_pods = self.permit.yield_if_slow(Box::pin(self.memory.access.static_pods(&objects))).await;
                    // As with validation, an earlier live read has aged meanwhile.
                    freshness = Freshness::CachedObjects;
                }
                Need::Observation => (observed, freshness) = (self.observe(&objects).await, Freshness::CachedObjects),
                Need::RolloutSlot => rollout_slot = self.budget.request(self.management, &objects.control_plane),
                Need::Validation => {
                    findings = Some(Box::pin(self.validate(&objects, validating.take())).await);
                    // Validation can take many seconds, after which an earlier live read is no better than a cache.
                    freshness = Freshness::CachedObjects;
                }
                Need::LiveRead { repeat_dry_run } => {
                    let Some(live) = Box::pin(self.read_again(&objects)).await? else { return Ok(requeue::IDLE) };
                    (objects, freshness) = (live, Freshness::Live);
                    if repeat_dry_run {
                        objects.dry_run = self.memory.dry_runs.repeat(self.management, &objects.control_plane).await;
                    }
                }
            }
        }
    }

    /// The previous observation, if no watch has reported a change since it began.
    fn reusable_observation(&self, objects: &Objects) -> Option<(TimedObservation, Freshness)> {
        let observed = self.memory.access.connection()?.recall(&observation_scope(objects))?;
        let (age, status_is_overdue) = (observed.began.elapsed(), self.memory.deferred_status.is_overdue());
        Some((observed, Freshness::ReusedObservation { age, status_is_overdue }))
    }

    async fn observe(&mut self, objects: &Objects) -> TimedObservation {
        let began = Instant::now();
        let is_torn_down = objects.control_plane.metadata.is_deleting() && objects.workers.count == 0;
        let observation = if objects.is_paused() || is_torn_down {
            self.memory.access.disconnect();
            Observation::not_made("the control plane is being deleted")
        } else if let Some(connection) = self.memory.access.connection() {
            self.permit.yield_if_slow(Box::pin(connection.observe(&observation_scope(objects)))).await
        } else {
            Observation::not_made("there is no usable kubeconfig")
        };
        tracing::debug!("Observed in {:.1?}", began.elapsed());
        TimedObservation { observation, began }
    }
}
