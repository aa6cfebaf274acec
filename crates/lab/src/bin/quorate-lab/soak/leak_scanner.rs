//! Collects every secret that a lab ever holds, and searches the logs, Events, statuses and metrics for them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::StreamExt;
use parking_lot::Mutex;
use quorate_lab::{Change, Kind, Lab, Object};
use serde_json::Value;
use tokio::task::JoinSet;

use super::history::Entry;
use super::scan::{FILE, KEY, Secrets, TOKEN};

const WATCHED: [Kind; 6] =
    [Kind::SECRET, Kind::KUBEADM_CONFIG, Kind::CONTROL_PLANE, Kind::MACHINE, Kind::CLUSTER, Kind::EVENT];

/// The secrets stay in memory. Only the result of the search is written to the history.
pub struct LeakScanner {
    collected: Arc<Mutex<Collected>>,
    _watches: JoinSet<()>,
}

#[derive(Default)]
struct Collected {
    secrets: Secrets,
    /// Each distinct line, by its source.
    output: BTreeMap<&'static str, BTreeSet<String>>,
}

impl LeakScanner {
    pub async fn start(lab: &Lab) -> Result<Self> {
        let (collected, mut watches) = (Arc::<Mutex<Collected>>::default(), JoinSet::new());
        let kubeconfig = fs::read_to_string(lab.dir().join("controller.kubeconfig"))?;
        collected.lock().learn_kubeconfig("the controller", &kubeconfig);
        for kind in WATCHED {
            let (mut changes, collected) = (lab.objects(kind).changes(), collected.clone());
            let listed = changes.next().await.context("a watch ended")?;
            collected.lock().see(kind, listed);
            watches.spawn(async move {
                while let Some(change) = changes.next().await {
                    collected.lock().see(kind, change);
                }
            });
        }
        Ok(Self { collected, _watches: watches })
    }

    /// Adds text to be searched.
    pub fn collect(&self, source: &'static str, text: &str) {
        self.collected.lock().collect(source, text);
    }

    /// Searches all the collected text. Returns an entry for each leak, and one that says how much was searched.
    pub fn scan(&self) -> Vec<Entry> {
        let (collected, mut bytes, mut entries) = (self.collected.lock(), BTreeMap::new(), Vec::new());
        for (&source, lines) in &collected.output {
            let text = lines.iter().map(String::as_str).collect::<Vec<_>>().join("\n");
            bytes.insert(source.to_owned(), text.len());
            let found = collected.secrets.found_in(&text);
            entries.extend(found.into_iter().map(|secret| Entry::Leak { source: source.into(), secret }));
        }
        entries.push(Entry::Scan { secrets: collected.secrets.counts(), bytes });
        entries
    }
}

impl Collected {
    fn collect(&mut self, source: &'static str, text: &str) {
        self.output.entry(source).or_default().extend(text.lines().map(String::from));
    }

    fn see(&mut self, kind: Kind, change: Change) {
        let objects = match change {
            Change::Listed(all) => all,
            Change::Applied(object) | Change::Deleted(object) => vec![object],
        };
        for object in &objects {
            self.learn(&format!("{} {}", kind.name, object.name()), object);
            if kind == Kind::EVENT {
                self.collect("Events", &object.to_string());
            } else {
                // Most conditions repeat from one version of a status to the next, so one line each saves memory.
                let pieces = [&object["status"], &object["metadata"]["annotations"]].map(Value::to_string);
                self.collect("status", &pieces.join("\n").replace("},{", "\n"));
            }
        }
    }

    fn learn(&mut self, name: &str, object: &Value) {
        self.secrets.add(KEY, name, &object.secret("tls.key").unwrap_or_default());
        self.learn_kubeconfig(name, &object.secret("value").unwrap_or_default());
        let token = object["spec"]["joinConfiguration"]["discovery"]["bootstrapToken"]["token"].text();
        self.secrets.add(TOKEN, name, token.rsplit('.').next().unwrap_or_default());
        for file in object["spec"]["kubeadmConfigSpec"]["files"].items() {
            self.secrets.add(FILE, name, file["content"].text());
        }
    }

    fn learn_kubeconfig(&mut self, name: &str, text: &str) {
        let kubeconfig: Value = serde_saphyr::from_str(text).unwrap_or_default();
        for user in kubeconfig["users"].items().iter().map(|it| &it["user"]) {
            let key = BASE64_STANDARD.decode(user["client-key-data"].text()).unwrap_or_default();
            self.secrets.add(KEY, name, &String::from_utf8_lossy(&key));
            // A JWT's signature, the only part that cannot be guessed.
            self.secrets.add(TOKEN, name, user["token"].text().rsplit('.').next().unwrap_or_default());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_of_one_object_is_found_in_the_status_or_event_of_another() {
        let encode = |text: &str| BASE64_STANDARD.encode(text);
        let kubeconfig = format!("users: [{{user: {{client-key-data: {}}}}}]", encode("the key of an admin"));
        let token = json!({"discovery": {"bootstrapToken": {"token": "abcdef.0123456789abcdef"}}});
        let files = json!({"files": [{"content": "the text of a file"}]});
        let output = "the key of an admin, the key of a CA, abcdef.0123456789abcdef, the text of a file";
        let mut collected = Collected::default();
        for (kind, name, field, value) in [
            (Kind::SECRET, "admin", "data", json!({"value": encode(&kubeconfig)})),
            (Kind::SECRET, "ca", "data", json!({"tls.key": encode("the key of a CA")})),
            (Kind::KUBEADM_CONFIG, "a", "spec", json!({"joinConfiguration": token})),
            (Kind::CONTROL_PLANE, "a", "spec", json!({"kubeadmConfigSpec": files})),
            (Kind::MACHINE, "a", "status", json!({"conditions": [{"message": output}]})),
            (Kind::EVENT, "a", "message", json!(output)),
        ] {
            collected.see(kind, Change::Applied(json!({"metadata": {"name": name}, field: value})));
        }
        let entries = LeakScanner { collected: Arc::new(collected.into()), _watches: JoinSet::new() }.scan();
        let leaks = |of| entries.iter().filter(|it| matches!(it, Entry::Leak { source, .. } if source == of)).count();
        assert_eq!((leaks("status"), leaks("Events")), (4, 4));
    }
}
