//! Whole rollouts from any start, against a world that does at once what it is asked.

use std::collections::BTreeMap;

use proptest::prelude::*;
use quorate_api::condition::{MachineCondition, Status};
use serde_json::json;

use super::world::World;
use crate::{Action, Plan, Write};

fn start(zones: &[char]) -> World {
    World::settled(
        &zones.iter().enumerate().map(|(number, zone)| format!("{zone}{number}")).collect::<Vec<_>>().join(" "),
    )
}

fn follow(world: World, action: &Action) -> World {
    match action {
        Action::CreateMachine { machine, domain, .. } => world.booting(machine, domain.as_deref()).joined(machine),
        Action::DeleteMachine { machine, .. } => world.deleted(machine),
        Action::ReleaseMachine { machine, .. } => world.member_removed(machine).gone(machine),
        other => panic!("unexpected: {other}"),
    }
}

fn zones() -> impl Strategy<Value = Vec<char>> {
    prop::collection::vec(prop::sample::select(vec!['a', 'b', 'c', 'x']), 1..=7)
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_rollout_ends_balanced_within_the_surge_and_wastes_no_machine(
        zones in zones(),
        replicas in prop::sample::select(vec![1_usize, 3, 5, 7]),
        surge in 0..=1_u32,
        keeps_status: bool,
    ) {
        let surge = if replicas < 3 { 1 } else { surge };
        let mut world = start(&zones).upgrade().surge(surge).edit(json!({"replicas": replicas}));
        let mut created = 0;
        while let Plan::Step(step) = world.plan() {
            world = follow(world, &step.action);
            if matches!(step.action, Action::CreateMachine { .. }) {
                created += 1;
                prop_assert!(world.objects.machines.len() <= replicas + surge as usize && created <= replicas);
            }
            prop_assert!(world.objects.machines.len() >= zones.len().min(replicas + surge as usize - 1));
            world = if keeps_status { world.published() } else { world };
        }
        prop_assert_eq!((world.plan(), world.objects.machines.len(), created), (Plan::Settled, replicas, replicas));
        let mut spread = BTreeMap::from([("a", 0), ("b", 0), ("c", 0)]);
        for machine in &world.objects.machines {
            *spread.get_mut(machine.spec.failure_domain.as_deref().unwrap()).unwrap() += 1;
        }
        prop_assert!(spread.values().max().unwrap() - spread.values().min().unwrap() <= 1, "{:?}", spread);
    }

    #[test]
    fn no_removal_leaves_less_than_a_majority_or_no_api_server(
        zones in zones(),
        faults in prop::collection::vec((any::<prop::sample::Index>(), 0..3_u8), 0..6),
    ) {
        let mut world = start(&zones);
        for (which, fault) in faults {
            let name = which.get(&world.objects.machines).name().to_owned();
            world = match fault {
                0 => world.etcd_down(&name),
                1 => world.condition(&name, MachineCondition::APIServerPodHealthy, Status::False),
                _ => world.deleted(&name),
            };
        }
        let Plan::Step(step) = world.plan() else { return Ok(()) };
        for write in &step.writes {
            let Write::RemoveMember { member, via } = write else { continue };
            let rest: Vec<_> = world.etcd().members.clone().into_iter().filter(|other| other.id != *member).collect();
            let working: Vec<_> = rest.iter().filter(|other| other.working).map(|other| other.name.clone().unwrap()).collect();
            prop_assert!(working.len() * 2 > rest.len() && working.contains(via));
            prop_assert!(working.iter().any(|name| world.health.serving.contains(name)));
        }
    }
}
