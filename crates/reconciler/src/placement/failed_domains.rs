//! Failure domains where a Machine has just failed to come up, which new Machines keep out of.

use jiff::{SignedDuration, Timestamp};
use quorate_api::cluster_api::{JOIN_WINDOW, Machine};
use quorate_api::control_plane::FailedDomain;

use super::domains;
use crate::plan::remediation;
use crate::situation::Situation;
use crate::step::{Kind, Write};

const AVOIDED_FOR: SignedDuration = SignedDuration::from_hours(1);

pub(crate) fn recent<'a>(situation: &Situation<'a>) -> impl DoubleEndedIterator<Item = &'a FailedDomain> {
    let control_plane = &situation.objects.control_plane;
    let counts = |failed: &&FailedDomain| {
        failed.generation == control_plane.metadata.generation && end(failed).is_some_and(|end| situation.now < end)
    };
    control_plane.status.failed_domains.iter().filter(counts)
}

pub(crate) fn end(failed: &FailedDomain) -> Option<Timestamp> {
    failed.time.checked_add(AVOIDED_FOR).ok()
}

/// Two are left where there are more, since failures in all the others may have had a cause that is no domain's.
pub(super) fn usable<'a>(situation: &Situation<'a>) -> Vec<&'a str> {
    let mut usable = domains(situation);
    let fewest = if usable.len() > 2 { 2 } else { 1 };
    for failed in recent(situation).rev() {
        if usable.len() > fewest {
            usable.retain(|domain| *domain != failed.name);
        }
    }
    usable
}

/// For the release of a Machine that has no member, if its domain may be to blame. One that got a host is blamed only
/// under `rebalance`, which evens the spread out again.
pub(crate) fn record(situation: &Situation, machine: &Machine) -> Option<Write> {
    let (spec, own) = (situation.spec(), &situation.objects.control_plane.metadata);
    let was_wanted = situation.replicas.len() <= spec.replicas() + spec.max_surge()
        && situation.replicas.iter().any(|replica| replica.name() == machine.name() && !replica.is_outdated());
    let lived = machine.metadata.creation_timestamp.zip(machine.metadata.deletion_timestamp);
    let had_time =
        remediation::is_marked(machine) || lived.is_some_and(|(from, to)| from.duration_until(to) >= JOIN_WINDOW);
    let has_failed = had_time
        && machine.may_have_booted()
        && !situation.has_joined(machine)
        && machine.node_name().is_none()
        && (spec.rollout.rebalance || !machine.has_host());
    let name = machine.spec.failure_domain.clone().filter(|_| was_wanted && has_failed)?;
    // A release may take several tries.
    if recent(situation).next_back().is_some_and(|latest| latest.name == name) {
        return None;
    }
    let time = Timestamp::from_second(situation.now.as_second()).ok()?;
    let mut all: Vec<FailedDomain> = recent(situation).filter(|failed| failed.name != name).cloned().collect();
    all.push(FailedDomain { name, time, generation: own.generation });
    Some(Write::RecordFailedDomains(Kind::ControlPlane.target(own), all))
}
