//! Validation and the fleet's budget.

use jiff::SignedDuration;
use quorate_api::condition::{Condition, MachineCondition, Status};
use quorate_api::names::annotation;
use quorate_api::validation::{Failure, FailureKind, Scope};
use serde_json::json;

use super::world::World;
use crate::{DryRun, Findings, RolloutSlot, budget};

fn validated() -> World {
    World::settled("a1 b1 c1").upgrade().edit(json!({"rollout": {"validation": {}}}))
}

fn failure(scope: Scope, machine: &str) -> Failure {
    Failure {
        scope,
        kind: FailureKind::NodeNotReady,
        object: format!("Node {machine}"),
        message: "is not ready".to_owned(),
        machine: Some(machine.to_owned()),
    }
}

impl World {
    /// The next reconcile, this much later, finds these failures.
    fn validated_after(self, seconds: i64, failures: &[Failure]) -> World {
        let streak = self.decision().validation_streak();
        let mut world = self.published();
        world.now += SignedDuration::from_secs(seconds);
        world.validation = Some(Findings { failures: failures.to_vec(), streak });
        world
    }

    fn admission(mut self, admission: RolloutSlot) -> World {
        self.rollout_slot = admission;
        self
    }

    fn admitted(&self) -> Option<Status> {
        self.clone().published().control_plane().status.conditions.get("RolloutAdmitted").map(|it| it.status)
    }
}

#[test]
fn a_failure_or_a_restart_starts_the_count_again() {
    let (unhealthy, first) = ([failure(Scope::Cluster, "x")], validated().validated_after(0, &[]));
    first.clone().validated_after(9, &[]).expect("WaitingForValidation", "2 checks, 10 s apart");
    first.clone().validated_after(10, &[]).expect("CreateMachine", "");
    let failing = first.clone().validated_after(9, &unhealthy);
    failing.expect("WaitingForValidation", "Node x is not ready (the cluster). If this needs a new worker");
    failing.clone().validated_after(1, &[]).validated_after(9, &[]).expect("WaitingForValidation", "");
    first.published().later(1).change(|world| world.validation = None).expect("WaitingForValidation", "");

    let timed_out = failing.validated_after(900, &unhealthy);
    timed_out.expect("ValidationTimedOut", "after 900 s on: Node x");
    timed_out.validated_after(10, &[]).validated_after(10, &[]).expect("CreateMachine", "");
}

#[test]
fn workers_and_the_next_to_go_are_reported_and_hold_nothing_up() {
    let twice = |world: World, failure: Failure| {
        world.validated_after(0, std::slice::from_ref(&failure)).validated_after(10, &[failure])
    };
    let passed = twice(validated(), failure(Scope::MachineDeployment("a".to_owned()), "w"));
    passed.expect("CreateMachine", "");
    let condition = passed.published().control_plane().status.conditions.get("ClusterValidated").unwrap().clone();
    assert!(
        condition.status == Status::True
            && condition.message.ends_with("Ignored: Node w is not ready (MachineDeployment a)")
    );

    twice(validated(), failure(Scope::ControlPlane, "c1")).expect("WaitingForValidation", "Node c1");
    let not_ready = Condition { kind: "NodeReady".to_owned(), status: Status::False, ..Condition::default() };
    let unhealthy = validated().surge(0).change(|world| world.machine("c1").status.conditions.0.push(not_ready));
    twice(unhealthy, failure(Scope::ControlPlane, "c1")).expect("DeleteMachine", "c1");
}

#[test]
fn gates_hold_nothing_but_the_start_of_a_replacement() {
    let gated = || validated().admission(RolloutSlot::Refused { limit: 1 });
    gated().expect("WaitingForBudget", "lets 1 control planes");
    gated().annotated("b1", annotation::REMEDIATE_MACHINE).expect("RemediateMachine", "b1");
    gated().member_removed("a1").gone("a1").expect("CreateMachine", "");
    gated().with("a2").expect("DeleteMachine", "a1");
    gated().deleted("a1").expect("ReleaseMachine", "a1");
    let mut expiring = gated().edit(json!({"rollout": {"before": {"certificatesExpiryDays": 7}}}));
    expiring.machine("b1").status.certificates_expiry_date = Some(expiring.now);
    expiring.expect("CreateMachine", "");
}

#[test]
fn a_slot_is_stored_before_it_is_used_and_kept_until_the_last_machine_is_healthy() {
    let queued = RolloutSlot::Refused { limit: 1 };
    assert_eq!(World::settled("a1").admission(queued).admitted(), None);
    let granted = World::settled("a1").upgrade().admission(RolloutSlot::Granted);
    granted.expect("RecordingAdmission", "");
    let restarted = granted.published().admission(queued);
    restarted.expect("CreateMachine", "");
    let replaced = restarted.with("b1").member_removed("a1").gone("a1");
    assert_eq!(
        replaced.clone().condition("b1", MachineCondition::SchedulerPodHealthy, Status::False).admitted(),
        Some(Status::True)
    );
    assert_eq!(replaced.admitted(), None);
}

