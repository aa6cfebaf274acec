//! States from which a control plane must find its way, and in which it must not call itself settled.

use std::sync::Arc;

use quorate_api::condition::{MachineCondition, Reason, Status, Verdict};
use quorate_api::etcd::{Alarm, Claim, Role};
use quorate_api::health::{KubeadmConfigMap, NodeOrigin, NodeState, OrphanedNode, Outage};
use quorate_api::names::{CONTROL_PLANE_KIND, annotation};
use serde_json::json;

use super::world::World;
use crate::Template;

#[test]
fn a_machine_that_is_stuck_deleting_does_not_count_for_version_skew() {
    let mut world = World::settled("a1 b1 c1").upgrade().with("a2").stuck("a1").later(20);
    for name in ["b1", "c1"] {
        world.machine(name).spec.version = Some(super::world::NEW.to_owned());
    }
    let next_minor = world.edit(json!({"version": "v1.35.0"}));
    // Its API server would be two minors behind the new one.
    next_minor.expect("SpecNotValid", "more than one minor above Machine a1");

    let unobserved = next_minor.clone().published().change(|world| {
        world.health.serving.clear();
        world.health.outage = Some(Outage::Silent);
    });
    unobserved.reports("SpecValid", "False/VersionSkipsMinor");

    let switched_off = next_minor.change(|world| _ = world.health.serving.remove("a1"));
    switched_off.expect("CreateMachine", "v1.35.0");
    switched_off.dead("b1").expect("RemediateMachine", "b1");
}

#[test]
fn a_replacement_needs_only_quorum_however_long_after_the_removal() {
    for (period, minutes) in [(0, 0), (3600, 120)] {
        let world = World::settled("a1 b1 c1").edit(json!({"remediation": {"minHealthyPeriodSeconds": period}}));
        let removed = world.dead("a1").recorded().member_removed("a1").gone("a1").later(minutes);
        removed.condition("b1", MachineCondition::SchedulerPodHealthy, Status::False).expect("CreateMachine", "");
    }
}

#[test]
fn a_removal_that_needed_no_replacement_does_not_excuse_a_later_scale_up() {
    let removed =
        World::settled("a1 b1 c1").with("a2").dead("a1").recorded().member_removed("a1").gone("a1").later(120);
    let forgotten = removed.recorded();
    assert_eq!(forgotten.objects.control_plane.status.remediations, []);
    forgotten.expect("Settled", "");
    let unhealthy = forgotten.condition("b1", MachineCondition::SchedulerPodHealthy, Status::False);
    unhealthy.edit(json!({"replicas": 5})).expect("MachineNotHealthy", "b1");
}

#[test]
fn with_external_etcd_a_machine_that_never_joined_is_withdrawn() {
    let scaling_up = World::external("a1").edit(json!({"replicas": 3})).booting("b1", Some("b"));
    scaling_up.expect("MachineJoining", "b1");
    scaling_up.upgrade().expect("DeleteMachine", "b1");

    // After a move, a Machine has no nodeRef yet. It must not be withdrawn past the rollout gates.
    let mut moved = World::external("a1 b1 c1").edit(json!({"rollout": {"paused": true}})).upgrade();
    moved.machine("b1").status.node_ref = None;
    moved.health.nodes.remove("b1");
    moved.condition("b1", MachineCondition::APIServerPodHealthy, Status::Unknown).expect("MachineNotHealthy", "b1");

    // A cluster that was not observed shows no Machine as joined, which is no evidence that none has.
    let unobserved = World::external("a1").upgrade().change(|world| {
        (world.health.serving, world.health.nodes) = Default::default();
        world.health.outage = Some(Outage::Silent);
        let verdicts = world.health.machines.values_mut().flat_map(|verdicts| verdicts.values_mut());
        verdicts.for_each(|verdict| *verdict = Verdict::unknown(Reason::ConnectionDown, "silence"));
    });
    unobserved.expect("ClusterUnreachable", "");
}

#[test]
fn with_external_etcd_and_the_taint_taken_off_a_marked_machine_still_goes() {
    let untaint =
        |world: World, name| world.condition(name, MachineCondition::NodeKubeadmLabelsAndTaintsSet, Status::False);
    let untainted = ["a1", "b1", "c1"].into_iter().fold(World::external("a1 b1 c1"), untaint);
    untainted.marked("a1").expect("RemediateMachine", "a1");
}

