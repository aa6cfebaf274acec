//! Checks on a decision. They apply only if the observation and the objects behind it were both current.

use super::{Judgement, bad_edits, gates, require};
use crate::system_under_test::{Decision, Verdict};
use crate::world::{Host, Life, Phase, Request, Slot, SlotIndex, World};

/// Fails with the first rule that the decision breaks. Assumes that `world` already has the slot for any new name in
/// it.
pub fn judge(world: &World, decision: &Decision) -> Judgement {
    let (spec, requests) = (&world.management.spec, &*decision.requests);
    require(!spec.paused || requests.is_empty(), 8, "a step is taken while paused")?;
    if spec.life != Life::Live {
        let creates = requests.iter().any(|request| matches!(request, Request::CreateMachine { .. }));
        return require(!creates, 7, "a Machine is made for a control plane that is being deleted");
    }
    if let Verdict::Wait { reason, .. } = decision.verdict {
        gates::of_wait(world, reason)?;
    }
    let disruptive = requests.iter().filter(|request| {
        matches!(request, Request::CreateMachine { .. } | Request::DeleteMachine(_) | Request::RemoveMember { .. })
    });
    require(disruptive.count() <= 1, 2, "a step makes two changes")?;
    requests.iter().enumerate().try_for_each(|(index, request)| {
        let earlier = &requests[..index];
        match *request {
            Request::CreateMachine { at, version, zone } => creation(world, at, version, zone, earlier),
            Request::DeleteMachine(at) => deletion(world, at),
            Request::RemoveMember { at, via } => removal(world, at, via, earlier.last()),
            Request::Release { at, .. } => release(world, at, earlier),
            Request::DeleteInfra(at) | Request::DeleteConfig(at) => require(
                world.slot(at).machine.is_none(),
                5,
                "the InfraMachine or KubeadmConfig of a Machine is deleted",
            ),
            _ => Ok(()),
        }
    })
}

fn staying(world: &World) -> impl Iterator<Item = (SlotIndex, &Slot)> + Clone {
    world.indexed_slots().filter(|(_, slot)| slot.stays())
}

fn creation(world: &World, at: SlotIndex, version: u8, zone: u8, earlier: &[Request]) -> Judgement {
    let spec = &world.management.spec;
    let new_infra = earlier
        .iter()
        .find_map(|it| if let Request::CreateInfra { template, .. } = it { Some(*template) } else { None });
    bad_edits::of_creation(world, version, new_infra.or(world.slot(at).infra).unwrap_or(spec.template))?;
    require(world.has_all_secrets(), 9, "a Machine is made without its CA Secrets")?;
    let current = staying(world).filter(|(_, slot)| !world.is_outdated(slot)).filter_map(|(_, slot)| slot.machine);
    let misplaced = world.slots.iter().filter(|slot| world.is_misplaced(slot)).count();
    require(
        current.clone().count().saturating_sub(misplaced) < spec.replicas.into(),
        6,
        "a Machine is made that nobody needs",
    )?;
    let count_in = |zone| current.clone().filter(|machine| machine.zone == zone).count();
    require(world.usable_zones().any(|usable| usable == zone), 7, "a Machine goes to a zone that is to be avoided")?;
    require(world.usable_zones().all(|other| count_in(other) >= count_in(zone)), 7, "a Machine goes to a fuller zone")?;
    if world.machines().next().is_none() {
        return Ok(());
    }
    // With stacked etcd an API server works only through its own member. A Machine that is stuck deleting, with no
    // member and no working API server, therefore does not count for version skew.
    let mut running = world
        .slots
        .iter()
        .filter(|slot| !slot.may_be_stuck_deleting() || slot.host.is_voter() || slot.host.serves_api())
        .filter_map(|slot| slot.machine);
    require(running.all(|other| version <= other.version + 1), 6, "a minor is skipped")?;
    let is_announced =
        world.workload.config_version == Some(version) || earlier.contains(&Request::SetConfigVersion(version));
    require(is_announced, 6, "a Machine would join with another version's kubeadm-config")?;
    require(!world.hosts().any(Host::is_learner), 2, "a Machine is made while a learner is joining")?;
    require(world.workload.alarm.is_none(), 2, "a Machine is made under an alarm")?;
    let is_joining = |(_, slot): (SlotIndex, &Slot)| slot.host.phase == Phase::Joining && !slot.host.has_storage();
    require(!staying(world).any(is_joining), 2, "a Machine is made while another is joining")?;

    let is_remediating = !world.management.status.records.is_empty() || world.slots.iter().any(Slot::is_marked);
    if is_remediating && world.counted().count() < spec.replicas.into() {
        return require(world.etcd_works(), 3, "a remediation starts without quorum");
    }
    require(staying(world).all(|(_, slot)| slot.reports_healthy()), 3, "a Machine is made beside an unhealthy one")?;
    gates::of_step(world, None)
}

