//! A client that keeps writing to a workload cluster, and afterwards checks that nothing was lost.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::{Kind, Object, Objects};

const PAUSE: Duration = Duration::from_millis(50);
const REQUEST_DEADLINE: Duration = Duration::from_secs(3);
const READ_BACK_DEADLINE: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Default)]
pub struct WriteReport {
    pub acknowledged: usize,
    /// Writes that were acknowledged, but could not be read back.
    pub lost: usize,
    /// Requests that were refused or not answered in time. Such a write may or may not have happened.
    pub failed: usize,
    /// The longest time without an acknowledgement. The writer's own pause of 50 ms is part of it.
    pub longest_gap: Duration,
}

/// Creates one ConfigMap after another through the load balancer, until it is finished or dropped.
pub struct Writer {
    config_maps: Objects,
    stop: CancellationToken,
    task: AbortOnDropHandle<(WriteReport, BTreeMap<String, Value>)>,
}

impl Writer {
    pub(crate) fn start(client: &kube::Client) -> Self {
        let (config_maps, stop) = (Objects::namespaced(client, Kind::CONFIG_MAP, "default"), CancellationToken::new());
        let task = AbortOnDropHandle::new(tokio::spawn(write(config_maps.clone(), stop.clone())));
        Self { config_maps, stop, task }
    }

    /// Stops writing, and reads every acknowledged write back.
    pub async fn finish(self) -> Result<WriteReport> {
        self.stop.cancel();
        let (mut report, mut missing) = self.task.await?;
        let stored = self.config_maps.wait_for("a list of the writes", READ_BACK_DEADLINE, |_| true).await;
        for object in stored.context("reading back")? {
            if missing.get(object.name()) == Some(&object["data"]) {
                missing.remove(object.name());
            }
        }
        report.lost = missing.len();
        Ok(report)
    }
}

/// Returns the data of each acknowledged write by its name.
async fn write(config_maps: Objects, stop: CancellationToken) -> (WriteReport, BTreeMap<String, Value>) {
    let (mut report, mut written) = (WriteReport::default(), BTreeMap::new());
    let (run, mut last_success) = (jiff::Timestamp::now().as_microsecond(), Instant::now());
    for sequence in (0u64..).take_while(|_| !stop.is_cancelled()) {
        let (name, data) = (format!("write-{run}-{sequence}"), json!({"sequence": sequence.to_string()}));
        let request = config_maps.create(json!({"metadata": {"name": name}, "data": data}));
        let acknowledged = matches!(timeout(REQUEST_DEADLINE, request).await, Ok(Ok(_)));
        report.longest_gap = report.longest_gap.max(last_success.elapsed());
        if acknowledged {
            last_success = Instant::now();
            report.acknowledged += 1;
            written.insert(name, data);
        } else {
            report.failed += 1;
        }
        sleep(PAUSE).await;
    }
    (report, written)
}