#[test]
fn the_machine_template_gets_its_owner_during_any_wait() {
    let no_infrastructure =
        World::empty(3).change(|world| world.cluster().status.initialization.infrastructure_provisioned = false);
    let deleting = World::settled("a1 b1 c1").deleted("a1").member_removed("a1").released("a1");
    for (world, wait) in [(no_infrastructure, "WaitingForInfrastructure"), (deleting, "MachineLeaving")] {
        world.expect(wait, "");
        let unowned = world.change(|world| {
            let Template::Found(template) = &mut world.objects.template else { panic!() };
            Arc::make_mut(template).metadata.owner_references.clear();
        });
        assert!(
            matches!(unowned.last_write(), crate::Write::SetOwners(_, owners) if owners[0].kind == "Cluster"),
            "{wait}"
        );
    }
}

#[test]
fn a_machine_that_a_person_chose_is_not_called_surplus() {
    let surplus = World::settled("a1 b1 c1").with("a2");
    surplus.expect("DeleteMachine", "there are more Machines than replicas");
    surplus.annotated("b1", annotation::DELETE_MACHINE).expect("DeleteMachine", "b1: it is annotated");
}

#[test]
fn a_machine_without_its_kubeadm_config_is_not_called_up_to_date_and_is_not_replaced() {
    let world = World::settled("a1 b1 c1").change(|world| world.objects.configs.retain(|it| it.metadata.name != "b1"));
    world.expect("MachineConfigMissing", "b1");
    world.reports("MachinesUpToDate", "Unknown/UpToDateUnknown: b1: its KubeadmConfig does not exist");
    assert_eq!(crate::Forecast::of(&world.input()), crate::Forecast::default());
    world.upgrade().expect("CreateMachine", "");
}

#[test]
fn a_cluster_without_kubeadm_config_is_not_settled() {
    let with = |config_map| World::settled("a1").published().change(|world| world.health.kubeadm_config = config_map);
    with(KubeadmConfigMap::Absent).expect("KubeadmConfigUnusable", "it does not exist");
    with(KubeadmConfigMap::Unread("a timeout".to_owned())).expect("Settled", "");
}

#[test]
fn housekeeping_that_fails_leaves_the_rest_to_be_tried_and_a_rollout_step_leaves_nothing() {
    let after_failure = |world: &World| {
        world.decision().later_housekeeping().iter().map(|step| step.action.to_string()).collect::<Vec<_>>()
    };
    let relabelled = World::settled("a1 b1 c1").edit(json!({"machineTemplate": {"metadata": {"labels": {"a": "b"}}}}));
    assert_eq!(after_failure(&relabelled), ["Update Machine b1 in place", "Update Machine c1 in place"]);
    assert_eq!(after_failure(&relabelled.upgrade()), [""; 0]);
}

#[test]
fn a_person_can_ask_for_remediation_once_the_health_check_is_gone() {
    let mut world = World::settled("a1 b1 c1").annotated("b1", annotation::REMEDIATE_MACHINE);
    assert!(!world.objects.needs_health_checks());
    let checked = serde_json::from_value(json!({"type": "HealthCheckSucceeded", "status": "True"})).unwrap();
    world.machine("b1").status.conditions.0.push(checked);
    assert!(world.objects.needs_health_checks());
    world.expect("Settled", "");

    let check = |cluster: &str, label: &str| {
        let selector = json!({"matchExpressions": [{"key": label, "operator": "Exists"}]});
        json!([{"metadata": {}, "spec": {"clusterName": cluster, "selector": selector}}])
    };
    for (checks, reason) in [
        (check("c", "cluster.x-k8s.io/control-plane"), "Settled"),
        (check("c", "cluster.x-k8s.io/deployment-name"), "RemediateMachine"),
        (check("another", "cluster.x-k8s.io/control-plane"), "RemediateMachine"),
        (json!([]), "RemediateMachine"),
    ] {
        world.objects.health_checks = serde_json::from_value(checks).unwrap();
        world.expect(reason, "");
    }
}

#[test]
fn a_machine_whose_member_and_node_were_removed_by_hand_is_not_about_to_join() {
    let removed = World::settled("a1").with("b1").member_removed("b1").deleted("b1");
    let mut world = removed.change(|world| {
        world.health.nodes.insert("b1".to_owned(), NodeState::Deleted);
        world.health.machines.get_mut("b1").unwrap().remove(&MachineCondition::NodeKubeadmLabelsAndTaintsSet);
    });
    // Its Node may have been deleted in the middle of its join.
    world.expect("JoinMayBeRunning", "b1");
    world.config("b1").metadata.annotations.insert(annotation::CERTIFICATES_EXPIRY.to_owned(), String::new());
    world.expect("ReleaseMachine", "b1, which has no etcd member");
    let mut not_deleted = world.clone().edit(json!({"replicas": 1}));
    not_deleted.machine("b1").metadata.deletion_timestamp = None;
    not_deleted.upgrade().expect("DeleteMachine", "Machine b1");
    // The annotation alone may come from the machine template.
    world.health.nodes.insert("b1".to_owned(), NodeState::NeverLabelled);
    world.expect("JoinMayBeRunning", "b1");
}

