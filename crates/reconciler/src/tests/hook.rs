use quorate_api::condition::MachineCondition::APIServerPodHealthy;
use quorate_api::condition::Status;
use quorate_api::etcd::{Alarm, Claim, Etcd, Role};
use quorate_api::names::annotation::PRE_TERMINATE_PREFIX;
use serde_json::json;

use super::world::World;
use crate::Write;

fn three() -> World {
    World::settled("a1 b1 c1")
}

fn possibly(machines: &[&str]) -> Claim {
    Claim::Possibly(machines.iter().map(|name| (*name).to_owned()).collect())
}

#[test]
fn leadership_moves_to_the_newest_then_the_oldest_that_stays_removes_the_member() {
    let expected = [
        "move etcd's leadership from a1 to 4",
        "confirm quorum with b1, c1, a2",
        "remove etcd member 1 through b1",
        "confirm that etcd member 1 is gone",
        "release the hook of Machine a1",
    ];
    let world = three().upgrade().with("a2").deleted("a1");
    assert_eq!(world.writes(), expected);
    assert_eq!(world.etcd_down("a1").writes(), expected[1..], "a leader that cannot be reached is not asked");
    assert_eq!(three().deleted("b1").writes()[..2], ["confirm quorum with a1, c1", "remove etcd member 2 through a1"]);
}

#[test]
fn the_member_stays_until_the_drain_and_other_hooks_are_done() {
    let draining = |world: &mut World| {
        world.machine("a1").status.conditions.0.last_mut().unwrap().reason = "DrainingNode".to_owned()
    };
    three().deleted("a1").change(draining).expect("MachineLeaving", "DrainingNode");
    three().deleted("a1").annotated("a1", &format!("{PRE_TERMINATE_PREFIX}/backup")).expect("ForeignHook", "/backup");
}

#[test]
fn a_machine_is_held_while_quorum_needs_it_or_is_in_doubt() {
    three().etcd_down("b1").deleted("a1").expect("QuorumAtRisk", "Removing Machine a1 could leave 1 of 2");
    three()
        .deleted("a1")
        .change(|world| world.health.etcd = Etcd::Unknown("dark".to_owned()))
        .expect("EtcdUnknown", "dark");
    three().deleted("a1").change(|world| world.etcd().alarm = Some(Alarm::Corrupt)).expect("EtcdAlarm", "CORRUPT");
}

#[test]
fn a_failed_member_goes_ahead_of_one_that_was_deleted_earlier() {
    three().deleted("a1").later(1).etcd_down("b1").deleted("b1").expect("ReleaseMachine", "release Machine b1");
}

#[test]
fn the_last_voter_is_held_until_its_replacement_has_joined() {
    let world = World::settled("a1").deleted("a1");
    world.expect("CreateMachine", "");
    let world = world.booting("a2", None);
    world.expect("LastMachine", "a1");
    world.joined("a2").expect("ReleaseMachine", "a1");
}

#[test]
fn the_last_working_api_server_is_held() {
    let others_down =
        ["b1", "c1"].iter().fold(three(), |world, name| world.condition(name, APIServerPodHealthy, Status::False));
    others_down.surge(0).deleted("a1").expect("MachineNotHealthy", "b1 is not healthy: APIServerPodHealthy");
}

#[test]
fn machines_deleted_together_are_replaced_one_by_one() {
    let world = three().deleted("a1").deleted("b1").deleted("c1");
    world.expect("ReleaseMachine", "a1");
    let world = world.member_removed("a1").gone("a1");
    world.expect("CreateMachine", "");
    let world = world.booting("a2", None);
    world.expect("MemberJoining", "a2");
    world.joined("a2").expect("ReleaseMachine", "b1");
}

#[test]
fn after_a_crash_past_the_removal_the_hook_is_released() {
    for world in [three(), World::settled("a1").upgrade().with("a2")] {
        assert_eq!(world.deleted("a1").member_removed("a1").writes().last().unwrap(), "release the hook of Machine a1");
    }
}

