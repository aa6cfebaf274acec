//! Watches that only wake the reconciler. No decision rests on them, so one that has gone deaf costs time alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::AsyncBufReadExt;
use quorate_transport::{CallError, List};
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::OnChange;
use super::wire::{self, Watched};

/// Below the idle limit of common load balancers, which drop a quiet connection without a word.
const WATCH_SECONDS: u64 = 200;
const LARGEST_EVENT: usize = 4 << 20;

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

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
enum Event<W> {
    Added(W),
    Modified(W),
    Deleted(W),
    Bookmark(serde::de::IgnoredAny),
    Error(serde::de::IgnoredAny),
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
                let _ = timeout(Duration::from_secs(WATCH_SECONDS + 10), self.follow(&version)).await;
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

    /// Returns when the watch ends, for whatever reason.
    async fn follow(&mut self, version: &str) -> Result<(), CallError> {
        let call = W::list().with("watch", "true").with("resourceVersion", version);
        let request = call.with("timeoutSeconds", &WATCH_SECONDS.to_string()).into_request()?;
        let mut stream = std::pin::pin!(self.client.request_stream(request).await?);
        let mut pending = Vec::new();
        while pending.len() < LARGEST_EVENT {
            let Ok(chunk @ [_, ..]) = stream.fill_buf().await else { break };
            let length = chunk.len();
            pending.extend_from_slice(chunk);
            stream.consume_unpin(length);
            for event in take_events::<W>(&mut pending)? {
                match event {
                    Event::Added(object) | Event::Modified(object) => {
                        self.note(object.name(), object.is_selected().then(|| object.view()));
                    }
                    Event::Deleted(object) => self.note(object.name(), None),
                    Event::Bookmark(_) => {}
                    Event::Error(_) => return Ok(()),
                }
            }
        }
        Ok(())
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

/// Takes the whole events off the front of `pending`. They are JSON values, not always one to a line.
fn take_events<W: Watched>(pending: &mut Vec<u8>) -> Result<Vec<Event<W>>, CallError> {
    let mut values = serde_json::Deserializer::from_slice(pending).into_iter();
    let mut events = Vec::new();
    for value in values.by_ref() {
        match value {
            Ok(event) => events.push(event),
            Err(error) if error.is_eof() => break,
            Err(error) => return Err(CallError::Unreadable(error.to_string())),
        }
    }
    let used = values.byte_offset();
    pending.drain(..used);
    Ok(events)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_found_wherever_the_stream_is_cut() {
        let stream = b"{\"type\":\"ADDED\",\n \"object\": {\"metadata\":\n{\"name\":\"a\"}}}\n\
                       {\"type\":\"DELETED\",\"object\":{\"metadata\":{\"name\":\"b\"}}}\n";
        for cut in 0..stream.len() {
            let mut pending = stream[..cut].to_vec();
            let mut events = take_events::<wire::Node>(&mut pending).unwrap();
            pending.extend_from_slice(&stream[cut..]);
            events.extend(take_events(&mut pending).unwrap());
            assert!(
                matches!(&events[..], [Event::Added(a), Event::Deleted(b)] if a.name() == "a" && b.name() == "b"),
                "{cut}"
            );
        }
    }
}
