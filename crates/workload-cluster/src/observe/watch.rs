//! Watches that only wake the reconciler. No decision rests on them, so one that has gone deaf costs time alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use quorate_transport::List;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::wire::{self, Watched};
use super::{OnChange, events};

pub(super) struct Watches {
    client: kube::Client,
    on_change: OnChange,
    retry_now: Arc<Notify>,
    /// The Nodes and etcd members of the last look.
    present: BTreeSet<String>,
    tasks: Vec<AbortOnDropHandle<()>>,
}

impl Watches {
    pub(super) fn start(client: kube::Client, on_change: OnChange) -> Watches {
        let mut watches =
            Watches { client, on_change, retry_now: Arc::default(), present: BTreeSet::new(), tasks: Vec::new() };
        watches.restart();
        watches
    }

    /// Tells the watches that a look has succeeded, and what it found.
    pub(super) fn cluster_answers(&mut self, present: BTreeSet<String>) {
        // The API server that we watch through may have left with a member or a Node, and would just fall silent.
        if !self.present.is_subset(&present) {
            self.restart();
        }
        self.present = present;
        self.retry_now.notify_waiters();
    }

    fn restart(&mut self) {
        self.tasks = vec![self.spawn::<wire::Node>(), self.spawn::<wire::Pod>()];
    }

    fn spawn<W: Watched>(&self) -> AbortOnDropHandle<()> {
        let watch = Watch::<W> { client: self.client.clone(), on_change: self.on_change.clone(), known: None };
        AbortOnDropHandle::new(tokio::spawn(watch.run(self.retry_now.clone())))
    }
}

struct Watch<W: Watched> {
    client: kube::Client,
    on_change: OnChange,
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
                (self.on_change)();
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
        match view {
            Some(view) => known.insert(name.to_owned(), view),
            None => known.remove(name),
        };
        (self.on_change)();
    }
}
