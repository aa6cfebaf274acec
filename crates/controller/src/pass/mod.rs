//! One pass: read, observe, assess, plan, execute, publish.

mod access;
mod brakes;
mod dry_run;
mod execute;
mod pace;
mod publish;
mod read;

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use quorate_reconciler::{Objects, Plan, Situation, Write};
use quorate_transport::Gate;
use quorate_workload_cluster::{Observation, assess};

pub(crate) use self::access::Access;
use self::brakes::Validating;
pub(crate) use self::dry_run::DryRuns;
pub use self::dry_run::refusal;
use self::execute::Executor;
use self::pace::Pace;
pub(crate) use self::read::gather;
use crate::Metrics;
use crate::budget::Budget;
use crate::management::{Key, Management, ReadError, Source};
use crate::workers::{Turn, Workers};

/// What all passes share.
pub(crate) struct Context {
    pub(crate) management: Arc<Management>,
    pub(crate) gate: Gate,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) workers: Workers,
    pub(crate) budget: Budget,
}

/// What is kept between the passes of one control plane. Losing it costs work, and starts a validation's count again.
#[derive(Default)]
pub(crate) struct Memory {
    access: Access,
    dry_runs: DryRuns,
    pace: Pace,
    validating: Option<Validating>,
    /// A live read has shown something that the caches lacked, or we have written since.
    caches_lag: bool,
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
    let Context { management, gate, metrics, workers, budget } = context;
    let mut pass = Pass { management, gate, metrics, budget, turn: workers.turn().await, key, memory };
    let started = Instant::now();
    let again = match pass.reconcile().await {
        Ok(again) => again,
        Err(error) => {
            tracing::warn!("{error}");
            metrics.pass_failed();
            pass.memory.validating = None;
            if let Err(error) = publish::failed_read(management, metrics, key, &error.to_string()).await {
                tracing::debug!("The status cannot be written: {error}");
            }
            pass.memory.pace.after_failure()
        }
    };
    metrics.pass_ended(started.elapsed());
    again
}

impl Pass<'_> {
    async fn reconcile(&mut self) -> Result<Duration, ReadError> {
        let source = if self.memory.caches_lag { Source::Live } else { Source::Cache };
        let Some(mut objects) = self.read(source).await? else { return Ok(pace::IDLE) };
        let observation = self.observe(&objects).await;
        let mut health = assess(&objects.expected(), &observation);
        let brakes = self.brakes(&objects, &health).await;
        let situation = Situation::new(&objects, &health, Timestamp::now()).with_brakes(brakes.clone());

        // No step is taken on a cache's word. Reading after the look also matters: any Machine that could own a
        // member that was seen existed by then, and so is read.
        if matches!(situation.plan(), Plan::Step(_)) {
            if situation.rests_on_dry_run() {
                self.memory.dry_runs.forget();
            }
            let Some(live) = self.read_again(&objects).await? else { return Ok(pace::IDLE) };
            objects = live;
            health = assess(&objects.expected(), &observation);
        }
        let situation = Situation::new(&objects, &health, Timestamp::now()).with_brakes(brakes);
        if let Some(validating) = &mut self.memory.validating {
            validating.streak = situation.streak();
        }
        Ok(self.act(&objects, &situation).await)
    }

    async fn observe(&mut self, objects: &Objects) -> Observation {
        let is_torn_down = objects.control_plane.metadata.is_deleting() && objects.workers.count == 0;
        if objects.is_paused() || is_torn_down {
            self.memory.access.disconnect();
            return Observation::not_made("the control plane is being deleted");
        }
        match self.memory.access.connection() {
            Some(connection) => self.turn.yield_if_slow(connection.observe(&objects.lookout())).await,
            None => Observation::not_made("there is no usable kubeconfig"),
        }
    }

    async fn act(&mut self, objects: &Objects, situation: &Situation<'_>) -> Duration {
        let (control_plane, plan) = (&objects.control_plane, situation.plan());
        let (mut failure, mut again) = (None, None);
        if let Plan::Step(step) = &plan {
            self.memory.caches_lag = true;
            let executor =
                Executor { management: self.management, control_plane, connection: self.memory.access.connection() };
            let outcome = if step.writes.iter().any(Write::goes_to_workload_cluster) {
                self.turn.yield_if_slow(executor.carry_out(step)).await
            } else {
                executor.carry_out(step).await
            };
            match outcome {
                Ok(()) => {
                    self.metrics.step_taken(&step.action);
                    publish::step_taken(self.management, control_plane, &step.action).await;
                    again = Some(self.memory.pace.after_step());
                    // The snapshot is out of date now, so the next pass publishes. But a new control plane's first
                    // status must be older than its first Machine, to show later that none was lost.
                    // And steps that never end must not keep the status from being written.
                    let has_status = !objects.machines.is_empty() || control_plane.status.observed_generation.is_some();
                    // What validation found is known to this pass alone.
                    if has_status && again == Some(Duration::ZERO) && self.memory.validating.is_none() {
                        return again.unwrap_or_default();
                    }
                }
                Err(error) => {
                    let (pause, is_ordinary) = self.memory.pace.after(&error);
                    if is_ordinary {
                        tracing::debug!("{}: {error}", step.action);
                        return pause;
                    }
                    (again, failure) = (Some(pause), Some(error.to_string()));
                }
            }
        }
        let publication = situation.publication(&plan, failure.as_deref());
        let cluster = control_plane.cluster_name().unwrap_or_default();
        self.metrics.record(self.key, cluster, situation.figures(&plan, &publication));
        let written = publish::write(self.management, control_plane, &publication).await;
        let refusal = written.as_ref().err().filter(|error| error.code() != Some(409));
        if failure.is_some() || refusal.is_some() {
            self.metrics.pass_failed();
        }
        if let Some(error) = refusal {
            tracing::warn!("The status cannot be written: {error}");
        }
        if written.is_err() {
            return self.memory.pace.after_failure();
        }
        if !publication.holds_place_in_budget(control_plane) {
            self.budget.release(self.management, control_plane);
        }
        if again.is_none() || failure.is_some() {
            publish::announce(self.management, control_plane, &plan, &publication).await;
        }
        again.unwrap_or_else(|| self.memory.pace.while_waiting(&plan, situation.next_deadline(), self.key))
    }
}
