//! The events of one watch request.

use std::time::Duration;

use futures::AsyncBufReadExt;
use quorate_transport::{Call, CallError};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::timeout;

/// Below the idle limit of common load balancers, which drop a quiet connection without a word.
const WATCH_SECONDS: u64 = 200;
const LARGEST_EVENT: usize = 4 << 20;

#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
enum Event<W> {
    Added(W),
    Modified(W),
    Deleted(W),
    Bookmark(IgnoredAny),
    Error(IgnoredAny),
}

/// Calls `on_event` with each object that changes after `version`, and whether it still exists. It is `Ok` if the
/// server ended the watch.
pub(super) async fn follow<W: DeserializeOwned>(
    client: &kube::Client,
    list: Call,
    version: &str,
    mut on_event: impl FnMut(W, bool),
) -> Result<(), CallError> {
    let call =
        list.with("watch", "true").with("resourceVersion", version).with("timeoutSeconds", &WATCH_SECONDS.to_string());
    let following = async {
        let mut stream = std::pin::pin!(client.request_stream(call.into_request()?).await?);
        let mut pending = Vec::new();
        while pending.len() < LARGEST_EVENT {
            let chunk = stream.fill_buf().await.map_err(|_| CallError::Unreachable("a watch broke off".to_owned()))?;
            let length = chunk.len();
            if length == 0 {
                return Ok(());
            }
            pending.extend_from_slice(chunk);
            stream.consume_unpin(length);
            for event in take_events::<W>(&mut pending)? {
                match event {
                    Event::Added(object) | Event::Modified(object) => on_event(object, true),
                    Event::Deleted(object) => on_event(object, false),
                    Event::Bookmark(_) => {}
                    Event::Error(_) => return Ok(()),
                }
            }
        }
        Err(CallError::Unreadable("an event is too large".to_owned()))
    };
    timeout(Duration::from_secs(WATCH_SECONDS + 10), following).await.map_err(|_| CallError::TimedOut)?
}

/// Takes the whole events off the front of `pending`. They are JSON values, not always one to a line.
fn take_events<W: DeserializeOwned>(pending: &mut Vec<u8>) -> Result<Vec<Event<W>>, CallError> {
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
    use crate::observe::wire::{self, Watched};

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
