//! Checks on a world at rest, which is one where no move is inevitable. It must match its spec, or wait for a cause
//! that is true.

use quorate_reconciler::WaitReason;

use super::{Judgement, bad_edits, gates, require};
use crate::system_under_test::Verdict;
use crate::world::{Host, HostFault, Life, Member, Phase, Slot, SlotIndex, World};

/// Fails with the first rule that resting here breaks. `verdict` is the controller's decision in this world.
pub fn judge(world: &World, verdict: Verdict) -> Judgement {
    match verdict {
        Verdict::Step => require(false, 7, "a step fails for ever"),
        Verdict::Settled => is_at_spec(world),
        Verdict::Wait { cause, about, .. } => {
            require(is_true_cause(world, cause, about), 7, "the wait names a cause that is not true")?;
            if world.management.spec.life != Life::Live {
                let is_excused = world.management.spec.paused || world.hosts().any(|host| host.stuck);
                return require(is_excused, 7, "a deletion does not end");
            }
            require(!could_release(world), 7, "a deleted Machine is held although it is safe to release")?;
            require(!could_withdraw(world, cause), 7, "a Machine that never joined is not withdrawn")?;
            let is_withheld = cause == WaitReason::SpecNotValid && bad_edits::could_restore_replicas(world);
            require(!is_withheld, 8, "an invalid spec keeps a Machine from being replaced")?;
            require(!could_remediate(world, cause), 8, "a remediation is withheld")
        }
    }
}

fn is_at_spec(world: &World) -> Judgement {
    let spec = &world.management.spec;
    require(world.machines().count() == usize::from(spec.replicas), 7, "it settles with another count than replicas")?;
    require(!world.slots.iter().any(|slot| world.is_misplaced(slot)), 7, "it settles with an uneven spread")?;
    let lacks_pod = spec.gates.is_some() && world.slots.iter().any(|slot| slot.stays() && slot.host.pod_down);
    require(!lacks_pod, 7, "it settles without a required static pod")?;
    require(world.workload.config_version == Some(spec.version), 7, "it settles with an old kubeadm-config")?;
    world.slots.iter().try_for_each(|slot| {
        if slot.machine.is_some() {
            return require(
                slot.stays() && slot.is_healthy() && !world.is_outdated(slot),
                7,
                "it settles with a Machine that is deleting, unhealthy or outdated",
            );
        }
        require(!slot.has_orphaned_objects(), 5, "an orphaned InfraMachine or KubeadmConfig is left")?;
        require(slot.host.member == Member::None, 5, "a member without a Machine is left")
    })
}

/// A voter that a restore has left without a Machine, and that has not been seen to die.
fn is_live_orphaned_member(slot: &Slot) -> bool {
    let node_is_ready = slot.host.has_node && slot.host.runs() && !slot.host.has(HostFault::KubeletDown);
    slot.machine.is_none() && slot.host.is_voter() && node_is_ready
}

/// Whether the cause that a wait names really holds. `about` is the Machine that it names, if any.
fn is_true_cause(world: &World, cause: WaitReason, about: Option<SlotIndex>) -> bool {
    let (management, workload, subject) = (&world.management, &world.workload, about.map(|at| world.slot(at)));
    let is_unreachable = !world.is_reachable();
    let has_weak_voter = world.hosts().any(|host| host.is_voter() && !host.passes_probe());
    match cause {
        WaitReason::Paused => management.spec.paused,
        WaitReason::MachineLeaving => management.spec.life != Life::Live,
        WaitReason::SpecNotValid => bad_edits::is_spec_invalid(world),
        WaitReason::EtcdVersionUnsafe => world.moves_etcd_too_early(),
        WaitReason::LastStaticPod => {
            world.indexed_slots().all(|(at, slot)| !slot.stays() || slot.host.pod_down == (Some(at) != about))
        }
        WaitReason::CertificatesNotAvailable => !world.has_all_secrets(),
        WaitReason::MachinesLost => {
            world.machines().next().is_none() && (workload.in_use || world.hosts().any(Host::exists))
        }
        WaitReason::Initializing | WaitReason::KubeadmConfigUnusable => {
            is_unreachable || workload.config_version.is_none()
        }
        WaitReason::MachineJoining | WaitReason::MachineNotHealthy => {
            workload.alarm.is_some() || subject.is_some_and(|slot| !slot.is_healthy() || is_unlinked(slot))
        }
        WaitReason::ClusterUnreachable => is_unreachable,
        WaitReason::MachineConfigMissing => subject.is_some_and(|slot| slot.config.is_none()),
        WaitReason::EtcdUnknown if management.spec.external_etcd => false,
        WaitReason::EtcdUnknown => {
            is_unreachable || !world.hosts().any(|host| host.acknowledges() && host.accepts_port_forward())
        }
        WaitReason::EtcdAlarm => workload.alarm.is_some(),
        WaitReason::MemberJoining => world.hosts().any(Host::is_learner),
        WaitReason::QuorumAtRisk => has_weak_voter,
        WaitReason::LastMachine => world.indexed_slots().all(|(at, slot)| Some(at) == about || !is_dependable(slot)),
        WaitReason::MemberOwnerUnclear => world
            .slots
            .iter()
            .any(|slot| slot.host.member != Member::None && (slot.machine.is_none() || is_unlinked(slot))),
        WaitReason::MemberWithoutMachine => world.slots.iter().any(is_live_orphaned_member),
        WaitReason::RemediationRetriesSpent => {
            management.spec.max_retry.is_some() && subject.is_some_and(Slot::is_marked)
        }
        WaitReason::WaitingForValidation | WaitReason::ValidationTimedOut => {
            let is_silent = |host: &Host| host.has_node && (!host.runs() || host.has(HostFault::KubeletDown));
            workload.unhealthy_addon || world.hosts().any(is_silent)
        }
        WaitReason::RolloutPaused | WaitReason::OutsideWindow => gates::of_wait(world, cause).is_ok(),
        WaitReason::StaticPodNotReady => subject.is_some_and(|slot| slot.host.pod_down),
        WaitReason::DeletionHangs => subject.is_some_and(|slot| slot.host.stuck && !blocks_needlessly(world, slot)),
        // Every other wait ends by itself, so it is never a reason to rest.
        _ => false,
    }
}

