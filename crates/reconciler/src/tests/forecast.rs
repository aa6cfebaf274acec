use jiff::SignedDuration;
use quorate_api::addons::{Addon, AddonState};
use quorate_api::cluster_api::Topology;
use quorate_api::condition::{MachineCondition, Status};
use quorate_api::etcd::{Alarm, Claim, Etcd, Role};
use quorate_api::kubeadm::Form;
use quorate_api::names::annotation;
use quorate_api::provider::Provider;
use serde_json::json;

use super::world::World;
use crate::{Forecast, SecretKind};

fn forecast(world: &World) -> Forecast {
    Forecast::of(&world.input())
}

/// Each step as its verb, Machine, zone and working/all voters; an obstacle after `!`, and a dead end after `!!`.
pub(super) fn story(world: &World) -> String {
    let forecast = forecast(world);
    let mut words: Vec<String> = Vec::new();
    for step in &forecast.steps {
        let etcd = step.etcd.map(|it| format!("{}/{}", it.working, it.voters));
        let parts = [Some(step.action.reason().replace("Machine", "")), step.machine.clone(), step.zone.clone(), etcd];
        words.push(parts.into_iter().flatten().collect::<Vec<_>>().join(" "));
    }
    for obstacle in forecast.obstacles.iter().rev() {
        words.insert(obstacle.after, format!("!{}", obstacle.wait.reason()));
    }
    words.extend(forecast.dead_end.map(|wait| format!("!!{}", wait.reason())));
    words.join(", ")
}

const ONE: &str = "Create new-1 b 2/2, Delete a1 a 2/2, Release a1 a 1/1";

#[test]
fn an_upgrade_is_told_step_by_step() {
    let world = World::settled("a1 b1 c1").upgrade();
    assert_eq!(
        story(&world),
        "Create new-1 a 4/4, Delete a1 a 4/4, Release a1 a 3/3, Create new-2 b 4/4, Delete b1 b 4/4, Release b1 b 3/3, \
         Create new-3 c 4/4, Delete c1 c 4/4, Release c1 c 3/3"
    );
    assert_eq!((forecast(&world).turnover(), forecast(&world).outdated.len()), ((3, 3), 3));
    assert!(story(&world.surge(0)).starts_with("Delete a1 a 3/3, Release a1 a 2/2, Create new-1 a 3/3, Delete b1"));
    assert_eq!(story(&World::external("a1").upgrade()), "Create new-1 b, Delete a1 a, Release a1 a");
    assert_eq!(forecast(&World::settled("a1 b1 c1")), Forecast::default());
}

#[test]
fn it_starts_from_where_a_rollout_stands() {
    let upgrading = || World::settled("a1").upgrade();
    assert_eq!(story(&upgrading().booting("b2", Some("b"))), "Delete a1 a 2/2, Release a1 a 1/1");
    let learning = upgrading().booting("b2", Some("b")).member(None, Role::Learner, Claim::Possibly(vec!["b2".into()]));
    assert_eq!(story(&learning), "Delete a1 a 2/2, Release a1 a 1/1");
    assert_eq!(story(&upgrading().with("b2").deleted("a1")), "Release a1 a 1/1");
    assert_eq!(story(&World::settled("a1").config_and_infra("x", Form::Join)), "DeleteLeftovers 1/1");
}

#[test]
fn what_blocks_is_named_and_then_taken_to_be_fixed() {
    let upgrading = || World::settled("a1").upgrade();
    let cases = [
        (upgrading().condition("a1", MachineCondition::SchedulerPodHealthy, Status::False), "MachineNotHealthy"),
        (upgrading().change(|world| world.cluster().spec.paused = true), "Paused"),
        (upgrading().change(|world| world.etcd().alarm = Some(Alarm::NoSpace)), "EtcdAlarm"),
        (upgrading().change(|world| world.health.etcd = Etcd::Unknown(String::new())), "EtcdUnknown"),
        (upgrading().member(Some("x"), Role::Voter, Claim::Orphaned), "MemberWithoutMachine"),
        (upgrading().change(|world| drop(world.objects.secrets.remove(&SecretKind::Ca))), "CertificatesNotAvailable"),
    ];
    for (world, reason) in cases {
        assert_eq!(story(&world), format!("!{reason}, {ONE}"));
    }
    assert_eq!(story(&upgrading().edit(json!({"rollout": {"validation": {}}}))), ONE);
    let hooked = upgrading().annotated("a1", &format!("{}/theirs", annotation::PRE_TERMINATE_PREFIX));
    assert_eq!(story(&hooked), ONE.replace("Release", "!ForeignHook, Release"));
    assert_eq!(story(&World::settled("a1").edit(json!({"version": "v1.35.0"}))), "!!SpecNotValid");
}

#[test]
fn a_repair_goes_by_the_health_that_was_seen() {
    let world = World::settled("a1 b1 c1").etcd_down("b1").annotated("b1", annotation::REMEDIATE_MACHINE);
    assert_eq!(story(&world), "Remediate b1 b 2/3, Release b1 b 2/2, Create new-1 b 3/3");
    assert_eq!(forecast(&world).turnover(), (1, 1));
}

