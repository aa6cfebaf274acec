//! kube-proxy and CoreDNS.

use quorate_api::addons::{Addon, AddonState};
use quorate_api::health::KubeadmConfigMap;
use quorate_api::names::annotation;
use serde_json::{Value, json};

use super::world::World;
use crate::{Plan, Write};

const COREFILE: &str = ". {\n kubernetes {\n endpoint a b\n }\n}";

/// A settled cluster of this `clusterConfiguration`, whose add-ons are as given.
fn cluster(settings: &Value, proxy: &str, dns: &str, corefile: &str) -> World {
    let mut world =
        World::empty(1).edit(json!({"kubeadmConfigSpec": {"clusterConfiguration": settings}})).with("a1").later(60);
    let pod =
        |name, image| json!({"containers": [{"name": "sidecar", "image": "other:1"}, {"name": name, "image": image}]});
    let all = [
        (Addon::KubeProxy, pod("kube-proxy", proxy)),
        (Addon::CoreDns, pod("coredns", dns)),
        (Addon::Corefile, json!({"Corefile": corefile})),
    ];
    world.health.extras.addons =
        all.map(|(addon, content)| (addon, AddonState::Found { resource_version: String::new(), content })).into();
    world
}

fn dns(from: &str, to: &str, corefile: &str) -> World {
    cluster(
        &json!({"dns": {"imageTag": to}}),
        "hub.example/kube-proxy:v1.33.4",
        &format!("hub.example/coredns/coredns:{from}"),
        corefile,
    )
}

fn condition(world: World) -> (String, String) {
    let condition = world.published().control_plane().status.conditions.get("AddonsUpToDate").unwrap().clone();
    (condition.reason, condition.message)
}

#[test]
fn kube_proxy_follows_the_version_once_the_machines_have() {
    let old = || cluster(&json!({}), "hub.example:5000/kube-proxy:v1.32.0@sha256:00", "", "");
    old().expect("UpdateAddon", "to hub.example:5000/kube-proxy:v1.33.4");
    cluster(&json!({"imageRepository": "mirror.example/k8s/"}), "kube-proxy:v1.33.4", "", "")
        .expect("UpdateAddon", "to mirror.example/k8s/kube-proxy:v1.33.4");
    old().upgrade().booting("b1", Some("b")).expect("MachineJoining", "b1");
    let mut skipped = old();
    skipped.control_plane().metadata.annotations.insert(annotation::SKIP_KUBE_PROXY.to_owned(), String::new());
    assert_eq!((skipped.plan(), crate::observation_scope(&skipped.objects).addons), (Plan::Settled, Vec::new()));
    assert!(condition(skipped).1.ends_with(annotation::SKIP_KUBE_PROXY));
}

#[test]
fn coredns_gets_its_settings_and_its_corefile_before_its_image() {
    let expected =
        ["update kubeadm-config", "update ConfigMap kube-system/coredns", "update Deployment kube-system/coredns"];
    assert_eq!(dns("v1.10.1", "v1.12.1", COREFILE).writes(), expected);
    // Another build of one release needs no rules.
    dns("v1.9.3", "v1.9.3-vendor.2", "import all")
        .expect("UpdateAddon", "to hub.example/coredns/coredns:v1.9.3-vendor.2");
    assert_eq!(condition(dns("v1.12.1", "v1.12.1", "")), ("UpToDate".to_owned(), String::new()));
}

