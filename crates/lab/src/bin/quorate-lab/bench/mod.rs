//! `hack/bench`.

mod handoff;
mod rollout;
mod timeline;

use std::io::{Write, stdout};
use std::time::Duration;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Bench {
    /// The time from "could act" to "acted", for each step of an upgrade
    #[command(override_usage = "hack/bench rollout [OPTIONS]")]
    Rollout(rollout::Args),
    /// The time from a leader's SIGTERM until a standby holds the Lease, and until it has made a pass
    #[command(override_usage = "hack/bench handoff [OPTIONS]")]
    Handoff(handoff::Args),
}

pub async fn run(bench: Bench) -> Result<()> {
    match bench {
        Bench::Rollout(args) => rollout::run(args).await,
        Bench::Handoff(args) => handoff::run(args).await,
    }
}

fn summarize(label: &str, mut times: Vec<Duration>) -> Result<()> {
    times.sort();
    let Some(&slowest) = times.last() else { return Ok(()) };
    let median = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2;
    Ok(writeln!(stdout(), "  {label:34} {:5} {:>9} {:>9}", times.len(), millis(median), millis(slowest))?)
}

fn millis(time: Duration) -> String {
    format!("{} ms", time.as_millis())
}