#[test]
fn a_machine_that_may_yet_join_a_lone_voter_is_held_until_the_join_settles() {
    let world = World::settled("a1").booting("a2", None).deleted("a2");
    world.expect("JoinMayBeRunning", "a2");
    assert_eq!(world.decision().next_deadline(), Some(world.clone().later(10).now));
    world.clone().later(10).expect("ReleaseMachine", "no etcd member");
    world.clone().member(Some("x"), Role::Voter, possibly(&["a2"])).expect("MemberOwnerUnclear", "x (2)");
    world.change(|world| world.machine("a2").spec.bootstrap.data_secret_name = None).expect("ReleaseMachine", "");
    three().booting("a2", None).deleted("a2").expect("ReleaseMachine", "no etcd member");
}

#[test]
fn a_learner_that_another_machine_may_own_is_left_alone() {
    let world = three().booting("a2", None).booting("b2", None).member(None, Role::Learner, possibly(&["a2", "b2"]));
    world.deleted("a2").expect("ReleaseMachine", "no etcd member");
}

#[test]
fn nothing_else_goes_while_a_released_machine_is_there() {
    let world = three().deleted("a1").deleted("b1").released("a1");
    world.expect("ReleaseMachine", "Remove etcd member 1");
    world.member_removed("a1").expect("MachineLeaving", "a1");
}

#[test]
fn a_first_machine_is_let_go_only_if_it_never_started_the_cluster() {
    let world = World::empty(1).published().booting("a1", None).deleted("a1");
    assert_eq!(world.writes(), ["release the hook of Machine a1"]);
    let had_a_node =
        |world: &mut World| world.machine("a1").status.node_ref = serde_json::from_value(json!({"name": "n"})).unwrap();
    world.clone().config_and_infra("a2", quorate_api::kubeadm::Form::Join).expect("EtcdUnknown", "");
    world.change(had_a_node).expect("EtcdUnknown", "");
}

#[test]
fn a_silent_host_is_held_if_the_status_may_have_been_lost() {
    let has_host = |world: &mut World| world.machine("a1").spec.provider_id = Some("host".into());
    World::empty(1).published().booting("a1", None).change(has_host).deleted("a1").expect("ReleaseMachine", "");
    World::empty(1).booting("a1", None).change(has_host).later(1).published().deleted("a1").expect("EtcdUnknown", "");
}

#[test]
fn a_first_machine_that_starts_the_cluster_after_its_release_does_not_count() {
    let mut world = World::empty(1).with("a1").deleted("a1").released("a1").published();
    assert!(!world.control_plane().status.is_initialized());
}

#[test]
fn a_slow_host_gets_the_whole_join_window_from_its_deletion() {
    World::settled("a1").booting("a2", None).later(30).deleted("a2").later(9).expect("JoinMayBeRunning", "a2");
}

#[test]
fn a_replacement_that_never_joins_is_named_and_goes_once_the_spec_is_fixed() {
    let stuck = World::settled("a1").deleted("a1").booting("a2", None).later(11);
    stuck.expect("MachineNotHealthy", "a2");
    stuck.edit(json!({"kubeadmConfigSpec": {"verbosity": 1}})).expect("DeleteMachine", "a2");
}

#[test]
fn a_machine_with_no_member_is_released_only_as_it_was_read() {
    let never_started = World::empty(1).published().booting("a1", None).deleted("a1");
    for world in [never_started, three().booting("a2", None).deleted("a2")] {
        assert!(matches!(world.last_write(), Write::ReleaseHookIfUnchanged(_)));
    }
    assert!(matches!(three().deleted("b1").last_write(), Write::ReleaseHook(_)));
}

#[test]
fn removing_a_member_that_may_be_its_own_does_not_release_a_machine() {
    let world = World::settled("a1").booting("a2", None).deleted("a2").member(None, Role::Learner, possibly(&["a2"]));
    world.expect("RemoveStrayMember", "2 (never started)");
    assert_eq!(world.writes().last().unwrap(), "confirm that etcd member 2 is gone");
}

