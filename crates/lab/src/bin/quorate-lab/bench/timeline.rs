//! When each Machine was first seen to reach each milestone, by watches that are not the controller's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use futures::StreamExt;
use parking_lot::Mutex;
use quorate_lab::{Change, Kind, Lab, Object, Objects};
use serde_json::Value;
use tokio::task::JoinSet;

const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";
const COMPONENTS: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    Created,
    HasNodeRef,
    /// A lab Node is labelled only once its member votes.
    Labelled,
    PodReady(&'static str),
    Deleting,
    AtHook,
    Released,
    Gone,
}

type Times = Mutex<BTreeMap<(String, Milestone), Instant>>;

/// Takes each Node to have its Machine's name.
pub struct Timeline {
    times: Arc<Times>,
    _watches: JoinSet<()>,
}

impl Timeline {
    pub async fn start(lab: &Lab, cluster: &str) -> Result<Self> {
        let (workload, times, mut watches) = (lab.workload_client(cluster).await?, Arc::default(), JoinSet::new());
        for (kind, objects) in [
            (Kind::MACHINE, lab.objects(Kind::MACHINE)),
            (Kind::NODE, Objects::all(&workload, Kind::NODE)),
            (Kind::POD, Objects::all(&workload, Kind::POD)),
        ] {
            let (mut changes, times) = (objects.changes(), Arc::clone(&times));
            record(&times, kind, changes.next().await.context("a watch ended")?);
            watches.spawn(async move {
                while let Some(change) = changes.next().await {
                    record(&times, kind, change);
                }
            });
        }
        Ok(Self { times, _watches: watches })
    }

    pub fn when(&self, machine: &str, milestone: Milestone) -> Result<Instant> {
        let time = self.times.lock().get(&(machine.to_owned(), milestone)).copied();
        time.with_context(|| format!("{machine} was never seen at {milestone:?}"))
    }

    /// When the last sign of a new Machine's health appeared.
    pub fn healthy(&self, machine: &str) -> Result<Instant> {
        let mut signs = COMPONENTS.map(Milestone::PodReady).into_iter().chain([Milestone::Labelled]);
        signs.try_fold(self.when(machine, Milestone::HasNodeRef)?, |last, sign| Ok(last.max(self.when(machine, sign)?)))
    }
}

fn record(times: &Times, kind: Kind, change: Change) {
    let now = Instant::now();
    let (objects, gone) = match change {
        Change::Listed(all) => (all, false),
        Change::Applied(object) => (vec![object], false),
        Change::Deleted(object) => (vec![object], true),
    };
    for object in &objects {
        let machine = object["spec"]["nodeName"].as_str().unwrap_or(object.name());
        for (milestone, _) in milestones(kind, object, gone).into_iter().filter(|(_, reached)| *reached) {
            times.lock().entry((machine.to_owned(), milestone)).or_insert(now);
        }
    }
}

fn milestones(kind: Kind, object: &Value, gone: bool) -> Vec<(Milestone, bool)> {
    let (labels, annotations) = (&object["metadata"]["labels"], &object["metadata"]["annotations"]);
    match kind {
        Kind::NODE => vec![(Milestone::Labelled, labels["node-role.kubernetes.io/control-plane"].is_string())],
        Kind::POD => {
            COMPONENTS.map(|it| (Milestone::PodReady(it), labels["component"] == it && object.is_true("Ready"))).into()
        }
        _ => vec![
            (Milestone::Created, true),
            (Milestone::HasNodeRef, object["status"]["nodeRef"].is_object()),
            (Milestone::Deleting, object.is_deleting()),
            (Milestone::AtHook, object.condition("Deleting")["reason"] == "WaitingForPreTerminateHook"),
            (Milestone::Released, object.is_deleting() && annotations[HOOK].is_null()),
            (Milestone::Gone, gone),
        ],
    }
}
