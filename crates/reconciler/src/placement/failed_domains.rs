//! Failure domains where a Machine has just failed to come up, which new Machines keep out of.

use jiff::{SignedDuration, Timestamp};
use quorate_api::cluster_api::{JOIN_WINDOW, Machine};
use quorate_api::control_plane::FailedDomain;

use super::{count_in, domains};
use crate::plan::remediation;
use crate::situation::Situation;
use crate::step::{Kind, Write};

const AVOIDED_FOR: SignedDuration = SignedDuration::from_hours(1);

fn since_the_last_edit<'a>(situation: &Situation<'a>) -> impl DoubleEndedIterator<Item = &'a FailedDomain> {
    let control_plane = &situation.objects.control_plane;
    control_plane.status.failed_domains.iter().filter(|failed| failed.generation == control_plane.metadata.generation)
}

pub(crate) fn recent<'a>(situation: &Situation<'a>) -> impl DoubleEndedIterator<Item = &'a FailedDomain> {
    since_the_last_edit(situation).filter(|failed| end(failed).is_some_and(|end| situation.now < end))
}

pub(crate) fn end(failed: &FailedDomain) -> Option<Timestamp> {
    failed.time.checked_add(AVOIDED_FOR).ok()
}

/// Where a new Machine may go. Of three domains or more, the last is not left to take every Machine: the failures in
/// the others may have had a cause that is no domain's.
pub(super) fn usable<'a>(situation: &Situation<'a>) -> Vec<&'a str> {
    let (mut usable, replicas) = (domains(situation), situation.spec().replicas());
    let has_choice = usable.len() > 2 && replicas > 1;
    let current = situation.staying().filter(|replica| !replica.is_outdated());
    for failed in recent(situation).rev() {
        let rest: Vec<&str> = usable.iter().copied().filter(|domain| *domain != failed.name).collect();
        match rest.as_slice() {
            [] => {}
            [last] if has_choice && count_in(Some(last), current.clone()) + 1 >= replicas => {}
            _ => usable = rest,
        }
    }
    usable
}

/// Those that a working Machine may be moved to. Without a surge each try costs a voter, so only an edit allows another.
pub(super) fn trusted<'a>(situation: &Situation<'a>) -> Vec<&'a str> {
    let failed: Vec<_> = if situation.spec().max_surge() == 0 {
        since_the_last_edit(situation).collect()
    } else {
        recent(situation).collect()
    };
    domains(situation).into_iter().filter(|domain| failed.iter().all(|failed| failed.name != *domain)).collect()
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
    let mut all: Vec<FailedDomain> =
        since_the_last_edit(situation).filter(|failed| failed.name != name).cloned().collect();
    all.push(FailedDomain { name, time, generation: own.generation });
    Some(Write::RecordFailedDomains(Kind::ControlPlane.target(own), all))
}
