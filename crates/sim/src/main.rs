//! The checker, the simulator and the replay, as commands. `hack/sim` builds and runs this.

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::{Args, Parser};
use quorate_sim::brain::Brain;
use quorate_sim::check::{self, Breach, Scope, Spent};
use quorate_sim::rules::Finding;
use quorate_sim::world::Grain;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Checks Quorate's decisions against a model of the world. docs/safety.md is the guide.
#[derive(Parser)]
#[command(name = "hack/sim")]
enum Command {
    /// Tries every interleaving within a budget of faults and edits
    Check(Check),
}

#[derive(Args)]
struct Check {
    /// The replica count to start from
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=7))]
    replicas: u8,
    /// maxSurge
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(0..=1))]
    surge: u8,
    /// The most faults on one path
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(0..=i64::from(Scope::MOST)))]
    faults: u8,
    /// The most edits on one path
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(0..=i64::from(Scope::MOST)))]
    edits: u8,
    /// Takes smaller steps, and adds the lesser faults and edits
    #[arg(long)]
    fine: bool,
    /// Sets spec.rollout.validation
    #[arg(long)]
    validation: bool,
    /// Prints the shortest history of each class that is beyond the controller
    #[arg(long)]
    examples: bool,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Check(options) => check(&options),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn check(options: &Check) -> Result<()> {
    let Check { replicas, surge, faults, edits, fine, validation, examples } = *options;
    let grain = if fine { Grain::Fine } else { Grain::Coarse };
    let sizes = if replicas <= 3 { vec![1, 3] } else { vec![3, replicas] };
    let scope = Scope { replicas, surge, grain, validation, budget: Spent { faults, edits }, sizes };
    let (mut brain, started) = (Brain::default(), Instant::now());
    let report = match check::check(&mut brain, &scope) {
        Ok(report) => report,
        Err(breach) => bail!("{}", check::shortest(&mut brain, &scope, &breach).unwrap_or(breach.finding.to_string())),
    };
    println!(
        "replicas {replicas}, maxSurge {surge}, faults {faults}, edits {edits}, {grain:?}: no violation in {} states \
         ({} rests, {} plans), {:.1} s",
        report.states,
        report.rests,
        brain.plans,
        started.elapsed().as_secs_f64()
    );
    for (class, count) in report.beyond {
        println!("  beyond the controller, {count} times: {class}");
        if examples {
            let breach = Breach { finding: Finding::Beyond(class), spent: scope.budget, cycle: None };
            println!("{}", check::shortest(&mut brain, &scope, &breach).unwrap_or_default());
        }
    }
    Ok(())
}
