//! How a changed value of a kubeadm config is shown.

use quorate_api::secrecy::{has_login, may_show};
use quorate_api::text;
use serde_json::Value;

/// The old and the new value, for people.
pub(super) fn render(path: &str, old: &Value, new: &Value) -> (String, String) {
    let one = |value: &Value, hidden: &str| match value {
        Value::Null => "(unset)".to_owned(),
        Value::Array(items) if items.is_empty() => "[]".to_owned(),
        Value::Array(_) | Value::Object(_) => hidden.to_owned(),
        Value::String(text) if has_login(text) => hidden.to_owned(),
        _ if may_show(path) => text::printable(&value.to_string(), 120),
        _ => hidden.to_owned(),
    };
    (one(old, "(hidden)"), one(new, if old.is_null() { "(hidden)" } else { "(changed)" }))
}
