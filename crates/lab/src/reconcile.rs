//! The loop that drives the lab's own controllers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::time::timeout;

use crate::cache::{Cache, Edit};
use crate::objects::is_stale;
use crate::{Kind, Object};

const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(crate) trait Reconciler: Send + Sync + 'static {
    const KIND: Kind;
    /// For one whose work depends on the time.
    const RESYNC_PERIOD: Duration = Duration::MAX;

    /// Takes one object as far as it can go now. Called again after any change in the cache.
    fn reconcile(&self, cache: &Cache, edit: Edit<'_>) -> impl Future<Output = Result<()>> + Send;

    /// Lets go of what was held for an object that no longer exists.
    fn forget(&self, _object: &Value) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// Gives each object of the reconciler's kind a task, so that none waits for another.
pub(crate) fn spawn<R: Reconciler>(cache: &Arc<Cache>, reconciler: R) {
    let (cache, reconciler) = (cache.clone(), Arc::new(reconciler));
    tokio::spawn(async move {
        let (mut changed, mut known) = (cache.changed.subscribe(), BTreeSet::new());
        loop {
            let objects = cache.list(R::KIND);
            for object in objects.iter().filter(|it| !known.contains(it.uid())) {
                tokio::spawn(follow(cache.clone(), reconciler.clone(), object.clone()));
            }
            known = objects.iter().map(|it| it.uid().to_owned()).collect();
            changed.changed().await.ok();
        }
    });
}

async fn follow<R: Reconciler>(cache: Arc<Cache>, reconciler: Arc<R>, first: Arc<Value>) {
    let mut changed = cache.changed.subscribe();
    while let Some(object) = cache.get(R::KIND, first.namespace(), first.name()).filter(|it| it.uid() == first.uid()) {
        if cache.is_moved(&object) {
            return;
        }
        if let Err(error) = reconciler.reconcile(&cache, cache.edit(R::KIND, object)).await {
            if !is_stale(&error) {
                tracing::warn!("{} {}: {error:#}", R::KIND.name, first.name());
            }
            timeout(RETRY_DELAY, changed.changed()).await.ok();
        } else {
            timeout(R::RESYNC_PERIOD, changed.changed()).await.ok();
        }
    }
    if !cache.is_moved(&first) {
        reconciler.forget(&first).await;
    }
}
