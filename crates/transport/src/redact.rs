//! Takes secret values out of an API server's refusal of a write.
//!
//! An admission policy writes its own message, and can quote any part of the object, in any form. Refusals go into
//! status, Events and the log. We cannot know the form, but we know the object, so we look for its values.

use std::collections::HashSet;
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::core::Status;
use quorate_api::secrecy::{has_login, may_show};
use serde_json::Value;

const HIDDEN: &str = "(hidden)";
/// A message that shares this many bytes in a row with a secret value is taken to quote it.
const RUN: usize = 8;
/// A shorter text counts only as a whole word, and not at all below this length.
const SHORTEST: usize = 3;
/// What the API server puts between the name of a webhook or a policy and that one's own message.
const DENIALS: [&str; 2] = [" denied the request: ", " denied request: "];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The values of some objects that may not be shown.
#[derive(Default)]
pub(crate) struct Secrets(Vec<String>);

/// The kind of an object, which decides the fields that may be shown beyond its type, metadata and status.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A KubeadmConfig, whose spec is judged by [`may_show`].
    Bootstrap,
    /// A Machine, a Cluster or a control plane: all but a `kubeadmConfigSpec` and a topology's variables.
    ClusterApi,
    /// A Secret, an InfraMachine, a ConfigMap, or anything else: none.
    Other,
}

impl Kind {
    fn at(url_path: &str) -> Kind {
        match url_path.split('/').nth(2) {
            Some("bootstrap.cluster.x-k8s.io") => Kind::Bootstrap,
            Some("cluster.x-k8s.io" | "controlplane.cluster.x-k8s.io") => Kind::ClusterApi,
            _ => Kind::Other,
        }
    }

    /// `field` is written as `.spec.files[0].content`.
    fn is_open(self, field: &str) -> bool {
        if let Some((_, key)) = field.split_once(".metadata.annotations.") {
            // KCP keeps a copy of the cluster's configuration, with its flags, in an annotation of each Machine.
            return key.contains("cluster.x-k8s.io/") && !key.ends_with("/kubeadm-cluster-configuration");
        }
        if matches!(field, ".apiVersion" | ".kind" | ".type")
            || field.starts_with(".metadata.")
            || field.starts_with(".status.")
        {
            return true;
        }
        match self {
            Kind::Bootstrap => field.strip_prefix(".spec.").is_some_and(may_show),
            Kind::ClusterApi => match field.split_once(".kubeadmConfigSpec.") {
                Some((_, below)) => may_show(below),
                None => field.starts_with(".spec.") && !field.contains(".variables"),
            },
            Kind::Other => false,
        }
    }
}

impl Secrets {
    /// Adds those of an object or a patch, which belongs at `url_path`.
    pub(crate) fn add_object(&mut self, url_path: &str, object: &Value) {
        match object {
            // A JSON Patch does not have the object's shape, so none of its values is known to be open.
            Value::Array(operations) => {
                operations.iter().filter_map(|it| it.get("value")).for_each(|it| self.walk(Kind::Other, "value", it));
            }
            _ => self.walk(Kind::at(url_path), "", object),
        }
    }

    fn walk(&mut self, kind: Kind, field: &str, value: &Value) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(key, it)| self.walk(kind, &format!("{field}.{key}"), it)),
            Value::Array(items) => {
                for item in items {
                    let name = item.get("name").and_then(Value::as_str).unwrap_or_default();
                    self.walk(kind, &format!("{field}[{name}]"), item);
                }
            }
            Value::String(text) if field.ends_with(LAST_APPLIED) => match serde_json::from_str(text) {
                Ok(object) => self.walk(kind, "", &object),
                Err(_) => self.add(text),
            },
            Value::String(text) if has_login(text) || !kind.is_open(field) => self.add(text),
            _ => {}
        }
    }

    /// Adds a value as it is, as JSON escapes it, and decoded if it is base64.
    fn add(&mut self, text: &str) {
        let decoded =
            BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        for text in std::iter::once(text).chain(decoded.as_deref()) {
            let escaped = Value::from(text).to_string();
            let escaped = escaped.get(1..escaped.len() - 1).unwrap_or_default();
            let as_go_escapes = escaped.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
            let mut forms = vec![text.to_owned(), escaped.to_owned(), as_go_escapes];
            forms.dedup();
            self.0.extend(forms);
        }
    }

    /// Hides each word of the refusal that is part of a quotation.
    pub(crate) fn hide_in(&self, status: &mut Status) {
        let causes = status.details.iter_mut().flat_map(|details| &mut details.causes);
        let messages: Vec<&mut String> = causes.map(|cause| &mut cause.message).chain([&mut status.message]).collect();
        let quotable = self.quotable_in(&messages);
        for message in messages {
            *message = quotable.hidden_in(message);
        }
    }

    fn quotable_in(&self, messages: &[&mut String]) -> Quotable<'_> {
        let in_messages: HashSet<&[u8]> = messages.iter().flat_map(|it| it.as_bytes().windows(RUN)).collect();
        let runs = self.0.iter().flat_map(|secret| secret.as_bytes().windows(RUN));
        let lines = self.0.iter().flat_map(|secret| secret.lines()).map(str::trim);
        let words = self.0.iter().flat_map(|secret| secret.split(|c: char| is_separator(c) || "=:;".contains(c)));
        let unusual_words = words.filter(|word| !word.chars().all(|c| c.is_ascii_lowercase()));
        Quotable {
            runs: runs.filter(|run| in_messages.contains(run)).collect(),
            short: lines.chain(unusual_words).filter(|text| (SHORTEST..RUN).contains(&text.len())).collect(),
        }
    }
}

