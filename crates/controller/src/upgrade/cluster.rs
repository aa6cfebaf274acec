//! Takes one started cluster a step further.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use quorate_api::cluster_api::Machine;
use quorate_api::condition::{Condition, ControlPlaneCondition, Status};
use quorate_api::upgrade::{Phase, Progress, Upgrade};
use quorate_api::validation::{Failure, Inventory, Scope, Streak};
use quorate_api::version::Version;
use quorate_reconciler::WaitReason;
use quorate_reconciler::upgrade::gate::{self, Concern, Outcome};
use quorate_reconciler::upgrade::{self, Change, Stage, Subject};
use quorate_transport::{CallError, Gate};
use quorate_workload_cluster::Survey;
use tokio::time::Instant;

use super::write;
use crate::management::{Key, Management, Resource};
use crate::validation;

/// Workers are not watched. A look is three requests, so this keeps a wait under one a second.
const LOOK_PERIOD: Duration = Duration::from_secs(4);

/// Losing it starts a validation's count again, and changes nothing else.
#[derive(Default)]
pub(super) struct Memory {
    /// When the stage that was last looked at is due for another look.
    pub(super) next_look: Option<(Stage, Instant)>,
    pub(super) may_have_left_hooks: bool,
    survey: Option<Survey>,
    streak: Option<(Concern, Streak)>,
}

pub(super) struct Driver<'a> {
    pub(super) management: &'a Management,
    pub(super) gate: &'a Gate,
    pub(super) upgrade: &'a Upgrade,
    pub(super) subject: &'a Subject,
    /// `None` unless it is a canary.
    pub(super) soak: Option<u32>,
    pub(super) record: &'a mut Progress,
    pub(super) memory: &'a mut Memory,
}

