//! `hack/bench status`.

use std::io::{Write, stdout};
use std::time::Instant;

use anyhow::{Result, ensure};
use quorate_lab::{ControllerOptions, Lab, Options};
use tokio::process::Command;

use super::silent_fleet::SilentFleet;
use super::summarize;

const RUNS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// How many control planes to list
    #[arg(long, default_value_t = 300)]
    clusters: usize,
}

/// Silent clusters have a whole status, with long messages, and cost nothing once the controller has gone.
pub async fn run(Args { clusters }: Args) -> Result<()> {
    let (program, lab) = (ControllerOptions::default().find_program()?, Lab::start(Options::default()).await?);
    let controller = lab.start_controller(ControllerOptions::default()).await?;
    let _fleet = SilentFleet::create(&lab, clusters).await?;
    controller.kill().await;

    let mut times = Vec::new();
    for _ in 0..RUNS {
        let started = Instant::now();
        let output =
            Command::new(&program).args(["status", "-A", "--kubeconfig"]).arg(lab.kubeconfig()).output().await?;
        times.push(started.elapsed());
        let lines = String::from_utf8_lossy(&output.stdout).lines().count();
        ensure!(lines == clusters + 1, "it printed {lines} lines: {}", String::from_utf8_lossy(&output.stderr));
    }
    writeln!(stdout(), "  {:34} {:>5} {:>9} {:>9}", "", "runs", "median", "slowest")?;
    summarize(&format!("status of {clusters} control planes"), &times)
}