#[test]
fn a_first_machine_with_bootstrap_data_is_held_if_the_status_may_have_been_lost() {
    let world = World::empty(1).booting("a1", None).later(1).published().deleted("a1");
    world.expect("EtcdUnknown", "");
    world.change(|world| world.machine("a1").spec.bootstrap.data_secret_name = None).expect("ReleaseMachine", "");
}

#[test]
fn leadership_passes_over_a_machine_that_is_leaving_or_outdated() {
    let five = || World::settled("a1 b1 c1 a2 b2").deleted("a1").later(1);
    assert_eq!(five().deleted("b2").later(20).writes()[0], "move etcd's leadership from a1 to 4");
    let newest_outdated = five().change(|world| world.machine("b2").spec.version = Some("v1.33.0".to_owned()));
    assert_eq!(newest_outdated.writes()[0], "move etcd's leadership from a1 to 4");
}

#[test]
fn only_working_voters_are_asked_in_order_of_their_machines_age() {
    let world = World::settled("a1 b1 c1 a2 b2").etcd_down("a1").deleted("c1");
    let world = world.change(|world| world.etcd().members.reverse());
    assert_eq!(world.writes()[..2], ["confirm quorum with b1, a2, b2", "remove etcd member 3 through b1"]);
}

#[test]
fn an_api_server_whose_member_has_failed_does_not_stand_in_for_the_last() {
    let no_api = |world: World, name| world.condition(name, APIServerPodHealthy, Status::False);
    let world = ["c1", "a2", "b2"].into_iter().fold(World::settled("a1 b1 c1 a2 b2"), no_api).deleted("a1");
    world.expect("ReleaseMachine", "a1");
    world.etcd_down("b1").expect("MachineNotHealthy", "b1");
}

#[test]
fn with_external_etcd_a_machine_is_held_only_for_the_last_api_server() {
    assert_eq!(
        World::external("a1 b1 c1").deleted("a1").writes(),
        ["confirm that an API server answers on b1 or c1", "release the hook of Machine a1"]
    );
    World::external("a1").deleted("a1").expect("CreateMachine", "");
}

#[test]
fn with_external_etcd_a_release_does_not_count_on_a_machine_that_was_deleted_earlier() {
    let two = || World::external("a1 b1").edit(json!({"replicas": 1}));
    two().deleted("b1").later(1).deleted("a1").expect("ReleaseMachine", "Machine b1");
    two().deleted("a1").later(1).deleted("b1").expect("ReleaseMachine", "Machine a1");
    two().deleted("b1").deleted("a1").expect("ReleaseMachine", "Machine a1");
    let later_one_failed = two().condition("b1", APIServerPodHealthy, Status::False);
    later_one_failed.deleted("a1").later(1).deleted("b1").expect("ReleaseMachine", "Machine b1");

    let later_one_boots = World::external("a1").deleted("a1").later(1).booting("b1", None).deleted("b1");
    later_one_boots.expect("JoinMayBeRunning", "b1");
    let never_joined = later_one_boots.later(10);
    never_joined.expect("ReleaseMachine", "Machine b1");
    assert!(matches!(never_joined.last_write(), Write::ReleaseHookIfUnchanged(_)));
    assert!(matches!(two().deleted("a1").last_write(), Write::ReleaseHook(_)));
}

#[test]
fn with_external_etcd_a_cluster_that_was_not_observed_is_not_said_to_be_down_to_its_last_machine() {
    let unobserved = World::external("a1 b1").deleted("a1").change(|world| {
        world.health.serving.clear();
        world.health.outage = Some(quorate_api::health::Outage::CredentialsRefused);
        world.health.kubeadm_config = quorate_api::health::KubeadmConfigMap::Unread("Unauthorized".to_owned());
    });
    unobserved.expect("ClusterUnreachable", "refuses the credentials");
}

