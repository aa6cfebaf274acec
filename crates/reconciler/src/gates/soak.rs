//! `spec.rollout.soakSeconds`: holds a rollout until its newest Machine has been healthy for that long. The transition times
//! of the Machine's conditions are the clock, so a restart of the controller loses nothing.

use jiff::{SignedDuration, Timestamp};
use quorate_api::condition::{MachineCondition, Status};
use quorate_api::time;

use super::static_pods;
use crate::machine::Replica;
use crate::situation::Situation;
use crate::wait::Wait;

pub(super) fn check(situation: &Situation, victim: Option<&Replica>) -> Result<(), Wait> {
    let is_new = |replica: &&Replica| !replica.is_outdated() && victim.is_none_or(|it| it.name() != replica.name());
    // A plain scale-down has no outdated Machine, and nothing new to prove.
    if situation.any_outdated()
        && let Some(newest) = situation.staying().rfind(is_new)
        && let Some(until) = end(situation, newest)
        && situation.now < until
    {
        return Err(Wait::Soaking { machine: newest.name().to_owned(), until });
    }
    Ok(())
}

/// When a Machine's soak ends if it stays as healthy as it is. `None` if the spec asks for no soak.
pub(super) fn end(situation: &Situation, replica: &Replica) -> Option<Timestamp> {
    let seconds = situation.spec().rollout.soak_seconds.filter(|seconds| *seconds > 0)?;
    let health = MachineCondition::health(situation.spec().has_stacked_etcd());
    let health = health.filter(|kind| situation.health.holds(replica.name(), *kind));
    let pods = static_pods::verdict(situation, replica.machine).map(|_| MachineCondition::StaticPodsReady);
    // A condition that is not stored as True yet has turned True only now.
    let true_since = |kind: MachineCondition| {
        let stored = replica.machine.status.conditions.get(kind.as_str()).filter(|it| it.status == Status::True);
        stored.and_then(|it| it.last_transition_time).map_or(situation.now.as_second(), Timestamp::as_second)
    };
    // A condition's time is rounded down, so a second is added to make the soak no shorter than was asked.
    let healthy_since = health.chain(pods).map(true_since).max()? + 1;
    Some(time::add(Timestamp::UNIX_EPOCH, SignedDuration::from_secs(healthy_since + i64::from(seconds))))
}
