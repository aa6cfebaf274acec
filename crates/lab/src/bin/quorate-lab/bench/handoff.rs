//! `hack/bench handoff`.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use quorate_lab::{Change, ClusterManifest, Controller, ControllerOptions, Kind, Lab, Object, Options, Signal};
use tokio::time::{sleep, timeout};

use super::summarize;

const NAME: &str = "bench";
const DEADLINE: Duration = Duration::from_mins(2);
/// Lets a restarted replica become an idle standby, as it is in production.
const REST: Duration = Duration::from_millis(300);
/// The metrics are scraped every few milliseconds. TLS handshakes and token reviews would distort the measured time.
const FLAGS: &[&str] = &["--insecure-diagnostics"];
const SCRAPE_PERIOD: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Args {
    /// How many hand-offs
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..))]
    count: u16,
    /// Keep the logs in this folder
    #[arg(long)]
    dir: Option<PathBuf>,
}

pub async fn run(Args { count, dir }: Args) -> Result<()> {
    let (program, mut out) = (ControllerOptions::default().find_program()?, stdout());
    writeln!(out, "Controller: {}\nCreating three machines", program.display())?;
    let lab = Lab::start(Options { dir, ..Options::default() }).await?;
    let mut leader = ("a", lab.start_replica("a", FLAGS).await?);
    lab.leader_after("").await?;
    let mut standby = ("b", lab.start_replica("b", FLAGS).await?);
    lab.apply(&ClusterManifest::new(NAME, 3, "v1.34.3")?.to_string()).await?;
    lab.wait_settled(NAME).await?;

    let mut lease = lab.own_objects(Kind::LEASE).changes();
    lease.next().await;
    let (mut to_lease, mut to_reconcile) = (Vec::new(), Vec::new());
    for _ in 0..count {
        sleep(REST).await;
        let signalled = Instant::now();
        leader.1.signal(Signal::SIGTERM);
        let is_handed_over =
            |change: &Change| matches!(change, Change::Applied(it) if it["spec"]["holderIdentity"].text() == standby.0);
        let handed_over = async { while lease.next().await.is_some_and(|change| !is_handed_over(&change)) {} };
        timeout(DEADLINE, handed_over).await.context("the standby did not take the Lease")?;
        to_lease.push(signalled.elapsed());
        timeout(DEADLINE, first_reconcile(&standby.1)).await.context("the new leader finished no reconcile")??;
        to_reconcile.push(signalled.elapsed());

        ensure!(leader.1.exited().await.success(), "the old leader failed");
        leader.1.restart().await?;
        std::mem::swap(&mut leader, &mut standby);
    }
    writeln!(out, "\n{:36} {:>5} {:>9} {:>9}", "From SIGTERM", "times", "median", "slowest")?;
    summarize("to the new holder in the Lease", &to_lease)?;
    summarize("to the end of its first reconcile", &to_reconcile)
}

/// Waits until the controller has finished a reconcile in which it reached all three etcd members.
async fn first_reconcile(controller: &Controller) -> Result<()> {
    loop {
        let metrics = controller.metrics().await?;
        let saw_etcd =
            metrics.iter().any(|(series, value)| series.starts_with("quorate_etcd_failures_tolerated") && *value > 0.0);
        if saw_etcd && metrics.get("quorate_passes_total").is_some_and(|reconciles| *reconciles > 0.0) {
            return Ok(());
        }
        sleep(SCRAPE_PERIOD).await;
    }
}
