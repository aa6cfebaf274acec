//! A client that keeps writing to a workload cluster, and afterwards checks that nothing was lost.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::{Kind, Object, Objects};

const REQUEST_DEADLINE: Duration = Duration::from_secs(3);
const READ_BACK_DEADLINE: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Default)]
pub struct WriteReport {
    pub acknowledged: usize,
    /// Writes that were acknowledged, but could not be read back.
    pub lost: usize,
    /// Requests that were refused or not answered in time. Such a write may or may not have happened.
    pub failed: usize,
    /// The longest time without an acknowledgement. The writer's own pause is part of it.
    pub longest_gap: Duration,
}

/// What a writer was told. Its writes are numbered from 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Writes {
    pub acknowledged: BTreeSet<u64>,
    pub failed: usize,
    pub longest_gap: Duration,
}

/// Creates one ConfigMap after another through the load balancer, until it is stopped or dropped.
pub struct Writer {
    config_maps: Objects,
    prefix: String,
    stop: CancellationToken,
    task: AbortOnDropHandle<Writes>,
}

impl Writer {
    pub(crate) fn start(client: &kube::Client, pause: Duration) -> Self {
        let (config_maps, stop) = (Objects::namespaced(client, Kind::CONFIG_MAP, "default"), CancellationToken::new());
        let prefix = format!("write-{}-", jiff::Timestamp::now().as_microsecond());
        let task = tokio::spawn(write(config_maps.clone(), prefix.clone(), pause, stop.clone()));
        Self { config_maps, prefix, stop, task: AbortOnDropHandle::new(task) }
    }

    /// Waits until the cluster holds twenty of its writes.
    pub async fn has_written(&self) -> Result<()> {
        let are_enough = |all: &[Value]| all.iter().filter(|it| it.name().starts_with(&self.prefix)).count() >= 20;
        self.config_maps.wait_for("twenty writes", READ_BACK_DEADLINE, are_enough).await.map(drop)
    }

    /// Stops writing, and reads every acknowledged write back.
    pub async fn finish(self) -> Result<WriteReport> {
        let (Writes { acknowledged, failed, longest_gap }, found) = self.stop().await?;
        let lost = acknowledged.difference(&found?).count();
        Ok(WriteReport { acknowledged: acknowledged.len(), lost, failed, longest_gap })
    }

    /// Stops writing, and returns what it was told and which of its writes the cluster has.
    pub async fn stop(self) -> Result<(Writes, Result<BTreeSet<u64>>)> {
        self.stop.cancel();
        let writes = self.task.await?;
        let stored = self.config_maps.wait_for("a list of the writes", READ_BACK_DEADLINE, |_| true).await;
        let number = |object: &Value| {
            let number = object.name().strip_prefix(&self.prefix)?.parse().ok()?;
            (object["data"] == data(number)).then_some(number)
        };
        Ok((writes, stored.context("reading back").map(|all| all.iter().filter_map(number).collect())))
    }
}

fn data(number: u64) -> Value {
    json!({"sequence": number.to_string()})
}

async fn write(config_maps: Objects, prefix: String, pause: Duration, stop: CancellationToken) -> Writes {
    let (mut writes, mut last_success) = (Writes::default(), Instant::now());
    for number in (0u64..).take_while(|_| !stop.is_cancelled()) {
        let request =
            config_maps.create(json!({"metadata": {"name": format!("{prefix}{number}")}, "data": data(number)}));
        let acknowledged = matches!(timeout(REQUEST_DEADLINE, request).await, Ok(Ok(_)));
        writes.longest_gap = writes.longest_gap.max(last_success.elapsed());
        if acknowledged {
            last_success = Instant::now();
            writes.acknowledged.insert(number);
        } else {
            writes.failed += 1;
        }
        sleep(pause).await;
    }
    writes
}
