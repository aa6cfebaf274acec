//! kube-runtime's watcher, with a deadline on every wait and a short pause after a failure.
//!
//! A middlebox that has lost a connection may go on acknowledging its packets, so TCP cannot tell a dead watch from a
//! quiet one. The only proof of life is that the API server ends each watch when we asked it to.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use kube::api::Api;
use kube::core::Status;
use kube_runtime::watcher::{self, Event};
use quorate_api::text;
use tokio::time::{Instant, sleep, timeout};

use super::resource::Resource;
use super::stored::{Delivered, Stored};

/// kube-runtime gives up a watch that has been silent for 5 s more than this, and resumes from the last resource
/// version. The API server sends a bookmark just before the end, so renewing a watch costs one request and no list.
const WATCH_SECONDS: u32 = 15;
/// For one page of a list, which kube-runtime would await for ever.
const PAGE_DEADLINE: Duration = Duration::from_secs(30);
const PAGE_SIZE: u32 = 100;
/// Once a page has missed its deadline, in case the link is slow and not dead.
const SMALL_PAGE_SIZE: u32 = 20;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// Failures that are further apart than this are separate outages.
const QUIET: Duration = Duration::from_mins(1);

type Stream = BoxStream<'static, watcher::Result<Event<Stored>>>;

/// The events of one kind in the management cluster. Failures are logged and retried, and not passed on.
pub(crate) struct Events {
    client: kube::Client,
    resource: Resource,
    namespace: Option<String>,
    config: watcher::Config,
    metadata_only: bool,
    /// `None` until it is needed, and again after a list has been given up.
    stream: Option<Stream>,
    is_listing: bool,
    pauses: Pauses,
    last_cause: String,
}

impl Events {
    /// Watches every namespace if none is given.
    pub(crate) fn new(
        client: &kube::Client,
        resource: &Resource,
        namespace: Option<&str>,
        selection: watcher::Config,
        longest_pause: Duration,
    ) -> Events {
        Events {
            client: client.clone(),
            resource: resource.clone(),
            namespace: namespace.map(str::to_owned),
            config: selection.timeout(WATCH_SECONDS).page_size(PAGE_SIZE),
            metadata_only: false,
            stream: None,
            is_listing: false,
            pauses: Pauses { longest: longest_pause, latest: None },
            last_cause: String::new(),
        }
    }

    pub(crate) fn metadata_only(self) -> Events {
        Events { metadata_only: true, ..self }
    }

    /// `None` only if the watcher has ended, which it is not meant to.
    pub(crate) async fn next(&mut self) -> Option<Event<Stored>> {
        loop {
            if self.stream.is_none() {
                self.stream = Some(if self.metadata_only { self.open::<true>() } else { self.open::<false>() });
            }
            let next = self.stream.as_mut()?.next();
            let outcome = if self.is_listing { timeout(PAGE_DEADLINE, next).await } else { Ok(next.await) };
            let pause = match outcome {
                Ok(None) => return None,
                Ok(Some(Ok(event))) => {
                    self.is_listing = matches!(event, Event::Init | Event::InitApply(_));
                    return Some(event);
                }
                Ok(Some(Err(error))) => self.failed(text::root_cause(&error), refusal(&error)),
                Err(_) => {
                    (self.stream, self.config.page_size) = (None, Some(SMALL_PAGE_SIZE));
                    self.failed("the API server did not answer in time".to_owned(), None)
                }
            };
            sleep(pause).await;
        }
    }

    fn open<const METADATA_ONLY: bool>(&self) -> Stream {
        let api: Api<Delivered<METADATA_ONLY>> = match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &self.resource.0),
            None => Api::all_with(self.client.clone(), &self.resource.0),
        };
        let events = watcher::watcher(api, self.config.clone()).map_ok(|event| match event {
            Event::Init => Event::Init,
            Event::InitApply(object) => Event::InitApply(object.stored),
            Event::InitDone => Event::InitDone,
            Event::Apply(object) => Event::Apply(object.stored),
            Event::Delete(object) => Event::Delete(object.stored),
        });
        events.boxed()
    }

    /// Logs a failure unless it repeats the last, and returns how long to pause.
    fn failed(&mut self, cause: String, refusal: Option<&Status>) -> Duration {
        if self.pauses.recent().is_none() || cause != self.last_cause {
            tracing::warn!("The watch of {} failed: {cause}", self.resource.0.plural);
        }
        self.last_cause = cause;
        self.pauses.after(refusal)
    }
}

fn refusal(error: &watcher::Error) -> Option<&Status> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => Some(status),
        _ => None,
    }
}

/// The pauses between the attempts of one watch.
struct Pauses {
    longest: Duration,
    /// When the latest failure was, and how many there have been in this outage.
    latest: Option<(Instant, u32)>,
}

impl Pauses {
    fn recent(&self) -> Option<u32> {
        self.latest.filter(|(at, _)| at.elapsed() < QUIET).map(|(_, failures)| failures)
    }

    fn after(&mut self, refusal: Option<&Status>) -> Duration {
        let earlier = self.recent().unwrap_or(0);
        self.latest = Some((Instant::now(), earlier.saturating_add(1)));
        // A missing permission or kind lasts until a person fixes it, so retrying soon is pointless.
        let needs_a_person = refusal.is_some_and(|status| matches!(status.code, 403 | 404));
        let longest = if needs_a_person { self.longest * 8 } else { self.longest };
        let backoff = (FIRST_PAUSE * 2_u32.pow(earlier.min(8))).min(longest);
        // kube drops the header Retry-After, and only some refusals repeat it in their body. It is never below 1 s.
        let asked_for = refusal
            .filter(|status| status.code == 429)
            .map_or(0, |status| status.details.as_ref().map_or(0, |details| details.retry_after_seconds).clamp(1, 30));
        // Jitter, so that watches that were throttled together do not retry together.
        let percent = 50 + u32::try_from(RandomState::new().hash_one(()) % 51).unwrap_or(0);
        Duration::from_secs(asked_for.into()) + backoff * percent / 100
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pauses_stay_short_unless_the_api_server_asks_for_more_or_a_person_is_needed() {
        for (refusal, first, settled) in [
            (json!(null), 250..=500, 2_000..=4_000),
            (json!({"code": 500}), 250..=500, 2_000..=4_000),
            (json!({"code": 403}), 250..=500, 16_000..=32_000),
            (json!({"code": 429}), 1_250..=1_500, 3_000..=5_000),
            (json!({"code": 429, "details": {"retryAfterSeconds": 8}}), 8_250..=8_500, 10_000..=12_000),
        ] {
            let status: Option<Status> = serde_json::from_value(refusal.clone()).unwrap();
            let mut pauses = Pauses { longest: Duration::from_secs(4), latest: None };
            let mut next = || pauses.after(status.as_ref()).as_millis();
            let all: Vec<_> = (0..40).map(|_| next()).collect();
            assert!(first.contains(&all[0]) && settled.contains(&all[39]), "{refusal}: {all:?}");
            tokio::time::advance(QUIET).await;
            assert!(first.contains(&next()), "{refusal}");
        }
    }
}
