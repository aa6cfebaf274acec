//! The part of the exhaustive check and of the simulation that fits into CI. docs/safety.md has the rest.

use quorate_sim::brain::Brain;
use quorate_sim::check::{self, Scope, Spent};
use quorate_sim::rules::{Beyond, Finding};
use quorate_sim::simulate::Simulator;
use quorate_sim::world::{Brakes, Grain, Spec};

/// `beyond` are all the classes that this budget reaches, so that no new fault can hide in another.
#[track_caller]
fn holds(replicas: u8, surge: u8, grain: Grain, (faults, edits): (u8, u8), beyond: &[Beyond]) {
    holds_for(Spec { replicas, surge, ..Spec::default() }, grain, (faults, edits), beyond);
}

#[track_caller]
fn holds_for(spec: Spec, grain: Grain, (faults, edits): (u8, u8), beyond: &[Beyond]) {
    let scope = Scope { spec, grain, budget: Spent { faults, edits } };
    let mut brain = Brain::default();
    let outcome = check::check(&mut brain, &scope).map(|report| report.beyond.into_keys().collect::<Vec<_>>());
    let outcome = outcome.map_err(|breach| check::shortest(&mut brain, &scope, &breach).unwrap_or_default());
    assert_eq!(outcome.as_deref().ok(), Some(beyond), "{}", outcome.as_ref().err().map_or("", String::as_str));
}

#[test]
fn one_replica_with_a_fault_and_an_edit() {
    holds(1, 1, Grain::Coarse, (1, 1), &[Beyond::NoSignLeft, Beyond::LateCreate]);
}

#[test]
fn three_replicas_with_a_fault_and_an_edit() {
    holds(3, 1, Grain::Coarse, (1, 1), &[Beyond::FailureAfterLastProbe, Beyond::NoSignLeft, Beyond::LateCreate]);
}

#[test]
fn three_replicas_without_surge_and_with_two_edits() {
    holds(3, 0, Grain::Coarse, (0, 2), &[]);
}

#[test]
fn one_replica_with_brakes_and_two_edits() {
    holds_for(
        Spec { replicas: 1, surge: 1, brakes: Some(Brakes::default()), ..Spec::default() },
        Grain::Coarse,
        (0, 2),
        &[],
    );
}

fn external_etcd(replicas: u8) -> Spec {
    Spec { replicas, surge: 1, external_etcd: true, ..Spec::default() }
}

#[test]
fn two_replicas_with_external_etcd_and_an_edit() {
    holds_for(external_etcd(2), Grain::Coarse, (0, 1), &[]);
}

#[test]
fn one_replica_in_fine_steps() {
    holds(1, 1, Grain::Fine, (1, 0), &[Beyond::NoSignLeft]);
    holds(1, 1, Grain::Fine, (0, 1), &[]);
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
