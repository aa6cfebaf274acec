use quorate_api::condition::MachineCondition::{APIServerPodHealthy, SchedulerPodHealthy};
use quorate_api::condition::{Condition, MachineCondition, Status};
use quorate_api::etcd::{Alarm, Claim, Role};
use quorate_api::health::KubeadmConfigMap;
use quorate_api::kubeadm::Form;
use quorate_api::names::annotation::DELETE_MACHINE;
use serde_json::json;

use super::world::{NEW, OLD, World};
use crate::Template;

fn three() -> World {
    World::settled("a1 b1 c1")
}

fn replicas(world: World, count: u32) -> World {
    world.edit(json!({"replicas": count}))
}

#[test]
fn a_new_machine_goes_where_the_fewest_are_up_to_date() {
    replicas(World::settled("a1"), 3).expect("CreateMachine", "in b");
    replicas(World::settled("a1 c1"), 3).expect("CreateMachine", "in b");
    World::settled("a1 a2 b1").upgrade().expect("CreateMachine", "in c");
    replicas(World::settled("b1 b2").upgrade().with("a1").with("c1"), 5).expect("CreateMachine", "in b");
}

#[test]
fn the_victim_is_the_oldest_in_the_fullest_domain_of_the_first_set() {
    let surged = || three().upgrade().with("c2");
    let cases = [
        (surged(), "c1"),
        (surged().condition("b1", SchedulerPodHealthy, Status::False), "b1"),
        (surged().condition("b1", SchedulerPodHealthy, Status::Unknown), "b1"),
        (surged().annotated("c2", DELETE_MACHINE), "c2"),
        (surged().annotated("c2", DELETE_MACHINE).annotated("b1", DELETE_MACHINE), "b1"),
        (World::settled("a1 b1 b2").upgrade().with("a2"), "b1"),
        (World::settled("a1 a2 x1").upgrade().with("b1"), "x1"),
        (replicas(World::settled("c1 a1 b1 b2 a2"), 3), "a1"),
    ];
    for (world, victim) in cases {
        world.expect("DeleteMachine", &format!("Delete Machine {victim}:"));
    }
}

#[test]
fn max_surge_decides_whether_a_rollout_starts_with_a_create_or_a_delete() {
    three().upgrade().expect("CreateMachine", NEW);
    three().upgrade().surge(0).expect("DeleteMachine", "a1: it is outdated (spec.version: v1.33.4 -> v1.34.3)");
    three().upgrade().surge(0).member_removed("a1").gone("a1").expect("CreateMachine", "in a");
}

#[test]
fn any_pod_or_member_condition_that_is_not_true_blocks_and_is_named() {
    for condition in
        MachineCondition::health(true).filter(|kind| *kind != MachineCondition::NodeKubeadmLabelsAndTaintsSet)
    {
        for status in [Status::False, Status::Unknown] {
            let detail = format!("Machine b1 is not healthy: {condition} is {status:?} (Failed: it broke)");
            three().upgrade().condition("b1", condition, status).expect("MachineNotHealthy", &detail);
            replicas(three(), 1).condition("b1", condition, status).expect("MachineNotHealthy", &detail);
        }
    }
    three()
        .upgrade()
        .change(|world| drop(world.health.machines.remove("b1")))
        .expect("MachineNotHealthy", "not assessed");
}

#[test]
fn preflight_leaves_out_the_victim_and_no_one_else() {
    three().upgrade().surge(0).etcd_down("b1").expect("DeleteMachine", "b1");
    let two_unhealthy = three().upgrade().surge(0).etcd_down("b1").condition("c1", SchedulerPodHealthy, Status::False);
    two_unhealthy.expect("MachineNotHealthy", "c1");
    three().upgrade().booting("a2", Some("a")).expect("MachineJoining", "a2");
}

#[test]
fn a_stored_condition_is_no_evidence() {
    let world = three().published().upgrade();
    world.condition("a1", APIServerPodHealthy, Status::Unknown).expect("MachineNotHealthy", "a1");
}

#[test]
fn an_alarm_or_a_learner_stops_a_create() {
    three().upgrade().change(|world| world.etcd().alarm = Some(Alarm::NoSpace)).expect("EtcdAlarm", "NOSPACE");
    three().upgrade().member(None, Role::Learner, Claim::Possibly(vec![])).expect("MemberJoining", "never started");
}

#[test]
fn kubeadm_config_is_written_before_the_join_and_only_if_it_differs() {
    let kinds = |world: World| {
        world.writes().iter().map(|write| write.split(' ').nth(1).unwrap().to_owned()).collect::<Vec<_>>()
    };
    let first = three().upgrade().writes();
    assert_eq!(first[1], "make sure of ClusterRoleBinding kubeadm:apiserver-kubelet-client");
    assert_eq!(kinds(three().upgrade())[2..], ["kubeadm-config", "Host", "KubeadmConfig", "Machine"]);
    assert_eq!(kinds(replicas(three(), 5)), ["Host", "KubeadmConfig", "Machine"]);
    let broken = |world: &mut World| world.health.kubeadm_config = KubeadmConfigMap::Malformed("line 3".to_owned());
    three().upgrade().change(broken).expect("KubeadmConfigUnusable", "line 3");
}

