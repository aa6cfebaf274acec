//! Checks on what a request, or the power-off that it allows, does when it takes effect.

use quorate_api::kubeadm::Form;

use super::{Beyond, Finding, Judgement, require};
use crate::world::{Age, At, ETCD_AUTHORITY, Flight, Host, Life, Request, World};

pub fn can_harm(request: &Request) -> bool {
    matches!(request, Request::RemoveMember { .. } | Request::CreateMachine { .. } | Request::CreateAuthority(_))
}

/// `before` accepts the request, and `after` has committed it.
pub fn of_request(before: &World, after: &World, request: &Request, flight: &Flight) -> Judgement {
    match *request {
        Request::RemoveMember { .. } => {
            keeps_service(before, after, flight.struck_since_probe, flight.struck_since_look)
        }
        Request::CreateMachine { at, .. } => creation(before, after, at, flight),
        Request::CreateAuthority(ETCD_AUTHORITY) if before.books.spec.external_etcd => {
            Err(Finding::Violation(9, "a CA is generated for external etcd"))
        }
        Request::CreateAuthority(_) => starts_nothing_twice(before, flight, "an authority is made again"),
        _ => Ok(()),
    }
}

/// No precondition ties the release of a first Machine to its `kubeadm init` not having finished.
pub fn of_lateness(world: &World, late: &Flight) -> Judgement {
    let Request::Release { at, if_unchanged: true } = late.rest()[0] else { return Ok(()) };
    let is_relied_on = world.workload.in_use || world.machines().count() > 1;
    let has_started_since = !late.cluster_was_in_use && world.slot(at).host.has_storage();
    if is_relied_on && has_started_since { Err(Finding::Beyond(Beyond::LateFirstRelease)) } else { Ok(()) }
}

pub fn of_power_off(before: &World, after: &World, at: At) -> Judgement {
    let (slot, exposed) = (before.slot(at), before.slot(at).host.exposed);
    let was_unannounced = slot.host.came_late;
    match keeps_service(before, after, exposed, exposed) {
        Err(Finding::Violation(..)) if was_unannounced => Err(Finding::Beyond(Beyond::UnannouncedHost)),
        outcome => outcome,
    }
}

fn keeps_service(before: &World, after: &World, quorum_excused: bool, api_excused: bool) -> Judgement {
    if !before.workload.in_use || before.books.spec.life != Life::Live {
        return Ok(());
    }
    let (is_excused, breach) =
        if before.has_quorum() && !after.has_quorum() || before.can_regain_quorum() && !after.can_regain_quorum() {
            (quorum_excused, "etcd loses quorum")
        } else if before.api_works() && !after.api_works() {
            (api_excused, "the last working API server is lost")
        } else if before.voters() > 0 && after.voters() == 0 {
            (false, "the last copy of etcd's data is lost")
        } else {
            return Ok(());
        };
    Err(if is_excused { Finding::Beyond(Beyond::FailureAfterLastProbe) } else { Finding::Violation(1, breach) })
}

fn creation(before: &World, after: &World, at: At, flight: &Flight) -> Judgement {
    let config = after.slot(at).config;
    let is_too_many = after.counted().count() > flight.most_machines.max(after.most_machines()).into();
    if flight.is_late && (before.books.spec.life == Life::Gone || (is_too_many && config.is_none())) {
        return Err(Finding::Beyond(Beyond::LateCreate));
    }
    require(!is_too_many, 2, "a create takes the count above replicas + maxSurge")?;
    if config.is_some_and(|config| config.form == Form::Init) {
        require(before.machines().next().is_none(), 9, "a first Machine is made beside another")?;
        return starts_nothing_twice(before, flight, "a second cluster is started");
    }
    Ok(())
}

fn starts_nothing_twice(world: &World, flight: &Flight, breach: &'static str) -> Judgement {
    let has_run = world.hosts().any(Host::exists) || world.machines().any(|machine| machine.data != Age::Never);
    if !has_run && !world.workload.in_use {
        return Ok(());
    }
    let has_sign = world.machines().next().is_some() || world.books.status.initialized || flight.cluster_answered;
    Err(if has_sign { Finding::Violation(9, breach) } else { Finding::Beyond(Beyond::NoSignLeft) })
}