/// The pieces of the secrets to look for in one refusal.
struct Quotable<'a> {
    runs: HashSet<&'a [u8]>,
    /// Each short value, short line of a value, and short word of one that is no ordinary word, such as `hunter2`.
    short: HashSet<&'a str>,
}

impl Quotable<'_> {
    fn hidden_in(&self, message: &str) -> String {
        let mut is_quoted = vec![false; message.len()];
        let mut mark = |range: Range<usize>, value| is_quoted.get_mut(range).unwrap_or_default().fill(value);
        self.long_quotations(message).into_iter().chain(self.short_quotations(message)).for_each(|it| mark(it, true));
        servers_own_words(message).for_each(|range| mark(range, false));

        let (mut shown, mut end_of_last_word, mut last_was_hidden) = (String::new(), 0, false);
        for word in words(message) {
            let is_hidden = is_quoted.get(word.clone()).is_some_and(|bytes| bytes.contains(&true));
            if !(is_hidden && last_was_hidden) {
                shown += message.get(end_of_last_word..word.start).unwrap_or_default();
                shown += if is_hidden { HIDDEN } else { message.get(word.clone()).unwrap_or_default() };
            }
            (end_of_last_word, last_was_hidden) = (word.end, is_hidden);
        }
        shown + message.get(end_of_last_word..).unwrap_or_default()
    }

    fn long_quotations(&self, message: &str) -> Vec<Range<usize>> {
        let runs = message.as_bytes().windows(RUN).enumerate();
        runs.filter(|(_, run)| self.runs.contains(run)).map(|(start, _)| start..start + RUN).collect()
    }

    /// A short text counts only where it is not a part of a longer word.
    fn short_quotations(&self, message: &str) -> Vec<Range<usize>> {
        let is_edge = |at: Option<usize>| {
            at.and_then(|at| message.as_bytes().get(at)).is_none_or(|byte| !byte.is_ascii_alphanumeric())
        };
        let starts = (0..message.len()).filter(|start| is_edge(start.checked_sub(1)));
        starts
            .flat_map(|start| (SHORTEST..RUN).map(move |length| start..start + length))
            .filter(|range| {
                is_edge(Some(range.end)) && message.get(range.clone()).is_some_and(|it| self.short.contains(it))
            })
            .collect()
    }
}

/// Whether a webhook or a policy wrote a part of the message, or it is a validation error. Either may quote the stored
/// object, and not only the part of it that a patch holds.
pub(crate) fn may_quote_stored_object(status: &Status) -> bool {
    status.code == 422 || DENIALS.iter().any(|denial| status.message.contains(denial))
}

/// For when the stored object cannot be read: keeps who refused, and drops what they said.
pub(crate) fn hide_what_a_policy_said(status: &mut Status) {
    let end = DENIALS.iter().filter_map(|denial| Some(status.message.find(denial)? + denial.len())).min();
    if let Some(end) = end {
        status.message.replace_range(end.., HIDDEN);
        status.details = None;
    }
}

/// The ranges of the message that the API server itself wrote. They quote no value, and callers use them to classify
/// the refusal, so they are never hidden.
fn servers_own_words(message: &str) -> impl Iterator<Item = Range<usize>> {
    let denials = DENIALS.iter().flat_map(|denial| message.match_indices(denial)).map(|(at, it)| at..at + it.len());
    let unknown_fields = message.match_indices("unknown field \"").filter_map(|(at, opening)| {
        let name = at + opening.len();
        Some(at..name + message.get(name..)?.find('"')?)
    });
    denials.chain(unknown_fields)
}

fn is_separator(c: char) -> bool {
    c.is_ascii_whitespace() || "\"'`,()[]{}".contains(c)
}

