//! kube-runtime's watcher, made safe to point at a workload cluster.
//!
//! The watcher lists once and then resumes from the last resource version. But kube's client, which it sends its
//! requests through, has no deadline for a list and no limit on a reply, and expects one event to a line. So the watcher
//! gets a client that forwards each request through [`Api`], and hands back only the fields that we keep.

use std::convert::Infallible;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::{Request, Response};
use http_body_util::StreamBody;
use hyper::body::Frame;
use kube::core::{Resource, WatchEvent};
use kube_runtime::watcher;
pub(super) use kube_runtime::watcher::Event;
use quorate_api::text;
use quorate_transport::{Call, CallError, List, Reply};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::client::api::Api;
use crate::client::limits;

/// A page that is too large is asked for again at a quarter of the size, and so are those after it.
const FIRST_PAGE_SIZE: usize = 250;
/// The limit for starting a watch. No events arrive meanwhile, and kube-runtime would retry for ever without reporting
/// it.
const START_TIMEOUT: Duration = Duration::from_secs(20);
/// A watch that ends sooner has failed. Resuming it would be a busy loop.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// How late a server may be in ending a watch. After 5 s the watcher would resume it without telling us.
const LATENESS: Duration = Duration::from_secs(4);

/// What to watch.
#[derive(Clone, Copy)]
pub(super) struct Collection {
    pub(super) path: &'static str,
    /// With no selector there may be very many objects, so they are listed a page at a time.
    pub(super) selector: Option<&'static str>,
}

pub(super) trait Item:
    Resource<DynamicType = &'static str> + Clone + Debug + DeserializeOwned + Serialize + Send + 'static
{
}

impl<T> Item for T where
    T: Resource<DynamicType = &'static str> + Clone + Debug + DeserializeOwned + Serialize + Send + 'static
{
}

/// The objects, and then their changes. Each watch request lasts `seconds`, so a connection that has died without a word
/// is an error by then. After an error, changes may have been missed: the caller drops the stream and starts again.
pub(super) fn watch<T: Item>(
    api: Api,
    collection: Collection,
    seconds: u32,
) -> BoxStream<'static, Result<Event<T>, CallError>> {
    let forwarder = Arc::new(Forwarder {
        api,
        collection,
        seconds,
        pages: AtomicUsize::new(0),
        page_size: AtomicUsize::new(FIRST_PAGE_SIZE),
    });
    let service = tower::service_fn(move |request: Request<kube::client::Body>| {
        let (forwarder, call) = (forwarder.clone(), Call::to(request.uri().to_string()));
        async move {
            let pieces = forwarder.forward::<T>(call).await?;
            let frames = pieces.map(|piece| Ok::<_, Infallible>(Frame::data(Bytes::from(piece))));
            Ok::<_, CallError>(Response::new(StreamBody::new(frames)))
        }
    });
    let objects = kube::Api::<T>::all_with(kube::Client::new(service, ""), &collection.path);
    let config = watcher::Config {
        label_selector: collection.selector.map(str::to_owned),
        timeout: Some(seconds),
        page_size: None,
        ..watcher::Config::default()
    };
    watcher(objects, config).map_err(cause_of).boxed()
}

fn cause_of(error: watcher::Error) -> CallError {
    match error {
        watcher::Error::WatchError(status) => CallError::Refused(status),
        watcher::Error::NoResourceVersion => CallError::Unreadable("an object has no resource version".to_owned()),
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => match error {
            kube::Error::Service(ours) => {
                ours.downcast().map_or_else(|other| CallError::Unreachable(text::root_cause(&*other)), |ours| *ours)
            }
            other => other.into(),
        },
    }
}

struct Forwarder {
    api: Api,
    collection: Collection,
    seconds: u32,
    pages: AtomicUsize,
    page_size: AtomicUsize,
}

