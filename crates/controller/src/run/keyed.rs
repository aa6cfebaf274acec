//! Runs a reconciler on kube-runtime's scheduler: one reconcile at a time for each key, and different keys in parallel.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, future, stream};
use kube::core::{ObjectMeta, PartialObjectMeta, PartialObjectMetaExt};
use kube_runtime::controller::Action;
use kube_runtime::reflector::{self, ObjectRef};
use kube_runtime::{Controller, watcher};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use crate::management::{Key, Management};

/// The reconciler of one kind. The scheduler deals only in keys; a reconcile reads its object from our own caches.
pub(crate) trait Reconciler: Send + Sync + 'static {
    type Kind: kube::Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static;
    /// What one object keeps in memory between its reconciles.
    type State: Send + 'static;

    /// Called for each trigger. Returns whether the object exists. If not, its state is dropped and its reconciles end.
    fn track(&self, key: &Key) -> bool;

    fn new_state(&self) -> Self::State;

    /// Returns the longest time until the next reconcile; a trigger brings it forward. It must contain its own panics.
    fn reconcile(&self, key: &Key, state: &mut Self::State) -> impl Future<Output = Duration> + Send;
}

struct Context<R: Reconciler> {
    reconciler: R,
    states: Mutex<HashMap<Key, Arc<tokio::sync::Mutex<R::State>>>>,
}

/// Reconciles each key that `triggers` yields. Dropping the future cancels every reconcile. The caller must send a key
/// when its object is deleted too, or its state is never freed.
pub(crate) async fn run<R: Reconciler>(reconciler: R, triggers: impl Stream<Item = Key> + Send + 'static) {
    let context = Arc::new(Context { reconciler, states: Mutex::default() });
    // The scheduler skips a key that is not in its store, so the store holds a name-only stub of each object.
    let (store, mut writer) = reflector::store::<PartialObjectMeta<R::Kind>>();
    writer.apply_watcher_event(&watcher::Event::InitDone);
    let tracker = context.clone();
    let references = triggers.filter_map(move |key| {
        let metadata =
            ObjectMeta { name: Some(key.name.clone()), namespace: Some(key.namespace.clone()), ..Default::default() };
        let stub = metadata.into_request_partial::<R::Kind>();
        if tracker.reconciler.track(&key) {
            let reference = ObjectRef::from_obj(&stub);
            tracker.states.lock().entry(key).or_insert_with(|| Arc::new(tracker.reconciler.new_state().into()));
            writer.apply_watcher_event(&watcher::Event::Apply(stub));
            future::ready(Some(reference))
        } else {
            tracker.states.lock().remove(&key);
            writer.apply_watcher_event(&watcher::Event::Delete(stub));
            future::ready(None)
        }
    });
    Controller::for_stream(stream::pending(), store)
        .reconcile_on(references)
        .run(reconcile::<R>, |_, error: &Infallible, _| match *error {}, context)
        .for_each(|_| async {})
        .await;
}

/// Each time that `changed` is notified, yields all of `keys`, and each key that has just left them. A fleet changes all the time,
/// and one reconcile can handle many changes, so `debounce` passes between two such batches.
pub(crate) fn on_any_change(
    management: Arc<Management>,
    debounce: Duration,
    changed: fn(&Management) -> &Notify,
    keys: fn(&Management) -> HashSet<Key>,
) -> impl Stream<Item = Key> + Send + 'static {
    let batches = stream::unfold((management, HashSet::new()), move |(management, previous)| async move {
        tokio::time::sleep(debounce).await;
        changed(&management).notified().await;
        let current = keys(&management);
        let batch: Vec<Key> = current.union(&previous).cloned().collect();
        Some((stream::iter(batch), (management, current)))
    });
    batches.flatten()
}

async fn reconcile<R: Reconciler>(
    stub: Arc<PartialObjectMeta<R::Kind>>,
    context: Arc<Context<R>>,
) -> Result<Action, Infallible> {
    let (namespace, name) = (stub.metadata.namespace.clone(), stub.metadata.name.clone());
    let key = Key { namespace: namespace.unwrap_or_default(), name: name.unwrap_or_default() };
    let Some(state) = context.states.lock().get(&key).cloned() else { return Ok(Action::await_change()) };
    let mut state = state.lock().await;
    Ok(Action::requeue(context.reconciler.reconcile(&key, &mut state).await))
}
