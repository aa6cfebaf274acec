//! The pause, windows, the soak, static pods, the progress deadline, and a hurry.

use jiff::SignedDuration;
use quorate_api::condition::{MachineCondition, Reason, Status, Verdict};
use quorate_api::names::annotation;
use serde_json::{Value, json};

use super::forecast::story;
use super::world::World;
use crate::{RolloutSlot, WORKER_NOTICE};

/// It is Friday morning.
fn saturdays(zone: &str) -> Value {
    json!({"windows": [{"days": ["Sat"], "start": "22:00", "end": "04:00", "timeZone": zone}]})
}

fn upgrading(rollout: &Value) -> World {
    World::settled("a1 b1 c1").upgrade().edit(json!({"rollout": rollout}))
}

/// Each Machine has kube-vip in the state of its mark: `+` Ready, `-` failed, `0` absent.
fn with_pods(mut world: World, marks: &str) -> World {
    for (machine, mark) in world.objects.machines.clone().iter().zip(marks.chars()) {
        let verdict = match mark {
            '+' => Verdict::yes(Reason::Running),
            '-' => Verdict::no(Reason::Failed, "it crashed"),
            _ => Verdict::no(Reason::DoesNotExist, "it is absent"),
        };
        world.health.extras.pods.insert(format!("kube-vip-{}", machine.name()), verdict);
    }
    world.edit(json!({"rollout": {"requiredStaticPods": ["kube-vip"]}}))
}

impl World {
    fn hurried(mut self) -> World {
        let until = self.now + SignedDuration::from_mins(5);
        self.control_plane().metadata.annotations.insert(annotation::HURRY.to_owned(), until.to_string());
        self
    }

    fn expiring(mut self, name: &str) -> World {
        self.machine(name).status.certificates_expiry_date = Some(self.now);
        self.edit(json!({"rollout": {"before": {"certificatesExpiryDays": 7}}}))
    }

    fn after(mut self, seconds: i64) -> World {
        self.now += SignedDuration::from_secs(seconds);
        self
    }

    fn next_deadline_in(&self) -> i64 {
        self.now.duration_until(self.decision().next_deadline().unwrap()).as_secs()
    }
}

#[test]
fn a_pause_or_a_window_holds_a_start_and_nothing_else() {
    for (rollout, reason, detail) in [
        (json!({"paused": true}), "RolloutPaused", "spec.rollout.paused"),
        (saturdays("Europe/Berlin"), "OutsideWindow", "Sat 2027-01-16 22:00 Europe/Berlin"),
        (saturdays("Berlin"), "SpecNotValid", "windows[0].timeZone"),
    ] {
        let held = || upgrading(&rollout);
        held().expect(reason, detail);
        held().surge(0).expect(reason, detail);
        held().with("a2").expect("DeleteMachine", "a1");
        held().deleted("a1").expect("ReleaseMachine", "a1");
        held().member_removed("a1").gone("a1").expect("CreateMachine", "");
        held().etcd_down("b1").marked("b1").expect("RemediateMachine", "b1");
        held().edit(json!({"replicas": 5})).expect("CreateMachine", "");
        held().expiring("c1").expect("CreateMachine", "");
        held().expiring("c1").surge(0).expect("DeleteMachine", "c1");
        held().hurried().expect("CreateMachine", "");
        held().hurried().later(5).expect(reason, detail);
        World::settled("a1 b1 c1").edit(json!({"rollout": rollout})).expect("Settled", "");
    }
    upgrading(&saturdays("Berlin")).reports("SpecValid", "False/InvalidWindow");
}

#[test]
fn the_status_says_when_the_window_opens_and_what_that_costs() {
    let mut world = upgrading(&saturdays("UTC")).published();
    let opens = "2027-01-16T22:00Z".parse().unwrap();
    assert_eq!(
        (world.control_plane().status.next_window, world.decision().next_deadline()),
        (Some(opens), Some(opens))
    );
    assert!(world.control_plane().status.conditions.get("Settled").unwrap().message.ends_with(WORKER_NOTICE));
    assert!(story(&world).starts_with("!OutsideWindow, Create new-1"));
    let mut unhealthy = upgrading(&json!({})).etcd_down("b1").published();
    assert!(!unhealthy.control_plane().status.conditions.get("Settled").unwrap().message.contains(WORKER_NOTICE));
    world.now = opens;
    world.expect("CreateMachine", "");

    let at_rest = World::settled("a1").edit(json!({"rollout": saturdays("UTC")}));
    assert_eq!(at_rest.clone().published().control_plane().status.next_window, None);
    let mut same_version = at_rest.edit(json!({"kubeadmConfigSpec": {"verbosity": 1}})).published();
    assert!(same_version.control_plane().status.conditions.get("Settled").unwrap().message.ends_with("UTC"));
}

