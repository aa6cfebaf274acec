//! Every version of the objects of one kind, for claims that something never happened.

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use quorate_lab::{Change, Kind, Management, Object, Objects};
use quorate_test::DEADLINE;
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

pub struct Versions {
    objects: Objects,
    seen: watch::Receiver<Seen>,
    _watch: JoinSet<()>,
}

#[derive(Default)]
struct Seen {
    versions: Vec<Value>,
    /// A second list means that the watch has skipped versions.
    lists: usize,
}

impl Versions {
    /// Starts with the present versions.
    pub async fn record(management: &Management, kind: Kind) -> Result<Self> {
        let (objects, (notes, mut seen)) = (management.objects(kind), watch::channel(Seen::default()));
        let (mut changes, mut task) = (objects.changes(), JoinSet::new());
        task.spawn(async move {
            while let Some(change) = changes.next().await {
                notes.send_modify(|seen| match change {
                    Change::Listed(all) => {
                        seen.lists += 1;
                        seen.versions.extend(all);
                    }
                    Change::Applied(object) | Change::Deleted(object) => seen.versions.push(object),
                });
            }
        });
        timeout(DEADLINE, seen.wait_for(|it| it.lists > 0)).await.context("listing")??;
        Ok(Self { objects, seen, _watch: task })
    }

    /// Oldest first, up to at least the versions that are stored now.
    pub async fn so_far(&self) -> Result<Vec<Value>> {
        let id = |it: &Value| (it.uid().to_owned(), it["metadata"]["resourceVersion"].clone());
        let (stored, mut seen) = (self.objects.list().await?, self.seen.clone());
        let has_caught_up = |seen: &Seen| stored.iter().all(|now| seen.versions.iter().any(|it| id(it) == id(now)));
        let seen = timeout(DEADLINE, seen.wait_for(has_caught_up)).await.context("the watch is behind")??;
        ensure!(seen.lists == 1, "the watch started over, so it may have missed a version");
        Ok(seen.versions.clone())
    }
}
