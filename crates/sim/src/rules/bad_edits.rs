//! Rule 8 for bad edits: a needed Machine is built whatever has happened to the spec, and a change that is held or invalid gets
//! no Machine.

use super::{Judgement, require};
use crate::world::{Slot, World};

fn is_short(world: &World) -> bool {
    world.slots.iter().filter(|slot| slot.stays()).count() < world.management.spec.replicas.into()
}

/// Whether the version rules may refuse the spec, or it has a mistake.
pub(super) fn is_spec_invalid(world: &World) -> bool {
    let (management, wanted) = (&world.management, world.management.spec.version);
    let served = world.machines().map(|it| it.version).chain(management.status.highest_served);
    world.has_mistake() || served.max() > Some(wanted) || world.machines().any(|it| wanted > it.version + 1)
}

/// Judges the version and the template of a new Machine.
pub(super) fn of_creation(world: &World, version: u8, template: u8) -> Judgement {
    let spec = &world.management.spec;
    if spec.bad_edits.is_none() {
        return require(version == spec.version, 6, "a Machine is created at an old version");
    }
    require(Some(version) >= world.management.status.highest_served, 6, "a Machine goes back a minor that has served")?;
    let of_the_spec = || world.slots.iter().filter(|slot| slot.stays() && world.is_of_the_spec(slot));
    let is_held = world.is_rollout_stopped() || world.moves_etcd_too_early();
    if (version, template) != (spec.version, spec.template) {
        let is_recorded = world.management.revisions.iter().any(|it| (it.version, it.template) == (version, template));
        require(
            is_recorded && is_short(world),
            6,
            "a Machine that is not needed is built from something else than the spec",
        )?;
        let has_cause = is_spec_invalid(world) || is_held || of_the_spec().any(|slot| slot.host.pod_down);
        return require(has_cause, 8, "a valid spec that no gate holds is passed over");
    }
    let is_a_change = world.slots.iter().any(|slot| world.is_outdated(slot));
    if !is_short(world) {
        return require(
            !(world.has_mistake() || (is_held && is_a_change)),
            8,
            "a change that is held or invalid is rolled out",
        );
    }
    let has_proved_itself =
        |it: &crate::world::Revision| it.gave_healthy_machine && (it.version, it.template) == (version, template);
    let is_unproven = !of_the_spec().any(Slot::is_healthy) && !world.management.revisions.iter().any(has_proved_itself);
    require(
        !(is_held && is_a_change && is_unproven && world.has_revision_to_fall_back_on()),
        8,
        "a replacement gets the very change that is held",
    )
}

/// Whether an invalid spec keeps a healthy control plane short of Machines, although a revision could stand in for it.
pub(super) fn could_restore_replicas(world: &World) -> bool {
    is_short(world)
        && world.has_revision_to_fall_back_on()
        && world.slots.iter().all(|slot| slot.stays() && slot.is_healthy())
        && world.is_reachable()
        && world.workload.alarm.is_none()
}
