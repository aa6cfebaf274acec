//! The QuorateRestore controller: read, decide, store the status, and make the writes.
//!
//! It is keyed by Cluster, so that two restores of one cluster never run together. Restores are rare and each of their steps is
//! grave, so every read is live, and progress is polled.

mod examine;
mod execute;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use quorate_api::names;
use quorate_api::restore::{QuorateRestore, QuorateRestoreStatus, Restore, Stage};
use quorate_reconciler::restore::{self, Decision};
use serde_json::json;
use tracing::Instrument;

pub use self::examine::Examiner;
use self::execute::Executor;
use crate::inspect::Inspector;
use crate::management::{Key, Management, Resource, Source, Stored};
use crate::run::keyed::{self, Reconciler};
use crate::run::panics;
use crate::run::slow_work::Context;

const DEBOUNCE: Duration = Duration::from_millis(50);
const POLL: Duration = Duration::from_millis(500);
/// After a failure, and once the cluster serves again or a person has to act.
const SLOW_POLL: Duration = Duration::from_secs(3);

/// Its text is for the restore's status.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

struct Restores(Arc<Context>);

/// Reconciles every QuorateRestore until the future is dropped.
pub(crate) async fn run(context: Arc<Context>) {
    context.management.restores.synced().await;
    let clusters =
        |management: &Management| -> HashSet<Key> { unfinished(management).iter().map(|it| cluster_of(it)).collect() };
    let triggers = keyed::on_any_change(context.management.clone(), DEBOUNCE, |it| &it.restores_changed, clusters);
    keyed::run(Restores(context), triggers).await;
}

fn cluster_of(restore: &Restore) -> Key {
    Key::new(&restore.metadata.namespace, &restore.spec.cluster_name)
}

/// The restores that have not ended, or have yet to be cleaned up after, oldest first.
fn unfinished(management: &Management) -> Vec<Arc<Restore>> {
    let mut all: Vec<Arc<Restore>> = management.restores.cache.all().into_iter().flatten().collect();
    all.retain(|it| {
        it.metadata.has_finalizer(names::FINALIZER) || !(it.status.has_ended() || it.metadata.is_deleting())
    });
    all.sort_by_key(|restore| (restore.metadata.creation_timestamp, restore.metadata.name.clone()));
    all
}

impl Reconciler for Restores {
    type Kind = QuorateRestore;
    /// It keeps the connection to the cluster between reconciles.
    type State = Inspector;

    fn track(&self, cluster: &Key) -> bool {
        unfinished(&self.0.management).iter().any(|restore| cluster_of(restore) == *cluster)
    }

    fn new_state(&self) -> Inspector {
        self.0.inspector()
    }

    async fn reconcile(&self, cluster: &Key, inspector: &mut Inspector) -> Duration {
        let all = unfinished(&self.0.management);
        let own: Vec<&Restore> =
            all.iter().map(AsRef::as_ref).filter(|restore| cluster_of(restore) == *cluster).collect();
        let Some((restore, is_superseded)) = restore::next_in_line(&own) else { return SLOW_POLL };
        let key = Key::of(&restore.metadata);
        let reconciling = async {
            let outcome = panics::contain(Box::pin(self.reconcile_restore(&key, is_superseded, inspector))).await;
            match outcome {
                Ok(Ok(again)) => return again,
                Ok(Err(failure)) => self.report(&key, &failure.to_string()).await,
                Err(panicked) => {
                    *inspector = self.0.inspector();
                    self.report(&key, &panicked.to_string()).await;
                }
            }
            SLOW_POLL
        };
        Box::pin(reconciling)
            .instrument(tracing::error_span!(parent: None, "restore", cluster = cluster.name, restore = %key))
            .await
    }
}

impl Restores {
    async fn reconcile_restore(
        &self,
        key: &Key,
        is_superseded: bool,
        inspector: &mut Inspector,
    ) -> Result<Duration, Failure> {
        let management = &self.0.management;
        let Some(restore) = management.restores.get(key, Source::Live).await? else { return Ok(SLOW_POLL) };
        let mut examiner = Box::pin(Examiner::read(inspector, &restore)).await?;
        let Decision { status, writes } = match &mut examiner {
            Some(examiner) => Box::pin(examiner.decide(inspector, &restore, is_superseded)).await?,
            None => {
                restore::without_objects(&restore, "the Cluster or its control plane does not exist", Timestamp::now())
            }
        };
        let (stage, resource_version) = (status.stage(), self.store_status(&restore, &status).await?);
        let executor = Executor { inspector, restore: &restore, resource_version, examiner: examiner.as_ref() };
        for write in &writes {
            Box::pin(executor.make(write)).await.map_err(|cause| format!("Quorate could not {write}: {cause}"))?;
            tracing::info!("Done: {write}");
        }
        let is_urgent = stage.is_some_and(|stage| stage < Stage::ComparingMembers);
        Ok(match (writes.is_empty(), is_urgent) {
            (false, _) => DEBOUNCE,
            (true, true) => POLL,
            (true, false) => SLOW_POLL,
        })
    }

    /// Fails if the restore has changed since it was read. Returns its resource version afterwards.
    async fn store_status(&self, restore: &Restore, status: &QuorateRestoreStatus) -> Result<String, Failure> {
        let (management, own) = (&self.0.management, &restore.metadata);
        if *status == restore.status {
            return Ok(own.resource_version.clone());
        }
        let patch = json!({"metadata": {"uid": own.uid, "resourceVersion": own.resource_version}, "status": status});
        let reply: Stored =
            Resource::restores().object(&Key::of(own)).at("status").merge(&patch).send(&management.client).await?;
        let resource_version = reply.metadata().resource_version.clone();
        // Its own watch event then triggers nothing, so a step that keeps failing is repeated no faster than it is polled.
        management.restores.absorb(reply);
        if status.message() != restore.status.message() {
            tracing::info!(stage = status.stage().map(Stage::as_str), "{}", status.message());
        }
        Ok(resource_version)
    }

    async fn report(&self, key: &Key, failure: &str) {
        tracing::warn!("{failure}");
        let Some(Ok(restore)) = self.0.management.restores.cache.get(key) else { return };
        if !restore.status.has_ended()
            && let Err(error) =
                self.store_status(&restore, &restore::after_failure(&restore, failure, Timestamp::now())).await
        {
            tracing::warn!("The status cannot be written: {error}");
        }
    }
}
