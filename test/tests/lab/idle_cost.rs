//! What a settled cluster must not cost.

use anyhow::Result;
use quorate_lab::{AuditedRequest, Kind, Objects, Options};
use quorate_test::bad_edit::allow_fields;
use quorate_test::until;
use serde_json::json;

use crate::Bench;

const HEARTBEATS: u32 = 100;

async fn reconciles(bench: &Bench) -> Result<f64> {
    Ok(bench.controller.metrics().await?["quorate_passes_total"])
}

#[tokio::test]
async fn a_restart_makes_no_dry_run_and_a_workers_heartbeat_causes_no_reconcile() -> Result<()> {
    let mut bench = Bench::start(1, Options::default()).await?;
    let is_dry_run = |it: &&AuditedRequest| it.resource == "kubeadmconfigs" && it.uri.contains("dryRun=");
    let dry_runs = |bench: &Bench| anyhow::Ok(bench.lab.controller_requests()?.iter().filter(is_dry_run).count());
    bench.controller.kill().await;
    let before = dry_runs(&bench)?;
    bench.controller.restart().await?;
    let first = until("a reconcile", async || Ok(Some(reconciles(&bench).await?).filter(|count| *count > 0.0))).await?;

    let nodes = Objects::all(&bench.lab.workload_client("demo").await?, Kind::NODE);
    nodes.create(json!({"metadata": {"name": "worker"}})).await?;
    for beat in 0..HEARTBEATS {
        let ready = json!({"type": "Ready", "status": if beat % 2 == 0 { "True" } else { "False" }});
        nodes.patch_status("worker", json!({"status": {"conditions": [ready]}})).await?;
    }
    // The caches' first lists and the idle probe make a few.
    assert!(reconciles(&bench).await? - first < f64::from(HEARTBEATS / 10));
    assert_eq!(dry_runs(&bench)?, before);

    allow_fields(&bench.lab, "demo", "verbositty").await?;
    bench.demo().edit(json!({"kubeadmConfigSpec": {"verbositty": 1}})).await?;
    assert!(bench.demo().reaches("SpecValid", "InvalidKubeadmConfig").await?.contains("verbositty"));
    assert!(dry_runs(&bench)? > before);
    bench.finish().await
}