/// Whether a stuck deletion blocks a create that is due, although the controller could stop counting that Machine and
/// go on.
fn blocks_needlessly(world: &World, stuck: &Slot) -> bool {
    let staying = world.slots.iter().filter(|slot| slot.stays());
    let replicas = usize::from(world.management.spec.replicas);
    let has_work = staying.clone().count() < replicas || staying.clone().any(|slot| world.is_outdated(slot));
    let are_all_known =
        world.slots.iter().all(|slot| slot.host.member == Member::None || slot.stays() && is_dependable(slot));
    let hanging = world.slots.iter().filter(|slot| slot.leaves()).count();
    stuck.host.member == Member::None
        && has_work
        && are_all_known
        && staying.count() > 0
        && hanging <= replicas
        && world.management.status.initialized
}

/// Its provider never reported the host, so nothing ties the Machine to its Node.
fn is_unlinked(slot: &Slot) -> bool {
    slot.host.is_reported_late && slot.host.phase == Phase::Failed
}

/// It has a healthy Machine that the controller can see to be healthy, and can rely on.
fn is_dependable(slot: &Slot) -> bool {
    // With external etcd a released Machine serves until its host is off, which may be at any moment.
    let may_stop = slot.host.uses_external_etcd && slot.machine.is_some_and(|machine| machine.released);
    slot.machine.is_some() && slot.is_healthy() && !is_unlinked(slot) && !may_stop
}

/// Whether the hook holds a Machine that could safely be released: either every Machine that stays and every voter is
/// healthy, or no host has ever booted.
fn could_release(world: &World) -> bool {
    let voters_are_healthy = world.slots.iter().all(|slot| !slot.host.is_voter() || is_dependable(slot))
        && world.slots.iter().any(|slot| slot.stays() && is_dependable(slot))
        && world.slots.iter().all(|slot| !slot.stays() || is_dependable(slot))
        && world.is_reachable()
        && world.workload.alarm.is_none();
    let has_never_booted =
        !world.workload.in_use && world.slots.len() == 1 && world.slot(0).host.phase == Phase::NotBooted;
    let is_held = |slot: &Slot| slot.machine.is_some_and(|machine| machine.is_deleting() && !machine.released);
    let is_blocked = world.slots.iter().filter(|slot| slot.host.stuck).count() > world.management.spec.replicas.into();
    !world.management.spec.paused
        && !is_blocked
        && world.slots.iter().any(is_held)
        && (voters_are_healthy || has_never_booted)
}

/// Whether this cause is a reason to delete no Machine at all.
fn forbids_deletions(cause: WaitReason) -> bool {
    matches!(cause, WaitReason::Paused | WaitReason::SpecNotValid | WaitReason::CertificatesNotAvailable)
}

/// With external etcd: one Machine never started an API server and is outdated or surplus, and all others are healthy.
fn could_withdraw(world: &World, cause: WaitReason) -> bool {
    let spec = &world.management.spec;
    let is_surplus =
        world.machines().count() > spec.replicas.into() && !world.slots.iter().any(|it| world.is_outdated(it));
    let is_unwanted = |slot: &Slot| slot.stays() && !slot.host.has_storage() && (is_surplus || world.is_outdated(slot));
    let unwanted = world.slots.iter().filter(|slot| is_unwanted(slot)).count();
    let healthy = world.slots.iter().filter(|slot| slot.stays() && is_dependable(slot)).count();
    spec.external_etcd
        && unwanted == 1
        && healthy > 0
        && unwanted + healthy == world.slots.len()
        && world.management.status.initialized
        && world.is_reachable()
        && !forbids_deletions(cause)
}

/// One Machine is marked, enough others are healthy, and nothing else is wrong. Enough is two with stacked etcd, so
/// that they have quorum by themselves, and one with external etcd.
fn could_remediate(world: &World, cause: WaitReason) -> bool {
    let slots = world.slots.iter().filter(|slot| !slot.may_be_stuck_deleting() || slot.host.member != Member::None);
    let (marked, mut others) = (slots.clone().filter(|it| it.is_marked()), slots.filter(|it| !it.is_marked()));
    let has_stand_in = cause == WaitReason::SpecNotValid && world.has_revision_to_fall_back_on();
    let stands_in_the_way = (forbids_deletions(cause) && !has_stand_in) || cause == WaitReason::RemediationRetriesSpent;
    let enough = if world.management.spec.external_etcd { 1 } else { 2 };
    marked.clone().count() == 1
        && marked.clone().all(|slot| !slot.host.stuck || slot.stays())
        && others.clone().count() >= enough
        && others.all(|slot| slot.stays() && is_dependable(slot))
        && world.workload.alarm.is_none()
        && world.is_reachable()
        && !stands_in_the_way
}
