//! Checks on what a request, or the power-off that it allows, does when it takes effect.

use quorate_api::kubeadm::Form;

use super::{Finding, Judgement, Unpreventable, require};
use crate::world::{Age, ETCD_AUTHORITY, Host, InFlight, Life, Request, SlotIndex, World};

/// Whether [`of_request`] has a check for this request. For the others, the caller need not keep the earlier world.
pub fn can_violate(request: &Request) -> bool {
    matches!(request, Request::RemoveMember { .. } | Request::CreateMachine { .. } | Request::CreateAuthority(_))
}

/// Judges a request that has landed. Assumes that `before` accepts it and `after` has committed it.
pub fn of_request(before: &World, after: &World, request: &Request, in_flight: &InFlight) -> Judgement {
    match *request {
        Request::RemoveMember { .. } => {
            keeps_service(before, after, in_flight.failed_since_probe, in_flight.failed_since_observation)
        }
        Request::CreateMachine { at, .. } => creation(before, after, at, in_flight),
        Request::CreateAuthority(ETCD_AUTHORITY) if before.management.spec.external_etcd => {
            Err(Finding::Violation(9, "a CA is generated for external etcd"))
        }
        Request::CreateAuthority(_) => starts_nothing_twice(before, in_flight, "a CA is generated again"),
        _ => Ok(()),
    }
}

/// The controller releases a deleted first Machine if `kubeadm init` has not started the cluster. No precondition can
/// tie the request to that fact, so if it lands late it may switch off a cluster that has started since.
pub fn of_lateness(world: &World, late: &InFlight) -> Judgement {
    let Request::Release { at, if_unchanged: true } = late.rest()[0] else { return Ok(()) };
    let is_relied_on = world.workload.in_use || world.machines().count() > 1;
    let has_started_since = !late.cluster_was_in_use && world.slot(at).host.has_storage();
    if is_relied_on && has_started_since {
        Err(Finding::Unpreventable(Unpreventable::LateFirstRelease))
    } else {
        Ok(())
    }
}

/// Judges the moment at which the host of a released Machine is switched off.
pub fn of_power_off(before: &World, after: &World, at: SlotIndex) -> Judgement {
    let (slot, failed_since_release) = (before.slot(at), before.slot(at).host.failed_since_release);
    let booted_after_deadline = slot.host.booted_after_deadline;
    match keeps_service(before, after, failed_since_release, failed_since_release) {
        Err(Finding::Violation(..)) if booted_after_deadline => {
            Err(Finding::Unpreventable(Unpreventable::HostAfterDeadline))
        }
        outcome => outcome,
    }
}

/// Rule 1. A loss is excused if something failed after the controller last checked: for quorum that is the last probe,
/// and for the API the last observation.
fn keeps_service(before: &World, after: &World, quorum_excused: bool, api_excused: bool) -> Judgement {
    if !before.workload.in_use || before.management.spec.life != Life::Live {
        return Ok(());
    }
    let (is_excused, violation) =
        if before.has_quorum() && !after.has_quorum() || before.can_regain_quorum() && !after.can_regain_quorum() {
            (quorum_excused, "etcd loses quorum")
        } else if before.api_works() && !after.api_works() {
            (api_excused, "the last working API server is lost")
        } else if before.voters() > 0 && after.voters() == 0 {
            (false, "the last copy of etcd's data is lost")
        } else {
            return Ok(());
        };
    Err(if is_excused {
        Finding::Unpreventable(Unpreventable::FailureAfterLastProbe)
    } else {
        Finding::Violation(1, violation)
    })
}

fn creation(before: &World, after: &World, at: SlotIndex, in_flight: &InFlight) -> Judgement {
    let config = after.slot(at).config;
    let is_too_many = after.counted().count() > in_flight.max_machines.max(after.max_machines()).into();
    if in_flight.is_late && (before.management.spec.life == Life::Gone || (is_too_many && config.is_none())) {
        return Err(Finding::Unpreventable(Unpreventable::LateCreate));
    }
    require(!is_too_many, 2, "a create takes the count above replicas + maxSurge")?;
    if config.is_some_and(|config| config.form == Form::Init) {
        require(before.machines().next().is_none(), 9, "a first Machine is made beside another")?;
        return starts_nothing_twice(before, in_flight, "a second cluster is started");
    }
    Ok(())
}

/// Rule 9. Starting again is excused only if no sign of the first start was left for the controller to find.
fn starts_nothing_twice(world: &World, in_flight: &InFlight, violation: &'static str) -> Judgement {
    let has_run = world.hosts().any(Host::exists) || world.machines().any(|machine| machine.data != Age::Never);
    if !has_run && !world.workload.in_use {
        return Ok(());
    }
    let has_sign =
        world.machines().next().is_some() || world.management.status.initialized || in_flight.cluster_answered;
    Err(if has_sign { Finding::Violation(9, violation) } else { Finding::Unpreventable(Unpreventable::NoSignLeft) })
}
