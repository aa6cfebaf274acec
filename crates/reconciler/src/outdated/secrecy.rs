//! Which values of a kubeadm config may appear in a condition. What is not listed, a new field included, may not.

use quorate_api::text;
use serde_json::Value;

const OPEN_SECTIONS: [&str; 7] =
    ["clusterConfiguration", "initConfiguration", "joinConfiguration", "diskSetup", "ntp", "format", "verbosity"];
/// The fields of a file or a user that say nothing of its content or password.
const OPEN_LEAVES: [&str; 10] =
    [".path", ".owner", ".permissions", ".encoding", ".append", ".name", ".groups", ".shell", ".sudo", ".homeDir"];
const CLOSED_WORDS: [&str; 8] =
    ["secret", "token", "passw", "credential", "extraenvs", "discovery", "-key]", "auth-header"];

/// `path` is below `kubeadmConfigSpec`, as in `clusterConfiguration.apiServer.extraArgs[v]`.
pub(crate) fn may_show(path: &str) -> bool {
    let section = path.split(['.', '[']).next().unwrap_or_default();
    if matches!(section, "files" | "users") {
        return OPEN_LEAVES.iter().any(|leaf| path.ends_with(leaf));
    }
    let path = path.to_lowercase();
    OPEN_SECTIONS.contains(&section) && !CLOSED_WORDS.iter().any(|word| path.contains(word))
}

/// The old and the new value, for people.
pub(super) fn render(path: &str, old: &Value, new: &Value) -> (String, String) {
    let one = |value: &Value, hidden: &str| match value {
        Value::Null => "(unset)".to_owned(),
        Value::Array(items) if items.is_empty() => "[]".to_owned(),
        Value::Array(_) | Value::Object(_) => hidden.to_owned(),
        // A URL can carry a login.
        Value::String(text) if text.contains("://") && text.contains('@') => hidden.to_owned(),
        _ if may_show(path) => text::printable(&value.to_string(), 120),
        _ => hidden.to_owned(),
    };
    (one(old, "(hidden)"), one(new, if old.is_null() { "(hidden)" } else { "(changed)" }))
}
