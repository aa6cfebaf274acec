//! Watches that wake the reconciler when a control-plane Node or static pod changes. No step is based on what they
//! report, so a watch that silently stops only causes a delay.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use quorate_transport::CallError;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::watcher::{self, Collection, Event};
use super::wire::{self, Watched};
use crate::client::api::Api;
use crate::client::cache::ObservationCache;
use crate::client::{etcd, limits};
use crate::observation::{Probe, Seen};

/// How long after its pod appears a member is likely to answer.
const MEMBER_START: Duration = Duration::from_secs(1);
/// Below the idle limit of common load balancers, which drop a quiet connection without a word.
const WATCH_SECONDS: u32 = 200;

/// By name, a hash of what matters of each object. That is enough to tell a change.
type Known = BTreeMap<String, u64>;

fn hash_of(view: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    view.hash(&mut hasher);
    hasher.finish()
}

fn known<'a, V: Hash + 'a>(views: impl Iterator<Item = (&'a String, &'a V)>) -> Known {
    views.map(|(name, view)| (name.clone(), hash_of(view))).collect()
}

pub(super) struct Watches {
    api: Api,
    etcd: Option<Arc<etcd::Members>>,
    cache: Arc<ObservationCache>,
    retry_now: Arc<Notify>,
    /// The Nodes and etcd members of the last successful observation.
    present: BTreeSet<String>,
    tasks: Vec<AbortOnDropHandle<()>>,
}

impl Watches {
    pub(super) fn new(api: Api, etcd: Option<Arc<etcd::Members>>, cache: Arc<ObservationCache>) -> Watches {
        Watches { api, etcd, cache, retry_now: Arc::default(), present: BTreeSet::new(), tasks: Vec::new() }
    }

    /// Starts or restarts the watches if needed, to report changes relative to `seen`. That is `None` if the
    /// observation failed.
    pub(super) fn follow_up(&mut self, seen: Option<&Seen>) {
        // A watch ends only by a panic.
        let mut must_start = self.tasks.is_empty() || self.tasks.iter().any(AbortOnDropHandle::is_finished);
        if let Some(seen) = seen {
            let members = seen.probes.values().filter_map(Probe::members).flatten();
            let present = members.map(|member| member.id.to_string()).chain(seen.nodes.keys().cloned()).collect();
            // If a member or a Node has gone, its API server may be the one that serves our watches. They would then
            // stop without an error, so restart them.
            must_start |= !std::mem::replace(&mut self.present, present).is_subset(&self.present);
            self.retry_now.notify_waiters();
        }
        if must_start {
            let nodes = seen.map(|seen| known(seen.nodes.iter().filter(|(_, node)| node.has_role_label)));
            let pods = seen.map(|seen| known(seen.pods.iter()));
            self.tasks = vec![self.spawn::<wire::Node>(nodes), self.spawn::<wire::Pod>(pods)];
        }
    }

    fn spawn<W: Watched>(&self, known: Option<Known>) -> AbortOnDropHandle<()> {
        let watch = Watch {
            api: self.api.clone(),
            etcd: self.etcd.clone(),
            preconnect: None,
            cache: self.cache.clone(),
            known,
        };
        AbortOnDropHandle::new(tokio::spawn(watch.run::<W>(self.retry_now.clone())))
    }
}

struct Watch {
    api: Api,
    etcd: Option<Arc<etcd::Members>>,
    preconnect: Option<AbortOnDropHandle<()>>,
    cache: Arc<ObservationCache>,
    /// `None` while the cluster does not answer.
    known: Option<Known>,
}

impl Watch {
    async fn run<W: Watched>(mut self, retry_now: Arc<Notify>) {
        let mut last_good = Instant::now();
        loop {
            let (started, mut has_listed) = (Instant::now(), false);
            if let Err(error) = self.follow::<W>(&mut has_listed).await {
                tracing::debug!("The watch of {} failed: {error}", W::PATH);
            }
            if !has_listed {
                self.replace(None);
            } else if started.elapsed() > Duration::from_secs(5) {
                last_good = Instant::now();
            }
            let pause = (last_good.elapsed() / 8).clamp(Duration::from_millis(50), Duration::from_secs(15));
            tokio::select! {
                () = sleep(pause) => {}
                () = retry_now.notified() => {}
            }
        }
    }

    /// Lists, and then follows the changes until the first error.
    async fn follow<W: Watched>(&mut self, has_listed: &mut bool) -> Result<(), CallError> {
        let collection = Collection { path: W::PATH, selector: Some(W::SELECTOR) };
        let mut events = watcher::watch::<W>(self.api.clone(), collection, WATCH_SECONDS);
        let view_of = |object: &W| object.is_selected().then(|| hash_of(&object.view()));
        let mut listed = Known::new();
        while let Some(event) = events.try_next().await? {
            match event {
                Event::Init => listed.clear(),
                Event::InitApply(object) => {
                    listed.extend(view_of(&object).map(|view| (object.name().to_owned(), view)))
                }
                Event::InitDone => {
                    *has_listed = true;
                    self.replace(Some(std::mem::take(&mut listed)));
                }
                Event::Apply(object) => self.note(object.name(), view_of(&object)),
                Event::Delete(object) => self.note(object.name(), None),
            }
            if listed.len().max(self.known.as_ref().map_or(0, Known::len)) > limits::STATIC_PODS {
                return Err(CallError::Unreadable(format!("it has more than {} objects", limits::STATIC_PODS)));
            }
        }
        Ok(())
    }

    fn replace(&mut self, current: Option<Known>) {
        if current != self.known {
            self.known = current;
            self.cache.invalidate();
        }
    }

    fn note(&mut self, name: &str, view: Option<u64>) {
        let known = self.known.get_or_insert_default();
        if known.get(name) == view.as_ref() {
            return;
        }
        let is_new = !known.contains_key(name);
        match view {
            Some(view) => known.insert(name.to_owned(), view),
            None => known.remove(name),
        };
        let is_unseen = !self.cache.changed(name) && is_new;
        if is_unseen
            && let Some(node) = name.strip_prefix("etcd-")
            && let Some(etcd) = self.etcd.clone()
        {
            let node = node.to_owned();
            self.preconnect = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                sleep(MEMBER_START).await;
                Box::pin(etcd.preconnect(&node)).await;
            })));
        }
    }
}
