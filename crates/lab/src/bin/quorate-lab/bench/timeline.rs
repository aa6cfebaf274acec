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
    /// Its in-memory host is Ready.
    Running,
    /// A lab Node is labelled only once its member votes.
    Labelled,
    PodReady(&'static str),
    Deleting,
    AtHook,
    Released,
    Gone,
}

type Times = Mutex<BTreeMap<(String, Milestone), Instant>>;

/// Assumes that each Node has its Machine's name.
pub struct Timeline {
    times: Arc<Times>,
    _watches: JoinSet<()>,
}

impl Timeline {
    pub async fn start(lab: &Lab, cluster: &str) -> Result<Self> {
        let workload = lab.workload_client(cluster).await?;
        let [nodes, pods] = [Kind::NODE, Kind::POD].map(|kind| (kind, Objects::all(&workload, kind)));
        Self::of([(Kind::MACHINE, lab.objects(Kind::MACHINE)), nodes, pods]).await
    }

    /// Follows a fleet of in-memory clusters, through the management cluster alone.
    pub async fn of_fleet(lab: &Lab) -> Result<Self> {
        Self::of([Kind::MACHINE, Kind::DEV_MACHINE].map(|kind| (kind, lab.objects(kind)))).await
    }

    async fn of(sources: impl IntoIterator<Item = (Kind, Objects)>) -> Result<Self> {
        let (times, mut watches) = (Arc::default(), JoinSet::new());
        for (kind, objects) in sources {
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

    /// The Machines whose names begin with `prefix`, in the order in which they reached `milestone`.
    pub fn in_order(&self, prefix: &str, milestone: Milestone) -> Vec<String> {
        let times = self.times.lock();
        let mut found: Vec<_> =
            times.iter().filter(|((name, at), _)| *at == milestone && name.starts_with(prefix)).collect();
        found.sort_by_key(|(_, time)| **time);
        found.into_iter().map(|((name, _), _)| name.clone()).collect()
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
        Kind::DEV_MACHINE => vec![(Milestone::Running, object.is_true("Ready"))],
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