#[test]
fn an_undone_upgrade_withdraws_the_machine_that_never_served() {
    let stuck = three().upgrade().with("a2").condition("a2", APIServerPodHealthy, Status::False).published();
    assert_eq!(stuck.edit(json!({"version": OLD})).writes(), ["update kubeadm-config", "delete Machine a2"]);
}

#[test]
fn an_outdated_machine_that_never_joined_does_not_block_its_own_replacement() {
    let stuck = replicas(World::settled("a1"), 3).booting("b1", Some("b"));
    stuck.edit(json!({"kubeadmConfigSpec": {"verbosity": 4}})).expect("DeleteMachine", "b1");
}

#[test]
fn nothing_rolls_for_a_spec_that_is_not_valid() {
    three()
        .edit(json!({"version": "v1.35.0"}))
        .expect("SpecNotValid", "more than one minor above Machine a1 (v1.33.4)");
    three().upgrade().with("a2").edit(json!({"version": "v1.35.0"})).expect("SpecNotValid", "set a v1.34 version");
    three().edit(json!({"version": "v1.32.9"})).expect("SpecNotValid", "goes back a minor");
    three()
        .upgrade()
        .change(|world| world.objects.template = Template::Missing)
        .expect("SpecNotValid", "HostTemplate small");
    three().edit(json!({"machineNaming": {"template": "A{{ .random }}"}})).expect("SpecNotValid", "machineNaming");
    three().edit(json!({"version": "v1.33.1"})).expect("CreateMachine", "v1.33.1");
    three().edit(json!({"version": "1.33.4"})).expect("Settled", "");
}

#[test]
fn a_version_that_has_served_is_remembered_after_its_machine_is_gone() {
    let world = three().upgrade().with("a2").published().member_removed("a2").gone("a2");
    world.edit(json!({"version": OLD})).expect("SpecNotValid", "an API server of v1.34.3 has served");
}

#[test]
fn a_repeated_create_asks_for_the_same_name_and_a_later_one_for_another() {
    let world = replicas(three(), 5).published();
    let name = world.next_name();
    assert_eq!(world.clone().member_removed("a1").gone("a1").next_name(), name);

    let made = world.booting(&name, None).joined(&name);
    assert_ne!(made.next_name(), name);
    assert_ne!(made.published().member_removed(&name).gone(&name).next_name(), name);
}

#[test]
fn the_objects_of_an_interrupted_create_are_used_or_deleted() {
    let world = replicas(three(), 5);
    let name = world.next_name();
    let cut_short = world.config_and_infra(&name, Form::Join);
    assert_eq!(cut_short.writes(), [format!("create Machine {name}")]);
    assert_eq!(
        replicas(cut_short.clone(), 3).writes(),
        [format!("delete KubeadmConfig {name}"), format!("delete Host {name}")]
    );

    let edited = cut_short.edit(json!({"kubeadmConfigSpec": {"verbosity": 4}}));
    assert_eq!(edited.writes(), [format!("delete KubeadmConfig {name}")]);
    edited
        .change(|world| world.config(&name).metadata.deletion_timestamp = Some(world.now))
        .expect("LeftoverDeleting", &name);
}

#[test]
fn a_machine_without_its_config_is_deleted_only_if_it_never_booted() {
    let world = replicas(three(), 5).booting("a2", None).change(|world| drop(world.objects.configs.pop()));
    world.expect("MachineJoining", "a2");
    world
        .change(|world| world.machine("a2").spec.bootstrap.data_secret_name = None)
        .expect("DeleteMachine", "cannot boot");
}

#[test]
fn an_orphaned_member_goes_before_any_create_unless_it_shows_life() {
    let orphan = |name, role| replicas(three(), 5).member(name, role, Claim::Orphaned);
    orphan(None, Role::Learner).expect("RemoveStrayMember", "4 (never started)");
    orphan(Some("x"), Role::Voter).expect("MemberWithoutMachine", "x (4)");
    orphan(Some("x"), Role::Voter)
        .change(|world| world.etcd().members[3].working = false)
        .expect("MemberWithoutMachine", "x");
    orphan(None, Role::Voter).expect("RemoveStrayMember", "");
    orphan(None, Role::Voter).etcd_down("a1").expect("QuorumAtRisk", "2 of 4 etcd voters working");
}

#[test]
fn an_undone_scale_up_withdraws_the_machine_that_never_joined() {
    three().booting("a2", Some("a")).expect("DeleteMachine", "a2: there are more Machines than replicas");
}

#[test]
fn a_machine_that_may_own_a_voter_is_not_withdrawn_as_one_that_never_joined() {
    let surplus = three().booting("b2", Some("b"));
    surplus.member(Some("x"), Role::Voter, Claim::Possibly(vec!["b2".into()])).expect("MachineJoining", "b2");
}

