//! Deletions that hang, and Machines that get no host.

use quorate_api::etcd::{Claim, Role};
use serde_json::json;

use super::forecast::story;
use super::world::World;

impl World {
    /// Its member is gone, and its provider has just been asked for its host.
    pub fn stuck(self, name: &str) -> World {
        let mut world = self.deleted(name).member_removed(name).released(name);
        let infra = world.objects.infra_machines.iter_mut().find(|it| it.metadata.name == name).unwrap();
        infra.metadata.deletion_timestamp = Some(world.now);
        world
    }

    fn draining(self, name: &str) -> World {
        self.deleted(name).change(|it| it.machine(name).status.conditions.0.retain(|it| it.kind != "Deleting"))
    }
}

#[test]
fn a_host_that_does_not_go_counts_as_stuck_after_a_minute() {
    let stuck = World::settled("a1 b1 c1").surge(0).stuck("a1");
    stuck.expect("MachineLeaving", "a1");
    assert_eq!(stuck.decision().next_deadline(), Some(stuck.clone().later(1).now));
    let hanging = stuck.later(1);
    hanging.expect("CreateMachine", "in a");

    let replaced = hanging.with("a2").later(20);
    replaced.expect("DeletionHangs", "a1");
    replaced.clone().etcd_down("b1").marked("b1").expect("RemediateMachine", "b1");
    replaced.clone().upgrade().expect("DeleteMachine", "b1");
    replaced.clone().upgrade().surge(1).expect("CreateMachine", "");
    let status = replaced.clone().published().control_plane().status.clone();
    assert_eq!((status.replicas, status.versions[0].replicas, status.up_to_date_replicas), (Some(4), Some(3), Some(3)));
    replaced
        .change(|it| it.control_plane().metadata.deletion_timestamp = Some(it.now))
        .expect("DeleteAllMachines", "4");
}

#[test]
fn a_machine_that_may_have_or_get_a_member_is_not() {
    let hanging = World::settled("a1 b1 c1").stuck("a1").later(1);
    let possibly = |owners: &[&str]| Claim::Possibly(owners.iter().map(|it| (*it).to_owned()).collect());
    hanging.clone().member(Some("x"), Role::Voter, possibly(&["a1"])).expect("DeletionHangs", "a1");
    hanging.clone().member(Some("a1"), Role::Voter, Claim::Machine("a1".into())).expect("ReleaseMachine", "a1");
    let two = hanging.clone().with("a2").stuck("b1").later(1);
    two.member(None, Role::Learner, possibly(&["a1", "b1"])).expect("ReleaseMachine", "Remove etcd member");
    hanging
        .booting("a2", Some("a"))
        .member(None, Role::Learner, possibly(&["a1", "a2"]))
        .expect("MachineJoining", "a2");

    let young = World::settled("a1 b1 c1").upgrade().booting("a2", Some("a")).stuck("a2");
    young.clone().later(9).expect("DeletionHangs", "a2");
    assert!(story(&young.clone().later(9)).starts_with("!DeletionHangs, Create"));
    young.later(10).expect("CreateMachine", "");
    World::external("a1 b1 c1").draining("a1").later(10).expect("MachineLeaving", "a1");
}

#[test]
fn other_stages_get_ten_minutes_and_the_hook_is_still_served() {
    let draining = World::settled("a1 b1 c1").draining("a1");
    draining.clone().later(10).expect("MachineLeaving", "a1");
    draining.clone().member_removed("a1").later(9).expect("MachineLeaving", "a1");
    draining.clone().released("a1").member_removed("a1").later(10).expect("CreateMachine", "");
    draining.member_removed("a1").later(10).expect("CreateMachine", "");
    let at_the_hook = World::settled("a1 b1 c1").deleted("a1").member_removed("a1").later(10);
    at_the_hook.expect("ReleaseMachine", "a1");
    at_the_hook.released("a1").expect("MachineLeaving", "a1");
}

#[test]
fn no_more_than_replicas_count_as_stuck() {
    let one = World::settled("a1 b1").edit(json!({"replicas": 1})).stuck("a1").later(1).upgrade();
    one.expect("CreateMachine", "");
    one.with("c1")
        .stuck("b1")
        .later(1)
        .edit(json!({"kubeadmConfigSpec": {"verbosity": 1}}))
        .expect("DeletionHangs", "b1");
}

#[test]
fn no_surge_withdraws_a_surge_machine_that_has_no_host() {
    let waiting = World::settled("a1 b1 c1").upgrade().booting("a2", Some("a"));
    waiting.expect("MachineJoining", "a2");
    waiting.clone().surge(0).expect("DeleteMachine", "a2: there are more Machines than replicas");
    assert_eq!(waiting.clone().surge(0).later(10).deleted("a2").writes().len(), 2, "its zone is not marked as failed");
    waiting
        .clone()
        .surge(0)
        .change(|it| it.machine("a2").spec.provider_id = Some("x".into()))
        .expect("MachineJoining", "a2");
    waiting.member_removed("a1").gone("a1").surge(0).expect("MachineJoining", "a2");
}

#[test]
fn a_machine_that_waits_for_our_hook_does_not_hang_because_someone_deleted_its_infra_machine() {
    let mut world = World::settled("a1 b1 c1").deleted("a1").member_removed("a1");
    world.objects.infra_machines[0].metadata.deletion_timestamp = Some(world.now);
    world.later(5).expect("ReleaseMachine", "a1");
}