fn words(message: &str) -> impl Iterator<Item = Range<usize>> {
    // Every separator is one byte.
    let pieces = message.split(is_separator).scan(0, |start, piece| {
        let range = *start..*start + piece.len();
        *start = range.end + 1;
        Some(range)
    });
    pieces.filter(|range| !range.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    const CONFIGS: &str = "/apis/bootstrap.cluster.x-k8s.io/v1beta2/namespaces/default/kubeadmconfigs";

    fn shown(url_path: &str, object: &Value, message: &str) -> String {
        let mut secrets = Secrets::default();
        secrets.add_object(url_path, object);
        let mut status = Status { message: message.to_owned(), ..Status::default() };
        secrets.hide_in(&mut status);
        status.message
    }

    #[test]
    fn a_quotation_is_hidden_in_any_form_and_the_rest_is_kept() {
        let config = json!({
            "metadata": {"name": "demo-abcde"},
            "spec": {
                "format": "json",
                "files": [
                    {"path": "/etc/app.conf", "content": "user: admin\nkey: correct-horse<battery\npin"},
                    {"path": "/etc/key", "encoding": "base64", "content": "c3RhcGxlLXN0YXBsZQ==\n"},
                ],
                "preKubeadmCommands": ["login hunter2", "echo access denied request: unknown field spec.ntp.server"],
                "clusterConfiguration": {"apiServer": {"extraArgs": [
                    {"name": "oidc-client-secret", "value": "swordfish"},
                    {"name": "audit-log-path", "value": "/var/log/audit"},
                    {"name": "webhook", "value": "https://me:letmein@hook"},
                ]}},
            },
        });
        for (message, expected) in [
            ("command 'login hunter2' is banned", "command '(hidden)' is banned"),
            ("command login hunter2 is banned", "command (hidden) is banned"),
            ("the word hunter2 is banned", "the word (hidden) is banned"),
            ("it starts with correct-ho, so no", "it starts with (hidden), so no"),
            (
                r#"Invalid value: "user: admin\nkey: correct-horse\u003cbattery\npin": no"#,
                r#"Invalid value: "(hidden)": no"#,
            ),
            ("its last line is pin. No spinning", "its last line is (hidden) No spinning"),
            ("c3RhcGxlLXN0YXBsZQ== means staple-staple", "(hidden) means (hidden)"),
            ("flags swordfish or https://me:letmein@hook", "flags (hidden) or (hidden)"),
        ] {
            assert_eq!(shown(CONFIGS, &config, message), expected);
        }
        for kept in [
            r#"demo-abcde: Unsupported value: "json"; /etc/app.conf and /var/log/audit are taken"#,
            r#"policy 'p' denied request: unknown field "spec.ntp.server""#,
        ] {
            assert_eq!(shown(CONFIGS, &config, kept), kept);
        }
    }

    #[test]
    fn what_is_secret_depends_on_the_kind() {
        let control_planes = "/apis/controlplane.cluster.x-k8s.io/v1alpha1/quoratecontrolplanes";
        let commands = json!({"spec": {"kubeadmConfigSpec": {"postKubeadmCommands": ["the-value"]}}});
        for (url_path, object, is_secret) in [
            (control_planes, json!({"spec": {"version": "the-value"}}), false),
            (control_planes, commands.clone(), true),
            (
                control_planes,
                json!({"spec": {"machineTemplate": {"metadata": {"annotations": {"a": "the-value"}}}}}),
                true,
            ),
            (control_planes, json!({"metadata": {"annotations": {LAST_APPLIED: commands.to_string()}}}), true),
            (control_planes, json!([{"op": "add", "path": "/spec/kubeadmConfigSpec/x", "value": "the-value"}]), true),
            (
                "/apis/cluster.x-k8s.io/v1beta2/clusters",
                json!({"spec": {"topology": {"variables": [{"value": "the-value"}]}}}),
                true,
            ),
            ("/apis/infrastructure.cluster.x-k8s.io/v1/vms", json!({"spec": {"userData": "the-value"}}), true),
            ("/apis/infrastructure.cluster.x-k8s.io/v1/vms", json!({"metadata": {"name": "the-value"}}), false),
            ("/api/v1/secrets", json!({"data": {"tls.key": BASE64_STANDARD.encode("the-value")}}), true),
            ("/api/v1/configmaps", json!({"data": {"ClusterConfiguration": "token: the-value"}}), true),
        ] {
            assert_eq!(shown(url_path, &object, "the-value") == HIDDEN, is_secret, "{object}");
        }
    }

    #[test]
    fn without_the_stored_object_only_the_name_of_the_policy_is_kept() {
        let mut status = Status { message: "policy 'p' denied request: hunter2".to_owned(), ..Status::default() };
        hide_what_a_policy_said(&mut status);
        assert_eq!(status.message, "policy 'p' denied request: (hidden)");
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_long_part_of_a_secret_survives_whatever_surrounds_it(
            (before, after) in (any::<String>(), any::<String>()),
            (head, part, tail) in (any::<String>(), "[X-Zé<\"' ]{0,4}QQ[X-Zé<\"' ]{6,12}", any::<String>()),
            is_escaped: bool,
        ) {
            let object = json!({"spec": {"preKubeadmCommands": [format!("{head}{part}{tail}")]}});
            let quoted = if is_escaped { Value::from(part).to_string() } else { part };
            let shown = shown(CONFIGS, &object, &format!("{}{quoted}{}", before.replace('Q', ""), after.replace('Q', "")));
            prop_assert!(!shown.contains('Q'), "{}", shown);
        }
    }
}
