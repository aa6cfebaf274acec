//! Watches that only wake the reconciler. No decision rests on them, so one that has gone deaf costs time alone.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use quorate_transport::CallError;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::api::Api;
use super::watcher::{self, Collection, Event};
use super::wire::{self, Watched};
use super::{LastLook, etcd, limits};
use crate::observation::{Probe, Seen};

/// From its pod's first sign of life until a member is likely to answer.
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
    last_look: Arc<LastLook>,
    retry_now: Arc<Notify>,
    /// The Nodes and etcd members of the last look that succeeded.
    present: BTreeSet<String>,
    tasks: Vec<AbortOnDropHandle<()>>,
}

impl Watches {
    pub(super) fn new(api: Api, etcd: Option<Arc<etcd::Members>>, last_look: Arc<LastLook>) -> Watches {
        Watches { api, etcd, last_look, retry_now: Arc::default(), present: BTreeSet::new(), tasks: Vec::new() }
    }

    /// Watches for what differs from a look, which is `None` if it failed.
    pub(super) fn follow_up(&mut self, seen: Option<&Seen>) {
        // A watch ends only by a panic.
        let mut must_start = self.tasks.is_empty() || self.tasks.iter().any(AbortOnDropHandle::is_finished);
        if let Some(seen) = seen {
            let members = seen.probes.values().filter_map(Probe::members).flatten();
            let present = members.map(|member| member.id.to_string()).chain(seen.nodes.keys().cloned()).collect();
            // The API server that we watch through may have left with a member or a Node, and would just fall silent.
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
            greeting: None,
            last_look: self.last_look.clone(),
            known,
        };
        AbortOnDropHandle::new(tokio::spawn(watch.run::<W>(self.retry_now.clone())))
    }
}

struct Watch {
    api: Api,
    etcd: Option<Arc<etcd::Members>>,
    greeting: Option<AbortOnDropHandle<()>>,
    last_look: Arc<LastLook>,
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
            self.last_look.outdate();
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
        let is_unseen = !self.last_look.changed(name) && is_new;
        if let Some((node, etcd)) = name.strip_prefix("etcd-").filter(|_| is_unseen).zip(self.etcd.clone()) {
            let node = node.to_owned();
            self.greeting = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                sleep(MEMBER_START).await;
                Box::pin(etcd.get_acquainted(&node)).await;
            })));
        }
    }
}
