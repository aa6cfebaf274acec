//! Turns the table in `fields.txt` into schemas.

use anyhow::{Context, Result};
use serde_json::{Value, json};

const TABLE: &str = include_str!("fields.txt");

pub(super) fn schema(kind: &str) -> Result<Value> {
    let inside = |open, close| kind.strip_prefix(open).and_then(|rest: &str| rest.strip_suffix(close));
    if let Some(item) = inside('[', ']') {
        return Ok(json!({"type": "array", "items": schema(item)?}));
    }
    if let Some(value) = inside('{', '}') {
        return Ok(json!({"type": "object", "additionalProperties": schema(value)?}));
    }
    Ok(match kind {
        "string" => json!({"type": "string"}),
        "int" => json!({"type": "integer"}),
        "bool" => json!({"type": "boolean"}),
        "time" => json!({"type": "string", "format": "date-time"}),
        "quantity" => json!({"x-kubernetes-int-or-string": true}),
        "any" => json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
        // Keyed by type, so that each controller applies its own conditions and leaves the rest.
        "conditions" => json!({
            "type": "array",
            "items": schema("Condition")?,
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
        }),
        _ if kind.contains('|') => json!({"type": "string", "enum": kind.split('|').collect::<Vec<_>>()}),
        _ => declared(kind)?,
    })
}

fn declared(kind: &str) -> Result<Value> {
    let heading = format!("{kind}:");
    let mut lines = TABLE.lines();
    let first = lines.find_map(|line| line.strip_prefix(&heading)).with_context(|| format!("no type {kind}"))?;
    let continued = lines.take_while(|line| line.starts_with(' '));

    let (mut object, mut required) = (json!({"type": "object"}), Vec::new());
    for field in [first].into_iter().chain(continued).flat_map(str::split_whitespace) {
        let (field, default) = field.split_once('=').map_or((field, None), |(field, value)| (field, Some(value)));
        let (name, kind) = field.split_once(':').unwrap_or((field, "string"));
        let mut property = schema(kind)?;
        if let Some(default) = default {
            property["default"] = serde_json::from_str(default)?;
        }
        required.extend(name.strip_suffix('!'));
        object["properties"][name.trim_end_matches('!')] = property;
    }
    if !required.is_empty() {
        object["required"] = required.into();
    }
    Ok(object)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::Object;
    use crate::programs::repository;

    /// One line for each field: its path, type, default, allowed values and required children.
    fn tree(path: &str, schema: &Value, lines: &mut BTreeSet<String>) {
        let [required, allowed] =
            ["required", "enum"].map(|key| schema[key].items().iter().map(Object::text).collect::<BTreeSet<_>>());
        lines.insert(format!("{path} {} {} {required:?} {allowed:?}", schema["type"], schema["default"]));
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            tree(&format!("{path}.{name}"), field, lines);
        }
        for key in ["items", "additionalProperties"].into_iter().filter(|key| schema[key].is_object()) {
            tree(&format!("{path}[]"), &schema[key], lines);
        }
    }

    #[test]
    fn specs_have_the_fields_of_the_real_kubeadm_config() {
        let path = repository().join("../shared/cluster-api-crds/bootstrap.cluster.x-k8s.io_kubeadmconfigs.yaml");
        let Ok(text) = std::fs::read_to_string(&path) else {
            eprintln!("skipped: there is no {}", path.display());
            return;
        };
        let crd: Value = serde_saphyr::from_str(&text).unwrap();
        let version = crd["spec"]["versions"].items().iter().find(|it| it["name"] == "v1beta2").unwrap();

        let (mut real, mut ours) = (BTreeSet::new(), BTreeSet::new());
        tree("spec", &version["schema"]["openAPIV3Schema"]["properties"]["spec"], &mut real);
        tree("spec", &schema("KubeadmConfigSpec").unwrap(), &mut ours);
        let differences: Vec<_> = real.symmetric_difference(&ours).collect();
        assert!(differences.is_empty(), "{differences:#?}");
    }
}
