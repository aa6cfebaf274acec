//! One kind: its watch, its cache, and the live reads that bypass them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kube_runtime::watcher::{self, Event};
use quorate_api::meta::Meta;
use quorate_api::names;
use quorate_transport::{CallError, List};
use tokio::sync::watch;
use tracing::Instrument;

use super::cache::{self, Cache, Entry, View};
use super::events::Events;
use super::resource::{Key, Resource};
use super::stored::{Malformed, Stored};
use crate::run::panics::Backoff;

/// The longest backoff of a failing watch. After an outage, an edit may go unnoticed for this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Cache,
    Live,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{kind} cannot be read: {cause}{}", if cause.code() == Some(403) { "; grant that, as config/rbac does" } else { "" })]
    Call { kind: String, cause: CallError },
    #[error(transparent)]
    Malformed(#[from] Arc<Malformed>),
}

impl ReadError {
    /// The API server has asked us to come back later, which says nothing about the object.
    pub(crate) fn is_throttled(&self) -> bool {
        matches!(self, ReadError::Call { cause, .. } if cause.code() == Some(429))
    }
}

/// How much of a kind is watched.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub(crate) namespace: Option<String>,
    pub(crate) selector: Option<String>,
    pub(crate) metadata_only: bool,
    /// Which names to keep. Their content matters though it is not cached, so every change to one is reported.
    pub(crate) names: Option<fn(&str) -> bool>,
}

type OnChange = Box<dyn Fn(&Meta) + Send + Sync>;

pub(crate) struct Watched<V> {
    pub(crate) resource: Resource,
    pub(crate) cache: Cache<V>,
    client: kube::Client,
    scope: Scope,
    on_change: OnChange,
    /// Whether a change from one to the other need not be reported.
    is_minor: fn(&V, &V) -> bool,
    synced: watch::Sender<bool>,
}

impl<V: View> Watched<V> {
    pub(crate) fn new(
        client: &kube::Client,
        resource: Resource,
        scope: Scope,
        on_change: impl Fn(&Meta) + Send + Sync + 'static,
    ) -> Self {
        let (cache, synced) = (Cache::default(), watch::Sender::new(false));
        Watched {
            resource,
            cache,
            client: client.clone(),
            scope,
            on_change: Box::new(on_change),
            is_minor: |_, _| false,
            synced,
        }
    }

    pub(crate) fn ignoring_changes(self, is_minor: fn(&V, &V) -> bool) -> Self {
        Watched { is_minor, ..self }
    }

    pub(crate) fn contains(&self, key: &Key) -> bool {
        self.cache.get(key).is_some()
    }

    pub(crate) fn keys(&self) -> HashSet<Key> {
        self.cache.all().iter().map(|entry| Key::of(cache::metadata(entry))).collect()
    }

    pub(crate) async fn synced(&self) {
        // The only error is that the sender has gone, and `self` holds it.
        let _ = self.synced.subscribe().wait_for(|synced| *synced).await;
    }

    /// Keeps the cache current, through any outage or panic, until it is dropped.
    pub(crate) async fn watch(&self) {
        let span = tracing::error_span!(parent: None, "watch", kind = self.resource.0.kind);
        let mut backoff = Backoff::default();
        while backoff.contain(self.follow()).instrument(span.clone()).await.is_err() {
            // The cache may have missed an event, so reads are live until the next list is in.
            self.synced.send_replace(false);
            tokio::time::sleep(backoff.remaining()).await;
        }
    }

