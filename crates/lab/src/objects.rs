//! Reading, writing and waiting for the objects of one kind.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use kube_runtime::watcher::{self, Event};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{Kind, Object};

const RECONNECT_DELAY: Duration = Duration::from_millis(100);
const FIELD_MANAGER: &str = "quorate-lab";

/// What a watch saw.
#[derive(Clone, Debug)]
pub enum Change {
    /// Every object. This comes first, and again if the watch has had to start over.
    Listed(Vec<Value>),
    Applied(Value),
    Deleted(Value),
}

/// The objects of one kind, as JSON.
#[derive(Clone)]
pub struct Objects {
    api: Api<DynamicObject>,
    kind: Kind,
}

impl Objects {
    pub fn namespaced(client: &Client, kind: Kind, namespace: &str) -> Self {
        Self { api: Api::namespaced_with(client.clone(), namespace, &kind.resource()), kind }
    }

    /// For a kind without namespaces, or to list and watch across them.
    pub fn all(client: &Client, kind: Kind) -> Self {
        Self { api: Api::all_with(client.clone(), &kind.resource()), kind }
    }

    pub async fn get(&self, name: &str) -> Result<Value> {
        self.find(name).await?.with_context(|| format!("there is no {} {name}", self.kind.name))
    }

    pub async fn find(&self, name: &str) -> Result<Option<Value>> {
        Ok(self.api.get_opt(name).await?.map(to_json))
    }

    pub async fn list(&self) -> Result<Vec<Value>> {
        Ok(self.api.list(&ListParams::default()).await?.into_iter().map(to_json).collect())
    }

    /// Creates an object; its `apiVersion` and `kind` may be left out.
    pub async fn create(&self, mut object: Value) -> Result<Value> {
        object["apiVersion"] = self.kind.api_version().into();
        object["kind"] = self.kind.name.into();
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        Ok(to_json(self.api.create(&params, &serde_json::from_value(object)?).await?))
    }

    /// Applies a JSON merge patch.
    pub async fn patch(&self, name: &str, patch: Value) -> Result<Value> {
        Ok(to_json(self.api.patch(name, &patch_params(), &Patch::Merge(patch)).await?))
    }

    /// Applies a JSON merge patch, such as `{"status": {…}}`, to the status subresource.
    pub async fn patch_status(&self, name: &str, patch: Value) -> Result<Value> {
        Ok(to_json(self.api.patch_status(name, &patch_params(), &Patch::Merge(patch)).await?))
    }

    /// Starts an object's deletion. It is no error if the object is gone already.
    pub async fn delete(&self, name: &str) -> Result<()> {
        match self.api.delete(name, &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            result => Ok(result.map(drop)?),
        }
    }

    /// Every change from now on. The stream reconnects by itself and never ends.
    pub fn changes(&self) -> BoxStream<'static, Change> {
        self.watch(false)
    }

    /// As [`Self::changes`], with a new list after each failure. Cluster API too builds a cluster's cache anew after an outage.
    /// A restore of etcd 3.4 takes the revision back, and a watch that only resumed would then see nothing.
    pub(crate) fn changes_with_new_lists(&self) -> BoxStream<'static, Change> {
        self.watch(true)
    }

    fn watch(&self, lists_after_failure: bool) -> BoxStream<'static, Change> {
        let start = |api: &Api<DynamicObject>| watcher::watcher(api.clone(), watcher::Config::default()).boxed();
        futures::stream::unfold((start(&self.api), self.api.clone()), move |(mut events, api)| async move {
            let mut listed = Vec::new();
            let change = loop {
                match events.next().await? {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => listed.push(to_json(object)),
                    Ok(Event::InitDone) => break Change::Listed(listed),
                    Ok(Event::Apply(object)) => break Change::Applied(to_json(object)),
                    Ok(Event::Delete(object)) => break Change::Deleted(to_json(object)),
                    Err(error) => {
                        tracing::debug!(%error, "a watch failed");
                        sleep(RECONNECT_DELAY).await;
                        if lists_after_failure {
                            events = start(&api);
                        }
                    }
                }
            };
            Some((change, (events, api)))
        })
        .boxed()
    }

    /// Watches until `holds` is true of all the objects together, and returns them.
    /// After `deadline` the error says `what` was awaited and shows the last state seen.
    pub async fn wait_for(
        &self,
        what: &str,
        deadline: Duration,
        mut holds: impl FnMut(&[Value]) -> bool,
    ) -> Result<Vec<Value>> {
        let mut seen = None;
        let watching = async {
            let (mut changes, mut by_uid) = (self.changes(), BTreeMap::new());
            while let Some(change) = changes.next().await {
                match change {
                    Change::Listed(all) => by_uid = all.into_iter().map(|it| (it.uid().to_owned(), it)).collect(),
                    Change::Applied(object) => drop(by_uid.insert(object.uid().to_owned(), object)),
                    Change::Deleted(object) => drop(by_uid.remove(object.uid())),
                }
                let mut all: Vec<_> = by_uid.values().cloned().collect();
                all.sort_by(|a, b| a.name().cmp(b.name()));
                if holds(seen.insert(all)) {
                    return;
                }
            }
        };
        let in_time = timeout(deadline, watching).await.is_ok();
        match seen {
            Some(all) if in_time => Ok(all),
            Some(all) => bail!("waited {deadline:?} for {what}; last seen:\n{}", self.describe(&all)),
            None => bail!("waited {deadline:?} for {what}; no {} could be listed", self.kind.name),
        }
    }

    /// Like [`Self::wait_for`], until the object of this name exists and `holds` is true of it.
    pub async fn wait_for_one(
        &self,
        name: &str,
        what: &str,
        deadline: Duration,
        mut holds: impl FnMut(&Value) -> bool,
    ) -> Result<Value> {
        let all = self.wait_for(what, deadline, |all| all.iter().any(|it| it.name() == name && holds(it))).await?;
        Ok(all.into_iter().find(|it| it.name() == name).unwrap_or_default())
    }

    /// Like [`Self::wait_for`], until there is no object of this name.
    pub async fn wait_until_gone(&self, name: &str, deadline: Duration) -> Result<()> {
        let what = format!("{} {name} to go", self.kind.name);
        self.wait_for(&what, deadline, |all| all.iter().all(|it| it.name() != name)).await.map(drop)
    }

    /// Names and status only: a spec or a Secret may hold what no log should.
    pub(crate) fn describe(&self, objects: &[Value]) -> String {
        let mut text = if objects.is_empty() { format!("no {}\n", self.kind.name) } else { String::new() };
        for object in objects {
            let mut status = object["status"].clone();
            crate::object::merge(&mut status, &json!({"conditions": null, "nodeInfo": null}));
            let deleting = if object.is_deleting() { " (deleting)" } else { "" };
            writeln!(text, "{} {}{deleting} {status}", self.kind.name, object.name()).ok();
            for it in object["status"]["conditions"].items() {
                let [kind, status, reason, message] = ["type", "status", "reason", "message"].map(|key| it[key].text());
                writeln!(text, "    {kind}={status} {reason} {message}").ok();
            }
        }
        text
    }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

fn to_json(mut object: DynamicObject) -> Value {
    object.metadata.managed_fields = None;
    serde_json::to_value(object).unwrap_or_default()
}

/// Whether an API server refused a write because the object has changed, gone or been created since it was read.
pub(crate) fn is_stale(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if matches!(status.code, 404 | 409))
}
