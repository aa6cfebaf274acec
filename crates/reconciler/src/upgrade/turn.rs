//! Takes one started cluster a step further.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use quorate_api::cluster_api::Machine;
use quorate_api::condition::{Condition, ControlPlaneCondition, Status};
use quorate_api::meta::Meta;
use quorate_api::upgrade::{Phase, Progress, Upgrade};
use quorate_api::validation::{Failure, Inventory, Scope, Streak};
use quorate_api::version::Version;

use super::gate::{self, Concern, Outcome};
use super::{Change, Stage, Subject, note, note_pause, note_written, previous};
use crate::wait::WaitReason;

/// Workers are not watched. A look is three requests, so this keeps a wait under one a second.
const LOOK_PERIOD: Duration = Duration::from_secs(4);

/// A validation under way. Losing it starts the count again, and changes nothing else.
pub type Count = (Concern, Streak);

/// What is known of a cluster. The caller starts with neither `inventory` nor `failures`, and adds each when asked.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub upgrade: &'a Upgrade,
    pub subject: &'a Subject,
    pub stage: &'a Stage,
    /// `None` unless it is a canary.
    pub soak: Option<u32>,
    pub record: &'a Progress,
    pub count: Option<&'a Count>,
    pub inventory: Option<&'a Inventory>,
    pub failures: Option<&'a [Failure]>,
    pub now: Timestamp,
}

/// What must be found out before the turn can be decided.
#[derive(Debug)]
pub enum Need {
    Inventory,
    /// Those of this inventory. The writes come first, since a look at a sick cluster can be slow.
    Failures {
        writes: Vec<Write>,
        of: Inventory,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    /// Reads the QuorateUpgrade and the Cluster without the cache. Unless [`Turn::rests_on`] them, the turn is
    /// [`Turn::withdrawn`].
    Confirm,
    Hook(Arc<Machine>),
    Release(Arc<Machine>),
    Version(Change),
}

/// All but `writes` holds only once each of those has succeeded, in order. If one fails, see [`Turn::failed`].
#[derive(Debug)]
pub struct Decision {
    pub writes: Vec<Write>,
    pub record: Progress,
    pub count: Option<Count>,
    /// Whether the cluster's Nodes and pods, if they are being watched, are still needed.
    pub keeps_watching: bool,
    /// Or as soon as the stage changes.
    pub look_in: Duration,
    pub is_done: bool,
}

impl Turn<'_> {
    pub fn decide(&self) -> Result<Decision, Need> {
        match self.stage {
            _ if self.subject.cluster.spec.paused => Ok(self.pause("the Cluster's")),
            Stage::Rolling(scope, version) if self.subject.takes_hooks(scope) => self.see_group_through(scope, version),
            Stage::Rolling(scope, version) => Ok(self.await_roll(scope, version)),
            _ if self.upgrade.spec.paused => Ok(self.pause("the upgrade's")),
            Stage::Due(changes) => {
                match self.subject.hold(self.now) {
                    Some(hold) if changes.iter().any(|change| change.scope.group_name().is_some()) => Ok(self
                        .held(&format!("{hold}. Cluster API neither adds nor heals workers that are a minor behind"))),
                    Some(hold) => Ok(self.held(&hold.to_string())),
                    None => self.take_step(changes),
                }
            }
            Stage::AtTarget => self.take_step(&[]),
            Stage::Unfit(_) => Ok(self.withdrawn()),
        }
    }

    /// Whether these have the spec and the labels that the turn was decided for.
    pub fn rests_on(&self, upgrade: &Meta, cluster: &Meta) -> bool {
        let is_same = |a: &Meta, b: &Meta| (&a.uid, a.generation, &a.labels) == (&b.uid, b.generation, &b.labels);
        is_same(upgrade, &self.upgrade.metadata) && is_same(cluster, &self.subject.cluster.metadata)
    }

