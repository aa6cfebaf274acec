//! Any kubeadm config, compared with another and written to `kubeadm-config`.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use quorate_api::control_plane::QuorateControlPlaneSpec;
use quorate_api::kubeadm::{Form, KubeadmConfigSpec};
use serde_json::{Value, from_value, json};

use super::world::World;
use crate::outdated::ConfigStandard;
use crate::{desired, kubeadm_config};

const NAMES: [&str; 6] = ["a", "b", "a#2", "0", "1", "\u{1b}\n"];

/// JSON of any shape with no empty value in it, whose lists' items often have the same name.
fn value(keys: &'static [&'static str]) -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![select(&NAMES[..]).prop_map(Value::from), (0..2).prop_map(Value::from), Just(json!(false))];
    leaf.prop_recursive(3, 24, 4, move |inner| {
        let flag = (select(&NAMES[..]), inner.clone()).prop_map(|(name, value)| json!({"name": name, "value": value}));
        prop_oneof![
            prop::collection::vec(prop_oneof![3 => flag, 1 => inner.clone()], 1..5).prop_map(Value::from),
            prop::collection::vec((select(keys), inner), 1..4).prop_map(Value::from_iter),
        ]
    })
}

fn field() -> impl Strategy<Value = Value> {
    value(&["name", "path", "value", "content"])
}

fn pointers(value: &Value, own: &str) -> Vec<String> {
    let below: Vec<_> = match value {
        Value::Array(items) => items.iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
        Value::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), field)).collect(),
        _ => Vec::new(),
    };
    below
        .into_iter()
        .flat_map(|(key, value)| pointers(value, &format!("{own}/{key}")))
        .chain([own.to_owned()])
        .collect()
}

fn replaced(value: &Value, place: Index, new: impl FnOnce(&Value) -> Value) -> Value {
    let mut copy = value.clone();
    let old = copy.pointer_mut(place.get::<String>(&pointers(value, ""))).unwrap();
    *old = new(old);
    copy
}

/// Between a Machine that joined with `old` in this section, and a spec with `new` there.
fn differences(section: &str, old: &Value, new: &Value) -> Vec<String> {
    let [old, new] =
        [old, new].map(|value| World::empty(1).edit(json!({"kubeadmConfigSpec": {section: value}})).objects);
    let own = desired::kubeadm_spec(&old.control_plane.spec, Form::Join);
    ConfigStandard::new(new.candidate()).differences(&own).iter().map(ToString::to_string).collect()
}

fn with_empty_fields(value: &Value, empty: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| with_empty_fields(item, empty)).collect(),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, field)| (key.as_str(), with_empty_fields(field, empty)));
            fields.chain([("more", empty.clone())]).collect()
        }
        leaf => leaf.clone(),
    }
}

fn cluster_configuration() -> impl Strategy<Value = Value> {
    const KEYS: [&str; 7] = ["local", "external", "extraArgs", "extraEnvs", "dataDir", "certSANs", "future"];
    let sections = ["apiServer", "scheduler", "etcd", "featureGates", "certificateValidityPeriodDays", "networking"];
    let section = prop_oneof![9 => value(&KEYS), 1 => any::<i64>().prop_map(Value::from)];
    prop::collection::vec((select(sections.to_vec()), section), 0..6).prop_map(Value::from_iter)
}

fn updated(stored: &Value, settings: &Value, minor: u32) -> Value {
    let spec = QuorateControlPlaneSpec {
        version: format!("v1.{minor}.0"),
        kubeadm_config_spec: from_value::<KubeadmConfigSpec>(json!({"clusterConfiguration": settings})).unwrap(),
        ..QuorateControlPlaneSpec::default()
    };
    kubeadm_config::updated(stored.as_object().unwrap(), &spec, &spec.version.parse().unwrap()).into()
}

proptest! {
    #![proptest_config(super::seeded())]

    #[test]
    fn a_change_anywhere_is_named_in_one_line_and_nothing_else_is(old in field(), place: Index, part in field()) {
        let new = replaced(&old, place, |_| part);
        let found = differences("ntp", &old, &new);
        prop_assert_eq!(found.is_empty(), old == new, "{:?}", found);
        for line in found {
            prop_assert!(line.starts_with("spec.kubeadmConfigSpec.ntp") && !line.contains(char::is_control), "{:?}", line);
        }
    }

    #[test]
    fn any_change_to_a_list_of_flags_is_a_difference(
        flags in prop::collection::vec(select(&NAMES[..3]), 1..6),
        place: Index,
        other: Index,
    ) {
        let old: Vec<_> = flags.iter().map(|name| json!({"name": name, "value": "1"})).collect();
        let (place, mut edits) = (place.index(old.len()), [old.clone(), old.clone(), old.clone()]);
        edits[0][place]["value"] = json!("2");
        edits[1].remove(place);
        edits[2].swap(place, other.index(old.len()));
        for new in edits {
            prop_assert_eq!(differences("ntp", &json!(old), &json!(new)).is_empty(), old == new, "{:?}", new);
        }
    }

    #[test]
    fn empty_fields_are_no_difference(
        plain in field(),
        empty in select(vec![json!(null), json!(""), json!([]), json!({"a": {}})]),
    ) {
        let padded = with_empty_fields(&plain, &empty);
        prop_assert_eq!(differences("ntp", &plain, &padded), [""; 0]);
        prop_assert_eq!(differences("ntp", &padded, &plain), [""; 0]);
    }

    #[test]
    fn content_is_never_shown_wherever_it_stands(
        old in field(),
        place: Index,
        section in select(vec!["files", "users", "preKubeadmCommands", "future"]),
    ) {
        let [old, new] = ["hunter1", "hunter2"].map(|text| replaced(&old, place, |_| json!({"content": text})));
        let found = differences(section, &old, &new).concat();
        prop_assert!(!found.is_empty() && !found.contains("hunter"), "{}", found);
    }

    #[test]
    fn one_update_of_kubeadm_config_is_enough_and_keeps_what_the_spec_does_not_cover(
        stored in cluster_configuration(),
        settings in cluster_configuration(),
        minor in 29..38_u32,
    ) {
        let once = updated(&stored, &settings, minor);
        prop_assert_eq!(&updated(&once, &settings, minor), &once);
        prop_assert_eq!(&once["kubernetesVersion"], &json!(format!("v1.{minor}.0")));
        prop_assert_eq!(&once["networking"], &stored["networking"]);
        for section in ["/apiServer", "/scheduler", "/etcd/local"] {
            let at = |config: &Value, key| config.pointer(&format!("{section}/{key}")).cloned();
            prop_assert_eq!(at(&once, "future"), at(&settings, "future").or(at(&stored, "future")));
            if minor >= 31 {
                prop_assert_eq!(at(&once, "extraArgs"), at(&settings, "extraArgs"));
            } else {
                prop_assert!(at(&once, "extraEnvs").is_none() && !at(&once, "extraArgs").is_some_and(|flags| flags.is_array()));
            }
        }
    }
}
