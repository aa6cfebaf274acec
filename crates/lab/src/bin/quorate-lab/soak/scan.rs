//! Searches text for secrets, both plain and in the encodings that a careless message would give them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use base64::prelude::{BASE64_STANDARD, Engine};

/// Shorter text could turn up by chance.
const SHORTEST: usize = 10;
/// Finds even a key that never leaves the controller's memory.
const ANY_KEY: &str = "PRIVATE KEY-----";

pub const KEY: &str = "private key";
pub const TOKEN: &str = "token";
pub const FILE: &str = "file content";

#[derive(Default)]
pub struct Secrets {
    /// The kind and the name of each, by its text.
    known: BTreeMap<String, (&'static str, String)>,
}

impl Secrets {
    pub fn add(&mut self, kind: &'static str, name: &str, text: &str) {
        if text.len() >= SHORTEST {
            self.known.entry(text.to_owned()).or_insert_with(|| (kind, name.to_owned()));
        }
    }

    pub fn counts(&self) -> BTreeMap<String, usize> {
        let count = |kind| self.known.values().filter(|(own, _)| *own == kind).count();
        [KEY, TOKEN, FILE].into_iter().map(|kind| (kind.to_owned(), count(kind))).collect()
    }

    /// Names each secret of which `text` holds a line.
    pub fn found_in(&self, text: &str) -> BTreeSet<String> {
        let lines = self.known.iter().flat_map(|(secret, (kind, name))| {
            let telling = secret.lines().filter(|line| line.len() >= SHORTEST && !line.starts_with("-----"));
            telling.map(move |line| (line, format!("{kind} of {name}")))
        });
        let mut by_start = HashMap::<Vec<u8>, Vec<(String, String)>>::new();
        for (line, name) in lines.chain([(ANY_KEY, KEY.to_owned())]) {
            for form in forms(line) {
                by_start.entry(form.bytes().take(SHORTEST).collect()).or_default().push((form, name.clone()));
            }
        }
        let (text, mut found) = (text.as_bytes(), BTreeSet::new());
        for (index, start) in text.windows(SHORTEST).enumerate() {
            let candidates = by_start.get(start).into_iter().flatten();
            let matches = candidates.filter(|(form, _)| text[index..].starts_with(form.as_bytes()));
            found.extend(matches.map(|(_, name)| name.clone()));
        }
        found
    }
}

/// Plain; in base64 once, as in a Secret, and twice, as in a Secret's kubeconfig; and as Rust shows bytes.
fn forms(line: &str) -> Vec<String> {
    let once = in_base64(line);
    let twice: Vec<_> = once.iter().flat_map(|it| in_base64(it)).collect();
    let bytes = line.bytes().map(|it| it.to_string()).collect::<Vec<_>>().join(", ");
    once.into_iter().chain(twice).chain([line.to_owned(), bytes]).filter(|it| it.len() >= SHORTEST).collect()
}

/// Within a longer text, a line may start at any of three places in base64's groups of bytes.
fn in_base64(line: &str) -> Vec<String> {
    let tails = (0..3).filter_map(|skipped| line.as_bytes().get(skipped..));
    tails.map(|tail| BASE64_STANDARD.encode(&tail[..tail.len() / 3 * 3])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_in_each_form_and_at_each_offset() {
        let mut secrets = Secrets::default();
        secrets.add(FILE, "revision 1", "first line of it\nsecond line of it\n");
        let encode = |text: &str| BASE64_STANDARD.encode(text);
        for lead in ["", "a", "ab"] {
            let text = format!("{lead}second line of it, and more");
            let twice = encode(&format!("{lead}key: {}", encode(&text)));
            for form in [encode(&text), twice, format!("{:?}", text.as_bytes()), text] {
                assert_eq!(secrets.found_in(&format!("WARN {form}")), ["file content of revision 1".into()].into());
            }
        }
        assert!(secrets.found_in("spec.kubeadmConfigSpec.files has changed: second line").is_empty());
    }

    #[test]
    fn a_key_that_nobody_has_named_is_found() {
        assert_eq!(Secrets::default().found_in("-----BEGIN EC PRIVATE KEY-----"), [KEY.into()].into());
    }
}