fn deletion(world: &World, at: SlotIndex) -> Judgement {
    let slot = world.slot(at);
    let can_never_boot = slot.config.is_none() && slot.host.phase == Phase::NotBooted;
    if slot.is_marked() || can_never_boot {
        return Ok(());
    }
    let is_surplus = staying(world).count() > world.management.spec.replicas.into();
    require(
        world.is_outdated(slot) || is_surplus || world.is_misplaced(slot),
        6,
        "a Machine is deleted although it is neither outdated nor surplus",
    )?;
    let others_are_healthy = staying(world).all(|(other, slot)| other == at || slot.reports_healthy());
    require(others_are_healthy, 3, "a Machine is deleted beside an unhealthy one")?;
    if !slot.host.has_joined() {
        return Ok(());
    }
    require(world.counted().all(Slot::stays), 2, "a joined Machine is deleted while another leaves")?;
    gates::of_step(world, Some(at))
}

fn removal(world: &World, at: SlotIndex, via: SlotIndex, previous: Option<&Request>) -> Judgement {
    let (slot, host) = (world.slot(at), &world.slot(at).host);
    require(
        via != at && world.slot(via).host.acknowledges(),
        1,
        "a removal is not sent to a working voter that stays",
    )?;
    let must_answer = world.member_set(Host::passes_probe) & !(1 << at);
    let is_probed = matches!(previous, Some(Request::Confirm { asked, .. }) if asked & must_answer == must_answer);
    require(is_probed, 1, "a removal is not preceded by a probe of the voters that stay")?;
    let others = world.indexed_slots().filter(|(other, slot)| *other != at && slot.host.is_voter());
    let balance: i32 = others.map(|(_, slot)| if slot.host.passes_probe() { 1 } else { -1 }).sum();
    require(balance > 0, 1, "a removal counts on a voter that was not seen to work")?;
    require(world.workload.alarm.is_none(), 2, "a member is removed under an alarm")?;
    let can_wait = host.passes_probe() && slot.machine.is_none_or(|machine| !machine.released);
    require(!(can_wait && world.hosts().any(Host::is_learner)), 2, "a voter is removed while a learner is joining")?;
    match slot.machine {
        Some(machine) => {
            require(machine.is_deleting(), 5, "the member of a Machine that stays is removed")?;
            require(
                machine.drained || machine.released || !host.is_voter(),
                1,
                "a voter is removed before its Node is drained",
            )
        }
        None => require(!(host.is_voter() && slot.is_healthy()), 5, "a healthy voter without a Machine is removed"),
    }
}

fn release(world: &World, at: SlotIndex, earlier: &[Request]) -> Judgement {
    let slot = world.slot(at);
    require(slot.leaves(), 1, "the hook is taken off a Machine that stays")?;
    let is_removed =
        earlier.iter().any(|request| matches!(request, Request::ConfirmGone { at: gone, .. } if *gone == at));
    let is_needed = world.workload.in_use && slot.host.is_voter() && !is_removed && world.voters() == 1;
    require(!is_needed, 1, "the last voter's Machine is released")
}