#[test]
fn a_paused_rollout_takes_no_rollout_slot_and_keeps_one_that_it_has() {
    let pause = |world: World| world.edit(json!({"rollout": {"paused": true}})).published();
    let with = |admission| upgrading(&json!({})).change(|world| world.rollout_slot = admission);
    let queued = pause(with(RolloutSlot::Refused { limit: 1 }));
    assert_eq!(queued.objects.control_plane.status.conditions.get("RolloutAdmitted"), None);
    pause(with(RolloutSlot::Granted).published()).reports("RolloutAdmitted", "True");
}

#[test]
fn a_hurry_lifts_the_budget_and_validation_and_no_safety_rule() {
    let mut world = upgrading(&json!({"validation": {}}));
    world.rollout_slot = RolloutSlot::Refused { limit: 1 };
    let mut hurried = world.published().hurried();
    hurried.expect("CreateMachine", "");
    assert_eq!(hurried.next_deadline_in(), 300);
    assert_eq!(hurried.clone().published().control_plane().status.conditions.get("RolloutAdmitted"), None);
    hurried.clone().etcd_down("b1").expect("MachineNotHealthy", "b1");
    hurried.control_plane().metadata.annotations.insert(annotation::HURRY.to_owned(), "2h".to_owned());
    hurried.expect("WaitingForBudget", "");
}

#[test]
fn the_old_machine_stays_until_the_new_has_been_healthy_without_a_break() {
    upgrading(&json!({"soakSeconds": 60})).published().expect("CreateMachine", "");
    upgrading(&json!({"soakSeconds": 0})).with("a2").published().expect("DeleteMachine", "a1");
    let joined = upgrading(&json!({"soakSeconds": 60})).with("a2").published();
    assert_eq!(joined.next_deadline_in(), 61);
    joined.clone().after(60).expect("Soaking", "a2");
    joined.clone().after(61).expect("DeleteMachine", "a1");
    joined.clone().hurried().expect("DeleteMachine", "a1");
    joined.clone().deleted("a1").expect("ReleaseMachine", "a1");
    joined.clone().member_removed("a1").gone("a1").expect("Soaking", "a2");
    assert!(story(&joined).starts_with("Delete a1"));

    let scheduler =
        |world: World, status| world.condition("a2", MachineCondition::SchedulerPodHealthy, status).published();
    let flapped = scheduler(scheduler(joined.after(50), Status::False), Status::True);
    flapped.clone().after(60).expect("Soaking", "a2");
    flapped.after(61).expect("DeleteMachine", "a1");
    let soak = json!({"replicas": 1, "rollout": {"soakSeconds": 60}});
    World::settled("a1 b1 c1").edit(soak).expect("DeleteMachine", "more Machines than replicas");
}

#[test]
fn a_required_static_pod_must_be_ready_on_each_machine_that_stays() {
    let (start, surged) =
        (|marks| with_pods(upgrading(&json!({})), marks), |marks| with_pods(upgrading(&json!({})).with("a2"), marks));
    surged("++++").expect("DeleteMachine", "a1");
    surged("+++-").expect("StaticPodNotReady", "a2 lacks one of spec.rollout.requiredStaticPods: it crashed");
    surged("+++").expect("StaticPodNotReady", "was not seen");
    start("+-+").expect("CreateMachine", "");
    surged("+-++").expect("DeleteMachine", "b1");
    start("+--").expect("StaticPodNotReady", "c1");
    start("000").expect("StaticPodNotReady", "b1");
    start("+--").marked("a1").expect("RemediateMachine", "a1");
    with_pods(World::settled("a1 b1 c1"), "+-+").expect("StaticPodNotReady", "b1");
    assert!(story(&start("+++")).ends_with("Release c1 c 3/3"));
    assert!(story(&surged("+++-")).starts_with("!StaticPodNotReady, Delete a1"));

    let adds_it =
        World::settled("a1 b1 c1").edit(json!({"kubeadmConfigSpec": {"files": [{"path": "/kube-vip.yaml"}]}}));
    with_pods(adds_it.clone(), "000").expect("CreateMachine", "");
    with_pods(adds_it.with("a2"), "0000").expect("StaticPodNotReady", "a2");
}