#[test]
fn a_learner_holds_a_working_member_and_not_a_failed_one() {
    let joining = || three().booting("a2", None).later(20).member(None, Role::Learner, Claim::Machine("a2".into()));
    joining().deleted("b1").expect("MachineNotHealthy", "a2");
    joining().etcd_down("b1").deleted("b1").expect("ReleaseMachine", "b1");
}

#[test]
fn a_member_that_may_be_its_own_is_removed_only_if_it_shows_no_life() {
    for (role, working, node_ready, reason) in [
        (Role::Voter, false, false, "RemoveStrayMember"),
        (Role::Learner, false, true, "RemoveStrayMember"),
        (Role::Voter, true, false, "ReleaseMachine"),
        (Role::Voter, false, true, "ReleaseMachine"),
    ] {
        let mut world = three().booting("a2", None).deleted("a2").member(Some("x"), role, possibly(&["a2"]));
        let member = &mut world.etcd().members[3];
        (member.working, member.node_ready) = (working, node_ready);
        world.expect(reason, "");
    }
}

#[test]
fn a_machine_with_no_member_is_held_for_a_learner_that_may_be_its_own_and_for_quorum() {
    let late = |world: World| world.booting("a2", None).deleted("a2").later(20);
    let growing = World::settled("a1").edit(json!({"replicas": 3})).booting("b2", None);
    let learner = late(growing).member(None, Role::Learner, possibly(&["a2", "b2"]));
    learner.expect("MemberOwnerUnclear", "2 (never started)");
    learner.deleted("b2").expect("RemoveStrayMember", "2 (never started)");
    late(three().etcd_down("a1").etcd_down("b1")).expect("QuorumAtRisk", "Releasing Machine a2 could leave 1 of 3");
}

#[test]
fn a_failed_member_goes_before_any_replacement_is_made() {
    let short = World::settled("a1 b1 c1").edit(json!({"replicas": 5})).deleted("a1");
    short.expect("CreateMachine", "");
    short.etcd_down("a1").expect("ReleaseMachine", "a1");
}

#[test]
fn a_release_does_not_count_on_the_vote_of_another_machine_that_is_leaving() {
    let with_joiner = |world: World| world.booting("a2", None).deleted("a2").deleted("b1");
    with_joiner(World::settled("a1 b1")).expect("JoinMayBeRunning", "a2");
    with_joiner(three()).expect("ReleaseMachine", "a2, which has no etcd member");
    let may_hold_a_vote =
        with_joiner(World::settled("a1 b1")).later(20).member(Some("x"), Role::Voter, possibly(&["a2"]));
    may_hold_a_vote.expect("ReleaseMachine", "release Machine b1");
}

#[test]
fn a_removal_does_not_count_on_the_vote_of_another_machine_that_is_leaving() {
    let four = World::settled("a1 b1 c1 a2").edit(json!({"replicas": 3})).deleted("a2");
    four.clone().deleted("c1").expect("ReleaseMachine", "");
    four.clone().etcd_down("a1").expect("ReleaseMachine", "a2");
    four.etcd_down("a1").deleted("c1").expect("QuorumAtRisk", "could leave 1 of 2");
    World::settled("a1 b1").edit(json!({"replicas": 1})).deleted("a1").deleted("b1").expect("ReleaseMachine", "");
}

#[test]
fn a_machine_that_may_have_a_voter_may_also_have_the_last_api_server() {
    let api_down = |world: World, name| world.condition(name, APIServerPodHealthy, Status::False);
    let unlinked = World::settled("a1 b1 c1").booting("a2", Some("a")).later(20);
    let unlinked = unlinked.member(Some("x"), Role::Voter, Claim::Possibly(vec!["a2".to_owned()])).deleted("a2");
    let one_serves = ["a1", "b1"].into_iter().fold(unlinked, api_down);
    one_serves.expect("ReleaseMachine", "a2");
    api_down(one_serves, "c1").expect("MachineNotHealthy", "a1");
}
