//! Collects every secret that a lab ever holds, and everything that is said where others can read it.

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

/// Secrets stay in memory: the history gets only the outcome.
pub struct Witness {
    notes: Arc<Mutex<Notes>>,
    _watches: JoinSet<()>,
}

#[derive(Default)]
struct Notes {
    secrets: Secrets,
    /// Each distinct line, by its source.
    said: BTreeMap<&'static str, BTreeSet<String>>,
}

impl Witness {
    pub async fn start(lab: &Lab) -> Result<Self> {
        let (notes, mut watches) = (Arc::<Mutex<Notes>>::default(), JoinSet::new());
        let kubeconfig = fs::read_to_string(lab.dir().join("controller.kubeconfig"))?;
        notes.lock().learn_kubeconfig("the controller", &kubeconfig);
        for kind in WATCHED {
            let (mut changes, notes) = (lab.objects(kind).changes(), notes.clone());
            let listed = changes.next().await.context("a watch ended")?;
            notes.lock().see(kind, listed);
            watches.spawn(async move {
                while let Some(change) = changes.next().await {
                    notes.lock().see(kind, change);
                }
            });
        }
        Ok(Self { notes, _watches: watches })
    }

    pub fn hear(&self, source: &'static str, text: &str) {
        self.notes.lock().hear(source, text);
    }

    /// Searches all that was heard.
    pub fn testify(&self) -> Vec<Entry> {
        let (notes, mut bytes, mut entries) = (self.notes.lock(), BTreeMap::new(), Vec::new());
        for (&source, lines) in &notes.said {
            let text = lines.iter().map(String::as_str).collect::<Vec<_>>().join("\n");
            bytes.insert(source.to_owned(), text.len());
            let found = notes.secrets.found_in(&text);
            entries.extend(found.into_iter().map(|secret| Entry::Leak { source: source.into(), secret }));
        }
        entries.push(Entry::Scan { secrets: notes.secrets.counts(), bytes });
        entries
    }
}

impl Notes {
    fn hear(&mut self, source: &'static str, text: &str) {
        self.said.entry(source).or_default().extend(text.lines().map(String::from));
    }

    fn see(&mut self, kind: Kind, change: Change) {
        let objects = match change {
            Change::Listed(all) => all,
            Change::Applied(object) | Change::Deleted(object) => vec![object],
        };
        for object in &objects {
            self.learn(&format!("{} {}", kind.name, object.name()), object);
            if kind == Kind::EVENT {
                self.hear("Events", &object.to_string());
            } else {
                // In pieces, most of which repeat from one version of a status to the next.
                let pieces = [&object["status"], &object["metadata"]["annotations"]].map(Value::to_string);
                self.hear("status", &pieces.join("\n").replace("},{", "\n"));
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
    fn what_one_object_holds_is_found_in_what_another_says() {
        let encode = |text: &str| BASE64_STANDARD.encode(text);
        let kubeconfig = format!("users: [{{user: {{client-key-data: {}}}}}]", encode("the key of an admin"));
        let token = json!({"discovery": {"bootstrapToken": {"token": "abcdef.0123456789abcdef"}}});
        let files = json!({"files": [{"content": "the text of a file"}]});
        let said = "the key of an admin, the key of a CA, abcdef.0123456789abcdef, the text of a file";
        let mut notes = Notes::default();
        for (kind, name, field, value) in [
            (Kind::SECRET, "admin", "data", json!({"value": encode(&kubeconfig)})),
            (Kind::SECRET, "ca", "data", json!({"tls.key": encode("the key of a CA")})),
            (Kind::KUBEADM_CONFIG, "a", "spec", json!({"joinConfiguration": token})),
            (Kind::CONTROL_PLANE, "a", "spec", json!({"kubeadmConfigSpec": files})),
            (Kind::MACHINE, "a", "status", json!({"conditions": [{"message": said}]})),
            (Kind::EVENT, "a", "message", json!(said)),
        ] {
            notes.see(kind, Change::Applied(json!({"metadata": {"name": name}, field: value})));
        }
        let entries = Witness { notes: Arc::new(notes.into()), _watches: JoinSet::new() }.testify();
        let leaks = |of| entries.iter().filter(|it| matches!(it, Entry::Leak { source, .. } if source == of)).count();
        assert_eq!((leaks("status"), leaks("Events")), (4, 4));
    }
}
