//! `hack/bench nodes`.

use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use quorate_lab::{ClusterManifest, Controller, ControllerOptions, Kind, Lab, Objects, Options};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::meter::Meter;

const NAME: &str = "bench";
/// Less than the time between two probes of a settled cluster.
const HEARTBEATS_FOR: Duration = Duration::from_secs(25);
const TIMEOUT: Duration = Duration::from_mins(2);
const AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// How many worker Nodes
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u16).range(1..))]
    nodes: u16,
}

pub async fn run(Args { nodes }: Args) -> Result<()> {
    let (lab, mut out) = (Lab::start(Options::default()).await?, stdout());
    let mut controller = lab.start_controller(ControllerOptions::default()).await?;
    let without = Meter { pid: controller.pid() }.resident_mib()?;
    lab.apply(&ClusterManifest::new(NAME, 3, "v1.34.3")?.to_string()).await?;
    lab.wait_settled(NAME).await?;

    writeln!(out, "Registering {nodes} Nodes")?;
    let workers = Objects::all(&lab.workload_client(NAME).await?, Kind::NODE);
    let name = |number| format!("worker-{number}");
    let register = |number| workers.create(json!({"metadata": {"name": name(number)}, "status": first_status()}));
    stream::iter(0..nodes).map(register).buffer_unordered(AT_ONCE).try_for_each(async |_| Ok(())).await?;

    // The old process learned of the Nodes one event at a time. A new one has to list them, which takes more memory.
    controller.restart().await?;
    let before = next_reconcile(&controller, next_reconcile(&controller, 0.0).await?).await?;
    let (began, mut heartbeats) = (Instant::now(), 0);
    for number in (0..nodes).cycle().take_while(|_| began.elapsed() < HEARTBEATS_FOR) {
        workers.patch_status(&name(number), json!({"status": {"conditions": [heartbeat()]}})).await?;
        heartbeats += 1;
    }
    let (reconciles, peak) = (reconciles(&controller).await? - before, Meter { pid: controller.pid() }.peak_mib()?);
    writeln!(out, "RSS with no cluster: {without:.1} MiB")?;
    writeln!(out, "Peak RSS with this one: {peak:.1} MiB, which is {:.1} MiB more", peak - without)?;
    Ok(writeln!(out, "Reconciles during {heartbeats} heartbeats: {reconciles}")?)
}

fn heartbeat() -> Value {
    json!({"type": "Ready", "status": "True", "reason": "KubeletReady", "lastHeartbeatTime": jiff::Timestamp::now()})
}

/// As large as a kubelet's, which lists up to 50 images.
fn first_status() -> Value {
    let image =
        |number| json!({"names": [format!("registry.example/team/app-{number}@sha256:{number:064}")], "sizeBytes": 1});
    json!({"conditions": [heartbeat()], "images": (0..50).map(image).collect::<Vec<_>>()})
}

async fn reconciles(controller: &Controller) -> Result<f64> {
    controller.metrics().await?.remove("quorate_passes_total").context("there is no count of reconciles")
}

/// Waits until the count of reconciles is above `known`, and returns it.
async fn next_reconcile(controller: &Controller, known: f64) -> Result<f64> {
    let began = Instant::now();
    loop {
        match reconciles(controller).await? {
            count if count > known => return Ok(count),
            _ => ensure!(began.elapsed() < TIMEOUT, "the controller finished no reconcile in {TIMEOUT:?}"),
        }
        sleep(Duration::from_millis(100)).await;
    }
}
