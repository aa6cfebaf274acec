//! Changes in place, certificates and topologies.

use std::sync::Arc;

use jiff::SignedDuration;
use quorate_api::cluster_api::Topology;
use quorate_api::names::annotation;
use serde_json::{Value, json};

use super::world::{NEW, OLD, World};
use crate::{Plan, SecretKind, Write};

fn patches(world: &World) -> Vec<Value> {
    let Plan::Step(step) = world.plan() else { panic!("no step: {}", world.plan()) };
    let body = |write| match write {
        Write::Amend { metadata, spec, .. } => json!({"metadata": metadata, "spec": spec}),
        other => panic!("{other}"),
    };
    step.writes.into_iter().map(body).collect()
}

fn taint(key: &str) -> Value {
    json!({"key": key, "effect": "NoSchedule", "propagation": "Always"})
}

#[test]
fn what_has_left_the_spec_goes_and_what_others_added_stays() {
    let mut world = World::settled("a1")
        .edit(json!({"machineTemplate": {"metadata": {"labels": {"new": "1"}}, "spec": {"taints": [taint("new")]}}}));
    let machine = world.machine("a1");
    machine.metadata.labels.extend(["old", "theirs"].map(|key| (key.to_owned(), String::new())));
    machine.metadata.ours.labels.insert("old".to_owned());
    machine.metadata.ours.annotations.insert(annotation::HOOK.to_owned());
    machine.spec.taints = vec![taint("old"), taint("theirs")];
    machine.metadata.ours.taints.0.push(json!({"key": "old", "effect": "NoSchedule"}).to_string());
    let part = json!({"metadata": {"labels": {"new": "1"}}, "spec": {}});
    let own =
        json!({"metadata": {"labels": {"new": "1", "old": null}}, "spec": {"taints": [taint("theirs"), taint("new")]}});
    assert_eq!(patches(&world), [own, part.clone(), part]);
}

#[test]
fn a_machine_that_is_draining_gets_new_timeouts_and_no_labels() {
    let edit = json!({"machineTemplate": {"metadata": {"labels": {"new": "1"}}, "spec": {"deletion": {"nodeDrainTimeoutSeconds": 5}}}});
    let mut world = World::settled("a1 b1 c1").deleted("a1").edit(edit);
    world.machine("a1").status.conditions.0.last_mut().unwrap().reason = "DrainingNode".to_owned();
    let timeouts =
        json!({"nodeDrainTimeoutSeconds": 5, "nodeVolumeDetachTimeoutSeconds": null, "nodeDeletionTimeoutSeconds": 10});
    assert_eq!(patches(&world), [json!({"metadata": {}, "spec": {"deletion": timeouts}})]);
}

#[test]
fn an_expiry_is_recorded_once_and_replaces_a_machine_when_it_is_near() {
    let mut world =
        World::settled("a1").edit(json!({"rollout": {"before": {"certificatesExpiryDays": 10}}})).published();
    let expires = world.now + SignedDuration::from_hours(24 * 11);
    assert_eq!(crate::observation_scope(&world.objects).certificates, [("a1".to_owned(), 6443)]);
    world.health.extras.expiries.insert("a1".to_owned(), expires);
    assert_eq!(world.writes(), ["record the certificates' expiry on KubeadmConfig a1"]);

    world.config("a1").metadata.annotations.insert(annotation::CERTIFICATES_EXPIRY.to_owned(), expires.to_string());
    world.machine("a1").status.certificates_expiry_date = Some(expires);
    assert_eq!((world.plan(), crate::observation_scope(&world.objects).certificates), (Plan::Settled, Vec::new()));
    assert_eq!(world.decision().next_deadline(), Some(world.now + SignedDuration::from_hours(24)));
    world.later(24 * 60).expect("CreateMachine", "");
}

#[test]
fn only_our_own_kubeconfig_is_renewed_and_only_in_its_second_half() {
    for (hours, is_ours, reason) in
        [(4380, true, "Settled"), (4379, true, "RenewKubeconfig"), (-1, true, "RenewKubeconfig"), (1, false, "Settled")]
    {
        let mut world = World::settled("a1");
        let secret = world.objects.secrets.get_mut(&SecretKind::Kubeconfig).unwrap();
        (secret.expires, secret.managed) = (Some(world.now + SignedDuration::from_hours(hours)), is_ours);
        secret.metadata.owner_references.retain(|_| is_ours);
        world.expect(reason, "");
    }
}

/// A cluster whose kubeconfig trusts other certificates than its CA's Secret holds.
fn with_changed_ca() -> World {
    let mut world = World::settled("a1");
    world.secret(SecretKind::Kubeconfig).ca_fingerprint = Some(1);
    world.secret(SecretKind::Ca).ca_fingerprint = Some(2);
    world
}

#[test]
fn our_own_kubeconfig_follows_a_ca_that_can_be_read() {
    let after = |change: fn(&mut World)| with_changed_ca().change(change).plan().reason();
    assert_eq!(after(|_| {}), "RenewKubeconfig");
    assert_eq!(after(|world| world.secret(SecretKind::Ca).has_key = false), "RenewKubeconfig");
    assert_eq!(after(|world| world.secret(SecretKind::Ca).ca_fingerprint = Some(1)), "Settled");
    assert_eq!(after(|world| world.secret(SecretKind::Kubeconfig).ca_fingerprint = None), "Settled");
    assert_ne!(after(|world| world.secret(SecretKind::Ca).fault = Some("damaged".to_owned())), "RenewKubeconfig");
    let disown = |world: &mut World| {
        let secret = world.secret(SecretKind::Kubeconfig);
        (secret.managed, secret.metadata.owner_references) = (false, Vec::new());
    };
    assert_eq!(after(disown), "Settled");
}

