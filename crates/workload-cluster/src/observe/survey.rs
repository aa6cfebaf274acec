//! Follows every Node and pod of a cluster for validation, so that a failure between two passes is not missed.
//!
//! No selector picks pods by priority class, so all of them pass through here, a page at a time. Only the critical
//! ones that are sick are kept.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quorate_transport::{Call, CallError, List};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::events;
use crate::validation::{SickPod, Sighting};

const PAGE: &str = "250";
const RELIST_PAUSE: Duration = Duration::from_secs(10);

/// Dropping it ends its watches.
pub struct Survey {
    state: Arc<Mutex<State>>,
    has_listed: watch::Receiver<bool>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    present: Sighting,
    /// The troubles that have begun since the last look.
    begun: Sighting,
    /// Why the watches are down.
    fault: Option<String>,
    /// Why they were, at some time since the last look.
    gap: Option<String>,
}

impl Survey {
    pub(super) fn start(client: kube::Client) -> Survey {
        let (state, (listed, has_listed)) = (Arc::<Mutex<State>>::default(), watch::channel(false));
        let own = state.clone();
        let task = tokio::spawn(async move {
            loop {
                let started = Instant::now();
                if let Err(error) = follow(&client, &own, &listed).await {
                    let (mut state, cause) = (own.lock(), super::steady_cause(&error));
                    (state.fault, state.gap) = (Some(cause.clone()), Some(cause));
                }
                listed.send_replace(true);
                sleep_until(started + RELIST_PAUSE).await;
            }
        });
        Survey { state, has_listed, _task: AbortOnDropHandle::new(task) }
    }

    /// It sends no request, but the first waits for the first list.
    pub async fn look(&mut self) -> Result<Sighting, String> {
        let _ = self.has_listed.wait_for(|listed| *listed).await;
        let mut state = self.state.lock();
        let begun = std::mem::take(&mut state.begun);
        if let Some(cause) = state.gap.take().or_else(|| state.fault.clone()) {
            return Err(cause);
        }
        let mut seen = state.present.clone();
        seen.sick_pods.extend(begun.sick_pods);
        for name in begun.nodes.keys() {
            // Not one that has gone since, which its group's size speaks for.
            seen.nodes.entry(name.clone()).and_modify(|is_ready| *is_ready = false);
        }
        Ok(seen)
    }
}

/// Lists afresh, and returns when either watch ends.
async fn follow(client: &kube::Client, state: &Mutex<State>, listed: &watch::Sender<bool>) -> Result<(), CallError> {
    let (nodes, pods) = (Call::to("/api/v1/nodes"), Call::to("/api/v1/pods"));
    let mut fresh = State::default();
    let nodes_version = list(client, &nodes, |node| fresh.note_node(node, true)).await?;
    let pods_version = list(client, &pods, |pod| fresh.note_pod(pod, true)).await?;
    {
        let mut state = state.lock();
        (state.present, state.fault) = (fresh.present, None);
    }
    listed.send_replace(true);
    let started = Instant::now();
    tokio::select! {
        ended = events::follow(client, nodes, &nodes_version, |node, exists| state.lock().note_node(node, exists)) => ended?,
        ended = events::follow(client, pods, &pods_version, |pod, exists| state.lock().note_pod(pod, exists)) => ended?,
    }
    // The pause before the next list would go unwatched.
    if started.elapsed() < RELIST_PAUSE {
        Err(CallError::Unreachable("a watch ended at once".to_owned()))
    } else {
        Ok(())
    }
}

async fn list<T: DeserializeOwned>(
    client: &kube::Client,
    all: &Call,
    mut on_item: impl FnMut(T),
) -> Result<String, CallError> {
    let mut call = all.clone();
    loop {
        let page = super::read::<List<T>>(client, call.with("limit", PAGE)).await?;
        let (version, next) = (page.resource_version().to_owned(), page.next_page().map(str::to_owned));
        page.into_items().into_iter().for_each(&mut on_item);
        let Some(next) = next else { return Ok(version) };
        call = all.clone().with("continue", &next);
    }
}

impl State {
    fn note_node(&mut self, node: Item, exists: bool) {
        let is = |kind: &str| node.status.conditions.iter().any(|it| it.kind == kind && it.status == "True");
        let (is_ready, name) = (is("Ready") && !is("NetworkUnavailable"), node.metadata.name);
        if !exists {
            self.present.nodes.remove(&name);
        } else if self.present.nodes.insert(name.clone(), is_ready) != Some(false) && !is_ready {
            self.begun.nodes.insert(name, false);
        }
    }

    fn note_pod(&mut self, pod: Item, exists: bool) {
        let sick = pod.sickness().filter(|_| exists);
        let Meta { namespace, name, labels } = pod.metadata;
        if namespace == "kube-system" && labels.get("tier").is_some_and(|tier| tier == "control-plane") {
            if exists {
                self.present.static_pods.insert(name.clone())
            } else {
                self.present.static_pods.remove(&name)
            };
        }
        let key = (namespace, name);
        let Some(sick) = sick else { return drop(self.present.sick_pods.remove(&key)) };
        if self.present.sick_pods.insert(key.clone(), sick.clone()).is_none() {
            self.begun.sick_pods.insert(key, sick);
        }
    }
}

/// The few fields that matter of a Node or a pod.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Item {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Meta {
    namespace: String,
    name: String,
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    priority_class_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Vec<super::wire::Condition>,
    container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    ready: bool,
}

impl Item {
    fn sickness(&self) -> Option<SickPod> {
        let is_cluster_critical = match self.spec.priority_class_name.as_str() {
            "system-cluster-critical" => true,
            "system-node-critical" => false,
            _ => return None,
        };
        let trouble = match self.status.phase.as_str() {
            "Succeeded" => return None,
            "Pending" => "is pending",
            "Unknown" => "is in an unknown state",
            _ if self.status.container_statuses.iter().any(|container| !container.ready) => {
                "has a container that is not ready"
            }
            _ => return None,
        };
        Some(SickPod {
            is_cluster_critical,
            node: self.spec.node_name.clone(),
            labels: self.metadata.labels.clone(),
            trouble,
        })
    }
}
