//! Which values of a kubeadm config may appear in a message. This is an allowlist, so a field that is added later is
//! hidden.

const OPEN_SECTIONS: [&str; 7] =
    ["clusterConfiguration", "initConfiguration", "joinConfiguration", "diskSetup", "ntp", "format", "verbosity"];
/// The fields of a file or a user that say nothing of its content or password.
const OPEN_LEAVES: [&str; 10] =
    [".path", ".owner", ".permissions", ".encoding", ".append", ".name", ".groups", ".shell", ".sudo", ".homeDir"];
const CLOSED_WORDS: [&str; 8] =
    ["secret", "token", "passw", "credential", "extraenvs", "discovery", "-key]", "auth-header"];

/// Whether the value at `path` is known to hold no secret. `path` is relative to `kubeadmConfigSpec`, as in
/// `clusterConfiguration.apiServer.extraArgs[v]`.
pub fn may_show(path: &str) -> bool {
    let section = path.split(['.', '[']).next().unwrap_or_default();
    if matches!(section, "files" | "users") {
        return OPEN_LEAVES.iter().any(|leaf| path.ends_with(leaf));
    }
    let path = path.to_lowercase();
    OPEN_SECTIONS.contains(&section) && !CLOSED_WORDS.iter().any(|word| path.contains(word))
}

/// Whether the text is a URL that may carry a login, which is secret in whatever field it stands.
pub fn has_login(text: &str) -> bool {
    text.contains("://") && text.contains('@')
}
