//! Names for new Machines.
//!
//! The "random" part follows from a seed, which moves on only when a Machine of that name has been seen. So however
//! often a create is repeated, and by whichever process, it asks for the same name and at most one succeeds.

use std::sync::Arc;

use quorate_api::cluster_api::Machine;
use quorate_api::control_plane::ControlPlane;

const DEFAULT_TEMPLATE: &str = "{{ .kubeadmControlPlane.name }}-{{ .random }}";
/// Kubernetes' own for generated names: no vowels, so no words.
const ALPHABET: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
const LONGEST_NAME: usize = 63;

/// A template that is known to give valid names: the text around each `{{ .random }}`.
#[derive(Debug)]
pub(crate) struct NameTemplate(Vec<String>);

impl NameTemplate {
    pub(crate) fn of(control_plane: &ControlPlane) -> Result<NameTemplate, String> {
        let template = control_plane.spec.machine_naming.template.as_deref().unwrap_or(DEFAULT_TEMPLATE);
        let name = &control_plane.metadata.name;
        NameTemplate::parse(template, control_plane.cluster_name().unwrap_or(name), name)
    }

    fn parse(template: &str, cluster: &str, control_plane: &str) -> Result<NameTemplate, String> {
        let (mut pieces, mut piece, mut rest) = (Vec::new(), String::new(), template);
        while let Some((text, opened)) = rest.split_once("{{") {
            let (action, after) = opened.split_once("}}").ok_or("a {{ is not closed by }}")?;
            piece.push_str(if action.starts_with('-') { text.trim_end() } else { text });
            rest = if action.ends_with('-') { after.trim_start() } else { after };
            match action.trim_matches('-').trim() {
                ".random" => pieces.push(std::mem::take(&mut piece)),
                ".cluster.name" => piece.push_str(cluster),
                ".kubeadmControlPlane.name" => piece.push_str(control_plane),
                other => {
                    return Err(format!(
                        "{other:?} is not known: use .cluster.name, .kubeadmControlPlane.name and .random"
                    ));
                }
            }
        }
        if pieces.is_empty() {
            return Err("it must contain {{ .random }}".to_owned());
        }
        pieces.push(piece + rest);
        let template = NameTemplate(pieces);
        let example = template.name("");
        if is_dns_subdomain(&example) {
            Ok(template)
        } else {
            Err(format!("it gives names such as {example:?}: use lower-case letters, digits, '-' and '.' alone"))
        }
    }

    pub(crate) fn name(&self, seed: &str) -> String {
        let random = random_part(seed);
        let name = self.0.join(&random);
        if name.len() <= LONGEST_NAME {
            return name;
        }
        name.chars().take(LONGEST_NAME - random.len()).chain(random.chars()).collect()
    }
}

fn is_dns_subdomain(name: &str) -> bool {
    name.split('.').all(|label| {
        let allowed = label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        allowed && !label.is_empty() && !label.starts_with('-') && !label.ends_with('-')
    })
}

/// FNV-1a. Two releases may meet at a leader hand-off, so this must never change.
pub(crate) fn hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> u64 {
    let bytes = parts.into_iter().flat_map(str::bytes);
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3))
}

fn random_part(seed: &str) -> String {
    let base = ALPHABET.len() as u64;
    let digits = std::iter::successors(Some(hash([seed])), |rest| Some(rest / base)).take(5);
    digits.filter_map(|rest| ALPHABET.get(usize::try_from(rest % base).ok()?)).map(|&byte| char::from(byte)).collect()
}

/// Whether a Machine of this name was named from this seed, under any template.
pub(crate) fn is_from_seed(name: &str, seed: &str) -> bool {
    name.contains(&random_part(seed))
}

/// The seed of the next Machine's name. With none recorded, it follows from the Machines that exist.
pub(crate) fn next_seed<'a>(
    control_plane: &ControlPlane,
    machines: &(impl Iterator<Item = &'a Machine> + Clone),
) -> String {
    let mut seed = control_plane.status.machine_name_seed.clone().unwrap_or_else(|| {
        let mut uids: Vec<&str> = machines.clone().map(|machine| machine.metadata.uid.as_str()).collect();
        uids.sort_unstable();
        format!("{:016x}", hash(uids.into_iter().chain([control_plane.metadata.uid.as_str()])))
    });
    for _ in machines.clone() {
        let random = random_part(&seed);
        let Some(made) = machines.clone().find(|machine| machine.name().contains(&random)) else { break };
        seed = format!("{:016x}", hash([seed.as_str(), &made.metadata.uid]));
    }
    seed
}

