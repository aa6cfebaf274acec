//! Reads kube-proxy and CoreDNS.

use quorate_api::addons::{Addon, AddonState};
use serde_json::Value;

use crate::client::api::Api;
use crate::client::limits;
use crate::client::objects::addon_location;

pub(super) async fn read(api: &Api, addon: Addon) -> (Addon, AddonState) {
    let (call, content) = addon_location(addon);
    let state = match api.read::<Value>(call.reply_at_most(limits::ADDON_BYTES)).await {
        Ok(mut object) => AddonState::Found {
            resource_version: object
                .pointer("/metadata/resourceVersion")
                .and_then(Value::as_str)
                .unwrap_or_default()
                .to_owned(),
            content: object.pointer_mut(content).map(Value::take).unwrap_or_default(),
        },
        Err(error) if error.code() == Some(404) => AddonState::Absent,
        Err(error) => AddonState::Unread(error.to_string()),
    };
    (addon, state)
}
