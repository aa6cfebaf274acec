//! A ClusterClass's patches before and after conversion, applied by the `json-patch` crate.

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a test may panic")]

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{RngSeed, TestRunner};
use quorate_manifest::{Converted, Manifest, Remark};
use serde_json::{Value, json};

const OLD: &str = "controlplane.cluster.x-k8s.io/v1beta1";
const CLUSTER: &str = "kubeadmConfigSpec/clusterConfiguration";
const FLAGS: &str = "kubeadmConfigSpec/clusterConfiguration/apiServer/extraArgs";

fn operation(op: &str, path: &str, value: Value) -> Value {
    let mut operation = json!({"op": op, "path": format!("/spec/template/spec/{path}")});
    if op != "remove" {
        operation["value"] = value;
    }
    operation
}

fn add(path: &str, value: Value) -> Value {
    operation("add", path, value)
}

/// Each patch is its operations, and whether it has an `enabledIf`.
fn class(patches: &[(Vec<Value>, bool)]) -> Value {
    let selector = json!({"apiVersion": OLD, "kind": "KubeadmControlPlaneTemplate"});
    let patch = |(index, (operations, is_optional)): (usize, &(Vec<Value>, bool))| {
        let definition = json!({"selector": selector, "jsonPatches": operations});
        let mut patch = json!({"name": format!("p{index}"), "definitions": [definition]});
        if *is_optional {
            patch["enabledIf"] = json!(format!("{{{{ .on{index} }}}}"));
        }
        patch
    };
    let reference = json!({"apiVersion": OLD, "kind": "KubeadmControlPlaneTemplate", "name": "t"});
    let patches: Vec<Value> = patches.iter().enumerate().map(patch).collect();
    let spec = json!({"controlPlane": {"ref": reference}, "patches": patches});
    json!({"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "ClusterClass", "spec": spec})
}

fn template(fields: &[(&str, Value)]) -> Value {
    let mut spec = json!({"kubeadmConfigSpec": {}});
    for (path, value) in fields {
        json_patch::merge(path.split('/').fold(&mut spec, |parent, key| &mut parent[key]), value);
    }
    let spec = json!({"template": {"spec": spec}});
    json!({"apiVersion": OLD, "kind": "KubeadmControlPlaneTemplate", "metadata": {"name": "t"}, "spec": spec})
}

/// Each object is a file of its own.
fn convert(objects: &[&Value]) -> Vec<Result<Converted, Vec<Remark>>> {
    let read = |object: &&Value| Manifest::read(quorate_api::text::yaml(object).unwrap().as_bytes()).unwrap();
    let manifests: Vec<Manifest> = objects.iter().map(read).collect();
    quorate_manifest::convert(&manifests.iter().collect::<Vec<_>>())
}

fn value(converted: &Result<Converted, Vec<Remark>>) -> Value {
    Manifest::read(converted.as_ref().unwrap().text.as_bytes()).unwrap().objects()[0].value().unwrap()
}

/// A v1beta1 template as Cluster API serves it: a section that is no pointer in Go is always there, as are defaults.
fn served(mut template: Value) -> Value {
    let implied = [
        (CLUSTER, &["etcd", "networking", "apiServer", "controllerManager", "scheduler", "dns"][..]),
        ("kubeadmConfigSpec/initConfiguration", &["nodeRegistration", "localAPIEndpoint"]),
        ("kubeadmConfigSpec/joinConfiguration", &["nodeRegistration", "discovery"]),
        ("machineTemplate", &["metadata"]),
    ];
    let spec = &mut template["spec"]["template"]["spec"];
    for (parent, sections) in implied {
        let Some(Value::Object(parent)) = spec.pointer_mut(&format!("/{parent}")) else { continue };
        for section in sections {
            parent.entry(*section).or_insert(json!({}));
        }
    }
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}});
    spec.as_object_mut().unwrap().entry("rolloutStrategy").or_insert(strategy);
    template
}

/// The control plane's spec. Bit N of `enabled` is the `enabledIf` of patch N.
fn patched(class: &Value, mut template: Value, enabled: u32) -> Result<Value, json_patch::PatchError> {
    for (index, patch) in class["spec"]["patches"].as_array().unwrap().iter().enumerate() {
        if patch["enabledIf"].is_null() || enabled >> index & 1 == 1 {
            let operations = patch["definitions"][0]["jsonPatches"].clone();
            json_patch::patch(&mut template, &serde_json::from_value::<json_patch::Patch>(operations).unwrap())?;
        }
    }
    Ok(template["spec"]["template"]["spec"].take())
}

/// Without what makes no difference: empty fields, defaults, and the order of flags.
fn essence(value: &Value, name: &str) -> Option<Value> {
    match value {
        Value::Object(fields) => {
            let kept = fields.iter().filter_map(|(key, field)| Some((key.clone(), essence(field, key)?)));
            Some(Value::Object(kept.collect())).filter(|it| *it != json!({}))
        }
        Value::Array(items) if items.is_empty() && name != "taints" => None,
        Value::Array(flags) if name.ends_with("Args") => {
            let mut flags = flags.clone();
            flags.sort_by_key(|flag| flag["name"].to_string());
            Some(flags.into())
        }
        Value::Array(items) => Some(items.iter().map(|item| essence(item, "")).collect()),
        _ if value == "" || value == "RollingUpdate" || (name == "maxSurge" && value == 1) => None,
        _ => Some(value.clone()),
    }
}

