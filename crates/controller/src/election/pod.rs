//! The leader label and the readiness gate on Quorate's own Pods.

use std::time::Duration;

use jiff::Timestamp;
use kube_runtime::watcher;
use quorate_api::condition::{Conditions, Status};
use quorate_api::meta::{Meta, Object, Unread};
use quorate_api::names::{self, label};
use quorate_transport::{Call, CallError, List};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};

use super::follow::follow;
use crate::management::{Resource, Stored};

/// The Pod that this process runs in.
#[derive(Clone, Debug)]
pub struct OwnPod {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// No leader is known.
    Undecided,
    Standby,
    Leader,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    conditions: Conditions,
}

type Pod = Object<Unread, PodStatus>;

pub(super) struct PodKeeper<'a> {
    pub(super) client: &'a kube::Client,
    pub(super) own: &'a OwnPod,
    /// The Lease's name, as a label value.
    pub(super) lease: String,
}

impl PodKeeper<'_> {
    /// Corrects the labels whenever the role changes, or the set of Pods that are labelled as leader. It returns only
    /// if its watch has died.
    pub(super) async fn keep(&self, mut role: watch::Receiver<Role>) {
        let claims_changed = Notify::new();
        let claimants = watcher::Config::default().labels(label::LEADER);
        let watching =
            follow(self.client, Resource::pods(), &self.own.namespace, claimants, |_| claims_changed.notify_one());
        let applying = async {
            let mut failures = 0;
            loop {
                let current = *role.borrow_and_update();
                let outcome = self.apply_role(current).await;
                failures = if outcome.is_ok() { 0 } else { 12.min(failures + 1) };
                if let Some(error) = outcome.err().filter(|error| error.code() != Some(409)) {
                    tracing::warn!(
                        "The label and readiness gate of Pod {} (POD_NAME) cannot be set: {error}",
                        self.own.name
                    );
                }
                tokio::select! {
                    Ok(()) = role.changed() => {}
                    // The sleep limits the rate of writes, in case something else keeps undoing the label.
                    () = claims_changed.notified(), if failures == 0 => tokio::time::sleep(Duration::from_millis(200)).await,
                    () = tokio::time::sleep(Duration::from_millis(5 << failures)), if failures > 0 => {}
                }
            }
        };
        tokio::select! {
            () = watching => {}
            () = applying => {}
        }
    }

    fn pods(&self) -> Call {
        Resource::pods().within(&self.own.namespace).within(Duration::from_secs(10))
    }

    async fn apply_role(&self, role: Role) -> Result<(), CallError> {
        if role == Role::Undecided {
            return Ok(());
        }
        let leads = role == Role::Leader;
        // Unlabel the other Pods first, so that the Service never has two endpoints.
        if leads {
            let claimants = self.pods().with("labelSelector", label::LEADER).send::<List<Stored>>(self.client).await?;
            for rival in claimants.into_items().iter().map(Stored::metadata).filter(|pod| self.is_rival(pod)) {
                self.set_labels(rival, false).await?;
            }
        }
        let pod = self.pods().at(&self.own.name).send::<Pod>(self.client).await?;
        if !self.is_labelled(&pod.metadata, leads) {
            self.set_labels(&pod.metadata, leads).await?;
        }
        if pod.status.conditions.status(names::LEADER_ELECTED_GATE) != Status::True {
            self.open_gate(&pod.metadata).await?;
        }
        Ok(())
    }

    /// Whether a Pod that is labelled as leader claims our Lease. Another shard's leader is labelled with its own.
    fn is_rival(&self, pod: &Meta) -> bool {
        pod.name != self.own.name && pod.labels.get(label::LEASE).is_none_or(|lease| *lease == self.lease)
    }

    fn is_labelled(&self, pod: &Meta, leads: bool) -> bool {
        let value = |key| pod.labels.get(key).map(String::as_str);
        if leads {
            (value(label::LEADER), value(label::LEASE)) == (Some("true"), Some(&self.lease))
        } else {
            value(label::LEADER).is_none()
        }
    }

    async fn set_labels(&self, pod: &Meta, leads: bool) -> Result<(), CallError> {
        let labels = if leads {
            json!({label::LEADER: "true", label::LEASE: self.lease})
        } else {
            json!({label::LEADER: Value::Null})
        };
        let patch = json!({"metadata": {"resourceVersion": pod.resource_version, "labels": labels}});
        self.pods().at(&pod.name).merge(&patch).find::<IgnoredAny>(self.client).await.map(drop)
    }

    /// Sets the readiness gate, which is never unset. The patch merges by type, so the kubelet's conditions stay.
    async fn open_gate(&self, pod: &Meta) -> Result<(), CallError> {
        let gate = json!({"type": names::LEADER_ELECTED_GATE, "status": "True", "lastTransitionTime": format!("{:.0}", Timestamp::now())});
        let patch = json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [gate]}});
        self.pods().at(&pod.name).at("status").strategic_merge(&patch).send::<IgnoredAny>(self.client).await.map(drop)
    }
}
