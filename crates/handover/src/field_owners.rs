//! `managedFields`. Server-side apply removes a field only if nobody else has written it, so a field that stayed in
//! our name could never be taken out again.

use quorate_api::names::{self, annotation};
use quorate_api::provider::Provider;
use serde_json::{Map, Value, json};

use crate::MANAGER;
use crate::migration::Stored;

const ENTRIES: &str = "/metadata/managedFields";
/// What a control plane changes in place.
const IN_PLACE: [(&str, &str); 5] = [
    ("f:metadata", "f:labels"),
    ("f:metadata", "f:annotations"),
    ("f:spec", "f:readinessGates"),
    ("f:spec", "f:taints"),
    ("f:spec", "f:deletion"),
];

fn is(entry: &Value, key: &str, value: &str) -> bool {
    entry.get(key).is_some_and(|own| own == value)
}

fn has_spec(entry: &Value) -> bool {
    entry.pointer("/fieldsV1/f:spec").is_some()
}

pub(crate) fn is_ours(successor: &Stored) -> bool {
    successor.items(ENTRIES).iter().any(|entry| is(entry, "manager", MANAGER) && has_spec(entry))
}

/// The successor's `managedFields`: the managers of the source's spec, with the successor's API version.
pub(crate) fn of_successor(source: &Stored, to: Provider) -> Value {
    let fits = |entry: &&Value| {
        has_spec(entry) && is(entry, "apiVersion", to.other().api_version()) && !is(entry, "manager", MANAGER)
    };
    let mut entries: Vec<Value> = source.items(ENTRIES).iter().filter(fits).cloned().collect();
    entries.iter_mut().filter_map(|entry| entry.get_mut("apiVersion")).for_each(|it| *it = to.api_version().into());
    // An empty list would leave them as they are.
    if entries.is_empty() { json!([{}]) } else { entries.into() }
}

/// Returns `managedFields` in which our in-place fields belong to KubeadmControlPlane's server-side apply, or `None` if
/// there is nothing to move.
///
/// Quorate writes these fields by create and patch. The API server tracks those separately from apply, even under the
/// same manager name, so KubeadmControlPlane could otherwise never remove them.
pub(crate) fn for_kubeadm(object: &Stored) -> Option<Value> {
    let mut entries = object.items(ENTRIES).to_vec();
    let is_main = |entry: &Value, manager: &str, operation: &str| {
        is(entry, "manager", manager) && is(entry, "operation", operation) && entry.get("subresource").is_none()
    };
    let ours = entries.iter_mut().find(|entry| is_main(entry, names::FIELD_MANAGER, "Update"))?;
    let moved = take_in_place_fields(ours.get_mut("fieldsV1")?, object.kind == "Machine")?;
    let suffix = if object.kind == "Machine" { "" } else { "-metadata" };
    let (manager, version) = (format!("{}{suffix}", names::FIELD_MANAGER), ours.get("apiVersion").cloned());
    match entries.iter_mut().find(|entry| is_main(entry, &manager, "Apply")) {
        Some(theirs) => unite(theirs.get_mut("fieldsV1")?, moved),
        None => entries.push(json!({
            "manager": manager, "operation": "Apply", "apiVersion": version, "fieldsType": "FieldsV1", "fieldsV1": moved,
        })),
    }
    Some(entries.into())
}

fn take_in_place_fields(fields: &mut Value, is_machine: bool) -> Option<Value> {
    // KubeadmControlPlane does not apply these again, so it would remove them.
    let lasting = [annotation::CLONED_FROM_NAME, annotation::CLONED_FROM_GROUP_KIND].map(|key| format!("f:{key}"));
    let mut moved = json!({});
    for (section, field) in IN_PLACE.into_iter().filter(|(section, _)| is_machine || *section == "f:metadata") {
        let Some(Value::Object(keys)) = fields.get_mut(section).and_then(|it| it.get_mut(field)) else { continue };
        let (kept, taken): (Map<_, _>, Map<_, _>) =
            std::mem::take(keys).into_iter().partition(|(key, _)| key == "." || lasting.contains(key));
        *keys = kept;
        if !taken.is_empty() {
            unite(&mut moved, json!({section: {field: taken}}));
        }
    }
    Some(moved).filter(|moved| *moved != json!({}))
}

fn unite(set: &mut Value, more: Value) {
    if let (Value::Object(set), Value::Object(more)) = (set, more) {
        more.into_iter().for_each(|(key, inner)| unite(set.entry(key).or_insert(json!({})), inner));
    }
}