/// Asserts that patching and then converting gives the same as converting and then patching, for each choice of patches
/// that applied before. Returns how many such choices there are, or the refusals.
fn compare(class: &Value, template: &Value) -> Result<usize, Vec<Remark>> {
    let converted = convert(&[class, template]);
    converted[0].as_ref().map_err(Vec::clone)?;
    let (new_class, new_template) = (value(&converted[0]), value(&converted[1]));
    let mut compared = 0;
    for enabled in 0..1 << class["spec"]["patches"].as_array().unwrap().len() {
        let Ok(before) = patched(class, served(template.clone()), enabled) else { continue };
        let wanted = value(&convert(&[&json!({"apiVersion": OLD, "kind": "KubeadmControlPlane", "spec": before})])[0]);
        let after = patched(&new_class, new_template.clone(), enabled).map_err(|error| error.to_string());
        let context = format!("with {enabled:b}:\n{class}\n{template}\nbecame\n{new_class}\n{new_template}");
        assert_eq!(after.map(|spec| essence(&spec, "")), Ok(essence(&wanted["spec"], "")), "{context}");
        compared += 1;
    }
    Ok(compared)
}

fn fields() -> Vec<(&'static str, Value)> {
    vec![
        (CLUSTER, json!({"imageRepository": ""})),
        (CLUSTER, json!({"dns": {}, "featureGates": {}})),
        (CLUSTER, json!({"etcd": {"local": {}}})),
        (FLAGS, json!({})),
        (FLAGS, json!({"a": "0", "v": "0"})),
        ("kubeadmConfigSpec", json!({"files": [], "users": [{"name": "u", "sshAuthorizedKeys": []}]})),
        ("kubeadmConfigSpec", json!({"initConfiguration": {}, "joinConfiguration": {}})),
        ("machineTemplate", json!({})),
        ("remediationStrategy", json!({})),
        (CLUSTER, json!({"apiServer": {"timeoutForControlPlane": "9m"}})),
    ]
}

/// Each applies by itself to a template with all of [`fields`], unless a flag is missing or a section is replaced.
fn operations() -> Vec<Value> {
    let node = "kubeadmConfigSpec/initConfiguration/nodeRegistration";
    vec![
        add(&format!("{CLUSTER}/dns/imageTag"), json!("v1")),
        add(&format!("{CLUSTER}/etcd/local/dataDir"), json!("/d")),
        add(&format!("{CLUSTER}/featureGates/A"), json!(true)),
        add(&format!("{CLUSTER}/scheduler/extraArgs"), json!({"v": "1"})),
        add(&format!("{CLUSTER}/apiServer/timeoutForControlPlane"), json!("2m")),
        add(&format!("{FLAGS}/b.c"), json!("1")),
        add(&format!("{FLAGS}/v"), json!("2")),
        operation("replace", &format!("{FLAGS}/a"), json!("3")),
        add(FLAGS, json!({})),
        add(&format!("{node}/taints"), json!([])),
        add(node, json!({"kubeletExtraArgs": {}, "name": ""})),
        add("kubeadmConfigSpec/joinConfiguration/discovery/timeout", json!("1m")),
        add("kubeadmConfigSpec/files/-", json!({"path": "/a"})),
        add("kubeadmConfigSpec/users/0/sshAuthorizedKeys/0", json!("key")),
        operation("replace", &format!("{CLUSTER}/imageRepository"), json!("mirror.example")),
        operation("remove", &format!("{CLUSTER}/dns"), Value::Null),
        operation("remove", "rolloutStrategy", Value::Null),
        operation("replace", "rolloutStrategy/rollingUpdate/maxSurge", json!(0)),
        add("rolloutBefore", json!({"certificatesExpiryDays": 21})),
        add("remediationStrategy/retryPeriod", json!("5m")),
        add("remediationStrategy", json!({"maxRetry": 2, "minHealthyPeriod": "1h"})),
        add("machineTemplate", json!({})),
        add("machineTemplate/nodeDrainTimeout", json!("30s")),
        add("machineTemplate/metadata/labels", json!({"a.b/c": "d"})),
    ]
}

#[test]
fn each_kind_of_patch_does_what_it_did() {
    for operation in operations() {
        let compared = compare(&class(&[(vec![operation.clone()], true)]), &template(&fields()));
        assert_eq!(compared, Ok(2), "{operation}");
    }
}