impl Forwarder {
    /// The body for the watcher, in pieces.
    async fn forward<T: Item>(&self, call: Call) -> Result<BoxStream<'static, Vec<u8>>, CallError> {
        if !call.is_watch() {
            return Ok(stream::iter([self.list::<T>(call).await?]).boxed());
        }
        let reply = timeout(START_TIMEOUT, self.start_watch(&call)).await.map_err(|_| CallError::TimedOut)??;
        let started = Instant::now();
        let deadline = started + Duration::from_secs(self.seconds.into()) + LATENESS;
        let events = Events { reply, started, deadline, pending: Vec::new(), owed_pause: Duration::ZERO };
        let lines = stream::try_unfold(events, async |mut events| {
            Ok::<_, CallError>(events.next_lines::<T>().await?.map(|lines| (lines, events)))
        });
        Ok(lines.map(|lines| lines.unwrap_or_else(|error| error_event(&error))).boxed())
    }

    async fn start_watch(&self, call: &Call) -> Result<Reply, CallError> {
        // Validation takes a quiet watch to mean that nothing fails. But an API server that has lost its etcd goes on
        // serving quiet watches from its cache, and only a consistent read shows that.
        if self.collection.selector.is_none() {
            self.api.read::<IgnoredAny>(Call::to(self.collection.path).with("limit", "1").metadata_list()).await?;
        }
        let reply = self.api.start(call).await?;
        if reply.status().is_success() { Ok(reply) } else { Err(reply.refusal().await) }
    }

    async fn list<T: Item>(&self, call: Call) -> Result<Vec<u8>, CallError> {
        let is_paged = self.collection.selector.is_none();
        let list = if is_paged { self.page::<T>(&call).await? } else { self.api.read::<List<T>>(call).await? };
        // A server that gives no version gets a watch from "any", which repeats what was listed and misses nothing.
        let version = Some(list.resource_version()).filter(|version| !version.is_empty()).unwrap_or("0");
        let next_page = if is_paged { list.next_page() } else { None };
        let metadata = json!({"resourceVersion": version, "continue": next_page});
        let items = serde_json::to_string(&list.into_items())?;
        Ok(format!(r#"{{"apiVersion":"v1","kind":"List","metadata":{metadata},"items":{items}}}"#).into_bytes())
    }

    async fn page<T: Item>(&self, call: &Call) -> Result<List<T>, CallError> {
        if self.pages.fetch_add(1, Ordering::Relaxed) >= limits::PAGES {
            return Err(CallError::Unreadable(format!("the list has more than {} pages", limits::PAGES)));
        }
        loop {
            let size = self.page_size.load(Ordering::Relaxed);
            match self.api.read(call.clone().with("limit", &size.to_string())).await {
                Err(CallError::TooLarge { .. }) if size > 1 => {
                    self.page_size.store(size.div_ceil(4), Ordering::Relaxed)
                }
                outcome => return outcome,
            }
        }
    }
}

/// An error of ours in the form of the server's own, which the watcher passes on.
fn error_event(error: &CallError) -> Vec<u8> {
    let status = json!({"status": "Failure", "code": 500, "message": error.to_string()});
    format!("{}\n", json!({"type": "ERROR", "object": status})).into_bytes()
}

/// The body of one watch request.
struct Events {
    reply: Reply,
    started: Instant,
    deadline: Instant,
    /// The start of an event whose end has not arrived.
    pending: Vec<u8>,
    /// The pause needed to keep the event rate below [`limits::WATCH_BYTES_PER_SECOND`].
    owed_pause: Duration,
}

impl Events {
    /// The events that the next chunk completes, one to a line. `None` if the watch has ended and can be resumed.
    async fn next_lines<T: Item>(&mut self) -> Result<Option<Vec<u8>>, CallError> {
        if self.owed_pause > Duration::from_millis(100) {
            sleep(std::mem::take(&mut self.owed_pause)).await;
        }
        let chunk = match timeout_at(self.deadline, self.reply.chunk()).await.map_err(|_| CallError::TimedOut)? {
            Ok(Some(chunk)) => chunk,
            _ if self.started.elapsed() < SHORTEST_WATCH => {
                return Err(CallError::Unreachable("a watch ended at once".to_owned()));
            }
            Ok(None) => return Ok(None),
            Err(error) => {
                tracing::debug!("A watch broke off, and is resumed: {error}");
                return Ok(None);
            }
        };
        self.pending.extend_from_slice(&chunk);
        if self.pending.len() > limits::WATCH_EVENT_BYTES {
            return Err(CallError::TooLarge { limit: limits::WATCH_EVENT_BYTES });
        }
        let to_parse = u32::try_from(self.pending.len()).unwrap_or(u32::MAX);
        self.owed_pause += Duration::from_secs(1) * to_parse / limits::WATCH_BYTES_PER_SECOND;
        Ok(Some(take_events::<T>(&mut self.pending)?))
    }
}

/// Takes the whole events off the front of `pending`, and writes each on a line. Some servers indent theirs.
fn take_events<T: Item>(pending: &mut Vec<u8>) -> serde_json::Result<Vec<u8>> {
    let mut events = serde_json::Deserializer::from_slice(pending).into_iter::<WatchEvent<T>>();
    let mut lines = Vec::new();
    for event in events.by_ref() {
        match event {
            Ok(event) => serde_json::to_writer(&mut lines, &event)?,
            Err(error) if error.is_eof() => break,
            Err(error) => return Err(error),
        }
        lines.push(b'\n');
    }
    let used = events.byte_offset();
    pending.drain(..used);
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observe::wire;

    #[test]
    fn events_are_found_wherever_the_stream_is_cut() {
        let stream = b"{\"type\":\"ADDED\",\n \"object\": {\"metadata\":\n{\"name\":\"a\"}}}\n\
                       {\"type\":\"DELETED\",\"object\":{\"metadata\":{\"name\":\"b\"}}}\n";
        for cut in 0..stream.len() {
            let mut pending = stream[..cut].to_vec();
            let mut lines = take_events::<wire::Node>(&mut pending).unwrap();
            pending.extend_from_slice(&stream[cut..]);
            lines.extend(take_events::<wire::Node>(&mut pending).unwrap());
            let events: Vec<WatchEvent<wire::Node>> =
                String::from_utf8(lines).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            assert!(
                matches!(&events[..], [WatchEvent::Added(a), WatchEvent::Deleted(b)] if a.name() == "a" && b.name() == "b"),
                "{cut}"
            );
        }
    }

    #[test]
    fn an_error_of_ours_reaches_the_watcher_as_an_error_event() {
        let event: WatchEvent<wire::Node> = serde_json::from_slice(&error_event(&CallError::TimedOut)).unwrap();
        assert!(matches!(event, WatchEvent::Error(status) if status.message == CallError::TimedOut.to_string()));
    }
}