#[test]
fn an_orphaned_voter_stays_while_no_machine_serves_the_api() {
    let api_down = |world: World, name| world.condition(name, APIServerPodHealthy, Status::False);
    let orphan = |role| ["a1", "b1"].into_iter().fold(three().member(None, role, Claim::Orphaned), api_down);
    orphan(Role::Voter).expect("RemoveStrayMember", "");
    api_down(orphan(Role::Voter), "c1").expect("MachineNotHealthy", "a1");
    api_down(orphan(Role::Learner), "c1").expect("RemoveStrayMember", "");
}

#[test]
fn an_orphaned_member_shows_life_by_a_vote_with_an_answer_or_a_ready_node() {
    for (role, working, node_ready, reason) in
        [(Role::Voter, true, false, "MemberWithoutMachine"), (Role::Learner, false, true, "RemoveStrayMember")]
    {
        let mut world = three().member(Some("x"), role, Claim::Orphaned);
        let member = &mut world.etcd().members[3];
        (member.working, member.node_ready) = (working, node_ready);
        world.expect(reason, "x (4)");
    }
}

#[test]
fn only_the_newest_machine_is_joining_and_only_while_it_is_young_current_and_new() {
    let unhealthy = |world: World, name| world.condition(name, SchedulerPodHealthy, Status::False);
    let fresh = || World::empty(3).with("a1").with("b1").with("c1");
    unhealthy(fresh(), "c1").expect("MachineJoining", "c1");
    unhealthy(fresh(), "b1").expect("MachineNotHealthy", "b1");
    unhealthy(fresh(), "c1").later(10).expect("MachineNotHealthy", "c1");
    unhealthy(fresh(), "c1").upgrade().expect("MachineNotHealthy", "c1");
    let after_settling = unhealthy(fresh().published(), "c1");
    after_settling.expect("MachineNotHealthy", "c1");
    after_settling.published().expect("MachineNotHealthy", "c1");
    unhealthy(fresh(), "c1").published().expect("MachineJoining", "c1");
    unhealthy(replicas(fresh().published(), 5).with("a2"), "a2").expect("MachineJoining", "a2");
}

#[test]
fn a_node_that_is_not_ready_goes_first_only_under_validation() {
    let with = |status| {
        let ready = Condition { kind: "NodeReady".to_owned(), status, ..Condition::default() };
        three().upgrade().with("a2").change(|world| world.machine("c1").status.conditions.0.push(ready))
    };
    let validation = || json!({"rollout": {"validation": {}}});
    with(Status::False).expect("DeleteMachine", "a1");
    with(Status::False).edit(validation()).expect("DeleteMachine", "c1");
    with(Status::True).edit(validation()).expect("DeleteMachine", "a1");
}

#[test]
fn an_unhealthy_machine_that_is_up_to_date_is_not_the_victim_of_a_rollout() {
    three().upgrade().with("a2").later(20).etcd_down("a2").expect("MachineNotHealthy", "a2");
}

#[test]
fn kubeadms_role_bindings_are_left_to_it_from_1_38() {
    let first_write = |from: &str, to: &str| {
        World::empty(1).edit(json!({"version": from})).with("a1").edit(json!({"version": to})).writes().remove(0)
    };
    assert!(first_write("v1.37.0", "v1.37.1").contains("ClusterRoleBinding"));
    assert_eq!(first_write("v1.37.0", "v1.38.0"), "update kubeadm-config");
}

#[test]
fn an_object_is_not_orphaned_while_anything_controls_it_or_a_machine_names_it() {
    let controlled = |world: &mut World| world.config("x").metadata.owner_references[0].controller = true;
    assert_eq!(three().config_and_infra("x", Form::Join).change(controlled).writes(), ["delete Host x"]);
    let named = |world: &mut World| world.machine("a1").spec.infrastructure_ref.name = "x".to_owned();
    three().config_and_infra("x", Form::Join).change(named).expect("Settled", "");
}

#[test]
fn an_orphaned_object_of_another_name_or_template_is_not_used() {
    let world = replicas(three(), 5);
    assert_eq!(world.clone().config_and_infra("x", Form::Join).writes(), ["delete KubeadmConfig x", "delete Host x"]);
    let name = world.next_name();
    let larger = json!({"machineTemplate": {"spec": {"infrastructureRef": {"name": "large"}}}});
    assert_eq!(world.config_and_infra(&name, Form::Join).edit(larger).writes(), [format!("delete Host {name}")]);
}

#[test]
fn an_orphaned_object_that_is_being_deleted_is_waited_for_and_not_used() {
    let world = replicas(three(), 5);
    let name = world.next_name();
    let going = |world: &mut World| world.config(&name).metadata.deletion_timestamp = Some(world.now);
    world.config_and_infra(&name, Form::Join).change(going).expect("LeftoverDeleting", &name);
}

#[test]
fn a_machine_that_waits_for_its_bootstrap_data_is_left_to_boot() {
    let world = replicas(three(), 5).booting("a2", None);
    world.change(|world| world.machine("a2").spec.bootstrap.data_secret_name = None).expect("MachineJoining", "a2");
}
