//! A watched copy of a cluster's objects, and writes that are safe against its being stale.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use futures::StreamExt;
use kube::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::object::{CLUSTER_NAME_LABEL, now, would_change};
use crate::{Change, Kind, Object, Objects};

/// Neither the stand-in nor the infrastructure provider acts on objects in this namespace.
pub const UNTENDED_NAMESPACE: &str = "untended";

type Key = (String, String);
/// A kind has an entry once it has been listed.
type Store = Mutex<BTreeMap<Kind, BTreeMap<Key, Arc<Value>>>>;

pub(crate) struct Cache {
    pub client: Client,
    /// Signalled on every change. Whatever else a reconciler depends on signals it too.
    pub changed: watch::Sender<()>,
    store: Arc<Store>,
    /// The UIDs of the objects that went to another management cluster.
    moved: Arc<Mutex<BTreeSet<String>>>,
    watches: JoinSet<()>,
}

impl Cache {
    pub fn start(client: Client, kinds: &[Kind], changed: watch::Sender<()>) -> Self {
        let (store, mut watches) = (Arc::<Store>::default(), JoinSet::new());
        let moved = Arc::<Mutex<BTreeSet<String>>>::default();
        for &kind in kinds {
            let (mut events, store, changed) =
                (Objects::all(&client, kind).changes_with_new_lists(), store.clone(), changed.clone());
            let moved = moved.clone();
            watches.spawn(async move {
                while let Some(change) = events.next().await {
                    let Some(change) = tended(change) else { continue };
                    if let Change::Deleted(object) = &change
                        && is_moving(object)
                    {
                        moved.lock().insert(object.uid().to_owned());
                    }
                    record(store.lock().entry(kind).or_default(), change);
                    changed.send_replace(());
                }
            });
        }
        Self { client, changed, store, moved, watches }
    }

    pub fn is_filled(&self) -> bool {
        self.store.lock().len() == self.watches.len()
    }

    pub async fn filled(&self) {
        self.changed.subscribe().wait_for(|()| self.is_filled()).await.ok();
    }

    /// Whether `clusterctl move` is deleting this object, or has. What it stands for lives on.
    pub fn is_moved(&self, object: &Value) -> bool {
        is_moving(object) || self.moved.lock().contains(object.uid())
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Arc<Value>> {
        self.store.lock().get(&kind)?.get(&(namespace.to_owned(), name.to_owned())).cloned()
    }

    pub fn list(&self, kind: Kind) -> Vec<Arc<Value>> {
        self.store.lock().get(&kind).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    /// The object that `reference`, a field of `from`, names.
    pub fn follow(&self, kind: Kind, from: &Value, reference: &Value) -> Option<Arc<Value>> {
        if reference["kind"] != kind.name {
            return None;
        }
        self.get(kind, from.namespace(), reference["name"].text())
    }

    pub fn owner(&self, kind: Kind, object: &Value) -> Option<Arc<Value>> {
        object["metadata"]["ownerReferences"].items().iter().find_map(|it| self.follow(kind, object, it))
    }

    pub fn cluster_of(&self, machine: &Value) -> Option<Arc<Value>> {
        self.get(Kind::CLUSTER, machine.namespace(), machine["spec"]["clusterName"].text())
    }

    pub fn machines_of(&self, cluster: &Value) -> Vec<Arc<Value>> {
        let mut machines = self.list(Kind::MACHINE);
        machines.retain(|it| it.namespace() == cluster.namespace() && it["spec"]["clusterName"] == cluster.name());
        machines
    }

    /// One of a cluster's Secrets. Like Cluster API, this sees only those that carry the cluster's label.
    pub fn secret_of(&self, cluster: &Value, suffix: &str) -> Option<Arc<Value>> {
        self.get(Kind::SECRET, cluster.namespace(), &format!("{}-{suffix}", cluster.name()))
            .filter(|secret| secret["metadata"]["labels"][CLUSTER_NAME_LABEL] == cluster.name())
    }

    /// Prepares to write to `object`.
    pub fn edit(&self, kind: Kind, object: Arc<Value>) -> Edit<'_> {
        Edit { cache: self, kind, object }
    }
}

fn tended(change: Change) -> Option<Change> {
    let is_tended = |object: &Value| object.namespace() != UNTENDED_NAMESPACE;
    match change {
        Change::Listed(all) => Some(Change::Listed(all.into_iter().filter(is_tended).collect())),
        Change::Applied(ref object) | Change::Deleted(ref object) => is_tended(object).then_some(change),
    }
}

fn is_moving(object: &Value) -> bool {
    object["metadata"]["annotations"]["clusterctl.cluster.x-k8s.io/delete-for-move"].is_string()
}

fn key(object: &Value) -> Key {
    (object.namespace().to_owned(), object.name().to_owned())
}

fn revision(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].text().parse().unwrap_or_default()
}