    /// Nothing has come of the turn.
    pub fn withdrawn(&self) -> Decision {
        Decision {
            writes: Vec::new(),
            record: self.record.clone(),
            count: None,
            keeps_watching: true,
            look_in: LOOK_PERIOD,
            is_done: false,
        }
    }

    /// A request has failed.
    pub fn failed(&self, error: &str) -> Decision {
        self.wait(self.record.stage.clone(), error, Some(self.upgrade.spec.validation.timeout_seconds))
    }

    fn wait(&self, stage: String, message: &str, timeout: Option<u32>) -> Decision {
        let mut decision = self.withdrawn();
        note(&mut decision.record, stage, message, timeout, self.now);
        decision
    }

    /// A wait that needs no validation, so nothing is watched for it.
    fn rest(&self, stage: String, message: &str, timeout: Option<u32>) -> Decision {
        Decision { keeps_watching: false, ..self.wait(stage, message, timeout) }
    }

    fn pause(&self, whose: &str) -> Decision {
        let mut decision = Decision { keeps_watching: false, ..self.withdrawn() };
        note_pause(&mut decision.record, whose, self.now);
        decision
    }

    /// It may last for days, so no clock runs.
    fn held(&self, cause: &str) -> Decision {
        self.rest("its window to open, or its pause to end".to_owned(), cause, None)
    }

    fn await_roll(&self, scope: &Scope, version: &Version) -> Decision {
        let control_plane = self.subject.control_plane.as_ref().filter(|_| *scope == Scope::ControlPlane);
        let condition = |kind: ControlPlaneCondition| control_plane?.status.conditions.get(kind.as_str());
        let refused = condition(ControlPlaneCondition::SpecValid).filter(|it| it.status == Status::False);
        let stage = format!("{scope} to reach {version}");
        match (refused, condition(ControlPlaneCondition::Settled)) {
            (Some(refused), _) => self.rest(stage, &refused.message, Some(0)),
            (None, Some(settled)) if settled.reason == WaitReason::WaitingForBudget.as_str() => {
                self.rest("its turn in the budget".to_owned(), "", None)
            }
            (None, Some(settled)) if WaitReason::parse(&settled.reason).is_some_and(WaitReason::is_standstill) => {
                self.held(&settled.message)
            }
            (None, settled) => {
                self.rest(stage, settled.map_or("", in_brief), Some(self.upgrade.spec.roll_timeout_seconds))
            }
        }
    }

    /// The wait for validation. `None` if it has passed.
    fn hold(&self, failures: &[Failure], concern: Concern, stage: String, soak: u32) -> Option<Decision> {
        let settings = &self.upgrade.spec.validation;
        let patience = settings.timeout_seconds.saturating_add(soak);
        let streak_before = self.count.filter(|(same, _)| *same == concern).map(|(_, streak)| *streak);
        let (outcome, streak) =
            gate::judge(failures, &concern, streak_before.unwrap_or_default(), settings, soak, self.now);
        let interval = Duration::from_secs(settings.interval_seconds.into()).max(LOOK_PERIOD);
        let (look_in, message, timeout) = match outcome {
            Outcome::Passed => return None,
            Outcome::Counting { until, message } => {
                let left = Duration::try_from(self.now.duration_until(until)).unwrap_or_default();
                // It stays failed until it has passed, or a flapping cluster would let others start.
                let has_failed = self.record.phase == Phase::Failed && self.record.stage == stage;
                // A Node that flaps can change what counts with every look, and so never fail one.
                let was_broken_off = self.count.is_some() && streak_before.is_none();
                (left.min(interval), message, has_failed.then_some(0).or(was_broken_off.then_some(patience)))
            }
            Outcome::Failing(message) => (interval, message, Some(patience)),
        };
        Some(Decision { count: Some((concern, streak)), look_in, ..self.wait(stage, &message, timeout) })
    }

