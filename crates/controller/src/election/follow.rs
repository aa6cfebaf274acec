//! The election's watches.

use std::time::Duration;

use futures::StreamExt;
use kube::api::{Api, DynamicObject};
use kube_runtime::watcher::{self, Event};
use quorate_api::text;

use crate::management::{Resource, WATCH_SECONDS};

/// With no back-off: a hand-off is most needed just after the API server was away.
const RETRY: Duration = Duration::from_millis(500);

/// Calls `on_change` with each object that appears or changes, and with `None` when one goes or a list is empty.
/// It returns only if the watch has died.
pub(super) async fn follow(
    client: &kube::Client,
    resource: Resource,
    namespace: &str,
    selection: watcher::Config,
    mut on_change: impl FnMut(Option<DynamicObject>),
) {
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource.0);
    let mut events = std::pin::pin!(watcher::watcher(api, selection.timeout(WATCH_SECONDS)));
    let (mut listed, mut was_failing) = (None, false);
    while let Some(event) = events.next().await {
        let is_failing = event.is_err();
        match event {
            Ok(Event::Init) => {
                listed = None;
                continue;
            }
            Ok(Event::InitApply(object)) => listed = Some(object),
            Ok(Event::InitDone) => on_change(listed.take()),
            Ok(Event::Apply(object)) => on_change(Some(object)),
            Ok(Event::Delete(_)) => on_change(None),
            Err(error) => {
                if !was_failing {
                    tracing::warn!("The watch of {} failed: {}", resource.0.plural, text::root_cause(&error));
                }
                tokio::time::sleep(RETRY).await;
            }
        }
        was_failing = is_failing;
    }
}
