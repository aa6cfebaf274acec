//! Rule 8, both ways: a brake holds what it should, and nothing else.

use quorate_reconciler::WaitReason;

use super::{Judgement, require};
use crate::world::{At, Hold, Slot, Streak, World};

/// The fewest and the most Machines that may count, since a hanging deletion may be written off.
fn counts(world: &World) -> std::ops::RangeInclusive<usize> {
    world.counted().count()..=world.machines().count()
}

fn has_work(world: &World) -> bool {
    world.slots.iter().any(|slot| world.is_outdated(slot) || world.is_crowded(slot))
}

fn is_between_replacements(world: &World) -> bool {
    counts(world).contains(&world.books.spec.replicas.into()) && world.counted().all(Slot::stays) && has_work(world)
}

pub(super) fn of_wait(world: &World, reason: WaitReason) -> Judgement {
    let (spec, hold) = (&world.books.spec, world.books.spec.brakes.and_then(|brakes| brakes.hold));
    let is_set = match reason {
        WaitReason::WaitingForValidation | WaitReason::ValidationTimedOut => spec.validation,
        WaitReason::RolloutPaused => hold == Some(Hold::Paused),
        WaitReason::OutsideWindow => hold == Some(Hold::Closed),
        WaitReason::Soaking => {
            let is_rolling = *counts(world).end() > spec.replicas.into() || is_between_replacements(world);
            return require(
                is_rolling && !world.is_urgent() && world.counted().all(Slot::stays),
                8,
                "a soak holds what is owed",
            );
        }
        _ => return Ok(()),
    };
    require(is_set && is_between_replacements(world) && !world.is_urgent(), 8, "a brake holds more than a start")
}

/// For a create, or the deletion of a voter's Machine, that is no repair.
pub(super) fn of_step(world: &World, leaving: Option<At>) -> Judgement {
    let spec = &world.books.spec;
    let others = world.places().filter(|(at, slot)| slot.stays() && Some(*at) != leaving).map(|(_, slot)| slot);
    let is_last = leaving.is_some_and(|at| !world.slot(at).host.pod_down) && others.clone().all(|it| it.host.pod_down);
    require(!is_last, 1, "the last holder of the static pod is deleted")?;
    if world.is_urgent() || *counts(world).start() < spec.replicas.into() {
        return Ok(());
    }
    if let (Some(_), Some(_)) = (spec.brakes, leaving) {
        require(
            others.clone().all(|it| !it.host.pod_down),
            8,
            "a Machine is deleted beside one without its static pod",
        )?;
        let newest = others.filter(|slot| !world.is_outdated(slot) && !world.is_crowded(slot)).last();
        let is_rolling = world.slots.iter().any(|slot| slot.stays() && world.is_outdated(slot));
        let is_uneven = world.slots.iter().any(|slot| world.is_crowded(slot));
        let has_soaked = newest.and_then(|slot| slot.machine).is_none_or(|machine| machine.soaked);
        require(has_soaked || !is_rolling || is_uneven, 8, "a Machine is deleted before the newest has soaked")?;
    }
    if !is_between_replacements(world) || *counts(world).end() > spec.replicas.into() {
        return Ok(());
    }
    require(spec.brakes.is_none_or(|brakes| brakes.hold.is_none()), 8, "a replacement starts while it is held")?;
    let has_passed = world.streak == Streak::Enough && !world.workload.sick_addon;
    require(!spec.validation || has_passed, 8, "a replacement starts before validation has passed")
}
