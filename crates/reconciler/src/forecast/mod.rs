//! The steps that the controller will take if all goes well. `decide` is asked again and again, and each of its steps is
//! applied to an ideal copy of the cluster.

mod world;

use jiff::Timestamp;
use quorate_api::condition::Reason;

use self::world::World;
use crate::input::Input;
use crate::outdated::Difference;
use crate::plan::Plan;
use crate::safety::quorum::Tally;
use crate::step::Action;
use crate::wait::Wait;

/// Far more than replacing each Machine takes.
const PLANS_PER_MACHINE: usize = 20;

/// What `quorate plan` shows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Forecast {
    /// The Machines that differ from the spec, oldest first.
    pub outdated: Vec<(String, Vec<Difference>)>,
    /// Bookkeeping is left out. The Machines yet to be made are called `new-1`, `new-2` and so on.
    pub steps: Vec<Foreseen>,
    /// The waits that will not end by themselves. The steps after each assume that a person has fixed its cause.
    pub obstacles: Vec<Obstacle>,
    /// The wait at which it ends, if only a change of the spec would get past that.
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
    /// Plays the plan to its end. It changes nothing, and makes no request.
    pub fn of(input: &Input) -> Forecast {
        Forecast::play(World::new(input), input)
    }

    /// As [`Forecast::of`], for a caller that may not read the cluster's Secrets. It assumes that they are in order.
    pub fn assuming_valid_secrets(input: &Input) -> Forecast {
        let mut world = World::new(input);
        world.provide_all_secrets();
        Forecast::play(world, input)
    }

    fn play(mut world: World, Input { objects, .. }: &Input) -> Forecast {
        let mut forecast = Forecast { outdated: world.outdated(), ..Forecast::default() };
        let replicas = objects.control_plane.spec.replicas().min(100);
        for _ in 0..PLANS_PER_MACHINE * (objects.machines.len() + replicas + 1) {
            let wait = match world.plan() {
                Plan::Step(step) => {
                    forecast.steps.extend(world.take(&step));
                    continue;
                }
                Plan::Wait(wait) if ends_by_itself(&wait) && world.let_time_pass() => continue,
                // These two waits hold up no step, so nothing is left to do.
                Plan::Settled | Plan::Wait(Wait::MachineNotReady { .. } | Wait::MachineConfigMissing { .. }) => {
                    match world.skip_to_rollout_time() {
                        Some(time) => {
                            (forecast.not_before, forecast.outdated) = (Some(time), world.outdated());
                            continue;
                        }
                        None => break,
                    }
                }
                Plan::Wait(wait) => wait,
            };
            if !world.fix(&wait) {
                forecast.dead_end = Some(wait);
                break;
            }
            let is_known = forecast.obstacles.iter().any(|known| known.wait == wait);
            if !is_known && !ends_by_itself(&wait) {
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

/// Whether a wait is for a Machine to come or go, or for time to pass, and so is no obstacle.
fn ends_by_itself(wait: &Wait) -> bool {
    match wait {
        Wait::WaitingForValidation { verdict } => verdict.reason == Reason::Validating.as_str(),
        Wait::WaitingForBackup { failure, .. } | Wait::CheckingForBackups { failure, .. } => failure.is_none(),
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
