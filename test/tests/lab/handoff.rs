//! A rollout during which the controller's leader keeps changing.

use std::time::Duration;

use anyhow::{Result, ensure};
use quorate_lab::{Options, Signal};
use quorate_test::until;
use serde_json::json;

use crate::{Bench, NEW};

/// The least time from one change of leader to the next.
const SHORTEST_TERM: Duration = Duration::from_secs(2);

#[tokio::test]
async fn an_upgrade_finishes_while_the_leader_keeps_changing() -> Result<()> {
    let bench = Bench::start(3, Options::default()).await?;
    let metrics = until("etcd's figures", async || {
        let metrics = bench.controller.metrics().await?;
        let value = |name: &str| metrics.iter().find(|(series, _)| series.starts_with(name)).map(|(_, value)| *value);
        let names = ["quorate_etcd_failures_tolerated", "quorate_etcd_quota_bytes", "quorate_etcd_size_bytes"];
        Ok(names.into_iter().map(value).collect::<Option<Vec<f64>>>())
    })
    .await?;
    assert!(metrics[..2] == [1.0, 2_147_483_648.0] && metrics[2] > 10_000.0, "{metrics:?}");
    bench.controller.kill().await;

    let mut replicas = [bench.lab.start_replica("a", &[]).await?, bench.lab.start_replica("b", &[]).await?];
    let mut handoffs = 0;
    let writer = bench.lab.start_writer("demo").await?;
    let churn = async {
        let mut leader = bench.lab.leader_after("").await?;
        let mut ticks = tokio::time::interval(SHORTEST_TERM);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let old = &mut replicas[usize::from(leader == "b")];
            // On a busy host a new leader needs longer than that to fill its caches and probe etcd. If every leader
            // were stopped before its first reconcile ended, no controller could make progress.
            until("a reconcile", async || Ok((old.metrics().await?["quorate_passes_total"] > 0.0).then_some(())))
                .await?;
            old.signal(Signal::SIGTERM);
            ensure!(old.exited().await.success(), "a leader failed");
            leader = bench.lab.leader_after(&leader).await?;
            old.restart().await?;
            handoffs += 1;
        }
    };
    let changes = tokio::select! {
        failed = churn => failed,
        changes = bench.edit(json!({"version": NEW})) => changes,
    };
    assert_eq!((changes?, bench.zones(), writer.finish().await?.lost), ((3, 3), vec![1, 1, 1], 0));
    assert!(handoffs >= 5, "{handoffs} hand-offs");
    bench.finish().await
}
