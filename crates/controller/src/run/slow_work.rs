//! What the controllers for backups, restores and defragmentation share. Their work takes minutes, so each has connections of
//! its own, and takes none of the slots of the control planes' reconciles.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use quorate_transport::Gate;
use quorate_workload_cluster::EtcdTimeouts;
use tokio::sync::OwnedMutexGuard;

use crate::Metrics;
use crate::inspect::Inspector;
use crate::management::{Key, Management};

pub(crate) struct Context {
    pub(crate) management: Arc<Management>,
    pub(crate) metrics: Arc<Metrics>,
    gate: Gate,
    etcd_timeouts: EtcdTimeouts,
    etcd_locks: Mutex<HashMap<Key, Weak<tokio::sync::Mutex<()>>>>,
}

impl Context {
    pub(crate) fn new(
        management: Arc<Management>,
        metrics: Arc<Metrics>,
        gate: Gate,
        etcd_timeouts: EtcdTimeouts,
    ) -> Context {
        Context { management, metrics, gate, etcd_timeouts, etcd_locks: Mutex::default() }
    }

    /// A reader of one cluster, whose every read is live. Dropping it closes its connections to that cluster.
    pub(crate) fn inspector(&self) -> Inspector {
        let Management { client, shard, .. } = &*self.management;
        Inspector::with(client.clone(), shard.own_namespace.clone(), self.gate.clone(), self.etcd_timeouts)
    }

    /// A defragmentation waits for an open snapshot, and its member serves nothing meanwhile. So both take this lock first.
    pub(crate) async fn lock_etcd(&self, cluster: &Key) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.etcd_locks.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(cluster).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(cluster.clone(), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}