#[test]
fn the_oldest_change_goes_first_and_one_that_cannot_start_lets_others_by() {
    let waiting = |name: &str, minutes| {
        let mut world =
            World::settled("a1").upgrade().later(minutes).admission(RolloutSlot::Refused { limit: 2 }).published();
        world.control_plane().metadata.name = name.to_owned();
        let mut control_plane = world.control_plane().clone();
        control_plane.metadata.uid = name.to_owned();
        control_plane
    };
    let mut fleet = [waiting("c", 0), waiting("b", 1), waiting("a", 2)];
    let admitted = |fleet: &[_], granted: &str| -> Vec<bool> {
        fleet
            .iter()
            .map(|it| {
                budget::request_slot(it, fleet.iter(), |other| other.metadata.name == granted, 2)
                    == RolloutSlot::Granted
            })
            .collect()
    };
    assert_eq!(admitted(&fleet, ""), [true, true, false]);
    assert_eq!(admitted(&fleet, "a"), [true, false, true], "a place that was given is not taken back");
    fleet[0].status.conditions.0.iter_mut().find(|it| it.kind == "Settled").unwrap().reason = "Paused".to_owned();
    assert_eq!(admitted(&fleet, ""), [false, true, true]);
}

#[test]
fn a_rollout_lasts_until_every_machine_is_known_to_be_current_and_stays() {
    let three = || World::settled("a1 b1 c1");
    let untried = three()
        .edit(json!({"kubeadmConfigSpec": {"verbosity": 1}}))
        .change(|world| world.objects.dry_run = DryRun::Failed(String::new()));
    let going = three().upgrade().change(|world| world.control_plane().metadata.deletion_timestamp = Some(world.now));
    let worlds = [three(), three().with("a2"), three().upgrade(), untried, three().deleted("a1"), going];
    assert_eq!(
        worlds.map(|world| crate::gates::is_rolling(&world.situation())),
        [false, true, true, true, true, false]
    );
}

#[test]
fn validation_wakes_a_reconcile_when_it_would_pass_or_time_out() {
    let wake = |world: World| world.decision().next_deadline().map(|time| time.duration_since(world.now).as_secs());
    let unhealthy = [failure(Scope::Cluster, "x")];
    assert_eq!(wake(validated().validated_after(0, &[])), Some(10));
    assert_eq!(wake(validated().validated_after(0, &unhealthy).validated_after(100, &unhealthy)), Some(800));
}

#[test]
fn the_result_of_a_validation_stands_until_the_next_or_an_edit() {
    // With an unhealthy Machine, the reconcile does not get as far as validation.
    let forget = |world: World| world.published().change(|world| world.validation = None).etcd_down("a1");
    forget(validated().validated_after(0, &[]).validated_after(10, &[]))
        .reports("ClusterValidated", "True/Validated: It passed");
    let unfinished = forget(validated().validated_after(0, &[]));
    unfinished.reports("ClusterValidated", "False/Validating");
    unfinished
        .change(|it| it.control_plane().metadata.generation += 1)
        .reports("ClusterValidated", "Unknown/NotNeeded");
}

#[test]
fn workers_are_warned_of_only_for_the_clusters_failure_in_an_upgrade() {
    let edited = validated().edit(json!({"version": super::world::OLD, "kubeadmConfigSpec": {"verbosity": 1}}));
    for (world, scope) in [(edited, Scope::Cluster), (validated(), Scope::ControlPlane)] {
        let message = world.validated_after(0, &[failure(scope.clone(), "x")]).plan().to_string();
        assert_eq!(message, format!("Validation fails: Node x is not ready ({scope})"));
    }
}

#[test]
fn a_queue_position_is_kept_through_another_wait_but_not_taken_in_one() {
    let queued = World::settled("a1 b1 c1").upgrade().admission(RolloutSlot::Refused { limit: 1 });
    assert_eq!(queued.clone().etcd_down("a1").admitted(), None);
    assert_eq!(queued.clone().published().etcd_down("a1").admitted(), Some(Status::False));
    let holds = |world: World| world.publication().holds_rollout_slot(&world.objects.control_plane);
    assert_eq!([queued.clone(), queued.admission(RolloutSlot::Granted)].map(holds), [false, true]);
}

#[test]
fn without_a_budget_a_rollout_has_no_condition_of_admission() {
    assert_eq!(World::settled("a1").upgrade().admitted(), None);
}
