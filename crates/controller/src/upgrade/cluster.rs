//! Reads and writes for one started cluster's turn.

use std::error::Error;

use jiff::Timestamp;
use quorate_api::meta::MetaOnly;
use quorate_api::upgrade::{Progress, Upgrade};
use quorate_api::validation::{Failure, Inventory, Scope};
use quorate_reconciler::upgrade::{Count, Decision, Need, Stage, Subject, Turn, Write};
use quorate_transport::{CallError, Gate};
use quorate_workload_cluster::ValidationWatch;
use tokio::time::Instant;

use super::write;
use crate::management::{Key, Management, ReadError, Resource};
use crate::run::panics::Backoff;
use crate::validation;

/// Losing it starts a validation's count again, and changes nothing else.
#[derive(Default)]
pub(super) struct Memory {
    /// When the stage that was last looked at is due for another look.
    pub(super) next_look: Option<(Stage, Instant)>,
    pub(super) may_have_left_hooks: bool,
    /// A version write that failed, and may have committed all the same.
    pub(super) in_doubt: Option<(Subject, Scope)>,
    survey: Option<ValidationWatch>,
    count: Option<Count>,
    after_panic: Backoff,
}

impl Memory {
    /// Forgets what it has seen, but not a write that is in doubt.
    pub(super) fn reset(&mut self) {
        (self.next_look, self.survey, self.count) = (None, None, None);
    }
}

pub(super) struct Driver<'a> {
    pub(super) management: &'a Management,
    pub(super) gate: &'a Gate,
    pub(super) upgrade: &'a Upgrade,
    pub(super) subject: &'a Subject,
    /// `None` unless it is a canary.
    pub(super) soak: Option<u32>,
    pub(super) memory: &'a mut Memory,
}

impl Driver<'_> {
    /// Returns whether the cluster is done.
    pub(super) async fn advance(mut self, stage: &Stage, record: &mut Progress) -> bool {
        let is_early = self.memory.next_look.as_ref().is_some_and(|(seen, due)| seen == stage && Instant::now() < *due);
        if is_early || !self.memory.after_panic.remaining().is_zero() {
            return false;
        }
        let (upgrade, subject, soak, count) = (self.upgrade, self.subject, self.soak, self.memory.count.take());
        let (count, now) = (count.as_ref(), Timestamp::now());
        let turn = Turn { upgrade, subject, stage, soak, record, count, inventory: None, failures: None, now };
        let mut after_panic = std::mem::take(&mut self.memory.after_panic);
        let outcome = match after_panic.contain(self.take(turn)).await {
            Ok(outcome) => outcome.map_err(|error| error.to_string()),
            Err(panicked) => {
                self.memory.reset();
                Err(panicked.to_string())
            }
        };
        let decision = outcome.unwrap_or_else(|cause| {
            tracing::warn!("{cause}");
            self.memory.may_have_left_hooks = true;
            Turn { now: Timestamp::now(), ..turn }.failed(&cause)
        });
        self.memory.survey.take_if(|_| !decision.keeps_watching);
        self.memory.next_look = Some((stage.clone(), Instant::now() + decision.look_in.max(after_panic.remaining())));
        self.memory.after_panic = after_panic;
        (self.memory.count, *record) = (decision.count, decision.record);
        decision.is_done
    }

    async fn take(&mut self, turn: Turn<'_>) -> Result<Decision, Box<dyn Error + Send + Sync>> {
        let (mut inventory, mut failures) = (None, None);
        loop {
            let turn =
                Turn { inventory: inventory.as_ref(), failures: failures.as_deref(), now: Timestamp::now(), ..turn };
            match turn.decide() {
                Ok(decision) => {
                    return Ok(if self.write(&turn, &decision.writes).await? { decision } else { turn.withdrawn() });
                }
                Err(Need::Inventory) => inventory = Some(self.inventory().await?),
                Err(Need::Failures { writes, of }) => {
                    self.write(&turn, &writes).await?;
                    failures = Some(self.failures(&of).await);
                }
            }
        }
    }

    fn key(&self) -> Key {
        Key::of(&self.subject.cluster.metadata)
    }

    async fn inventory(&self) -> Result<Inventory, ReadError> {
        let replicas = self.subject.control_plane.as_ref().map_or(1, |it| it.spec.replicas());
        validation::inventory(&self.management.client, &self.key(), replicas).await
    }

    async fn failures(&mut self, inventory: &Inventory) -> Vec<Failure> {
        let survey = match self.memory.survey.take() {
            Some(survey) => survey,
            None => match validation::survey(&self.management.client, &self.key(), self.gate).await {
                Ok(survey) => survey,
                Err(error) => return vec![Failure::of_failed_observation(&error.to_string())],
            },
        };
        validation::failures(self.memory.survey.insert(survey), Ok(inventory), &self.upgrade.spec.validation).await
    }

    /// Returns whether they were still wanted.
    async fn write(&mut self, turn: &Turn<'_>, writes: &[Write]) -> Result<bool, CallError> {
        let (management, own) = (self.management, &self.upgrade.metadata);
        for write in writes {
            match write {
                Write::Confirm => {
                    let (upgrade, cluster) = tokio::try_join!(
                        Resource::upgrades().object(&Key::of(own)).find::<MetaOnly>(&management.client),
                        Resource::clusters().object(&self.key()).find::<MetaOnly>(&management.client),
                    )?;
                    if upgrade.zip(cluster).is_none_or(|(it, cluster)| !turn.rests_on(&it.metadata, &cluster.metadata))
                    {
                        return Ok(false);
                    }
                }
                Write::Hook(machine) => write::hook(management, &machine.metadata, Some(own)).await?,
                Write::Release(machine) => {
                    write::hook(management, &machine.metadata, None).await?;
                    tracing::info!("Let Machine {} go", machine.name());
                }
                Write::Version(change) => {
                    // The cluster may be out of our hands before any pass has seen this roll.
                    self.memory.may_have_left_hooks = true;
                    self.memory.in_doubt = Some((self.subject.clone(), change.scope.clone()));
                    write::version(management, self.subject, change).await?;
                    self.memory.in_doubt = None;
                    tracing::info!("Set {} to {}", change.scope, change.to);
                }
            }
        }
        Ok(true)
    }
}
