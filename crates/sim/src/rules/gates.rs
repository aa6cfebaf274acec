//! Rule 8 in both directions: a rollout gate holds what it should, and nothing else.

use quorate_reconciler::WaitReason;

use super::{Judgement, require};
use crate::world::{Hold, Slot, SlotIndex, Streak, World};

/// The fewest and the most Machines that the controller may count, since it need not count one that is stuck deleting.
fn counts(world: &World) -> std::ops::RangeInclusive<usize> {
    world.counted().count()..=world.machines().count()
}

fn has_work(world: &World) -> bool {
    world.slots.iter().any(|slot| world.is_outdated(slot) || world.is_misplaced(slot))
}

fn is_between_replacements(world: &World) -> bool {
    counts(world).contains(&world.management.spec.replicas.into())
        && world.counted().all(Slot::stays)
        && has_work(world)
}

/// If the wait names a gate, that gate must be set, and must hold only what it may.
pub(super) fn of_wait(world: &World, reason: WaitReason) -> Judgement {
    let (spec, hold) = (&world.management.spec, world.management.spec.gates.and_then(|gates| gates.hold));
    let is_set = match reason {
        WaitReason::WaitingForValidation | WaitReason::ValidationTimedOut => spec.validation,
        WaitReason::RolloutPaused => hold == Some(Hold::Paused) || world.is_rollout_stopped(),
        WaitReason::OutsideWindow => hold == Some(Hold::Closed),
        WaitReason::Soaking => {
            let is_rolling = *counts(world).end() > spec.replicas.into() || is_between_replacements(world);
            return require(
                is_rolling && !world.is_urgent() && world.counted().all(Slot::stays),
                8,
                "a soak holds a step that it must let through",
            );
        }
        _ => return Ok(()),
    };
    require(
        is_set && is_between_replacements(world) && !world.is_urgent(),
        8,
        "a rollout gate holds more than the start of a replacement",
    )
}

/// Checks that the gates allow a create, or the deletion of the joined Machine `leaving`. Assumes that the step is not
/// part of a remediation.
pub(super) fn of_step(world: &World, leaving: Option<SlotIndex>) -> Judgement {
    let spec = &world.management.spec;
    let others = world.indexed_slots().filter(|(at, slot)| slot.stays() && Some(*at) != leaving).map(|(_, slot)| slot);
    // A pod is Ready only on a Node.
    let has_ready_pod = |at| world.slot(at).host.has_node && !world.slot(at).host.pod_down;
    let is_last = leaving.is_some_and(has_ready_pod) && others.clone().all(|it| it.host.pod_down);
    require(!is_last, 1, "the last Machine with a working static pod is deleted")?;
    if world.is_urgent() || *counts(world).start() < spec.replicas.into() {
        return Ok(());
    }
    if let (Some(_), Some(_)) = (spec.gates, leaving) {
        require(
            others.clone().all(|it| !it.host.pod_down),
            8,
            "a Machine is deleted beside one without its static pod",
        )?;
        let newest = others.filter(|slot| !world.is_outdated(slot) && !world.is_misplaced(slot)).last();
        let is_rolling = world.slots.iter().any(|slot| slot.stays() && world.is_outdated(slot));
        let is_uneven = world.slots.iter().any(|slot| world.is_misplaced(slot));
        let has_soaked = newest.and_then(|slot| slot.machine).is_none_or(|machine| machine.soaked);
        require(has_soaked || !is_rolling || is_uneven, 8, "a Machine is deleted before the newest has soaked")?;
    }
    if !is_between_replacements(world) || *counts(world).end() > spec.replicas.into() {
        return Ok(());
    }
    let is_held = spec.gates.is_some_and(|gates| gates.hold.is_some())
        || world.is_rollout_stopped()
        || world.moves_etcd_too_early();
    require(!is_held, 8, "a replacement starts while a gate holds it")?;
    let has_passed = world.streak == Streak::Enough && !world.workload.unhealthy_addon;
    require(!spec.validation || has_passed, 8, "a replacement starts before validation has passed")
}