    /// With no `changes`, the step is the last validation.
    fn take_step(&self, changes: &[Change]) -> Result<Decision, Need> {
        let inventory = self.inventory.ok_or(Need::Inventory)?;
        if let Some(group) = gate::unseen_group(self.subject, inventory) {
            let timeout = Some(self.upgrade.spec.roll_timeout_seconds);
            return Ok(self.rest(format!("the watch to show {group}"), "", timeout));
        }
        if let Some(machine) =
            gate::straggler(self.subject, inventory).or_else(|| gate::left_behind(changes.first()?, inventory))
        {
            let stage = format!("Machine {} to be replaced", machine.name());
            return Ok(self.rest(stage, "", Some(self.upgrade.spec.roll_timeout_seconds)));
        }
        let failures = self.failures.ok_or_else(|| Need::Failures { writes: Vec::new(), of: inventory.clone() })?;
        let previous = previous(self.subject, self.record);
        let concern = |change| Concern::for_change(change, &previous, inventory);
        // A group that is blocked lets another go first, and does not get its turn back by recovering: it may flap.
        let rank = |concern: Concern| {
            let is_counted = self.count.is_some_and(|(counted, _)| *counted == concern);
            (failures.iter().any(|failure| concern.blocked_by(failure)), !is_counted)
        };
        let Some(change) = changes.iter().min_by_key(|change| rank(concern(change))) else {
            // A canary must be sound in every part, and so must a cluster whose last step we do not know.
            let groups =
                if self.soak.is_some() || previous.is_empty() { self.subject.scopes().collect() } else { previous };
            let (stage, soak) = ("the last validation".to_owned(), self.soak.unwrap_or_default());
            let wait = self.hold(failures, Concern::for_all(groups), stage, soak);
            return Ok(wait.unwrap_or_else(|| Decision { is_done: true, ..self.withdrawn() }));
        };
        // The same whichever group is chosen, or two that fail in turn would never time out.
        let stage = match changes {
            [only] => format!("validation before {} goes to {}", only.scope, only.to),
            _ => format!("validation before one of {} worker groups goes to {}", changes.len(), change.to),
        };
        if let Some(wait) = self.hold(failures, concern(change), stage, 0) {
            return Ok(wait);
        }
        let mut decision = self.rest(format!("{} to reach {}", change.scope, change.to), "", None);
        decision.writes.push(Write::Confirm);
        if matches!(change.scope, Scope::MachineDeployment(_)) {
            let hooks = gate::hooks(inventory, &change.scope, &change.to);
            decision.writes.extend(hooks.to_add.into_iter().cloned().map(Write::Hook));
        }
        decision.writes.push(Write::Version(change.clone()));
        note_written(&mut decision.record, change);
        Ok(decision)
    }

    fn see_group_through(&self, scope: &Scope, version: &Version) -> Result<Decision, Need> {
        let inventory = self.inventory.ok_or(Need::Inventory)?;
        let hooks = gate::hooks(inventory, scope, version);
        let releases = hooks.to_release.into_iter().cloned().map(Write::Release);
        let writes = releases.chain(hooks.to_add.into_iter().cloned().map(Write::Hook)).collect();
        let Some(&next) = hooks.held.first() else {
            let is_old =
                |machine: &&Arc<Machine>| Scope::of(machine) == *scope && machine.version().as_ref() != Some(version);
            let left = inventory.machines.iter().filter(is_old).count();
            let stage = format!("{scope} to reach {version}, with {left} Machines to go");
            return Ok(Decision { writes, ..self.rest(stage, "", Some(self.upgrade.spec.roll_timeout_seconds)) });
        };
        if self.upgrade.spec.paused {
            return Ok(Decision { writes, ..self.pause("the upgrade's") });
        }
        let failures =
            self.failures.ok_or_else(|| Need::Failures { writes, of: gate::with_held_staying(inventory) })?;
        let stage = format!("validation before Machine {} is drained", next.name());
        Ok(self.hold(failures, Concern::for_drain(next, version, inventory), stage, 0).unwrap_or_else(|| Decision {
            writes: vec![Write::Confirm, Write::Release(next.clone())],
            ..self.rest(format!("Machine {} to go", next.name()), "", None)
        }))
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
