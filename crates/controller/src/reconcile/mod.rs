//! One pass: read, observe, assess, plan, execute, publish.

mod access;
mod brakes;
mod dry_run;
mod execute;
mod pace;
mod publish;
mod read;
mod report;
mod stored_secret;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use jiff::Timestamp;
use quorate_api::health::ObservationScope;
use quorate_reconciler::{Objects, Plan, Situation, Step, Write, seems_at_rest};
use quorate_transport::Gate;
use quorate_workload_cluster::{EtcdTimeouts, Observation, TimedObservation, assess};
use tokio::time::Instant;

pub(crate) use self::access::Access;
use self::brakes::Validating;
pub(crate) use self::dry_run::DryRuns;
pub use self::dry_run::refusal;
use self::execute::{Executor, StepError};
use self::pace::{Backlog, Pace};
pub(crate) use self::read::gather;
use self::report::Report;
use crate::Metrics;
use crate::budget::Budget;
use crate::management::{Key, Management, ReadError, Source};
use crate::ramp::Ramp;
use crate::workers::{Turn, Workers};

/// A look that is no older than a slow pass would make it is good for a status.
const FRESH: Duration = Duration::from_secs(1);

/// What all passes share.
pub(crate) struct Context {
    pub(crate) management: Arc<Management>,
    pub(crate) gate: Gate,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) workers: Workers,
    pub(crate) ramp: Ramp,
    pub(crate) budget: Budget,
    pub(crate) etcd_timeouts: EtcdTimeouts,
}

/// What is kept between the passes of one control plane. Losing it costs work, and starts a validation's count again.
#[derive(Default)]
pub(crate) struct Memory {
    /// When the first pass is to begin, if the control plane seems at rest until then.
    start: Option<Instant>,
    access: Access,
    dry_runs: DryRuns,
    pace: Pace,
    backlog: Backlog,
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

struct Pass<'a> {
    management: &'a Management,
    gate: &'a Gate,
    metrics: &'a Metrics,
    budget: &'a Budget,
    turn: Turn<'a>,
    key: &'a Key,
    memory: &'a mut Memory,
}

/// Returns how long to wait for the next pass, if nothing wakes it sooner.
pub(crate) async fn run(context: &Context, key: &Key, memory: &mut Memory) -> Duration {
    let Context { management, gate, metrics, workers, ramp, budget, .. } = context;
    if memory.start.is_none_or(|start| start > Instant::now()) {
        let start = if rests(management, key) { memory.start.unwrap_or_else(|| ramp.slot()) } else { Instant::now() };
        let left = *memory.start.insert(start) - Instant::now();
        if !left.is_zero() {
            return left;
        }
    }
    let mut pass = Pass { management, gate, metrics, budget, turn: workers.turn().await, key, memory };
    let started = Instant::now();
    let again = match pass.reconcile().await {
        Ok(again) => again,
        // Nothing new is known of the cluster, and a status would be one more request to a server that wants fewer.
        Err(error) if error.is_throttled() => {
            tracing::warn!("The management cluster throttles us: {error}");
            metrics.pass_failed();
            pass.memory.validating = None;
            pass.memory.pace.after_throttling()
        }
        Err(error) => {
            tracing::warn!("{error}");
            pass.memory.validating = None;
            report_failure(context, key, &error.to_string()).await;
            pass.memory.pace.after_failure()
        }
    };
    metrics.pass_ended(started.elapsed());
    again
}

/// Counts a reconcile that did not get as far as a plan, and puts the cause in the control plane's conditions.
pub(crate) async fn report_failure(Context { management, metrics, .. }: &Context, key: &Key, cause: &str) {
    metrics.pass_failed();
    match publish::failed_read(management, metrics, key, cause).await {
        Err(error) if error.code() != Some(409) => tracing::warn!("The status cannot be written: {error}"),
        // After a conflict, the next reconcile writes it.
        _ => {}
    }
}

fn rests(management: &Management, key: &Key) -> bool {
    let Some(Ok(control_plane)) = management.control_planes.cache.get(key) else { return false };
    let cluster = Key::new(&key.namespace, control_plane.cluster_name().unwrap_or_default());
    let machines: Result<Vec<_>, _> = management.machines.cache.of_cluster(&cluster).into_iter().collect();
    machines.is_ok_and(|machines| seems_at_rest(&control_plane, &machines))
}

