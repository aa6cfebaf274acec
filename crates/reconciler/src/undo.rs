//! The decisions of `quorate rollout history` and `quorate rollout undo`: how two revisions differ, and which to return to.

use quorate_api::condition::Reason;
use quorate_api::text;
use serde_json::Value;

use crate::history::{Journal, Revision, RevisionEntry, Source};
use crate::objects::{Objects, Template};
use crate::outdated::{Difference, written_differences};
use crate::situation::Situation;

/// How the spec changes from `old` to `new`, with no value that may be secret.
pub fn differences(old: &Source, new: &Source) -> Vec<Difference> {
    let (old_template, new_template) = (&old.infrastructure_ref, &new.infrastructure_ref);
    let version = |source: &Source| format!("v{}", source.version.trim_start_matches('v'));
    let fields = [
        ("spec.version", version(old), version(new)),
        (
            "spec.machineTemplate.spec.infrastructureRef.kind",
            old_template.group_kind().to_string(),
            new_template.group_kind().to_string(),
        ),
        ("spec.machineTemplate.spec.infrastructureRef.name", old_template.name.clone(), new_template.name.clone()),
    ];
    let changed = fields.into_iter().filter(|(_, old, new)| old != new);
    let changed = changed.map(|(path, old, new)| Difference::Field { path: path.to_owned(), old, new });
    changed.chain(written_differences(&old.kubeadm_config_spec, &new.kubeadm_config_spec)).collect()
}

/// The fields in which the content of two revisions' machine templates differs. Their values may be secret, and are left out.
pub fn changed_template_fields(old: &Revision, new: &Revision) -> Vec<String> {
    fn collect(path: &str, old: &Value, new: &Value, found: &mut Vec<String>) {
        match (old.as_object(), new.as_object()) {
            _ if old == new => {}
            (Some(old_fields), Some(new_fields)) => {
                for key in old_fields.keys().chain(new_fields.keys().filter(|key| !old_fields.contains_key(*key))) {
                    let [old, new] = [old, new].map(|side| side.get(key).unwrap_or(&Value::Null));
                    collect(&format!("{path}.{key}"), old, new, found);
                }
            }
            _ => found.push(text::printable(path, 300)),
        }
    }
    let [old_spec, new_spec] = [old, new].map(|revision| revision.template.spec.as_ref().unwrap_or(&Value::Null));
    let mut found = Vec::new();
    if old.template.metadata != new.template.metadata {
        found.push("spec.template.metadata".to_owned());
    }
    collect("spec.template.spec", old_spec, new_spec, &mut found);
    found
}

/// Whether the machine template in `objects` has other content than the revision stored for it. That cannot be told once its
/// provider has moved to another API version.
pub fn is_template_edited(objects: &Objects, revision: &Revision, served_version: Option<&str>) -> bool {
    let Template::Found(template) = &objects.template else { return false };
    let (present, stored) = (&template.spec.template, &revision.template);
    let is_comparable = revision.spec.infrastructure_ref == *objects.control_plane.spec.infrastructure_ref()
        && stored.version.as_deref() == served_version;
    is_comparable && (present.spec != stored.spec || present.metadata != stored.metadata)
}

/// Whether the spec and its machine template are those of this revision.
pub fn is_current(objects: &Objects, revision: &Revision) -> bool {
    let served_version = objects.history.as_ref().and_then(|history| history.template_version.as_deref());
    differences(&Source::of(&objects.control_plane.spec), &revision.spec).is_empty()
        && !is_template_edited(objects, revision, served_version)
}

/// The revision that an undo returns to: `wanted`, or else the last that was fully rolled out and that the spec has left.
///
/// `readable` are the revisions whose Secrets could be read, each with its number. The error says why there is no going back.
pub fn target<'r>(
    situation: &Situation,
    journal: &Journal,
    readable: &'r [(u32, Revision)],
    wanted: Option<u32>,
) -> Result<(u32, &'r Revision), String> {
    let content = |number: u32| {
        let found = readable.iter().find(|(own, _)| *own == number).map(|(_, revision)| (number, revision));
        found.ok_or_else(|| {
            format!("the Secret of revision {number} is missing or altered: choose another with --to-revision")
        })
    };
    let (number, revision) = match wanted {
        Some(number) if journal.revision(number).is_none() => {
            let known = text::list(journal.revisions.iter().rev().map(|revision| revision.number), ", ");
            return Err(format!("there is no revision {number}: choose from [{known}]"));
        }
        Some(number) => content(number)?,
        None => last_rolled_out(situation, &journal.rolled_out(), content)?,
    };
    let version = revision.spec.version.parse().map_err(|error| format!("revision {number}: {error}"))?;
    situation
        .allows_version(&version)
        .map_err(|verdict| format!("revision {number} is refused: {}", verdict.message))?;
    Ok((number, revision))
}

fn last_rolled_out<'r>(
    situation: &Situation,
    rolled_out: &[&RevisionEntry],
    content: impl Fn(u32) -> Result<(u32, &'r Revision), String>,
) -> Result<(u32, &'r Revision), String> {
    for entry in rolled_out {
        let (number, revision) = content(entry.number)?;
        // If only the machine template has been deleted, then going back means creating it again.
        if !is_current(situation.objects, revision) || situation.objects.template == Template::Missing {
            return Ok((number, revision));
        }
        // The bad edit is in a field that no revision holds. To go back further would replace Machines, and fix nothing.
        if let Some(fault) = situation.spec_fault().filter(|fault| fault.reason != Reason::NotValidated.as_str()) {
            return Err(format!(
                "the spec is at revision {number} already, and what is wrong must be fixed by hand: {}",
                fault.message
            ));
        }
    }
    Err("no other revision has been fully rolled out: `quorate rollout history` lists those that --to-revision takes"
        .to_owned())
}
