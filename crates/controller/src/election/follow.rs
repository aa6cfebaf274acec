//! The election's watches.

use std::time::Duration;

use kube_runtime::watcher::{self, Event};

use crate::management::{Events, Resource, Stored};

/// The backoff is short, because a change of leader is most likely just after an outage of the API server.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Calls `on_change` with each object that appears or changes, and with `None` when one goes or a list is empty.
/// It returns only if the watch has died.
pub(super) async fn follow(
    client: &kube::Client,
    resource: Resource,
    namespace: &str,
    selection: watcher::Config,
    mut on_change: impl FnMut(Option<Stored>),
) {
    let mut events = Events::new(client, &resource, Some(namespace), selection, LONGEST_PAUSE);
    let mut listed = None;
    while let Some(event) = events.next().await {
        match event {
            Event::Init => listed = None,
            Event::InitApply(object) => listed = Some(object),
            Event::InitDone => on_change(listed.take()),
            Event::Apply(object) => on_change(Some(object)),
            Event::Delete(_) => on_change(None),
        }
    }
}