    async fn follow(&self) {
        let Scope { namespace, selector, metadata_only, .. } = &self.scope;
        let selection = watcher::Config { label_selector: selector.clone(), ..watcher::Config::default() };
        let mut events = Events::new(&self.client, &self.resource, namespace.as_deref(), selection, LONGEST_PAUSE);
        if *metadata_only {
            events = events.metadata_only();
        }
        let parse = |object| Some(self.parse(object)).filter(|it| self.keeps(it));
        let mut listed = Vec::new();
        while let Some(event) = events.next().await {
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(object) => listed.extend(parse(object)),
                Event::InitDone => self.replace(&std::mem::take(&mut listed)),
                Event::Apply(object) => {
                    if let Some(entry) = parse(object) {
                        self.report(self.cache.apply(entry.clone()).as_ref(), &entry);
                    }
                }
                Event::Delete(object) => {
                    if let Some(entry) = parse(object) {
                        self.cache.remove(cache::metadata(&entry));
                        (self.on_change)(cache::metadata(&entry));
                    }
                }
            }
        }
    }

    fn parse(&self, object: Stored) -> Entry<V> {
        cache::parse(&self.resource.0.kind, object)
    }

    fn keeps(&self, entry: &Entry<V>) -> bool {
        self.scope.names.is_none_or(|wanted| wanted(&cache::metadata(entry).name))
    }

    fn replace(&self, listed: &[Entry<V>]) {
        let mut before = self.cache.replace(listed);
        self.synced.send_replace(true);
        for entry in listed {
            self.report(before.remove(&Key::of(cache::metadata(entry))).as_ref(), entry);
        }
        for gone in before.values() {
            (self.on_change)(cache::metadata(gone));
        }
    }

    fn report(&self, old: Option<&Entry<V>>, new: &Entry<V>) {
        if let Err(malformed) = new
            && !matches!(old, Some(Err(known)) if known.to_string() == malformed.to_string())
        {
            tracing::warn!(object = %Key::of(malformed.metadata()), "{malformed}");
        }
        let matters = match (old, new) {
            (Some(Ok(old)), Ok(new)) if self.scope.names.is_some() => old.metadata() != new.metadata(),
            (Some(Ok(old)), Ok(new)) => !(self.is_minor)(old, new) && new.differs_from(old),
            _ => true,
        };
        if matters {
            let (old, new) = (old.map(cache::metadata), cache::metadata(new));
            // If its labels or owners have changed, the control plane that it used to belong to must be told too.
            let former = old.filter(|old| (&old.labels, &old.owner_references) != (&new.labels, &new.owner_references));
            former.into_iter().chain([new]).for_each(&self.on_change);
        }
    }

    /// Caches the reply to a write, so that the next reconcile does not repeat the write. The watch event for it then
    /// triggers no reconcile.
    pub(crate) fn absorb(&self, reply: Stored) {
        self.cache.refresh(self.parse(reply));
    }

    /// As [`Watched::absorb`], for a create that was sent at `sent`. Says whether the cache is now as new as the reply.
    pub(crate) fn absorb_created(&self, reply: Stored, sent: Instant) -> bool {
        self.cache.admit(self.parse(reply), sent)
    }

    /// As [`Watched::absorb`], for a write that may have been merged with someone else's: unless `expected` says
    /// that the reply is only our own change, it is reported.
    pub(crate) fn absorb_merged(&self, reply: Stored, expected: impl Fn(&V, &V) -> bool) {
        let new = self.parse(reply);
        if let Some(old) = self.cache.refresh(new.clone())
            && !matches!((&old, &new), (Ok(old), Ok(new)) if expected(old, new))
        {
            self.report(Some(&old), &new);
        }
    }

    fn failed(&self, cause: CallError) -> ReadError {
        ReadError::Call { kind: self.resource.0.kind.clone(), cause }
    }

    pub(super) fn is_cached(&self, source: Source) -> bool {
        source == Source::Cache && *self.synced.borrow()
    }

    pub(crate) async fn get(&self, key: &Key, source: Source) -> Result<Option<Arc<V>>, ReadError> {
        if self.is_cached(source) {
            return Ok(self.cache.get(key).transpose()?);
        }
        let found = self.resource.object(key).find(&self.client).await.map_err(|cause| self.failed(cause))?;
        Ok(found.map(|object| self.parse(object)).transpose()?)
    }

    /// Those with the control-plane labels of `cluster`, in order of name.
    pub(crate) async fn of_cluster(&self, cluster: &Key, source: Source) -> Result<Vec<Arc<V>>, ReadError> {
        let entries = if self.is_cached(source) {
            self.cache.of_cluster(cluster)
        } else {
            let call = self
                .resource
                .within(&cluster.namespace)
                .with("labelSelector", &names::control_plane_selector(&cluster.name));
            let call = if self.scope.metadata_only { call.metadata_list() } else { call };
            let list = call.send::<List<Stored>>(&self.client).await.map_err(|cause| self.failed(cause))?;
            list.into_items().into_iter().map(|object| self.parse(object)).collect()
        };
        Ok(entries.into_iter().collect::<Result<_, _>>()?)
    }
}
