//! The planner and the status, tried on sketches of a cluster.

mod addons;
mod brakes;
mod care;
mod configs;
mod contract;
mod controller;
mod dead_hardware;
mod extremes;
mod forecast;
mod holds;
mod hook;
mod outdated;
mod properties;
mod remediation;
mod scaling;
mod setup;
mod spread;
mod status;
mod stuck_states;
mod thrift;
mod upgrade;
mod upgrade_record;
mod upgrade_step;
mod upkeep;
mod windows;
mod world;

use proptest::test_runner::{Config, RngSeed};

pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
