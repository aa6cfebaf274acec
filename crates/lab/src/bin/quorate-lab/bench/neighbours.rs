//! `hack/bench neighbours`.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use quorate_lab::{ClusterManifest, Controller, ControllerOptions, Kind, Lab, Options};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::rollout::{Step, measure};
use super::silent_fleet::SilentFleet;
use super::timeline::Timeline;
use super::{median, millis};

const NAME: &str = "bench";
const WARM_UP_DEADLINE: Duration = Duration::from_mins(5);

#[derive(clap::Args)]
pub struct Args {
    /// How many clusters never answer
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=1000))]
    clusters: u16,
    /// How many rollouts to time alone, and how many beside those, at three replacements each
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    rollouts: u8,
    /// Keep the logs in this folder
    #[arg(long)]
    dir: Option<PathBuf>,
}

/// The times of the steps, and of whole rollouts.
#[derive(Default)]
struct Times {
    steps: BTreeMap<Step, Vec<Duration>>,
    rollouts: Vec<Duration>,
}

pub async fn run(Args { clusters, rollouts, dir }: Args) -> Result<()> {
    let (program, mut out) = (ControllerOptions::default().find_program()?, stdout());
    writeln!(out, "Controller: {}\nCreating three machines, and {clusters} silent clusters", program.display())?;
    let lab = Lab::start(Options { dir, ..Options::default() }).await?;
    let (mut controller, watcher) = (lab.start_controller(ControllerOptions::default()).await?, lab.watch(NAME).await?);
    lab.apply(&ClusterManifest::new(NAME, 3, "v1.34.3")?.to_string()).await?;
    let (fleet, _) = tokio::try_join!(SilentFleet::create(&lab, clusters.into()), lab.wait_settled(NAME))?;
    let timeline = Timeline::start(&lab, NAME).await?;

    let (mut alone, mut beside) = (Times::default(), Times::default());
    for index in 0..u32::from(rollouts) * 2 {
        // The order is alone, beside, beside, alone, so that a drift in the host's speed affects both equally.
        let is_beside = matches!(index % 4, 1 | 2);
        controller.kill().await;
        let flags: &[&str] = if is_beside { &[] } else { &["--namespace=default"] };
        controller = lab.start_controller(ControllerOptions::with_args(flags)).await?;
        warm_up(&controller, if is_beside { clusters + 1 } else { 1 }).await?;

        // A flag and not the version, so that every rollout does the same work.
        let flags = json!([{"name": "audit-log-maxage", "value": index.to_string()}]);
        let edit =
            json!({"spec": {"kubeadmConfigSpec": {"clusterConfiguration": {"apiServer": {"extraArgs": flags}}}}});
        lab.objects(Kind::CONTROL_PLANE).patch(NAME, edit).await?;
        let (edited, connections) = (Instant::now(), fleet.connections());
        lab.wait_settled(NAME).await?;
        let (took, connections) = (edited.elapsed(), fleet.connections() - connections);
        watcher.check().await?;
        ensure!(!is_beside || connections >= clusters.into(), "the controller has left the silent clusters alone");

        let (label, times) = if is_beside { ("beside", &mut beside) } else { ("alone", &mut alone) };
        write!(out, "{label:6} {:5.1} s, {connections:5} connections unanswered; steps in ms:", took.as_secs_f64())?;
        times.rollouts.push(took);
        for (step, _, time) in measure(&timeline, &watcher.history(), edited)? {
            write!(out, " {}", time.as_millis())?;
            times.steps.entry(step).or_default().push(time);
        }
        writeln!(out)?;
    }
    compare(&alone, &beside)
}

async fn warm_up(controller: &Controller, reconciles: u16) -> Result<()> {
    let reconciling = async {
        while controller.metrics().await?.get("quorate_passes_total").is_none_or(|count| *count < reconciles.into()) {
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    };
    timeout(WARM_UP_DEADLINE, reconciling).await.context("the controller has not reconciled every cluster")?
}

fn compare(alone: &Times, beside: &Times) -> Result<()> {
    let mut out = stdout();
    writeln!(out, "\n{:44} {:>9} {:>9} {:>7}", "", "alone", "beside", "change")?;
    let mut row = |label: &str, figure: &dyn Fn(&Times) -> Option<Duration>| {
        let Some((alone, beside)) = figure(alone).zip(figure(beside)) else { return Ok(()) };
        let change = (beside.div_duration_f64(alone) - 1.0) * 100.0;
        writeln!(out, "{label:44} {:>9} {:>9} {change:+6.0}%", millis(alone), millis(beside))
    };
    for step in alone.steps.keys() {
        row(&format!("{}, median", step.label()), &|times| median(times.steps.get(step)?))?;
    }
    let own = |times: &Times| -> Vec<Duration> {
        times.steps.iter().filter(|(step, _)| !step.waits_for_etcd()).flat_map(|(_, all)| all).copied().collect()
    };
    row("steps that do not wait for etcd, median", &|times| median(&own(times)))?;
    row("steps that do not wait for etcd, mean", &|times| {
        own(times).iter().sum::<Duration>().checked_div(own(times).len().try_into().ok()?)
    })?;
    row("steps that do not wait for etcd, slowest", &|times| own(times).into_iter().max())?;
    Ok(row("whole rollout, median", &|times| median(&times.rollouts))?)
}
