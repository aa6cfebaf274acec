//! `hack/bench status`.

use std::io::{Write, stdout};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use quorate_lab::{ControllerOptions, Kind, Lab, Objects, Options, UNTENDED_NAMESPACE};
use serde_json::json;
use tokio::process::Command;

use super::silent_fleet::SilentFleet;
use super::summarize;

const RUNS: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// How many control planes to list
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u16).range(1..))]
    clusters: u16,
}

/// A silent cluster has a whole status, with long messages. The command reads nothing else, so copies of it will do.
pub async fn run(Args { clusters }: Args) -> Result<()> {
    let (program, lab) = (ControllerOptions::default().find_program()?, Lab::start(Options::default()).await?);
    let controller = lab.start_controller(ControllerOptions::default()).await?;
    let _fleet = SilentFleet::create(&lab, 1).await?;
    controller.kill().await;
    let control_planes = Objects::namespaced(lab.client(), Kind::CONTROL_PLANE, UNTENDED_NAMESPACE);
    let original = control_planes.list().await?.pop().context("the silent cluster has no control plane")?;
    for name in (1..clusters).map(|index| format!("copy-{index}")) {
        control_planes.create(json!({"metadata": {"name": name}, "spec": original["spec"]})).await?;
        control_planes.patch_status(&name, json!({"status": original["status"]})).await?;
    }

    let mut times = Vec::new();
    for _ in 0..RUNS {
        let started = Instant::now();
        let output =
            Command::new(&program).args(["status", "-A", "--kubeconfig"]).arg(lab.kubeconfig()).output().await?;
        times.push(started.elapsed());
        let lines = String::from_utf8_lossy(&output.stdout).lines().count();
        ensure!(
            lines == usize::from(clusters) + 1,
            "it printed {lines} lines: {}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
    writeln!(stdout(), "  {:34} {:>5} {:>9} {:>9}", "", "runs", "median", "slowest")?;
    summarize(&format!("status of {clusters} control planes"), &times)
}