impl Driver<'_> {
    /// Returns whether the cluster is done.
    pub(super) async fn advance(mut self, stage: &Stage) -> bool {
        if self.memory.next_look.as_ref().is_some_and(|(seen, due)| seen == stage && Instant::now() < *due) {
            return false;
        }
        self.memory.next_look = Some((stage.clone(), Instant::now() + LOOK_PERIOD));
        let outcome = match stage {
            _ if self.subject.cluster.spec.paused => Ok(self.pause("the Cluster's")),
            Stage::Rolling(scope, version) if self.subject.takes_hooks(scope) => {
                self.see_group_through(scope, version).await
            }
            Stage::Rolling(scope, version) => Ok(self.await_roll(scope, version)),
            _ if self.upgrade.spec.paused => Ok(self.pause("the upgrade's")),
            Stage::Due(changes) => self.take_step(changes).await,
            Stage::AtTarget => self.take_step(&[]).await,
            Stage::Unfit(_) => Ok(false),
        };
        outcome.unwrap_or_else(|error| {
            tracing::warn!("{error}");
            (self.memory.streak, self.memory.may_have_left_hooks) = (None, true);
            self.wait(self.record.stage.clone(), &error.to_string(), Some(self.upgrade.spec.validation.timeout_seconds))
        })
    }

    fn wait(&mut self, stage: String, message: &str, timeout: Option<u32>) -> bool {
        upgrade::note(self.record, stage, message, timeout, Timestamp::now());
        false
    }

    /// A wait that needs no validation, so nothing is watched for it.
    fn rest(&mut self, stage: &str, message: &str, timeout: Option<u32>) -> bool {
        (self.memory.survey, self.memory.streak) = (None, None);
        self.wait(stage.to_owned(), message, timeout)
    }

    fn pause(&mut self, whose: &str) -> bool {
        (self.memory.survey, self.memory.streak) = (None, None);
        upgrade::note_pause(self.record, whose, Timestamp::now());
        false
    }

    fn await_roll(&mut self, scope: &Scope, version: &Version) -> bool {
        let conditions = self
            .subject
            .control_plane
            .as_ref()
            .map(|it| &it.status.conditions)
            .filter(|_| *scope == Scope::ControlPlane);
        let refused = conditions
            .and_then(|it| it.get(ControlPlaneCondition::SpecValid.as_str()))
            .filter(|it| it.status == Status::False);
        let stage = format!("{scope} to reach {version}");
        match (refused, conditions.and_then(|it| it.get(ControlPlaneCondition::Settled.as_str()))) {
            (Some(refused), _) => self.rest(&stage, &refused.message, Some(0)),
            (None, Some(settled)) if settled.reason == WaitReason::WaitingForBudget.as_str() => {
                self.rest("its turn in the budget", "", None)
            }
            (None, settled) => {
                self.rest(&stage, settled.map_or("", in_brief), Some(self.upgrade.spec.roll_timeout_seconds))
            }
        }
    }

    fn key(&self) -> Key {
        Key::of(&self.subject.cluster.metadata)
    }

    async fn inventory(&self) -> Result<Inventory, CallError> {
        let replicas = self.subject.control_plane.as_ref().map_or(1, |it| it.spec.replicas());
        validation::inventory(&self.management.client, &self.key(), replicas).await
    }

    async fn failures(&mut self, inventory: &Inventory) -> Vec<Failure> {
        let survey = match self.memory.survey.take() {
            Some(survey) => survey,
            None => match validation::survey(&self.management.client, &self.key(), self.gate).await {
                Ok(survey) => survey,
                Err(error) => return vec![Failure::of_look(&error.to_string())],
            },
        };
        validation::failures(self.memory.survey.insert(survey), Ok(inventory), &self.upgrade.spec.validation).await
    }

    /// Whether validation has passed. If not, the record says why.
    fn passes(&mut self, failures: &[Failure], concern: Concern, stage: String, soak: u32) -> bool {
        let settings = &self.upgrade.spec.validation;
        let streak = self.memory.streak.take().filter(|(same, _)| *same == concern).map(|(_, streak)| streak);
        let (outcome, streak) =
            gate::judge(failures, &concern, streak.unwrap_or_default(), settings, soak, Timestamp::now());
        let interval = Duration::from_secs(settings.interval_seconds.into());
        let (pause, message, timeout) = match outcome {
            Outcome::Passed => return true,
            Outcome::Counting { until, message } => {
                let left = Duration::try_from(Timestamp::now().duration_until(until)).unwrap_or_default();
                // It stays failed until it has passed, or a flapping cluster would let others start.
                (
                    left.min(interval.max(LOOK_PERIOD)),
                    message,
                    (self.record.phase == Phase::Failed && self.record.stage == stage).then_some(0),
                )
            }
            Outcome::Failing(message) => {
                (interval.max(LOOK_PERIOD), message, Some(settings.timeout_seconds.saturating_add(soak)))
            }
        };
        self.memory.streak = Some((concern, streak));
        if let Some((_, due)) = &mut self.memory.next_look {
            *due = Instant::now() + pause;
        }
        self.wait(stage, &message, timeout)
    }

    /// With no `changes`, the step is the last validation.
    async fn take_step(&mut self, changes: &[Change]) -> Result<bool, CallError> {
        let inventory = self.inventory().await?;
        if let Some(machine) =
            gate::straggler(self.subject, &inventory).or_else(|| gate::left_behind(changes.first()?, &inventory))
        {
            return Ok(self.rest(
                &format!("Machine {} to be replaced", machine.name()),
                "",
                Some(self.upgrade.spec.roll_timeout_seconds),
            ));
        }
        let (failures, previous) = (self.failures(&inventory).await, upgrade::previous(self.subject, self.record));
        let concern = |change| Concern::for_change(change, &previous, &inventory);
        // A group that is blocked lets the others go first.
        let Some(change) =
            changes.iter().min_by_key(|change| failures.iter().any(|failure| concern(change).blocked_by(failure)))
        else {
            // A canary must be sound in every part, and so must a cluster whose last step we do not know.
            let groups =
                if self.soak.is_some() || previous.is_empty() { self.subject.scopes().collect() } else { previous };
            return Ok(self.passes(
                &failures,
                Concern::for_all(groups),
                "the last validation".to_owned(),
                self.soak.unwrap_or_default(),
            ));
        };
        // The same whichever group is chosen, or two that fail in turn would never time out.
        let stage = match changes {
            [only] => format!("validation before {} goes to {}", only.scope, only.to),
            _ => format!("validation before one of {} worker groups goes to {}", changes.len(), change.to),
        };
        if !self.passes(&failures, concern(change), stage, 0) || !self.is_still_wanted().await? {
            return Ok(false);
        }
        if matches!(change.scope, Scope::MachineDeployment(_)) {
            write::hooks(
                self.management,
                &gate::hooks(&inventory, &change.scope, &change.to).to_add,
                Some(&self.upgrade.metadata),
            )
            .await?;
        }
        write::version(self.management, self.subject, change).await?;
        tracing::info!("Set {} to {}", change.scope, change.to);
        upgrade::note_written(self.record, change);
        Ok(self.rest(&format!("{} to reach {}", change.scope, change.to), "", None))
    }

    /// No step is taken on a cache's word.
    async fn is_still_wanted(&self) -> Result<bool, CallError> {
        let own = &self.upgrade.metadata;
        let live = Resource::upgrades().object(&Key::of(own)).find::<Upgrade>(&self.management.client).await?;
        Ok(live.is_some_and(|live| (&live.metadata.uid, live.metadata.generation) == (&own.uid, own.generation)))
    }

    async fn see_group_through(&mut self, scope: &Scope, version: &Version) -> Result<bool, CallError> {
        let inventory = self.inventory().await?;
        let hooks = gate::hooks(&inventory, scope, version);
        write::hooks(self.management, &hooks.to_release, None).await?;
        write::hooks(self.management, &hooks.to_add, Some(&self.upgrade.metadata)).await?;
        let Some(next) = hooks.held.first() else {
            let is_old =
                |machine: &&Arc<Machine>| Scope::of(machine) == *scope && machine.version().as_ref() != Some(version);
            let stage = format!(
                "{scope} to reach {version}, with {} Machines to go",
                inventory.machines.iter().filter(is_old).count()
            );
            return Ok(self.rest(&stage, "", Some(self.upgrade.spec.roll_timeout_seconds)));
        };
        if self.upgrade.spec.paused {
            return Ok(self.pause("the upgrade's"));
        }
        let failures = self.failures(&gate::with_held_staying(&inventory)).await;
        let concern = Concern::for_drain(next, version, &inventory);
        if self.passes(&failures, concern, format!("validation before Machine {} is drained", next.name()), 0) {
            write::hook(self.management, &next.metadata, None).await?;
            tracing::info!("Let Machine {} go", next.name());
            self.rest(&format!("Machine {} to go", next.name()), "", None);
        }
        Ok(false)
    }
}

/// The words of an ordinary wait change too often to be worth a write each.
fn in_brief(settled: &Condition) -> &str {
    match WaitReason::ALL.iter().find(|reason| reason.as_str() == settled.reason) {
        Some(reason) if reason.needs_attention() => &settled.message,
        _ if settled.status == Status::True => "",
        _ => &settled.reason,
    }
}
