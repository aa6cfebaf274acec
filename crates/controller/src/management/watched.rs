//! One kind: its watch, its cache, and the live reads that bypass them.

use std::sync::Arc;
use std::time::Instant;

use futures::StreamExt;
use kube::api::Api;
use kube_runtime::{WatchStreamExt, watcher};
use quorate_api::meta::Meta;
use quorate_api::{names, text};
use quorate_transport::{CallError, List};
use tokio::sync::watch;

use super::cache::{self, Cache, Entry, Malformed, View};
use super::resource::{Key, Resource};
use super::stored::{Delivered, Stored};

/// Below the idle limit of common load balancers, which drop a quiet connection without a word.
pub(crate) const WATCH_SECONDS: u32 = 200;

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

    pub(crate) fn passing_over(self, is_minor: fn(&V, &V) -> bool) -> Self {
        Watched { is_minor, ..self }
    }

    pub(crate) fn contains(&self, key: &Key) -> bool {
        self.cache.get(key).is_some()
    }

    pub(crate) async fn synced(&self) {
        let _ = self.synced.subscribe().wait_for(|synced| *synced).await;
    }

    /// Keeps the cache current, through any outage, until it is dropped.
    pub(crate) async fn watch(&self) {
        if self.scope.metadata_only {
            self.follow::<true>().await;
        } else {
            self.follow::<false>().await;
        }
    }

    async fn follow<const METADATA_ONLY: bool>(&self) {
        let api: Api<Delivered<METADATA_ONLY>> = match &self.scope.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &self.resource.0),
            None => Api::all_with(self.client.clone(), &self.resource.0),
        };
        let config = watcher::Config { label_selector: self.scope.selector.clone(), ..watcher::Config::default() };
        let mut events = std::pin::pin!(watcher(api, config.timeout(WATCH_SECONDS).page_size(100)).default_backoff());
        let parse = |object: Delivered<METADATA_ONLY>| Some(self.parse(object.stored)).filter(|it| self.keeps(it));
        let mut listed = Vec::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Init) => listed.clear(),
                Ok(watcher::Event::InitApply(object)) => listed.extend(parse(object)),
                Ok(watcher::Event::InitDone) => self.replace(&std::mem::take(&mut listed)),
                Ok(watcher::Event::Apply(object)) => {
                    if let Some(entry) = parse(object) {
                        self.report(self.cache.apply(entry.clone()).as_ref(), &entry);
                    }
                }
                Ok(watcher::Event::Delete(object)) => {
                    if let Some(entry) = parse(object) {
                        self.cache.remove(cache::metadata(&entry));
                        (self.on_change)(cache::metadata(&entry));
                    }
                }
                Err(error) => {
                    tracing::warn!("The watch of {} failed: {}", self.resource.0.plural, text::root_cause(&error))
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
        let matters = match (old, new) {
            (Some(Ok(old)), Ok(new)) if self.scope.names.is_some() => old.metadata() != new.metadata(),
            (Some(Ok(old)), Ok(new)) => !(self.is_minor)(old, new) && new.differs_from(old),
            _ => true,
        };
        if matters {
            let (old, new) = (old.map(cache::metadata), cache::metadata(new));
            // It may have belonged to another control plane.
            let former = old.filter(|old| (&old.labels, &old.owner_references) != (&new.labels, &new.owner_references));
            former.into_iter().chain([new]).for_each(&self.on_change);
        }
    }

    /// Takes in the reply to a write, so that the next pass does not repeat it. Its event then wakes nobody.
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

    fn is_cached(&self, source: Source) -> bool {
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