fn record(objects: &mut BTreeMap<Key, Arc<Value>>, change: Change) {
    match change {
        Change::Listed(all) => *objects = all.into_iter().map(|it| (key(&it), Arc::new(it))).collect(),
        Change::Deleted(object) => drop(objects.remove(&key(&object))),
        Change::Applied(object) => {
            if objects.get(&key(&object)).is_none_or(|known| revision(known) < revision(&object)) {
                objects.insert(key(&object), Arc::new(object));
            }
        }
    }
}

/// Writes to one object, and keeps `object` up to date with the replies. A write that would change nothing is not sent.
/// A write fails if the object has changed since it was read, so nobody else's field or condition is ever overwritten.
pub(crate) struct Edit<'a> {
    cache: &'a Cache,
    kind: Kind,
    pub object: Arc<Value>,
}

impl Edit<'_> {
    pub async fn patch(&mut self, patch: Value) -> Result<()> {
        if would_change(&self.object, &patch) {
            let written = self.objects().patch(self.object.name(), self.guarded(patch)).await?;
            self.remember(written);
        }
        Ok(())
    }

    /// Merges `fields` into the status and sets `conditions`, keeping those of other types.
    pub async fn report(&mut self, mut fields: Value, conditions: Vec<Value>) -> Result<()> {
        let mut all = self.object["status"]["conditions"].items().to_vec();
        for mut new in conditions {
            let old = self.object.condition(new["type"].text());
            let unchanged = old["status"] == new["status"];
            new["lastTransitionTime"] = if unchanged { old["lastTransitionTime"].clone() } else { now().into() };
            new["observedGeneration"] = self.object["metadata"]["generation"].clone();
            match all.iter_mut().find(|it| it["type"] == new["type"]) {
                Some(slot) => *slot = new,
                None => all.push(new),
            }
        }
        fields["conditions"] = all.into();
        let patch = json!({"status": fields});
        if would_change(&self.object, &patch) {
            let written = self.objects().patch_status(self.object.name(), self.guarded(patch)).await?;
            self.remember(written);
        }
        Ok(())
    }

    pub async fn set_finalizer(&mut self, finalizer: &str, present: bool) -> Result<()> {
        let mut finalizers = self.object["metadata"]["finalizers"].items().to_vec();
        if finalizers.iter().any(|it| it == finalizer) == present {
            return Ok(());
        }
        finalizers.retain(|it| it != finalizer);
        finalizers.extend(present.then(|| finalizer.into()));
        self.patch(json!({"metadata": {"finalizers": finalizers}})).await
    }

    pub async fn delete(&self) -> Result<()> {
        if self.object.is_deleting() { Ok(()) } else { self.objects().delete(self.object.name()).await }
    }

    fn objects(&self) -> Objects {
        match self.object.namespace() {
            "" => Objects::all(&self.cache.client, self.kind),
            namespace => Objects::namespaced(&self.cache.client, self.kind, namespace),
        }
    }

    fn guarded(&self, mut patch: Value) -> Value {
        patch["metadata"]["resourceVersion"] = self.object["metadata"]["resourceVersion"].clone();
        patch
    }

    fn remember(&mut self, written: Value) {
        self.object = Arc::new(written);
        let mut store = self.cache.store.lock();
        let known = store.get_mut(&self.kind).and_then(|objects| objects.get_mut(&key(&self.object)));
        if let Some(known) = known.filter(|known| revision(known) < revision(&self.object)) {
            *known = self.object.clone();
        }
    }
}