/// The name that the next Machine would get beside these. `None` if the spec's template is not valid.
pub fn next_machine_name(control_plane: &ControlPlane, machines: &[Arc<Machine>]) -> Option<String> {
    Some(NameTemplate::of(control_plane).ok()?.name(&next_seed(control_plane, &machines.iter().map(AsRef::as_ref))))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn name(template: &str) -> Result<String, String> {
        NameTemplate::parse(template, "c", "cp").map(|template| template.name("seed"))
    }

    #[test]
    fn templates_give_names_or_say_why_not() {
        assert_eq!(name(DEFAULT_TEMPLATE).unwrap(), "cp-k9j22");
        assert_eq!(name("{{.cluster.name}}. {{- .random -}} .x").unwrap(), "c.k9j22.x");
        assert_eq!(name(&format!("{}-{{{{ .random }}}}", "a".repeat(60))).unwrap(), format!("{}k9j22", "a".repeat(58)));
        for (template, fault) in [
            ("fixed", "must contain"),
            ("{{ .random }}{{ .zone }}", "\".zone\" is not known"),
            ("{{ .random", "not closed"),
            ("Upper-{{ .random }}", "lower-case"),
        ] {
            assert!(name(template).unwrap_err().contains(fault), "{template}");
        }
    }

    #[test]
    fn a_name_of_63_characters_is_not_cut() {
        let tail = "a".repeat(58);
        assert_eq!(name(&format!("{{{{ .random }}}}{tail}")).unwrap(), format!("k9j22{tail}"));
    }

    /// Kubernetes' rule for a name that is also a label's value, written apart from the code under test.
    fn is_valid(name: &str) -> bool {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        name.len() <= 63
            && name.chars().all(|c| is_plain(c) || c == '-' || c == '.')
            && name.starts_with(is_plain)
            && name.ends_with(is_plain)
            && ["..", ".-", "-."].iter().all(|pair| !name.contains(pair))
    }

    /// A piece of a template, and what Go's `text/template` makes of it.
    fn piece() -> impl Strategy<Value = (String, String)> {
        let fields = vec![(".random", "k9j22"), (".cluster.name", "c"), (".kubeadmControlPlane.name", "cp")];
        let action = (r"\{\{ {0,2}| ?\{\{- ", prop::sample::select(fields), r" {0,2}\}\}| -\}\} ?");
        prop_oneof![
            "[a-c0-9]{0,2}[-._A]?[a-c]?".prop_map(|text| (text.clone(), text)),
            action.prop_map(|(open, (field, value), close)| (format!("{open}{field}{close}"), value.to_owned())),
        ]
    }

    proptest! {
        #![proptest_config(crate::tests::seeded())]

        #[test]
        fn a_template_is_filled_in_as_go_would_and_refused_only_for_a_bad_name(pieces in prop::collection::vec(piece(), 1..6)) {
            let (template, filled): (String, String) = pieces.into_iter().unzip();
            let expected = Some(filled).filter(|filled| filled.contains("k9j22") && is_valid(filled));
            prop_assert_eq!(name(&template).ok(), expected);
        }

        #[test]
        fn an_accepted_template_gives_valid_names_with_the_random_part(
            template in r"([a-z]{0,40}[é.\- ]?|\{\{ \.random \}\}|\{\{ \.cluster\.name \}\}|\{\{-?|-?\}\}){0,3}\{\{\.random\}\}[a-z.\-]{0,30}",
            seed in ".*",
        ) {
            if let Ok(template) = NameTemplate::parse(&template, "c", "cp") {
                let name = template.name(&seed);
                prop_assert!(is_valid(&name) && name.contains(&random_part(&seed)), "{}", name);
            }
        }
    }
}
