//! Ties the watches to kube-runtime's scheduler, which runs one pass at a time for each control plane.

pub(crate) mod panics;

use std::collections::HashMap;
use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, future, stream};
use kube::core::{PartialObjectMeta, PartialObjectMetaExt};
use kube_runtime::controller::Action;
use kube_runtime::reflector::{self, ObjectRef};
use kube_runtime::{Controller, watcher};
use parking_lot::Mutex;
use quorate_api::control_plane::QuorateControlPlane;
use quorate_transport::Gate;
use quorate_workload_cluster::EtcdTimeouts;
use tokio::sync::mpsc;
use tracing::Instrument;

use self::panics::Backoff;
use crate::budget::Budget;
use crate::management::{Key, Management};
use crate::ramp::Ramp;
use crate::reconcile::{self, Memory};
use crate::workers::Workers;
use crate::{Metrics, Shard, upgrade};

/// The scheduler needs only names; passes read from our own caches.
type Stub = PartialObjectMeta<QuorateControlPlane>;

pub struct Settings {
    pub shard: Shard,
    /// How many passes may work at one time.
    pub concurrency: NonZeroUsize,
    /// How many control planes may roll at one time.
    pub max_concurrent_rollouts: Option<NonZeroUsize>,
    pub metrics: Arc<Metrics>,
    pub etcd_timeouts: EtcdTimeouts,
}

struct Context {
    shared: reconcile::Context,
    memories: Mutex<HashMap<Key, Arc<tokio::sync::Mutex<State>>>>,
}

/// What one control plane keeps between its reconciles.
struct State {
    memory: Memory,
    after_panic: Backoff,
}

/// Reconciles every control plane until the future is dropped, which ends all its work. It starts from a fresh
/// list of each kind. `on_ready` is called once those lists are in. It returns only if a watch has died.
/// `client` must be behind `gate`, as every connection to a workload cluster will be.
pub async fn run(client: kube::Client, gate: Gate, settings: Settings, on_ready: impl FnOnce()) {
    let Settings { shard, concurrency, max_concurrent_rollouts, metrics, etcd_timeouts } = settings;
    let (wake, mut wakes) = mpsc::unbounded_channel();
    let (management, watches) = Management::start(client, shard, wake);
    let upgrades = Box::pin(upgrade::run(management.clone(), gate.clone()));
    let workers = Workers::new(concurrency, metrics.queue_depth.clone());
    let shared = reconcile::Context {
        management: management.clone(),
        gate,
        metrics,
        workers,
        ramp: Ramp::default(),
        budget: Budget::new(max_concurrent_rollouts),
        etcd_timeouts,
    };
    let context = Arc::new(Context { shared, memories: Mutex::default() });

    let (store, mut writer) = reflector::store::<Stub>();
    writer.apply_watcher_event(&watcher::Event::InitDone);
    let tracked = context.clone();
    let triggers = stream::poll_fn(move |cx| wakes.poll_recv(cx)).filter_map(move |key: Key| {
        let metadata = kube::api::ObjectMeta {
            name: Some(key.name.clone()),
            namespace: Some(key.namespace.clone()),
            ..Default::default()
        };
        let stub: Stub = metadata.into_request_partial();
        if tracked.shared.management.control_planes.contains(&key) {
            let reference = ObjectRef::from_obj(&stub);
            tracked.shared.metrics.track(&key);
            tracked.memories.lock().entry(key).or_insert_with(|| {
                let state = State { memory: Memory::new(etcd_timeouts), after_panic: Backoff::default() };
                Arc::new(state.into())
            });
            writer.apply_watcher_event(&watcher::Event::Apply(stub));
            future::ready(Some(reference))
        } else {
            tracked.shared.metrics.forget(&key);
            tracked.memories.lock().remove(&key);
            writer.apply_watcher_event(&watcher::Event::Delete(stub));
            future::ready(None)
        }
    });
    let passes = async {
        management.synced().await;
        on_ready();
        let never = |_, error: &Infallible, _| match *error {};
        Controller::for_stream(stream::pending(), store)
            .reconcile_on(triggers)
            .run(reconcile, never, context)
            .for_each(|_| async {})
            .await;
    };
    tokio::select! {
        () = watches => {}
        () = passes => {}
        () = upgrades => {}
    }
}

async fn reconcile(stub: Arc<Stub>, context: Arc<Context>) -> Result<Action, Infallible> {
    let (namespace, name) = (stub.metadata.namespace.clone(), stub.metadata.name.clone());
    let key = Key { namespace: namespace.unwrap_or_default(), name: name.unwrap_or_default() };
    let Some(state) = context.memories.lock().get(&key).cloned() else { return Ok(Action::await_change()) };
    let mut state = state.lock().await;
    let known = context.shared.management.control_planes.cache.get(&key).and_then(Result::ok);
    let cluster = known.as_ref().and_then(|control_plane| control_plane.cluster_name()).unwrap_or_default();
    // At this level, so that no filter leaves a line without its cluster.
    let span = tracing::error_span!(parent: None, "pass", cluster, control_plane = %key);
    let again = reconcile_contained(&context.shared, &key, &mut state).instrument(span).await;
    Ok(Action::requeue(again))
}

/// A panic costs this control plane its reconcile and its memory, and no other control plane anything.
async fn reconcile_contained(shared: &reconcile::Context, key: &Key, state: &mut State) -> Duration {
    let State { memory, after_panic } = state;
    let pause = after_panic.remaining();
    if !pause.is_zero() {
        return pause;
    }
    match after_panic.contain(Box::pin(reconcile::run(shared, key, memory))).await {
        Ok(again) => again,
        Err(panicked) => {
            *memory = Memory::after_panic(shared.etcd_timeouts);
            // A second panic is logged and counted like the first, and leaves nothing more to try.
            let _ = panics::contain(reconcile::report_failure(shared, key, &panicked.to_string())).await;
            after_panic.remaining()
        }
    }
}