#[test]
fn a_renewal_goes_first_and_other_housekeeping_follows_even_if_it_is_refused() {
    let world = with_changed_ca().edit(json!({"machineTemplate": {"metadata": {"labels": {"new": "1"}}}}));
    world.expect("RenewKubeconfig", "");
    assert_eq!(world.decision().later_housekeeping()[0].action.reason(), "UpdateMachine");
}

#[test]
fn a_bundle_that_kubeadm_cannot_sign_with_is_followed_and_holds_only_new_machines() {
    let reordered = |world: &mut World| world.secret(SecretKind::Ca).signer_is_not_first = true;
    with_changed_ca().change(reordered).expect("RenewKubeconfig", "");
    let world = World::settled("a1").change(reordered);
    world.expect("CertificatesNotAvailable", "to the top of tls.crt");
    let status = world.publication().status.unwrap();
    assert_eq!(status.conditions.get("CertificatesAvailable").unwrap().reason, "Available");
    world.upgrade().expect("CertificatesNotAvailable", "to the top of tls.crt");
}

#[test]
fn a_rollout_waits_for_its_topologys_version_or_the_step_towards_it() {
    let with = |version: &str, step: &str| {
        World::settled("a1").edit(json!({"kubeadmConfigSpec": {"verbosity": 2}})).change(|world| {
            let cluster = Arc::make_mut(world.objects.cluster.as_mut().unwrap());
            cluster.spec.topology = Some(Topology { version: version.to_owned() });
            cluster.metadata.annotations.insert(annotation::UPGRADE_STEP.to_owned(), step.to_owned());
        })
    };
    with(OLD, "").expect("CreateMachine", OLD);
    with(NEW, "").expect("WaitingForTopology", NEW);
    with("v1.35.0", NEW).expect("WaitingForTopology", NEW);
    with("v1.35.0", NEW).upgrade().expect("CreateMachine", NEW);
}

#[test]
fn housekeeping_that_fails_does_not_hide_what_the_machines_wait_for() {
    let world = World::settled("a1 b1 c1")
        .etcd_down("b1")
        .edit(json!({"machineTemplate": {"metadata": {"labels": {"new": "1"}}}}));
    let status = world.decision().publication_after("refused").status.unwrap();
    let settled = status.conditions.get("Settled").unwrap();
    assert!(settled.reason == "MachineNotHealthy" && settled.message.ends_with("in place: refused"), "{settled:?}");
}

#[test]
fn a_missing_taint_holds_a_rollout_only_while_kubeadm_may_be_running() {
    use quorate_api::condition::{MachineCondition, Status};
    let untainted = World::empty(1)
        .with("a1")
        .condition("a1", MachineCondition::NodeKubeadmLabelsAndTaintsSet, Status::False)
        .upgrade();
    untainted.expect("MachineNotHealthy", "a1");
    untainted.later(11).expect("CreateMachine", NEW);
}

#[test]
fn a_readiness_gate_that_nobody_reports_is_named() {
    let gates = json!({"machineTemplate": {"spec": {"readinessGates": [{"conditionType": "Mine"}]}}});
    let mut world = World::empty(1).edit(gates).with("a1");
    world.machine("a1").status.conditions.0.clear();
    world.expect("MachineNotReady", "nothing has set its readiness gate Mine");
}

#[test]
fn an_upgrade_that_is_undone_before_its_first_machine_leaves_no_version_behind() {
    let world = World::settled("a1").published().upgrade().with("a2").member_removed("a2").gone("a2");
    world.expect("CreateMachine", "");
    assert_eq!(world.edit(json!({"version": OLD})).writes(), ["update kubeadm-config"]);
}

#[test]
fn no_machine_is_made_while_the_cluster_shows_no_infrastructure() {
    let mut world = World::settled("a1 b1 c1").upgrade();
    Arc::make_mut(world.objects.cluster.as_mut().unwrap()).status = quorate_api::cluster_api::ClusterStatus::default();
    world.expect("WaitingForInfrastructure", "");
    world.deleted("b1").expect("ReleaseMachine", "b1");
}

#[test]
fn nothing_is_kept_up_while_paused_or_deleted() {
    let world = World::settled("a1").edit(json!({"machineTemplate": {"metadata": {"labels": {"new": "1"}}}}));
    world.clone().change(|world| world.cluster().spec.paused = true).expect("Paused", "");
    let deleting = world.change(|world| world.control_plane().metadata.deletion_timestamp = Some(world.now));
    deleting.change(|world| world.objects.workers.count = 1).expect("WorkersRemain", "");
}

#[test]
fn an_infra_machine_loses_a_label_only_if_its_template_is_known_to_lack_it() {
    let mut world = World::settled("a1");
    let infra = &mut world.objects.infra_machines[0].metadata;
    infra.labels.insert("old".to_owned(), String::new());
    infra.ours.labels.extend(["old", "gone", quorate_api::names::label::CLUSTER_NAME].map(str::to_owned));
    assert_eq!(patches(&world), [json!({"metadata": {"labels": {"old": null}}, "spec": {}})]);
    let larger = json!({"machineTemplate": {"spec": {"infrastructureRef": {"name": "large"}}}});
    world.edit(larger).etcd_down("a1").expect("MachineNotHealthy", "");
}

#[test]
fn a_taint_of_the_same_key_and_effect_is_changed_and_not_added() {
    let mut world = World::settled("a1").edit(json!({"machineTemplate": {"spec": {"taints": [taint("k")]}}}));
    world.machine("a1").spec.taints = vec![json!({"key": "k", "effect": "NoSchedule", "value": "old"})];
    assert_eq!(patches(&world), [json!({"metadata": {}, "spec": {"taints": [taint("k")]}})]);
}
