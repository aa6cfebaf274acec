//! `rebalance`, and failure domains to keep out of.

use proptest::prelude::*;
use quorate_api::cluster_api::FailureDomain;
use serde_json::json;

use super::forecast::story;
use super::world::World;
use crate::{Action, Forecast, Plan, Write};

fn rebalanced(machines: &str) -> World {
    World::settled(machines).edit(json!({"rollout": {"rebalance": true}}))
}

impl World {
    fn zones(mut self, names: &str) -> World {
        let domain = |name: char| FailureDomain { name: name.into(), control_plane: true };
        self.cluster().status.failure_domains = names.chars().map(domain).collect();
        self
    }

    /// Deletes a Machine that has not joined, and stores what its release records.
    fn given_up(self, name: &str) -> World {
        let mut world = self.later(10).deleted(name).later(10);
        let Plan::Step(step) = world.plan() else { panic!("{}", world.plan()) };
        if let Some(Write::RecordFailedDomains(_, domains)) = step.writes.first() {
            world.control_plane().status.failed_domains.clone_from(domains);
            assert_eq!(world.writes().len(), step.writes.len() - 1, "it is recorded once");
        }
        world.gone(name)
    }
}

#[test]
fn two_and_one_and_none_becomes_one_in_each() {
    World::settled("a1 a2 b1").expect("Settled", "");
    assert_eq!(story(&rebalanced("a1 a2 b1")), "Create new-1 c 4/4, Delete a1 a 4/4, Release a1 a 3/3");
    assert_eq!(story(&rebalanced("a1 a2 b1").surge(0)), "Delete a1 a 3/3, Release a1 a 2/2, Create new-1 c 3/3");
    rebalanced("a1 a2 b1").with("c1").expect("DeleteMachine", "an even spread has 1 Machine in a");
    rebalanced("a1 a2 b1").edit(json!({"rollout": {"paused": true}})).expect("RolloutPaused", "");
    for even in [
        rebalanced("a1 b1 c1"),
        rebalanced("b1 b2 a1").zones("ab"),
        rebalanced("a1 b1 c1").zones("ab"),
        rebalanced("a1 a2 b1").zones(""),
    ] {
        even.expect("Settled", "");
    }
    rebalanced("a1 b1 x1").expect("CreateMachine", "in c");
    rebalanced("a1 a2 a3 b1 b2").edit(json!({"replicas": 3})).expect("DeleteMachine", "more Machines than replicas");
}

#[test]
fn a_domain_without_a_host_to_give_is_avoided_for_an_hour_or_until_an_edit() {
    let short = World::settled("a1 b1").edit(json!({"replicas": 3}));
    let failed = short.clone().booting("c1", Some("c")).given_up("c1");
    failed.expect("CreateMachine", "in a");
    assert_eq!(failed.decision().next_deadline(), Some(failed.clone().later(60).now));
    failed.clone().later(60).expect("CreateMachine", "in c");
    failed.clone().change(|world| world.control_plane().metadata.generation += 1).expect("CreateMachine", "in c");
    failed.clone().zones("c").expect("CreateMachine", "in c");
    failed.clone().zones("bc").expect("CreateMachine", "in b");
    failed.clone().booting("a2", Some("a")).given_up("a2").expect("CreateMachine", "in b");
    let in_one = World::settled("a1 a2").edit(json!({"replicas": 3})).booting("b1", Some("b")).given_up("b1");
    in_one.clone().zones("ab").expect("CreateMachine", "in a");
    in_one.booting("c1", Some("c")).given_up("c1").expect("CreateMachine", "in b");
    failed
        .clone()
        .booting("a2", Some("a"))
        .given_up("a2")
        .zones("abcd")
        .with("d1")
        .upgrade()
        .expect("CreateMachine", "in b");

    let is_blamed = |world: World| world.deleted("c1").later(10).writes()[0] == "record the failed domain";
    let young = short.clone().booting("c1", Some("c")).later(9);
    assert_eq!([is_blamed(young.clone()), is_blamed(young.marked("c1"))], [false, true]);

    let uneven = failed.with("a2").edit(json!({"rollout": {"rebalance": true}}));
    uneven.expect("Settled", "");
    uneven.clone().surge(0).later(60).expect("Settled", "");
    uneven.later(60).expect("CreateMachine", "in c");

    let with_host =
        |world: World| world.booting("c1", Some("c")).change(|it| it.machine("c1").spec.provider_id = Some("x".into()));
    with_host(short.clone()).given_up("c1").expect("CreateMachine", "in c");
    with_host(short.clone().edit(json!({"rollout": {"rebalance": true}})))
        .given_up("c1")
        .expect("CreateMachine", "in a");
    let unborn =
        short.clone().booting("c1", Some("c")).change(|it| it.machine("c1").spec.bootstrap.data_secret_name = None);
    unborn.given_up("c1").expect("CreateMachine", "in c");
    assert_eq!(short.booting("c1", Some("c")).upgrade().given_up("c1").control_plane().status.failed_domains, []);
}

#[test]
fn a_surge_machine_counts_against_its_domain_and_one_replica_may_go_to_the_last() {
    let failed = World::settled("a1").upgrade().booting("b1", Some("b")).given_up("b1");
    failed.expect("CreateMachine", "in c");
    failed.booting("c1", Some("c")).given_up("c1").expect("CreateMachine", "in a");
}

#[test]
fn no_machine_is_misplaced_that_a_larger_count_has_room_for() {
    let misplaced =
        |replicas: u32| rebalanced("a1 a2 a3 a4").edit(json!({"replicas": replicas})).situation().outdated();
    assert_eq!([misplaced(7).len(), misplaced(11).len()], [1, 0]);
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: super::seeded().cases.min(64), ..super::seeded() })]

    #[test]
    fn any_spread_is_evened_out_by_the_fewest_moves(placed in "[a-d]([a-d]{2}){1,3}", surge in 0..2_u32) {
        let names: Vec<String> = placed.char_indices().map(|(at, zone)| format!("{zone}{at}")).collect();
        let world = rebalanced(&names.join(" ")).zones("abcd").surge(surge);
        let forecast = Forecast::of(&world.input());

        let mut counts = ['a', 'b', 'c', 'd'].map(|zone| placed.matches(zone).count());
        let mut sorted = counts;
        sorted.sort_unstable();
        let even = (0..4).map(|rank| (placed.len() + rank) / 4);
        let fewest: usize = sorted.iter().zip(even).map(|(count, even)| count.saturating_sub(even)).sum();
        for step in &forecast.steps {
            let count = &mut counts["abcd".find(step.zone.as_deref().unwrap()).unwrap()];
            *count += usize::from(matches!(step.action, Action::CreateMachine { .. }));
            *count -= usize::from(matches!(step.action, Action::DeleteMachine { .. }));
        }
        prop_assert_eq!(forecast.turnover(), (fewest, fewest));
        prop_assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1);
    }
}