#[test]
fn patches_do_what_they_did_whichever_are_enabled() {
    let dependent = [
        add(&format!("{CLUSTER}/etcd"), json!({"local": {"extraArgs": {"v": "4"}}})),
        add(&format!("{CLUSTER}/etcd/local/extraArgs/v"), json!("5")),
        add(&format!("{CLUSTER}/apiServer"), json!({"extraArgs": {}})),
        add(CLUSTER, json!({"dns": {}, "imageRepository": ""})),
        add("kubeadmConfigSpec/initConfiguration", json!({"nodeRegistration": {}})),
        add("kubeadmConfigSpec/initConfiguration/nodeRegistration/kubeletExtraArgs/v", json!("6")),
        add("kubeadmConfigSpec/initConfiguration/nodeRegistration/taints/-", json!({"key": "k"})),
        operation("remove", "kubeadmConfigSpec/joinConfiguration", Value::Null),
    ];
    let operation = select([operations(), dependent.to_vec()].concat());
    let patches = prop::collection::vec((prop::collection::vec(operation, 1..3), any::<bool>()), 1..4);
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(15), failure_persistence: None, ..ProptestConfig::default() };
    let (cases, applied) = (config.cases, std::cell::Cell::new(0));
    let outcome = TestRunner::new(config).run(&(patches, subsequence(fields(), 4..=10)), |(patches, fields)| {
        let compared = compare(&class(&patches), &template(&fields));
        applied.set(applied.get() + u32::from(compared == Ok(1 << patches.len())));
        Ok(())
    });
    outcome.unwrap();
    assert!(applied.get() > cases / 4, "in only {applied:?} of {cases} classes did every patch apply and convert");
}

#[test]
fn a_template_gets_only_the_sections_that_patches_need() {
    let taint = add("kubeadmConfigSpec/initConfiguration/nodeRegistration/taints/-", json!({"key": "k"}));
    let class = class(&[
        (vec![add(&format!("{CLUSTER}/scheduler/extraArgs"), json!({"v": "1"}))], true),
        (vec![add(&format!("{CLUSTER}/scheduler/extraArgs/a"), json!("1")), taint], true),
        (vec![add("kubeadmConfigSpec/bootCommands", json!([]))], false),
        (vec![add("kubeadmConfigSpec/bootCommands/-", json!("true"))], true),
    ]);
    let converted = convert(&[&class, &template(&[(CLUSTER, json!({"dns": {}}))])]);
    let wanted = json!({"kubeadmConfigSpec": {"clusterConfiguration": {"scheduler": {"extraArgs": []}}}});
    assert_eq!(value(&converted[1])["spec"]["template"]["spec"], wanted);
    let again = convert(&[&value(&converted[0]), &value(&converted[1])]);
    assert!(again.iter().all(|it| it.as_ref().is_ok_and(|it| it.count == 0 && it.warnings.is_empty())));
}

#[test]
fn every_refused_patch_is_reported() {
    let class = class(&[
        (vec![add(&format!("{CLUSTER}/networking/podSubnet"), json!("192.0.2.0/24"))], false),
        (vec![add(&format!("{FLAGS}/v"), json!("1")), add(&format!("{FLAGS}/a"), json!("1"))], true),
        (vec![add(&format!("{FLAGS}/new"), json!("1"))], true),
        (vec![add(&format!("{FLAGS}/new"), json!("2")), operation("remove", &format!("{FLAGS}/v"), Value::Null)], true),
        (vec![add("kubeadmConfigSpec/initConfiguration", json!({}))], false),
    ]);
    let refusals = compare(&class, &template(&fields())).unwrap_err();
    let wanted = [("p0", "no such"), ("p1", "a list"), ("p3", "a list"), ("p3", "a list"), ("p4", "a timeout")];
    assert_eq!(refusals.len(), wanted.len(), "{refusals:#?}");
    for (refusal, (patch, cause)) in refusals.iter().zip(wanted) {
        assert!(refusal.text.contains(patch) && refusal.text.contains(cause), "{refusal}");
    }
}

#[test]
fn a_class_finds_its_own_template_or_says_that_it_did_not() {
    let in_namespace = |mut object: Value, namespace: &str| {
        object["metadata"]["namespace"] = json!(namespace);
        object
    };
    let class = in_namespace(class(&[(vec![add(&format!("{CLUSTER}/dns/imageTag"), json!("v1"))], false)]), "a");
    let [own, other] = ["a", "b"].map(|it| in_namespace(template(&[(CLUSTER, json!({"scheduler": {}}))]), it));
    let warns = |it: &Result<Converted, _>| {
        it.as_ref().is_ok_and(|it| it.warnings.iter().any(|it| it.text.contains("in one command")))
    };
    let sections = |it| value(it)["spec"]["template"]["spec"]["kubeadmConfigSpec"]["clusterConfiguration"].take();

    let converted = convert(&[&other, &class, &own]);
    assert_eq!(converted.iter().map(warns).collect::<Vec<_>>(), [true, false, false]);
    assert_eq!([&converted[0], &converted[2]].map(sections), [json!({"scheduler": {}}), json!({"dns": {}})]);

    let alone = convert(&[&class]);
    assert!(warns(&alone[0]) && convert(&[&class, &own, &own]).iter().all(warns));
    let later = convert(&[&value(&alone[0]), &own]);
    assert_eq!(sections(&later[1]), json!({"dns": {}}));
}
