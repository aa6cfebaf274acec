//! The steps that the planner will take if all goes well: it is asked again and again about a world that obeys it.

#![allow(clippy::redundant_closure_for_method_calls, reason = "a method is not generic over its lifetime")]

mod world;

use jiff::Timestamp;
use quorate_api::condition::{Reason, Verdict};
use quorate_api::health::Health;

use self::world::World;
use crate::brakes::windows::Schedule;
use crate::quorum::Tally;
use crate::{Action, Brakes, Difference, Objects, Plan, Situation, Wait, preflight};

/// Far more than replacing each Machine takes.
const PLANS_PER_MACHINE: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Forecast {
    /// The Machines that differ from the spec, oldest first.
    pub outdated: Vec<(String, Vec<Difference>)>,
    /// Bookkeeping is left out. The Machines yet to be made are called `new-1`, `new-2` and so on.
    pub steps: Vec<Foreseen>,
    /// What will not pass by itself. The steps after each assume that it has been mended.
    pub obstacles: Vec<Obstacle>,
    /// The wait at which it ends, if no mending of the cluster gets past that.
    pub dead_end: Option<Wait>,
    /// `spec.rollout.after`, if steps wait for it.
    pub not_before: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Foreseen {
    pub action: Action,
    pub machine: Option<String>,
    pub zone: Option<String>,
    pub version: Option<String>,
    /// Once the step has had its effect. `None` if etcd is external or has yet to start.
    pub etcd: Option<Tally>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    /// How many steps come before it.
    pub after: usize,
    pub wait: Wait,
}

impl Forecast {
    pub fn of(objects: &Objects, health: &Health, brakes: &Brakes, now: Timestamp) -> Forecast {
        let mut world = World::new(objects, health, brakes, now);
        let mut forecast = Forecast { outdated: world.situation(|it| it.outdated()), ..Forecast::default() };
        let replicas = objects.control_plane.spec.replicas().min(100);
        for _ in 0..PLANS_PER_MACHINE * (objects.machines.len() + replicas + 1) {
            let wait = match world.situation(|it| it.plan()) {
                Plan::Step(step) => {
                    forecast.steps.extend(world.take(&step));
                    continue;
                }
                Plan::Wait(wait) if wait.is_progress() && world.let_time_pass() => continue,
                // Nothing is left to do for either.
                Plan::Settled | Plan::Wait(Wait::MachineNotReady { .. }) => match world.skip_to_rollout_time() {
                    Some(time) => {
                        (forecast.not_before, forecast.outdated) = (Some(time), world.situation(|it| it.outdated()));
                        continue;
                    }
                    None => break,
                },
                Plan::Wait(wait) => wait,
            };
            if !world.mend(&wait) {
                forecast.dead_end = Some(wait);
                break;
            }
            let is_known = forecast.obstacles.iter().any(|known| known.wait == wait);
            if !is_known && !wait.is_progress() {
                forecast.obstacles.push(Obstacle { after: forecast.steps.len(), wait });
            }
        }
        forecast
    }

    /// How many Machines would be created, and how many deleted.
    pub fn turnover(&self) -> (usize, usize) {
        self.steps.iter().fold((0, 0), |(created, deleted), step| match step.action {
            Action::CreateMachine { .. } => (created + 1, deleted),
            Action::DeleteMachine { .. } | Action::RemediateMachine { .. } => (created, deleted + 1),
            Action::DeleteAllMachines { count } => (created, deleted + count),
            _ => (created, deleted),
        })
    }
}

impl Wait {
    /// Whether it is a Machine coming or going, or a count of passes, and so no obstacle.
    pub fn is_progress(&self) -> bool {
        match self {
            Wait::WaitingForValidation { verdict } => verdict.reason == Reason::Validating.as_str(),
            other => matches!(
                other,
                Wait::Initializing { .. }
                    | Wait::MachineJoining { .. }
                    | Wait::MachineLeaving { .. }
                    | Wait::MemberJoining { .. }
                    | Wait::JoinMayBeRunning { .. }
                    | Wait::LeftoverDeleting { .. }
                    | Wait::Soaking { .. }
            ),
        }
    }
}

impl Situation<'_> {
    /// The Machines that stay and differ from the spec, oldest first.
    pub fn outdated(&self) -> Vec<(String, Vec<Difference>)> {
        let outdated = self.staying().filter(|replica| replica.is_outdated());
        outdated.map(|replica| (replica.name().to_owned(), replica.differences.clone())).collect()
    }

    fn is_on_its_way(&self, name: &str) -> bool {
        self.replicas.iter().any(|replica| replica.name() == name && preflight::is_joining(self, replica))
    }

    /// Why nothing would roll for this spec.
    pub fn spec_fault(&self) -> Option<Verdict> {
        // A faulty window is kept apart, since it must hold no repair.
        self.valid_spec.as_ref().err().cloned().or_else(|| Schedule::of(&self.spec().rollout.windows).err())
    }
}
