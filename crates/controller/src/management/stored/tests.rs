use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use kube::core::{ObjectList, WatchEvent};
use quorate_api::cluster_api::{Cluster, InfraTemplate, KubeadmConfig, Machine, WorkerGroup};
use quorate_api::control_plane::ControlPlane;
use quorate_api::meta::MetaOnly;
use quorate_api::names::label;
use quorate_api::upgrade::Upgrade;
use quorate_transport::List;
use serde_json::json;

use super::*;
use crate::management::cache::View;

const HEALTHY: &str = r#"{"metadata": {"name": "healthy", "resourceVersion": "1"}}"#;

/// As text, since a `Value` that deep would overflow the stack.
fn nested(levels: usize) -> String {
    format!("{}1{}", r#"{"a":"#.repeat(levels), "}".repeat(levels))
}

fn control_plane() -> Value {
    let condition = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    json!({
        "metadata": {
            "name": "cp", "namespace": "n", "resourceVersion": "7", "generation": 2,
            "creationTimestamp": "2026-01-01T00:00:00Z", "labels": {label::CLUSTER_NAME: "c"},
            "ownerReferences": [{"kind": "Cluster", "name": "c"}],
            "managedFields": [{"manager": "capi-kubeadmcontrolplane", "fieldsV1": {"f:spec": {"f:taints": {}}}}],
        },
        "spec": {
            "version": "v1.33.4", "replicas": 3, "kubeadmConfigSpec": {"files": [{"path": "/a"}]},
            "rollout": {"after": "2026-01-01T00:00:00Z"},
            "machineTemplate": {"spec": {"infrastructureRef": {"apiGroup": "g", "kind": "KTemplate", "name": "t"}}},
        },
        "status": {"replicas": 3, "conditions": [condition("Available"), condition("Settled")]},
    })
}

/// The control plane's text, with `json` in the place of one field.
fn with(pointer: &str, json: &str) -> String {
    let mut object = control_plane();
    *object.pointer_mut(pointer).unwrap() = json!("HERE");
    object.to_string().replace(r#""HERE""#, json)
}

/// Reads `object` in each way in which it can arrive, and checks that the objects around it are unharmed.
fn delivered(object: &str) -> [Stored; 4] {
    let list = format!(r#"{{"kind": "List", "metadata": {{}}, "items": [{HEALTHY}, {object}, {HEALTHY}]}}"#);
    let middle = |items: Vec<Stored>| {
        let [before, object, after] = items.try_into().unwrap();
        for neighbour in [before, after] {
            assert_eq!(Machine::of("Machine", neighbour).unwrap().metadata.name, "healthy");
        }
        object
    };
    let watchers: ObjectList<Delivered<false>> = serde_json::from_str(&list).unwrap();
    let event = serde_json::from_str(&format!(r#"{{"type": "MODIFIED", "object": {object}}}"#)).unwrap();
    let WatchEvent::<Delivered<false>>::Modified(modified) = event else { panic!("another event") };
    [
        middle(watchers.items.into_iter().map(|item| item.stored).collect()),
        middle(serde_json::from_str::<List<Stored>>(&list).unwrap().into_items()),
        modified.stored,
        serde_json::from_str(object).unwrap(),
    ]
}

#[test]
fn a_fault_names_its_field_and_leaves_the_object_its_identity() {
    let too_deep = "spec.kubeadmConfigSpec is nested too deeply";
    for (pointer, json, cause) in [
        ("/spec/kubeadmConfigSpec", nested(99), too_deep),
        ("/spec/kubeadmConfigSpec", nested(125), too_deep),
        ("/spec/kubeadmConfigSpec", nested(10_000), too_deep),
        ("/spec/replicas", r#""three""#.to_owned(), "spec.replicas: invalid type"),
        ("/spec/rollout/after", r#""soon""#.to_owned(), "spec.rollout.after: "),
        ("/spec/version", "[]".to_owned(), "spec.version: invalid type"),
        ("/status/conditions/1/type", "7".to_owned(), "status.conditions[1].type: invalid type"),
        ("/status/conditions/1", r#"{"status": "True"}"#.to_owned(), "status.conditions[1]: missing field"),
        ("/metadata/creationTimestamp", r#""never""#.to_owned(), "metadata.creationTimestamp: "),
        ("/metadata/managedFields/0/fieldsV1", "7".to_owned(), "metadata.managedFields[0].fieldsV1: invalid type"),
        ("/metadata/labels", json!({label::CLUSTER_NAME: "c", "x": 1}).to_string(), "metadata.labels.x: invalid type"),
    ] {
        for stored in delivered(&with(pointer, &json)) {
            let malformed = ControlPlane::of("Kind", stored).unwrap_err();
            assert!(malformed.to_string().starts_with(&format!("Kind cp cannot be read: {cause}")), "{malformed}");
            let ControlPlane { metadata, status, .. } = malformed.without_spec();
            assert_eq!([&*metadata.resource_version, &metadata.labels[label::CLUSTER_NAME]], ["7", "c"]);
            assert!(status.replicas == Some(3) && status.conditions.get("Available").is_some());
        }
    }
}

#[test]
fn what_is_accepted_is_whole() {
    let text = with("/spec/kubeadmConfigSpec", &nested(98));
    let whole: Value = serde_json::from_str(&text).unwrap();
    for stored in delivered(&text) {
        assert!(ControlPlane::of("Kind", stored).unwrap() == ControlPlane::deserialize(&whole).unwrap());
    }
    assert_eq!(serde_json::from_str::<Document>(&text).unwrap().into_json("Kind").unwrap(), whole);

    // No view reads the depths of the managed fields, but a caller that wants the whole object would lose them.
    let text = with("/metadata/managedFields/0/fieldsV1", &nested(200));
    assert!(delivered(&text).into_iter().all(|stored| ControlPlane::of("Kind", stored).is_ok()));
    let malformed = serde_json::from_str::<Document>(&text).unwrap().into_json("Kind").unwrap_err();
    assert!(malformed.to_string().contains("metadata.managedFields is nested"), "{malformed}");
}

/// `serde_json` refuses a number that it rounds to infinity, and the API server stores any finite one.
#[test]
fn the_largest_numbers_fail_no_list() {
    for below in 0..2_000 {
        let number = f64::from_bits(f64::MAX.to_bits() - below);
        delivered(&format!(r#"{{"spec": [{number:e}, -{number:e}]}}"#));
    }
}

/// A seeded source of JSON text.
struct Generator(DefaultHasher);

impl Generator {
    fn below(&mut self, bound: usize) -> usize {
        bound.hash(&mut self.0);
        usize::try_from(self.0.finish() >> 32).unwrap() % bound
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }

    fn json(&mut self, levels: usize) -> String {
        const SCALARS: &str = r#"null true 0 -1 1.5 1e300 4294967296 18446744073709551616 -9223372036854775808 ""
            "x" "\u0000\n" "é😀" "v1.33.4" "True" "9999-12-31T23:59:59-23:59" "0000-01-01T00:00:00Z" "-1s""#;
        const KEYS: &str = "metadata spec status name labels annotations managedFields ownerReferences conditions type
            version replicas template rollout path deletionTimestamp nodeRef infrastructureRef bootstrap topology";
        let words = |text: &'static str| text.split_whitespace().collect::<Vec<_>>();
        let mut parts = Vec::new();
        match if levels == 0 { 0 } else { self.below(8) } {
            0..=2 => self.pick(&words(SCALARS)).to_owned(),
            3 => nested(90 + self.below(60)),
            4 => {
                for _ in 0..self.below(4) {
                    parts.push(self.json(levels - 1));
                }
                format!("[{}]", parts.join(","))
            }
            _ => {
                let keys: BTreeSet<_> = (0..self.below(5)).map(|_| self.pick(&words(KEYS))).collect();
                for key in keys {
                    parts.push(format!("{key:?}:{}", self.json(levels - 1)));
                }
                format!("{{{}}}", parts.join(","))
            }
        }
    }

    /// The path to some field of `value`, or to all of it.
    fn pointer(&mut self, value: &Value) -> String {
        let children: Vec<(String, &Value)> = match value {
            Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
            Value::Object(fields) => fields.iter().map(|(name, field)| (name.replace('/', "~1"), field)).collect(),
            _ => Vec::new(),
        };
        match children.get(self.below(children.len() + 1)) {
            Some((name, child)) => format!("/{name}{}", self.pointer(child)),
            None => String::new(),
        }
    }
}

/// Whether it fits the view. A panic would be contained, and so is looked for in the message.
fn fits<V: View>(stored: &Stored) -> bool {
    let fault = V::of("Kind", stored.clone()).err().map(|malformed| malformed.to_string());
    assert!(fault.as_ref().is_none_or(|fault| !fault.contains("panicked") && !fault.contains('\n')), "{fault:?}");
    fault.is_none()
}

#[test]
fn no_json_panics_or_fails_the_list_or_the_watch_that_it_came_in() {
    let mut accepted = 0;
    for seed in 0..1_500_u32 {
        let mut generator = Generator(DefaultHasher::new());
        seed.hash(&mut generator.0);
        let text = with(&generator.pointer(&control_plane()), &generator.json(4));
        let [stored, others @ ..] = &delivered(&text);
        let is_accepted = fits::<ControlPlane>(stored);
        assert!(others.iter().all(|other| fits::<ControlPlane>(other) == is_accepted), "seed {seed}");
        accepted += usize::from(is_accepted);

        let views = [fits::<Cluster>, fits::<Machine>, fits::<KubeadmConfig>, fits::<InfraTemplate>];
        for fits in views.into_iter().chain([fits::<WorkerGroup>, fits::<Upgrade>, fits::<MetaOnly>]) {
            fits(stored);
        }
        let (control_plane, upgrade): (ControlPlane, Upgrade) = (stored.without_spec(), stored.without_spec());
        assert_eq!(control_plane.metadata, upgrade.metadata);
        if let Ok(whole) = serde_json::from_str::<Document>(&text).unwrap().into_json("Kind") {
            assert_eq!(whole, serde_json::from_str::<Value>(&text).unwrap(), "seed {seed}");
        }
    }
    assert!((100..1_400).contains(&accepted), "{accepted} were accepted, so the cases are one-sided");
}
