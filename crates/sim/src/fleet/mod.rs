//! Seeded histories of a whole fleet: a QuorateUpgrade, validation and the budget.
//!
//! Every decision is the shipped code's. `controller` stands in for the I/O around it, and `check` judges what is
//! written by the model's own facts.

mod check;
mod cluster_api;
mod controller;
mod draw;
mod event;
mod observation;
mod setup;
mod site;
mod world;

pub use self::controller::Sabotage;
use self::event::Event;
use self::setup::Setup;
use self::world::World;
use crate::shrink::shrink;

/// Plays the seed's history. The error names the broken rule, and tells the shrunk history.
pub fn run(seed: u64) -> Result<(), String> {
    run_sabotaged(seed, None)
}

/// As [`run`], with one decision spoilt, to show that the checks can fail.
pub fn run_sabotaged(seed: u64, sabotage: Option<Sabotage>) -> Result<(), String> {
    let (setup, events) = draw::history(seed);
    let broken = |events: &[Event]| Some(play(&setup, events, sabotage, false).violation?.rule);
    let Some(rule) = broken(&events) else { return Ok(()) };
    let events = shrink(events, |events| broken(events) == Some(rule));
    Err(format!("{rule} (fleet seed {seed})\n{}", tell(&setup, &events, sabotage)))
}

/// The rule that the seed's history breaks, without the cost of shrinking it.
pub fn broken_rule(seed: u64, sabotage: Option<Sabotage>) -> Option<&'static str> {
    let (setup, events) = draw::history(seed);
    Some(play(&setup, &events, sabotage, false).violation?.rule)
}

/// All that happens in the seed's history.
pub fn story(seed: u64) -> String {
    let (setup, events) = draw::history(seed);
    tell(&setup, &events, None)
}

fn tell(setup: &Setup, events: &[Event], sabotage: Option<Sabotage>) -> String {
    format!("{setup}\n{}\n", play(setup, events, sabotage, true).log.unwrap_or_default().join("\n"))
}

fn play(setup: &Setup, events: &[Event], sabotage: Option<Sabotage>, is_told: bool) -> World {
    let mut world = World::new(setup, sabotage, is_told);
    for event in events {
        world.apply(event);
        if world.violation.is_some() {
            return world;
        }
    }
    world.settle();
    world
}
