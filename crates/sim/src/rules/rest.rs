//! Checks on a world in which nothing more is bound to happen: it is at its spec, or its wait has a true cause.

use quorate_reconciler::WaitReason;

use super::{Judgement, brakes, require};
use crate::brain::Verdict;
use crate::world::{Ailment, At, Host, Life, Member, Phase, Slot, World};

pub fn judge(world: &World, verdict: Verdict) -> Judgement {
    match verdict {
        Verdict::Step => require(false, 7, "a step fails for ever"),
        Verdict::Settled => is_at_spec(world),
        Verdict::Wait { cause, about, .. } => {
            require(is_so(world, cause, about), 7, "the wait's cause is not so")?;
            if world.books.spec.life != Life::Live {
                let is_excused = world.books.spec.paused || world.hosts().any(|host| host.stuck);
                return require(is_excused, 7, "a deletion does not end");
            }
            require(!could_let_go(world), 7, "a deleted Machine is held for nothing")?;
            require(!could_withdraw(world, cause), 7, "a Machine that never joined is not withdrawn")?;
            require(!could_repair(world, cause), 8, "a repair is withheld")
        }
    }
}

fn is_at_spec(world: &World) -> Judgement {
    let spec = &world.books.spec;
    require(world.machines().count() == usize::from(spec.replicas), 7, "it settles with another count than replicas")?;
    require(!world.slots.iter().any(|slot| world.is_crowded(slot)), 7, "it settles with an uneven spread")?;
    require(!world.slots.iter().any(|slot| slot.stays() && slot.host.pod_down), 7, "it settles without a static pod")?;
    require(world.workload.config_version == Some(spec.version), 7, "it settles with an old kubeadm-config")?;
    world.slots.iter().try_for_each(|slot| {
        if slot.machine.is_some() {
            return require(slot.stays() && slot.is_healthy() && !world.is_outdated(slot), 7, "it settles too soon");
        }
        require(!slot.has_leftovers(), 5, "a part without a Machine is left")?;
        require(slot.host.member == Member::None, 5, "a member without a Machine is left")
    })
}

/// A voter that a restore has left without a Machine, and that has not been seen to die.
fn is_live_stray(slot: &Slot) -> bool {
    let node_is_ready = slot.host.has_node && slot.host.runs() && !slot.host.has(Ailment::KubeletDown);
    slot.machine.is_none() && slot.host.votes() && node_is_ready
}

fn is_so(world: &World, cause: WaitReason, about: Option<At>) -> bool {
    let (books, workload, subject) = (&world.books, &world.workload, about.map(|at| world.slot(at)));
    let is_blind = !world.is_reachable();
    let has_weak_voter = world.hosts().any(|host| host.votes() && !host.can_vouch());
    match cause {
        WaitReason::Paused => books.spec.paused,
        WaitReason::MachineLeaving => books.spec.life != Life::Live,
        WaitReason::SpecNotValid => {
            let served = world.machines().map(|it| it.version).chain(books.status.highest_served);
            served.max() > Some(books.spec.version) || world.machines().any(|it| books.spec.version > it.version + 1)
        }
        WaitReason::CertificatesNotAvailable => !world.has_all_secrets(),
        WaitReason::MachinesLost => {
            world.machines().next().is_none() && (workload.in_use || world.hosts().any(Host::exists))
        }
        WaitReason::Initializing | WaitReason::KubeadmConfigUnusable => is_blind || workload.config_version.is_none(),
        WaitReason::MachineJoining | WaitReason::MachineNotHealthy => {
            workload.alarm.is_some() || subject.is_some_and(|slot| !slot.is_healthy() || is_unlinked(slot))
        }
        WaitReason::ClusterUnreachable => is_blind,
        WaitReason::MachineConfigMissing => subject.is_some_and(|slot| slot.config.is_none()),
        WaitReason::EtcdUnknown if books.spec.external_etcd => false,
        WaitReason::EtcdUnknown => is_blind || !world.hosts().any(|host| host.acknowledges() && host.takes_tunnels()),
        WaitReason::EtcdAlarm => workload.alarm.is_some(),
        WaitReason::MemberJoining => world.hosts().any(Host::learns),
        WaitReason::QuorumAtRisk => has_weak_voter,
        WaitReason::LastMachine => world.places().all(|(at, slot)| Some(at) == about || !is_sound(slot)),
        WaitReason::MemberOwnerUnclear => world
            .slots
            .iter()
            .any(|slot| slot.host.member != Member::None && (slot.machine.is_none() || is_unlinked(slot))),
        WaitReason::MemberWithoutMachine => world.slots.iter().any(is_live_stray),
        WaitReason::RemediationRetriesSpent => books.spec.max_retry.is_some() && subject.is_some_and(Slot::is_marked),
        WaitReason::WaitingForValidation | WaitReason::ValidationTimedOut => {
            let is_silent = |host: &Host| host.has_node && (!host.runs() || host.has(Ailment::KubeletDown));
            workload.sick_addon || world.hosts().any(is_silent)
        }
        WaitReason::RolloutPaused | WaitReason::OutsideWindow => brakes::of_wait(world, cause).is_ok(),
        WaitReason::StaticPodNotReady => subject.is_some_and(|slot| slot.host.pod_down),
        WaitReason::DeletionHangs => subject.is_some_and(|slot| slot.host.stuck && !is_in_the_way(world, slot)),
        // Every other wait ends by itself.
        _ => false,
    }
}

