//! Holds a rollout until its newest Machine has been healthy for a while. Its conditions are the clock.

use jiff::{SignedDuration, Timestamp};
use quorate_api::condition::{MachineCondition, Status};
use quorate_api::time;

use super::static_pods;
use crate::situation::{Replica, Situation};
use crate::wait::Wait;

pub(super) fn check(situation: &Situation, victim: Option<&Replica>) -> Result<(), Wait> {
    let is_new = |replica: &&Replica| !replica.is_outdated() && victim.is_none_or(|it| it.name() != replica.name());
    let newest = situation.staying().rfind(is_new).filter(|_| situation.replicas.iter().any(Replica::is_outdated));
    match newest.and_then(|replica| Some((replica, end(situation, replica)?))) {
        Some((replica, until)) if situation.now < until => {
            Err(Wait::Soaking { machine: replica.name().to_owned(), until })
        }
        _ => Ok(()),
    }
}

/// If it stays as healthy as it is.
pub(super) fn end(situation: &Situation, replica: &Replica) -> Option<Timestamp> {
    let seconds = situation.spec().rollout.soak_seconds.filter(|seconds| *seconds > 0)?;
    let health = MachineCondition::health(situation.spec().has_stacked_etcd());
    let health = health.filter(|kind| situation.health.holds(replica.name(), *kind));
    let pods = static_pods::verdict(situation, replica.machine).map(|_| MachineCondition::StaticPodsReady);
    let since = |kind: MachineCondition| {
        let stored = replica.machine.status.conditions.get(kind.as_str()).filter(|it| it.status == Status::True);
        stored.and_then(|it| it.last_transition_time).map_or(situation.now.as_second(), Timestamp::as_second)
    };
    // A condition's time is rounded down.
    let healthy = health.chain(pods).map(since).max()? + 1;
    Some(time::add(Timestamp::UNIX_EPOCH, SignedDuration::from_secs(healthy + i64::from(seconds))))
}
