//! kube-proxy and CoreDNS.

use quorate_api::addons::{Addon, AddonState};
use quorate_api::names::annotation;
use serde_json::{Value, json};

use super::world::World;
use crate::Plan;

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
    assert_eq!((skipped.plan(), skipped.objects.lookout().addons), (Plan::Settled, Vec::new()));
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