#[test]
fn a_node_that_outlives_its_machine_is_deleted_only_if_it_was_ours_and_has_no_etcd_member() {
    let with_orphan = |world: World, kind: &str, owner: &str| {
        let [node_uid, machine, owner_kind, owner_name] = ["uid", "old", kind, owner].map(str::to_owned);
        let origin = NodeOrigin { node_uid, namespace: String::new(), machine, owner_kind, owner_name };
        world.change(|world| world.health.orphaned_nodes.push(OrphanedNode { name: "n".to_owned(), origin }))
    };
    let ours = |world| with_orphan(world, CONTROL_PLANE_KIND, "cp");
    for world in [ours(World::settled("a1")), ours(World::external("a1"))] {
        world.expect("DeleteOrphanedNode", "Delete Node n, whose Machine old is gone");
        assert_eq!(world.last_write(), crate::Write::DeleteNode { name: "n".to_owned(), uid: "uid".to_owned() });
    }
    with_orphan(World::settled("a1"), CONTROL_PLANE_KIND, "another").expect("Settled", "");
    ours(World::settled("a1"))
        .change(|it| it.health.orphaned_nodes[0].origin.namespace.push('x'))
        .expect("Settled", "");
    ours(World::external("a1").published().gone("a1")).expect("MachinesLost", "");
    with_orphan(World::settled("a1"), "MachineSet", "cp").expect("Settled", "");
    ours(World::settled("a1").member(Some("n"), Role::Voter, Claim::Orphaned)).expect("MemberWithoutMachine", "");
    ours(World::settled("a1")).change(|world| world.etcd().alarm = Some(Alarm::NoSpace)).expect("Settled", "");
}

#[test]
fn a_booting_machine_is_not_called_unhealthy_for_being_outdated_or_not_the_newest() {
    let with_pod = |world: World, reason| {
        world.change(|world| {
            let verdicts = world.health.machines.get_mut("b1").unwrap();
            verdicts.insert(MachineCondition::APIServerPodHealthy, Verdict::no(reason, ""));
        })
    };
    let growing = || World::settled("a1").edit(json!({"replicas": 3})).with("b1");
    for world in [growing().upgrade(), growing().booting("c1", Some("c"))] {
        with_pod(world.clone(), Reason::DoesNotExist).expect("MachineJoining", "b1");
        with_pod(world.clone(), Reason::Failed).expect("MachineNotHealthy", "b1");
        with_pod(world.later(10), Reason::DoesNotExist).expect("MachineNotHealthy", "b1");
    }
    with_pod(growing().with("c1").published(), Reason::DoesNotExist).expect("MachineNotHealthy", "b1");
    let mut after_outage = growing().with("c1").published();
    let settled = after_outage.control_plane().status.conditions.0.iter_mut().find(|it| it.kind == "Settled").unwrap();
    (settled.status, settled.reason) = (Status::False, "ClusterUnreachable".to_owned());
    with_pod(after_outage, Reason::Provisioning).expect("MachineNotHealthy", "b1");
    let two_boot = World::settled("a1").edit(json!({"replicas": 3})).booting("b1", Some("b")).booting("c1", Some("c"));
    two_boot.expect("MachineJoining", "b1");
}

#[test]
fn an_even_spread_does_not_keep_a_machine_that_never_joined_in_place_of_one_that_works() {
    for zone in ["a", "b"] {
        let world = World::settled("b1").edit(json!({"rollout": {"rebalance": true}})).booting("x", Some(zone));
        world.expect("DeleteMachine", "Machine x");
    }
}

#[test]
fn a_request_for_remediation_that_is_withdrawn_deletes_nothing() {
    let mut world = World::settled("a1 b1 c1").etcd_down("a1").annotated("b1", annotation::REMEDIATE_MACHINE);
    let left_behind = serde_json::from_value(json!({"type": "HealthCheckSucceeded", "status": "False"})).unwrap();
    world.machine("b1").status.conditions.0.push(left_behind);
    world.objects.health_checks = Some(Vec::new());
    let mut world = world.published();
    world.reports("Remediating", "True");
    world.machine("b1").metadata.annotations.remove(annotation::REMEDIATE_MACHINE);
    world.reports("Remediating", "False");
}
