//! Watches that only wake the reconciler. No decision rests on them, so one that has gone deaf costs time alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use quorate_transport::List;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::wire::{self, Watched};
use super::{LastLook, etcd, events};
use crate::observation::{Probe, Seen};

/// From its pod's first sign of life until a member is likely to answer.
const MEMBER_START: Duration = Duration::from_secs(1);

pub(super) struct Watches {
    client: kube::Client,
    etcd: Option<Arc<etcd::Members>>,
    last_look: Arc<LastLook>,
    retry_now: Arc<Notify>,
    /// The Nodes and etcd members of the last look that succeeded.
    present: BTreeSet<String>,
    tasks: Vec<AbortOnDropHandle<()>>,
}

impl Watches {
    pub(super) fn new(client: kube::Client, etcd: Option<Arc<etcd::Members>>, last_look: Arc<LastLook>) -> Watches {
        Watches { client, etcd, last_look, retry_now: Arc::default(), present: BTreeSet::new(), tasks: Vec::new() }
    }

    /// Watches for what differs from a look, which is `None` if it failed.
    pub(super) fn follow_up(&mut self, seen: Option<&Seen>) {
        let mut must_start = self.tasks.is_empty();
        if let Some(seen) = seen {
            let members = seen.probes.values().filter_map(Probe::members).flatten();
            let present = members.map(|member| member.id.to_string()).chain(seen.nodes.keys().cloned()).collect();
            // The API server that we watch through may have left with a member or a Node, and would just fall silent.
            must_start |= !std::mem::replace(&mut self.present, present).is_subset(&self.present);
            self.retry_now.notify_waiters();
        }
        if must_start {
            let labelled = |seen: &Seen| seen.nodes.clone().into_iter().filter(|(_, it)| it.has_role_label).collect();
            let nodes = seen.map(labelled);
            self.tasks = vec![self.spawn::<wire::Node>(nodes), self.spawn::<wire::Pod>(seen.map(|it| it.pods.clone()))];
        }
    }

    fn spawn<W: Watched>(&self, known: Option<BTreeMap<String, W::View>>) -> AbortOnDropHandle<()> {
        let watch = Watch::<W> {
            client: self.client.clone(),
            etcd: self.etcd.clone(),
            greeting: None,
            last_look: self.last_look.clone(),
            known,
        };
        AbortOnDropHandle::new(tokio::spawn(watch.run(self.retry_now.clone())))
    }
}

struct Watch<W: Watched> {
    client: kube::Client,
    etcd: Option<Arc<etcd::Members>>,
    greeting: Option<AbortOnDropHandle<()>>,
    last_look: Arc<LastLook>,
    /// `None` while the cluster does not answer.
    known: Option<BTreeMap<String, W::View>>,
}

impl<W: Watched> Watch<W> {
    async fn run(mut self, retry_now: Arc<Notify>) {
        let mut last_good = Instant::now();
        loop {
            let started = Instant::now();
            let listed = W::list().within(Duration::from_secs(5)).send::<List<W>>(&self.client).await;
            let version = listed.as_ref().ok().map(|list| list.resource_version().to_owned());
            let current = listed.ok().map(wire::views);
            if current != self.known {
                self.known = current;
                self.last_look.outdate();
            }
            if let Some(version) = version {
                let client = self.client.clone();
                let note = |object: W, exists| {
                    self.note(object.name(), (exists && object.is_selected()).then(|| object.view()))
                };
                let _ = events::follow(&client, W::list(), &version, note).await;
                if started.elapsed() > Duration::from_secs(5) {
                    last_good = Instant::now();
                }
            }
            let pause = (last_good.elapsed() / 8).clamp(Duration::from_millis(50), Duration::from_secs(15));
            tokio::select! {
                () = sleep(pause) => {}
                () = retry_now.notified() => {}
            }
        }
    }

    fn note(&mut self, name: &str, view: Option<W::View>) {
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
