//! The part of the exhaustive check and of the simulation that fits into CI. docs/safety.md has the rest.

use quorate_sim::brain::Brain;
use quorate_sim::check::{self, Scope, Spent};
use quorate_sim::rules::Finding;
use quorate_sim::simulate::Simulator;
use quorate_sim::world::{Grain, Spec};

#[track_caller]
fn holds(replicas: u8, surge: u8, grain: Grain, faults: u8, edits: u8) {
    let scope = Scope { spec: Spec { replicas, surge, ..Spec::default() }, grain, budget: Spent { faults, edits } };
    let mut brain = Brain::default();
    let outcome = check::check(&mut brain, &scope);
    let report = outcome.map_err(|breach| check::shortest(&mut brain, &scope, &breach).unwrap_or_default());
    assert!(report.as_ref().is_ok_and(|report| report.rests > 1), "{}", report.err().unwrap_or_default());
}

#[test]
fn one_replica_with_a_fault_and_an_edit() {
    holds(1, 1, Grain::Coarse, 1, 1);
}

#[test]
fn one_replica_with_two_faults() {
    holds(1, 1, Grain::Coarse, 2, 0);
}

#[test]
fn three_replicas_with_a_fault_and_an_edit() {
    holds(3, 1, Grain::Coarse, 1, 1);
}

#[test]
fn three_replicas_without_surge_and_with_two_edits() {
    holds(3, 0, Grain::Coarse, 0, 2);
}

#[test]
fn one_replica_in_fine_steps() {
    holds(1, 1, Grain::Fine, 1, 0);
    holds(1, 1, Grain::Fine, 0, 1);
}

#[test]
fn random_histories_break_no_rule() {
    let mut simulator = Simulator::default();
    for seed in 0..500 {
        let history = simulator.history(seed);
        assert!(!matches!(history.finding, Some(Finding::Violation(..))), "seed {seed}\n{}", simulator.tell(&history));
    }
}

#[test]
fn a_seed_gives_the_same_history_whatever_was_played_before() {
    let mut used = Simulator::default();
    for seed in 0..10 {
        assert_eq!(used.history(seed).moves, Simulator::default().history(seed).moves, "seed {seed}");
    }
}