#[test]
fn not_even_a_hurry_takes_the_last_holder_of_a_static_pod() {
    let pair = |marks| with_pods(World::settled("a1").upgrade().with("b1"), marks);
    pair("+-").hurried().expect("StaticPodNotReady", "b1");
    pair("+-").expiring("a1").expect("StaticPodNotReady", "b1");
    let undone = with_pods(World::settled("a1").upgrade().with("b1"), "+-");
    undone.edit(json!({"version": "v1.34.4"})).expiring("a1").expect("DeleteMachine", "b1");
    pair("--").hurried().expect("DeleteMachine", "a1");
    with_pods(upgrading(&json!({})).with("a2"), "+++-").hurried().expect("DeleteMachine", "a1");
}

#[test]
fn a_static_pods_condition_restarts_the_soak_and_goes_with_the_field() {
    let failed =
        with_pods(World::settled("a1").upgrade().with("b1"), "+-").edit(json!({"rollout": {"soakSeconds": 9}}));
    let fixed = with_pods(failed.published().later(5), "++");
    fixed.expect("Soaking", "b1");
    let unasked = fixed.published().edit(json!({"rollout": {"requiredStaticPods": []}})).publication();
    assert!(unasked.machines.len() == 2 && unasked.machines[0].1.iter().all(|it| it.kind != "StaticPodsReady"));
}

#[test]
fn only_a_machine_that_goes_or_one_more_that_is_healthy_is_progress() {
    let deadline = json!({"progressDeadlineSeconds": 100});
    World::settled("a1").edit(json!({"rollout": deadline})).reports("Progressing", "True/NotRollingOut");
    World::settled("a1").edit(json!({"replicas": 3, "rollout": deadline})).reports("Progressing", "True/NotRollingOut");
    let started = upgrading(&deadline).published();
    assert_eq!(started.next_deadline_in(), 101);
    let retried =
        started.after(50).booting("a2", Some("a")).published().gone("a2").booting("a3", Some("a")).published();
    retried.clone().after(48).reports("Progressing", "True/Progressing");
    let late = retried.after(49).published();
    late.reports("Progressing", "False/ProgressDeadlineExceeded: No progress in 100 s");

    let joined = late.joined("a3").published();
    joined.reports("Progressing", "True/Progressing");
    let api = |world: World, status| world.condition("a3", MachineCondition::SchedulerPodHealthy, status).published();
    api(api(joined.clone().after(60), Status::False).after(41), Status::True).reports("Progressing", "False");
    joined.after(101).member_removed("a1").gone("a1").reports("Progressing", "True/Progressing");
}

#[test]
fn a_pause_of_either_kind_stops_the_clock() {
    let started = upgrading(&json!({"progressDeadlineSeconds": 100})).published();
    let paused = started.clone().edit(json!({"rollout": {"paused": true}})).published().later(9);
    paused.reports("Progressing", "Unknown/RolloutHeld");
    paused.edit(json!({"rollout": {"paused": false}})).reports("Progressing", "True/Progressing");
    let paused = started.change(|world| world.cluster().spec.paused = true).published().later(9);
    paused.change(|world| world.cluster().spec.paused = false).reports("Progressing", "True/Progressing");
}

#[test]
fn the_notice_about_workers_is_given_only_while_a_gate_holds_a_version() {
    let paused = || World::settled("a1").edit(json!({"rollout": {"paused": true}}));
    assert_eq!(paused().upgrade().decision().worker_notice(), Some(WORKER_NOTICE));
    assert_eq!(paused().edit(json!({"kubeadmConfigSpec": {"verbosity": 1}})).decision().worker_notice(), None);
}