impl Pass<'_> {
    async fn reconcile(&mut self) -> Result<Duration, ReadError> {
        let source = if self.memory.caches_lag { Source::Live } else { Source::Cache };
        let Some(objects) = self.read(source).await? else { return Ok(pace::IDLE) };
        let scope = objects.observation_scope();
        if let Some(again) = self.go_on_waiting(&objects, &scope).await {
            return Ok(again);
        }
        let look = TimedObservation { began: Instant::now(), observation: self.observe(&objects, &scope).await };
        tracing::debug!("Looked in {:.1?}", look.began.elapsed());
        Box::pin(self.decide(objects, look)).await
    }

    /// While a Machine comes or goes, most events change nothing for us. The last look is enough to tell.
    async fn go_on_waiting(&mut self, objects: &Objects, scope: &ObservationScope) -> Option<Duration> {
        let look = self.memory.access.connection()?.recall(scope)?;
        let (age, health) = (look.began.elapsed(), assess(&objects.expected(), &look.observation));
        let situation = Situation::new(objects, &health, Timestamp::now()).with_brakes(self.unasked_brakes());
        let plan = situation.plan();
        let is_polled = matches!(&plan, Plan::Wait(wait) if situation.needs_polling(wait));
        if age >= pace::WAITING || !plan.is_routine_wait() || is_polled {
            return None;
        }
        let publication = situation.publication(&plan, None);
        let delay = self.delay(&situation, &plan, &publication);
        if delay.is_none() && !publication.is_empty() && age > FRESH {
            return None;
        }
        self.memory.validating = None;
        self.keep(look);
        let report = Report { objects, situation: &situation, plan: &plan, publication };
        Some(self.rest(report, delay, age).await)
    }

    async fn observe(&mut self, objects: &Objects, scope: &ObservationScope) -> Observation {
        let is_torn_down = objects.control_plane.metadata.is_deleting() && objects.workers.count == 0;
        if objects.is_paused() || is_torn_down {
            self.memory.access.disconnect();
            return Observation::not_made("the control plane is being deleted");
        }
        match self.memory.access.connection() {
            Some(connection) => self.turn.yield_if_slow(Box::pin(connection.observe(scope))).await,
            None => Observation::not_made("there is no usable kubeconfig"),
        }
    }

    async fn decide(&mut self, mut objects: Objects, look: TimedObservation) -> Result<Duration, ReadError> {
        let health = assess(&objects.expected(), &look.observation);
        let is_presumed = !self.memory.dry_runs.has_tried() && !objects.is_paused();
        if is_presumed && Situation::new(&objects, &health, Timestamp::now()).plan() != Plan::Settled {
            objects.dry_run = self.memory.dry_runs.verdict(self.management, &objects.control_plane).await;
        }
        let mut situation = Situation::new(&objects, &health, Timestamp::now()).with_brakes(self.unasked_brakes());
        let brake = situation.brake();
        let brakes = self.brakes(&objects, brake.clone()).await;
        if brake.is_some() {
            situation = Situation::new(&objects, &health, Timestamp::now()).with_brakes(brakes.clone());
        }
        let plan = situation.plan();
        if !matches!(plan, Plan::Step(_)) {
            return Ok(self.act(&objects, &situation, &plan, look).await);
        }

        // No step is taken on a cache's word. Reading after the look also matters: any Machine that could own a
        // member that was seen existed by then, and so is read.
        if situation.rests_on_dry_run() {
            self.memory.dry_runs.forget();
        }
        let Some(objects) = Box::pin(self.read_again(&objects)).await? else { return Ok(pace::IDLE) };
        let health = assess(&objects.expected(), &look.observation);
        let situation = Situation::new(&objects, &health, Timestamp::now()).with_brakes(brakes);
        Ok(self.act(&objects, &situation, &situation.plan(), look).await)
    }

    async fn act(
        &mut self,
        objects: &Objects,
        situation: &Situation<'_>,
        plan: &Plan,
        look: TimedObservation,
    ) -> Duration {
        if let Some(validating) = &mut self.memory.validating {
            validating.streak = situation.streak();
        }
        let report = |failure| Report { objects, situation, plan, publication: situation.publication(plan, failure) };
        let Plan::Step(step) = plan else {
            if plan.is_routine_wait() {
                self.keep(look);
            }
            let report = report(None);
            let delay = self.delay(situation, plan, &report.publication);
            return self.rest(report, delay, Duration::ZERO).await;
        };
        let (again, failure) = match self.carry_out(objects, step).await {
            Ok(()) => {
                if !step.writes.iter().any(Write::goes_to_workload_cluster) {
                    self.keep(look);
                }
                let again = self.memory.pace.after_step();
                // The snapshot is out of date now, so the next pass publishes. But a new control plane's first
                // status must be older than its first Machine, to show later that none was lost.
                // And steps that never end must not keep the status from being written.
                let has_status =
                    !objects.machines.is_empty() || objects.control_plane.status.observed_generation.is_some();
                // What validation found is known to this pass alone.
                if has_status && again.is_zero() && self.memory.validating.is_none() {
                    return again;
                }
                (again, None)
            }
            Err(error) => {
                let (pause, is_ordinary) = self.memory.pace.after(&error);
                if is_ordinary {
                    tracing::debug!("{}: {error}", step.action);
                    return pause;
                }
                for later in situation.housekeeping_after(step) {
                    // The status reports the first failure alone.
                    if let Err(error) = Box::pin(self.carry_out(objects, &later)).await {
                        tracing::warn!("{}: {error}", later.action);
                    }
                }
                (pause, Some(error.to_string()))
            }
        };
        let is_written = self.publish(&report(failure.as_deref()), failure.is_some()).await;
        if is_written { again } else { self.memory.pace.after_failure() }
    }

    async fn carry_out(&mut self, objects: &Objects, step: &Step) -> Result<(), StepError> {
        let (management, control_plane) = (self.management, &objects.control_plane);
        let connection = self.memory.access.connection();
        let executor = Executor { management, control_plane, connection, caches_lag: AtomicBool::new(false) };
        let writing = Box::pin(executor.carry_out(step));
        let is_remote = step.writes.iter().any(Write::goes_to_workload_cluster);
        let outcome = if is_remote { self.turn.yield_if_slow(writing).await } else { writing.await };
        self.memory.caches_lag |= outcome.is_err() || executor.caches_lag.into_inner();
        outcome?;
        self.metrics.step_taken(&step.action);
        publish::step_taken(management, control_plane, &step.action).await;
        Ok(())
    }

    fn keep(&self, look: TimedObservation) {
        if let Some(connection) = self.memory.access.connection() {
            connection.keep(look);
        }
    }
}
