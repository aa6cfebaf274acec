//! Tells an edit that removes a static pod from one that breaks it.
//!
//! The workload cluster cannot: a manifest that the kubelet fails to parse gives no pod, just as a missing one does. So the
//! kubeadm configs are compared. In doubt the pod counts as not removed, which only makes the rollout wait for a person.

use std::path::Path;

use quorate_api::kubeadm::KubeadmConfigSpec;
use quorate_api::yaml;
use serde_json::Value;

const COMMANDS: [&str; 3] = ["bootCommands", "preKubeadmCommands", "postKubeadmCommands"];

/// Whether the config `before` sets up the static pod of this name, and the config `after` does not.
pub(super) fn is_removed(pod: &str, before: &KubeadmConfigSpec, after: &KubeadmConfigSpec) -> bool {
    let old_paths: Vec<&str> =
        files(before).filter(|file| file.is_manifest_of(pod, &[])).map(|file| file.path).collect();
    if old_paths.is_empty() {
        // A command or a script may write the manifest. A pod that the config does not mention comes with the machine image.
        return mentions(before, pod) && !mentions(after, pod);
    }
    let is_written_by_command =
        commands(after).any(|command| command.contains(pod)) && !commands(before).eq(commands(after));
    !is_written_by_command && !files(after).any(|file| file.is_manifest_of(pod, &old_paths))
}

struct File<'a> {
    path: &'a str,
    content: &'a str,
}

impl File<'_> {
    /// If its content can be read as a Pod, that decides. Otherwise it may be encoded, come from a Secret or be broken, and its
    /// path decides: it is named after the pod, or is one of `known_paths`.
    fn is_manifest_of(&self, pod: &str, known_paths: &[&str]) -> bool {
        let object = yaml::read(self.content).unwrap_or_default();
        let is_a_pod = object.get("kind").is_some_and(|kind| kind == "Pod");
        if is_a_pod && let Some(name) = object.pointer("/metadata/name").and_then(Value::as_str) {
            return name == pod;
        }
        let path = Path::new(self.path);
        let is_named_after_it = path.file_stem().is_some_and(|stem| stem == pod)
            && path.parent().is_some_and(|directory| directory.ends_with("manifests"));
        is_named_after_it || known_paths.contains(&self.path)
    }
}

fn items<'a>(config: &'a KubeadmConfigSpec, field: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    config.at(&[field]).and_then(Value::as_array).into_iter().flatten()
}

fn files(config: &KubeadmConfigSpec) -> impl Iterator<Item = File<'_>> {
    items(config, "files").map(|file| {
        let text = |key| file.get(key).and_then(Value::as_str).unwrap_or_default();
        File { path: text("path"), content: text("content") }
    })
}

fn commands(config: &KubeadmConfigSpec) -> impl Iterator<Item = &str> {
    COMMANDS.into_iter().flat_map(|field| items(config, field)).filter_map(Value::as_str)
}

fn mentions(config: &KubeadmConfigSpec, pod: &str) -> bool {
    files(config).flat_map(|file| [file.path, file.content]).chain(commands(config)).any(|text| text.contains(pod))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_removed_only_if_the_config_had_it_and_has_no_trace_of_its_manifest() {
        const PATH: &str = "/etc/kubernetes/manifests/vip.yaml";
        let manifest = |name: &str| format!("kind: Pod\nmetadata: {{name: {name}}}");
        let file = |path: &str, content: &str| json!({"files": [{"path": path, "content": content}]});
        let good = file(PATH, &manifest("kube-vip"));
        let from_secret = json!({"files": [{"path": "/etc/kubernetes/manifests/kube-vip.yaml", "contentFrom": {}}]});
        let by_command = json!({"preKubeadmCommands": ["kube-vip manifest pod >/etc/kubernetes/manifests/v.yaml"]});
        for (before, after, expected) in [
            (&good, json!({}), true),
            (&good, file("/etc/kube-vip.hosts", "127.0.0.1 kubernetes"), true),
            (&good, file(PATH, &manifest("keepalived")), true),
            (&good, good.clone(), false),
            (&good, file(PATH, "kind: Pod\n metadata: [broken"), false),
            (&good, file("/etc/kubernetes/manifest/vip.yaml", &manifest("kube-vip")), false),
            (&good, from_secret.clone(), false),
            (&good, by_command.clone(), false),
            (&from_secret, json!({}), true),
            (&from_secret, file("/etc/kubernetes/manifests/kube-vip.yaml", ""), false),
            (&by_command, json!({}), true),
            (&by_command, json!({"preKubeadmCommands": ["kube-vip manifest pod --typo"]}), false),
            (&json!({}), json!({}), false),
        ] {
            let [old, new] = [before, &after].map(|config| serde_json::from_value(config.clone()).unwrap());
            assert_eq!(is_removed("kube-vip", &old, &new), expected, "{before} to {after}");
        }
    }
}
