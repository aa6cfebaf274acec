//! `hack/demo`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use quorate_lab::{ClusterManifest, ControllerOptions, Fault, Kind, Lab, Object, Options, Watcher};
use serde_json::json;

use crate::progress::Progress;

const NAME: &str = "demo";
const FROM: &str = "v1.33.4";
const TO: &str = "v1.34.3";

pub async fn run(dir: Option<PathBuf>, restore: bool) -> Result<()> {
    let program = Some(ControllerOptions::default().find_program()?);
    let (mut out, mut progress) = (stdout(), Progress::new());
    writeln!(out, "Starting a management cluster and Quorate")?;
    let lab = Lab::start(Options { dir, ..Options::default() }).await?;
    let _controller = lab.start_controller(ControllerOptions { program, ..ControllerOptions::default() }).await?;
    let watcher = lab.watch(NAME).await?;

    writeln!(out, "\nCreating a control plane of three machines at {FROM}")?;
    lab.apply(&ClusterManifest::new(NAME, 3, FROM)?.to_string()).await?;
    progress.show_until(&watcher, lab.wait_settled(NAME)).await?;

    if restore { lose_and_restore(&lab).await } else { upgrade(&lab, &watcher, &mut progress).await }
}

async fn lose_and_restore(lab: &Lab) -> Result<()> {
    let (mut out, writer) = (stdout(), lab.start_writer(NAME).await?);
    writer.has_written().await?;
    writeln!(out, "\nSwitching two of its hosts off while a client writes. There is no backup")?;
    for machine in lab.objects(Kind::MACHINE).list().await?.iter().take(2) {
        lab.inject(machine.name(), Fault::PowerOff).await?;
    }

    writeln!(out, "\n$ quorate restore {NAME} --from-survivor --yes")?;
    let mut command = tokio::process::Command::new(ControllerOptions::default().find_program()?);
    command.args(["restore", NAME, "--from-survivor", "--yes"]).env("KUBECONFIG", lab.kubeconfig()).kill_on_drop(true);
    ensure!(command.status().await?.success(), "the restore has failed");
    writeln!(out, "\nWaiting for three ordinary machines")?;
    lab.wait_settled(NAME).await?;

    let report = writer.finish().await?;
    writeln!(out, "  Writes acknowledged:    {}", report.acknowledged)?;
    writeln!(out, "  Writes lost:            {}", report.lost)?;
    Ok(writeln!(out, "  Time without service:   {:.0} s", report.longest_gap.as_secs_f64())?)
}

async fn upgrade(lab: &Lab, watcher: &Watcher, progress: &mut Progress) -> Result<()> {
    let mut out = stdout();
    writeln!(out, "\nUpgrading it to {TO} while a client writes")?;
    let (writer, started) = (lab.start_writer(NAME).await?, Instant::now());
    watcher.take_history();
    lab.objects(Kind::CONTROL_PLANE).patch(NAME, json!({"spec": {"version": TO}})).await?;
    progress.show_until(watcher, lab.wait_settled(NAME)).await?;
    let took = started.elapsed();

    let (report, violations, history) = (writer.finish().await?, watcher.violations().await?, watcher.history());
    writeln!(out, "\nUpgraded in {:.0} s", took.as_secs_f64())?;
    writeln!(out, "  Machines at once:       {} to {}", history.fewest_machines, history.most_machines)?;
    writeln!(out, "  Safety violations:      {}", violations.len())?;
    writeln!(out, "  Failed requests:        {}", report.failed)?;
    writeln!(out, "  Writes acknowledged:    {}", report.acknowledged)?;
    writeln!(out, "  Writes lost:            {}", report.lost)?;
    writeln!(out, "  Longest gap in service: {:.2} s", report.longest_gap.as_secs_f64())?;

    ensure!(report.lost == 0, "acknowledged writes were lost");
    ensure!(report.acknowledged > 0, "no write was acknowledged");
    let upgraded = watcher.machines().iter().filter(|it| it["status"]["nodeInfo"]["kubeletVersion"] == TO).count();
    ensure!(upgraded == 3, "the control plane has settled, but {upgraded} of 3 machines run {TO}");
    if violations.is_empty() { Ok(()) } else { watcher.check().await }
}
