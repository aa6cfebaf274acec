//! What Cluster API and its bootstrap provider say to a control plane, and expect of it.

use quorate_api::names::{annotation, label};
use serde_json::{Value, from_value, json};

use super::world::{OLD, World};

#[test]
fn the_version_stays_in_the_status_when_the_last_machine_has_gone() {
    let mut world = World::settled("a1").published().gone("a1").published();
    let status = &world.control_plane().status;
    assert_eq!((status.version.as_deref(), status.versions.len(), status.replicas), (Some(OLD), 0, Some(0)));
    assert_eq!(World::empty(1).published().control_plane().status.version, None);
}

#[test]
fn a_control_plane_taint_on_the_machine_is_expected_on_its_node() {
    let is_expected = |key: &str, effect: &str| {
        let untainted = json!({"initConfiguration": {"nodeRegistration": {"taints": []}}});
        let taint = json!({"key": key, "effect": effect, "propagation": "OnInitialization"});
        let spec = json!({"kubeadmConfigSpec": untainted, "machineTemplate": {"spec": {"taints": [taint]}}});
        World::empty(1).edit(spec).with("a1").objects.expected().machines[0].1
    };
    assert!(is_expected(label::NODE_ROLE_CONTROL_PLANE, "NoSchedule"));
    assert!(!is_expected(label::NODE_ROLE_CONTROL_PLANE, "PreferNoSchedule"));
    assert!(!is_expected("other", "NoSchedule"));
}

/// Adds the Machine `a2`, which has no bootstrap data, and whose KubeadmConfig has these conditions.
fn without_data(world: World, conditions: &[(&str, &str, &str)]) -> World {
    let mut world = world.booting("a2", Some("a"));
    let conditions: Value = conditions
        .iter()
        .map(|(kind, status, says)| json!({"type": kind, "status": status, "message": says}))
        .collect();
    world.machine("a2").spec.bootstrap.data_secret_name = None;
    world.config("a2").status = from_value(json!({"conditions": conditions})).unwrap();
    world
}

#[test]
fn every_wait_for_a_machine_without_bootstrap_data_quotes_its_kubeadm_config() {
    let conditions = [
        ("Ready", "False", "a summary"),
        ("Paused", "False", ""),
        ("DataSecretAvailable", "False", "Failed to read\npassword"),
        ("CertificatesAvailable", "True", ""),
    ];
    let quote = "It has no bootstrap data: KubeadmConfig a2 says DataSecretAvailable is False: Failed to read password";
    let first = without_data(World::empty(1), &conditions);
    assert_eq!(first.plan().to_string(), format!("Waiting for Machine a2 to start the cluster. {quote}"));
    let joining = without_data(World::settled("a1").upgrade(), &conditions);
    joining.expect("MachineJoining", quote);
    joining.later(11).expect("MachineNotHealthy", quote);

    without_data(World::empty(1), &[("Paused", "True", "Cluster is paused")]).expect("Initializing", "Paused is True");
    without_data(World::empty(1), &conditions[..2]).expect("Initializing", "Ready is False: a summary");
    let refusal = r#"quoratecontrolplanes.controlplane.cluster.x-k8s.io "cp" is forbidden"#;
    without_data(World::empty(1), &[("DataSecretAvailable", "False", refusal)])
        .expect("Initializing", "Bind the ClusterRole quorate-control-plane-reader");
}

#[test]
fn the_bootstrap_provider_is_suspected_only_if_it_stays_away_from_a_machine_without_data() {
    let untouched = without_data(World::empty(1), &[]);
    untouched.clone().later(1).expect("Initializing", "has not touched KubeadmConfig a2");
    let touched = without_data(World::empty(1), &[("Paused", "False", "")]).later(1);
    let has_data = World::empty(1).booting("a2", None).later(1);
    for world in [untouched, touched, has_data] {
        assert_eq!(world.plan().to_string(), "Waiting for Machine a2 to start the cluster");
    }
}

#[test]
fn a_hurry_annotation_is_either_obeyed_or_named_as_faulty() {
    let hurried = |until: &str| {
        let mut world = World::settled("a1").edit(json!({"rollout": {"paused": true}})).upgrade();
        world.control_plane().metadata.annotations.insert(annotation::HURRY.to_owned(), until.to_owned());
        world
    };
    hurried("9999-12-31T23:59:59Z").expect("CreateMachine", "");
    let mut faulty = hurried("2h").published();
    let settled = faulty.control_plane().status.conditions.get("Settled").unwrap();
    assert_eq!(settled.reason, "RolloutPaused");
    assert!(settled.message.contains("quorate-hurry-until is ignored"), "{}", settled.message);
}