#[test]
fn what_no_rule_covers_stops_that_update_alone() {
    for (from, to, corefile, fault) in [
        ("v1.9.3", "v1.12.1", COREFILE, "no migration rule covers v1.9.3"),
        ("v1.12.1", "v1.99.0", COREFILE, "no migration rule covers v1.99.0"),
        ("v1.12.1", "v1.11.1", COREFILE, "older than the v1.12.1 that runs"),
        ("latest", "v1.11.1", COREFILE, "\"latest\" is no version"),
        (
            "v1.11.1",
            "v1.12.1",
            ". {\n etcd\n}",
            "ConfigMap kube-system/coredns, no migration rule covers the plugin \"etcd\"",
        ),
        ("v1.11.1", "v1.12.1", ". {", "ConfigMap kube-system/coredns, it cannot be parsed"),
    ] {
        let world = dns(from, to, corefile);
        assert_eq!(world.plan(), Plan::Settled);
        let (reason, message) = condition(world);
        assert!(reason == "UpdateRefused" && message.contains(fault), "{message}");
    }
    cluster(&json!({"dns": {"imageTag": "v1.99.0"}}), "kube-proxy:v1.32.0", "coredns:v1.12.1", "")
        .expect("UpdateAddon", "kube-proxy");
}

#[test]
fn add_ons_are_read_and_updated_only_once_the_machines_are_as_wanted() {
    let due = || dns("v1.11.1", "v1.12.1", COREFILE);
    assert_eq!(crate::observation_scope(&due().objects).addons, [Addon::KubeProxy, Addon::CoreDns, Addon::Corefile]);
    assert_eq!(crate::observation_scope(&World::settled("a1").objects).addons, [Addon::KubeProxy]);
    for world in [due().upgrade(), due().deleted("a1")] {
        assert_eq!(crate::observation_scope(&world.objects).addons, []);
    }
    due().reports("AddonsUpToDate", "False/NotUpToDate: Update Deployment");
    let invalid = json!({"machineNaming": {"template": "fixed"}});
    for edit in [json!({"replicas": 3}), json!({"kubeadmConfigSpec": {"verbosity": 1}}), invalid] {
        due().edit(edit).reports("AddonsUpToDate", "Unknown/UpToDateUnknown: they follow once every Machine");
    }
}

#[test]
fn coredns_is_nested_only_in_kubeadms_own_repository() {
    for (repository, running, wanted) in [
        ("registry.k8s.io", "hub.example/coredns:v1.12.1", "to registry.k8s.io/coredns/coredns:v1.12.1"),
        ("registry.k8s.io", "hub.example/dns:v1.12.1", "to registry.k8s.io/dns:v1.12.1"),
        ("mirror.example", "hub.example/coredns:v1.12.1", "to mirror.example/coredns:v1.12.1"),
    ] {
        cluster(&json!({"dns": {"imageRepository": repository}}), "kube-proxy:v1.33.4", running, "")
            .expect("UpdateAddon", wanted);
    }
}

#[test]
fn only_corednss_own_image_changes_and_its_pods_leave_the_backup() {
    let volumes = |key| json!([{"configMap": {"items": [{"key": key}, {"key": "zone"}]}}]);
    let mut world = dns("v1.11.1", "v1.12.1", ". {\n}");
    world.health.kubeadm_config = KubeadmConfigMap::Absent;
    let Some(AddonState::Found { content, .. }) = world.health.extras.addons.get_mut(&Addon::CoreDns) else { panic!() };
    content["volumes"] = volumes("Corefile-backup");
    let mut expected = json!({"containers": content["containers"], "volumes": volumes("Corefile")});
    expected["containers"][1]["image"] = json!("hub.example/coredns/coredns:v1.12.1");
    let Write::PatchAddon { content, .. } = world.last_write() else { panic!() };
    assert_eq!((content, world.writes().len()), (expected, 1));
}

#[test]
fn a_machine_that_is_stuck_deleting_holds_the_add_ons_only_while_it_serves() {
    let world = cluster(&json!({}), "registry.k8s.io/kube-proxy:v1.33.4", "coredns:1.12.0", COREFILE);
    let stuck = world.upgrade().with("a2").stuck("a1").later(20).published();
    stuck.expect("DeletionHangs", "a1");
    assert_eq!(crate::observation_scope(&stuck.objects).addons, [Addon::KubeProxy]);
    stuck.change(|world| _ = world.health.serving.remove("a1")).expect("UpdateAddon", "kube-proxy:v1.34.3");
}