#[test]
fn changes_in_place_and_add_ons_come_where_the_controller_makes_them() {
    let template = json!({
        "metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}},
        "spec": {
            "deletion": {"nodeDrainTimeoutSeconds": 5}, "readinessGates": [{"conditionType": "A"}],
            "taints": [{"key": "k", "effect": "NoSchedule", "propagation": "Always"}],
        },
    });
    let world = World::settled("a1").edit(json!({"machineTemplate": template}));
    assert_eq!((story(&world).as_str(), forecast(&world).turnover()), ("Update a1 a 1/1", (0, 0)));
    let content = json!({"containers": [{"name": "kube-proxy", "image": "registry.example/kube-proxy:v1.33.4"}]});
    let proxy = AddonState::Found { resource_version: String::new(), content };
    let world = world.upgrade().change(|world| drop(world.health.extras.addons.insert(Addon::KubeProxy, proxy)));
    assert_eq!(story(&world), ONE.replace("Delete", "Update a1 a 1/1, Delete") + ", UpdateAddon 1/1");
}

#[test]
fn a_rollout_time_to_come_counts() {
    let world = World::settled("a1");
    let after = world.now + SignedDuration::from_hours(5);
    let world = world.edit(json!({"rollout": {"after": after}}));
    assert_eq!(
        (story(&world).as_str(), forecast(&world).not_before, forecast(&world).outdated.len()),
        (ONE, Some(after), 1)
    );
    let come = World::empty(1).with("a1");
    assert_eq!(forecast(&come.clone().edit(json!({"rollout": {"after": come.now}}))).not_before, None);
}

#[test]
fn a_control_plane_with_no_cluster_yet_is_created() {
    let world = World::empty(3).change(|world| {
        (world.objects.cluster, world.objects.secrets) = Default::default();
        world.control_plane().metadata.owner_references.clear();
        world.control_plane().metadata.finalizers.clear();
    });
    let creates = "Create new-1 1/1, Create new-2 2/2, Create new-3 3/3";
    assert_eq!(story(&world), format!("!WaitingForCluster, GenerateAuthorities, IssueKubeconfig, {creates}"));
}

#[test]
fn a_deleted_control_plane_spares_its_machines_once_the_cluster_names_another() {
    let deleted =
        World::settled("a1").change(|world| world.control_plane().metadata.deletion_timestamp = Some(world.now));
    assert_eq!(forecast(&deleted).turnover(), (0, 1));
    let replaced =
        deleted.change(|world| world.cluster().spec.control_plane_ref = Some(Provider::Kubeadm.reference("cp")));
    replaced.expect("NotReferenced", "");
    replaced
        .change(|world| world.cluster().metadata.deletion_timestamp = Some(world.now))
        .expect("DeleteAllMachines", "");
}

#[test]
fn each_obstacle_is_named_and_passed() {
    let upgrading = || World::settled("a1").upgrade();
    let paused = upgrading().edit(json!({"rollout": {"paused": true}})).change(|it| it.cluster().spec.paused = true);
    assert_eq!(story(&paused), format!("!Paused, !RolloutPaused, {ONE}"));

    let topology = Topology { version: "v1.35.0".to_owned() };
    let behind = upgrading().change(|world| world.cluster().spec.topology = Some(topology));
    assert_eq!(story(&behind), format!("!WaitingForTopology, {ONE}"));

    let deleted = World::settled("a1").change(|world| {
        (world.control_plane().metadata.deletion_timestamp, world.objects.workers.count) = (Some(world.now), 2);
    });
    assert_eq!((forecast(&deleted).obstacles.len(), forecast(&deleted).turnover()), (1, (0, 1)));
}

#[test]
fn time_alone_heals_only_a_machine_that_is_joining() {
    let unhealthy = |world: World| world.condition("b1", MachineCondition::SchedulerPodHealthy, Status::False);
    let three = || unhealthy(World::settled("a1 b1 c1").upgrade());
    let leaving = three().with("a2").deleted("a1").member_removed("a1").released("a1");
    let repaired = three().annotated("c1", annotation::REMEDIATE_MACHINE);
    for world in [leaving, repaired] {
        assert!(story(&world).contains("!MachineNotHealthy"), "{}", story(&world));
    }
    let unclear = Claim::Possibly(vec!["b2".into()]);
    let voting = World::settled("a1").upgrade().booting("b2", Some("b")).member(Some("x"), Role::Voter, unclear);
    assert_eq!(story(&voting), "Delete a1 a 2/2, Release a1 a 1/1");
}

#[test]
fn it_goes_to_the_end_whatever_the_size() {
    for replicas in [1, 15] {
        assert_eq!(forecast(&World::empty(replicas)).turnover(), (replicas as usize, 0));
    }
    assert_eq!(forecast(&World::settled("a1 b1 c1 a2 b2 c2 a3 b3 c3").upgrade()).turnover(), (9, 9));
}

#[test]
fn a_change_in_place_is_not_disruptive_and_each_step_of_a_replacement_is() {
    let world = World::settled("a1").edit(json!({"machineTemplate": {"metadata": {"labels": {"a": "b"}}}})).upgrade();
    let steps = forecast(&world).steps;
    assert_eq!(steps.iter().map(|step| step.action.is_disruptive()).collect::<Vec<_>>(), [true, false, true, true]);
}

#[test]
fn it_reads_add_ons_before_they_are_due_and_at_no_certificate() {
    let mut world = World::settled("a1").upgrade().published();
    world.config("a1").metadata.annotations.clear();
    let (now, ahead) = (crate::observation_scope(&world.objects), crate::scope_for_forecast(&world.objects));
    assert_eq!((now.addons.len(), now.certificates.len()), (0, 1));
    assert_eq!((ahead.addons, ahead.certificates.len(), ahead.nodes), (vec![Addon::KubeProxy], 0, now.nodes));
}