/// A hanging deletion holds up Machines that are owed or outdated, although it could be written off.
fn is_in_the_way(world: &World, stuck: &Slot) -> bool {
    let staying = world.slots.iter().filter(|slot| slot.stays());
    let replicas = usize::from(world.books.spec.replicas);
    let has_work = staying.clone().count() < replicas || staying.clone().any(|slot| world.is_outdated(slot));
    let are_all_known =
        world.slots.iter().all(|slot| slot.host.member == Member::None || slot.stays() && is_sound(slot));
    let hanging = world.slots.iter().filter(|slot| slot.leaves()).count();
    stuck.host.member == Member::None
        && has_work
        && are_all_known
        && staying.count() > 0
        && hanging <= replicas
        && world.books.status.initialized
}

/// Its provider never reported the host, so nothing ties the Machine to its Node.
fn is_unlinked(slot: &Slot) -> bool {
    slot.host.is_shy && slot.host.phase == Phase::Failed
}

fn is_sound(slot: &Slot) -> bool {
    // With external etcd a released Machine serves until its host is off, which may be at any moment.
    let may_stop = slot.host.uses_external_etcd && slot.machine.is_some_and(|machine| machine.released);
    slot.machine.is_some() && slot.is_healthy() && !is_unlinked(slot) && !may_stop
}

/// A Machine is being deleted, and either every voter works and one of them stays, or no host has ever come.
fn could_let_go(world: &World) -> bool {
    let voters_are_sound = world.slots.iter().all(|slot| !slot.host.votes() || is_sound(slot))
        && world.slots.iter().any(|slot| slot.stays() && is_sound(slot))
        && world.slots.iter().all(|slot| !slot.stays() || is_sound(slot))
        && world.is_reachable()
        && world.workload.alarm.is_none();
    let is_unborn = !world.workload.in_use && world.slots.len() == 1 && world.slot(0).host.phase == Phase::Unborn;
    let is_held = |slot: &Slot| slot.machine.is_some_and(|machine| machine.is_deleting() && !machine.released);
    let is_blocked = world.slots.iter().filter(|slot| slot.host.stuck).count() > world.books.spec.replicas.into();
    !world.books.spec.paused && !is_blocked && world.slots.iter().any(is_held) && (voters_are_sound || is_unborn)
}

/// Whether this cause is a reason to delete no Machine at all.
fn forbids_deletions(cause: WaitReason) -> bool {
    matches!(cause, WaitReason::Paused | WaitReason::SpecNotValid | WaitReason::CertificatesNotAvailable)
}

/// With external etcd: one Machine never started an API server and is outdated or surplus, and all others are healthy.
fn could_withdraw(world: &World, cause: WaitReason) -> bool {
    let spec = &world.books.spec;
    let is_surplus =
        world.machines().count() > spec.replicas.into() && !world.slots.iter().any(|it| world.is_outdated(it));
    let is_unwanted = |slot: &Slot| slot.stays() && !slot.host.has_storage() && (is_surplus || world.is_outdated(slot));
    let unwanted = world.slots.iter().filter(|slot| is_unwanted(slot)).count();
    let healthy = world.slots.iter().filter(|slot| slot.stays() && is_sound(slot)).count();
    spec.external_etcd
        && unwanted == 1
        && healthy > 0
        && unwanted + healthy == world.slots.len()
        && world.books.status.initialized
        && world.is_reachable()
        && !forbids_deletions(cause)
}

/// One Machine is marked, enough others are healthy, and nothing else is wrong. Enough is two with stacked etcd, so that
/// they have quorum by themselves, and one with external etcd.
fn could_repair(world: &World, cause: WaitReason) -> bool {
    let slots = world.slots.iter().filter(|slot| !slot.may_be_written_off() || slot.host.member != Member::None);
    let (marked, mut others) = (slots.clone().filter(|it| it.is_marked()), slots.filter(|it| !it.is_marked()));
    let stands_in_the_way = forbids_deletions(cause) || cause == WaitReason::RemediationRetriesSpent;
    let enough = if world.books.spec.external_etcd { 1 } else { 2 };
    marked.clone().count() == 1
        && marked.clone().all(|slot| !slot.host.stuck || slot.stays())
        && others.clone().count() >= enough
        && others.all(|slot| slot.stays() && is_sound(slot))
        && world.workload.alarm.is_none()
        && world.is_reachable()
        && !stands_in_the_way
}
