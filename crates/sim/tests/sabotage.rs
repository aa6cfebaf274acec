//! Shows that the checks can fail: each test corrupts the shipped decisions in one way, and expects the matching
//! violation.

use quorate_reconciler::WaitReason;
use quorate_sim::check::{self, Scope, Spent};
use quorate_sim::rules::Finding;
use quorate_sim::scenario;
use quorate_sim::simulate::Simulator;
use quorate_sim::system_under_test::{Decision, NewName, Sabotage, SystemUnderTest, Verdict};
use quorate_sim::world::{Granularity, Request, Slot, SlotIndex, Spec, World};

/// The counterexample, which must also lead to the same finding when it is played as a script.
#[track_caller]
fn caught(replicas: u8, budget: (u8, u8), violation: &str, sabotage: Sabotage) -> String {
    caught_for(Spec { replicas, surge: 1, ..Spec::default() }, budget, violation, sabotage)
}

#[track_caller]
fn caught_for(spec: Spec, (faults, edits): (u8, u8), violation: &str, sabotage: Sabotage) -> String {
    let scope = Scope { spec, granularity: Granularity::Coarse, budget: Spent { faults, edits } };
    let mut system = SystemUnderTest::sabotaged(sabotage);
    let found = check::check(&mut system, &scope).err();
    let transcript = found.as_ref().and_then(|found| check::shortest(&mut system, &scope, found)).unwrap_or_default();
    assert!(transcript.ends_with(&format!("{violation}\n")), "wanted {violation:?}, got {found:?}\n{transcript}");
    if let Some(found) = found.filter(|found| found.cycle.is_none()) {
        assert_eq!(scenario::play(&mut system, &transcript).ok().and_then(|it| it.finding), Some(found.finding));
    }
    transcript
}

fn without(decision: &mut Decision, is_left_out: fn(&Request) -> bool) {
    decision.requests = decision.requests.iter().filter(|request| !is_left_out(request)).cloned().collect();
}

fn instead(decision: &mut Decision, request: Request) {
    (decision.verdict, decision.requests) = (Verdict::Step, [request].into());
}

fn waits_for(decision: &Decision, wanted: WaitReason) -> Option<SlotIndex> {
    match decision.verdict {
        Verdict::Wait { reason, about, .. } if reason == wanted => about,
        _ => None,
    }
}

fn first(world: &World, is_it: fn(&Slot) -> bool) -> Option<SlotIndex> {
    world.indexed_slots().find(|(_, slot)| is_it(slot)).map(|(at, _)| at)
}

#[test]
fn a_joining_machine_that_is_released_costs_quorum() {
    let transcript = caught(3, (0, 1), "Rule 1 is broken: etcd loses quorum", |_, decision| {
        if let Some(at) = waits_for(decision, WaitReason::JoinMayBeRunning) {
            instead(decision, Request::Release { at, if_unchanged: false });
        }
    });
    assert!(
        transcript.contains("the user deletes m2\n") && transcript.contains("m2 gets its vote\nm2 is switched off\n"),
        "{transcript}"
    );
}

#[test]
fn with_external_etcd_releasing_the_last_api_server_is_caught() {
    let spec = Spec { replicas: 1, surge: 1, external_etcd: true, ..Spec::default() };
    let transcript =
        caught_for(spec, (0, 1), "Rule 1 is broken: the last working API server is lost", |_, decision| {
            if let Some(at) = waits_for(decision, WaitReason::LastMachine) {
                instead(decision, Request::Release { at, if_unchanged: false });
            }
        });
    assert!(
        transcript.contains("the user deletes m1\n") && transcript.contains("m1 is switched off\n"),
        "{transcript}"
    );
}

#[test]
fn with_external_etcd_a_release_needs_its_probe() {
    let script = "given 1 replica, external etcd, coarse\nthe user deletes m1\nrun until m2 starts its API server\n\
                  m2 starts its API server\nm2 dies\nrun";
    let skips_probe: Sabotage = |_, decision| without(decision, |it| matches!(it, Request::ConfirmApiServer { .. }));
    let finding = |mut system| scenario::play(&mut system, script).unwrap().finding;
    assert_eq!(finding(SystemUnderTest::default()), None);
    assert_eq!(
        finding(SystemUnderTest::sabotaged(skips_probe)),
        Some(Finding::Violation(1, "the last working API server is lost"))
    );
}

#[test]
fn with_external_etcd_the_rules_on_rollouts_can_fail() {
    let finding = |moves: &str, sabotage: Sabotage| {
        let script = format!("given 2 replicas, external etcd, coarse\nthe user upgrades to v1.33.4\n{moves}\nrun");
        scenario::play(&mut SystemUnderTest::sabotaged(sabotage), &script).unwrap().finding
    };
    let ignores_health: Sabotage = |_, decision| {
        if waits_for(decision, WaitReason::MachineNotHealthy).is_some() {
            instead(decision, Request::DeleteMachine(0));
        }
    };
    assert_eq!(
        finding("m2 loses its API server", ignores_health),
        Some(Finding::Violation(3, "a Machine is deleted beside an unhealthy one"))
    );

    let ignores_surge: Sabotage = |_, decision| {
        if decision.requests.contains(&Request::DeleteMachine(0)) {
            instead(decision, Request::CreateMachine { at: 3, version: 1, zone: 0 });
            decision.new_slot = Some(NewName { link: None });
        }
    };
    assert_eq!(
        finding("", ignores_surge),
        Some(Finding::Violation(2, "a create takes the count above replicas + maxSurge"))
    );

    let keeps_the_failed_join: Sabotage = |_, decision| {
        if decision.requests.contains(&Request::DeleteMachine(2)) {
            let reason = WaitReason::MachineNotHealthy;
            (decision.verdict, decision.requests) =
                (Verdict::Wait { reason, cause: reason, about: Some(2) }, [].into());
        }
    };
    assert_eq!(
        finding(
            "run until m3 boots\nm3 boots\nkubeadm fails on m3\nthe user goes back to v1.32.3",
            keeps_the_failed_join
        ),
        Some(Finding::Violation(7, "a Machine that never joined is not withdrawn"))
    );
}

#[test]
fn with_external_etcd_a_second_cluster_is_caught() {
    let script = "given 1 replica, external etcd, coarse\na restore lacks the Machines\nrun";
    let starts_again: Sabotage = |world, decision| {
        if matches!(decision.verdict, Verdict::Wait { reason: WaitReason::MachinesLost, .. }) {
            let (at, form) = (SlotIndex::try_from(world.slots.len()).unwrap(), quorate_api::kubeadm::Form::Init);
            decision.requests =
                [Request::CreateConfig { at, form }, Request::CreateMachine { at, version: 0, zone: 0 }].into();
            decision.new_slot = Some(NewName { link: None });
        }
    };
    let finding = scenario::play(&mut SystemUnderTest::sabotaged(starts_again), script).unwrap().finding;
    assert_eq!(finding, Some(Finding::Violation(9, "a second cluster is started")));
}

#[test]
fn a_removal_needs_its_probe() {
    caught(3, (0, 1), "a removal is not preceded by a probe of the voters that stay", |_, decision| {
        without(decision, |request| matches!(request, Request::Confirm { .. }));
    });
}

#[test]
fn a_name_that_does_not_collide_makes_an_extra_machine() {
    caught(1, (1, 0), "Rule 9 is broken: a first Machine is made beside another", |world, decision| {
        // As if names were random, and nothing were cleaned up.
        if world.slots.iter().all(Slot::has_orphaned_objects) && world.has_all_secrets() && world.slots.len() < 3 {
            let (at, form) =
                (SlotIndex::try_from(world.slots.len()).unwrap_or_default(), quorate_api::kubeadm::Form::Init);
            let (infra, config) = (Request::CreateInfra { at, template: 0 }, Request::CreateConfig { at, form });
            decision.requests = [infra, config, Request::CreateMachine { at, version: 0, zone: 0 }].into();
            decision.new_slot = Some(NewName { link: None });
        }
    });
}

#[test]
fn a_rollout_may_not_ignore_an_unhealthy_machine() {
    caught(3, (0, 1), "Rule 3 is broken: a Machine is deleted beside an unhealthy one", |world, decision| {
        if waits_for(decision, WaitReason::MachineJoining).is_some() && world.machines().count() == 4 {
            instead(decision, Request::DeleteMachine(0));
        }
    });
}

#[test]
fn orphaned_objects_that_are_never_cleaned_up_are_a_leak() {
    caught(3, (1, 1), "Rule 5 is broken: an orphaned InfraMachine or KubeadmConfig is left", |world, decision| {
        if matches!(decision.requests.first(), Some(Request::DeleteInfra(_) | Request::DeleteConfig(_)))
            && world.machines().count() == usize::from(world.management.spec.replicas)
            && world
                .slots
                .iter()
                .all(|slot| slot.machine.is_none() || (slot.stays() && slot.is_healthy() && !world.is_outdated(slot)))
        {
            (decision.verdict, decision.requests) = (Verdict::Settled, [].into());
        }
    });
}

#[test]
fn a_machine_is_not_replaced_for_nothing() {
    caught(
        3,
        (0, 0),
        "Rule 6 is broken: a Machine is deleted although it is neither outdated nor surplus",
        |_, decision| {
            if decision.verdict == Verdict::Settled {
                instead(decision, Request::DeleteMachine(0));
            }
        },
    );
}

#[test]
fn a_wait_must_have_a_true_cause() {
    caught(1, (0, 0), "Rule 7 is broken: the wait names a cause that is not true", |_, decision| {
        if decision.verdict == Verdict::Settled {
            decision.verdict =
                Verdict::Wait { reason: WaitReason::EtcdAlarm, cause: WaitReason::EtcdAlarm, about: None };
        }
    });
}

#[test]
fn writes_that_undo_each_other_are_a_cycle() {
    let transcript = caught(1, (0, 0), "Rule 7 is broken: it never comes to rest", |world, decision| {
        if decision.verdict == Verdict::Settled && world.workload.in_use {
            instead(decision, Request::SetConfigVersion(1));
        }
    });
    assert!(transcript.contains("a reconcile: Update finalizers"), "{transcript}");
}

#[test]
fn a_remediation_may_not_be_withheld() {
    caught(3, (1, 0), "Rule 8 is broken: a remediation is withheld", |world, decision| {
        let reason = WaitReason::MachineNotHealthy;
        if let Some(at) = first(world, |slot| slot.stays() && slot.is_marked() && slot.host.faults != 0) {
            (decision.verdict, decision.requests) =
                (Verdict::Wait { reason, cause: reason, about: Some(at) }, [].into());
            decision.new_slot = None;
        }
    });
}

#[test]
fn a_lost_ca_is_not_generated_again() {
    caught(1, (1, 0), "Rule 9 is broken: a CA is generated again", |world, decision| {
        if world.management.authorities == 0 && world.machines().count() > 0 {
            instead(decision, Request::CreateAuthority(1));
        }
    });
}

#[test]
fn the_simulator_shrinks_what_it_finds() {
    let mut simulator = Simulator::default();
    simulator.system =
        SystemUnderTest::sabotaged(|_, decision| without(decision, |it| matches!(it, Request::Confirm { .. })));
    let is_long_failure = |it: &quorate_sim::simulate::History| {
        matches!(it.finding, Some(Finding::Violation(1, _)))
            && it.moves.iter().filter(|it| it.is_fault() || it.is_edit()).count() > 3
    };
    let history = (0..200).map(|seed| simulator.history(seed)).find(is_long_failure).unwrap();
    let transcript = simulator.to_script(&history);
    let outcome = scenario::play(&mut simulator.system, &transcript).unwrap();
    assert_eq!(outcome.finding, history.finding, "{transcript}");
    assert!(transcript.lines().count() < history.moves.len() + 4, "{transcript}");
}

#[test]
fn a_gate_that_holds_a_remediation_or_lets_a_rollout_start_is_caught() {
    let finding = |edits: &str, sabotage: Sabotage| {
        let script = format!("given 3 replicas, gates\nthe user pauses the rollout\n{edits}\nrun");
        scenario::play(&mut SystemUnderTest::sabotaged(sabotage), &script).unwrap().finding
    };
    let holds_all: Sabotage = |world, decision| {
        if world.slots.iter().any(Slot::is_marked) {
            let reason = WaitReason::RolloutPaused;
            (decision.verdict, decision.requests) = (Verdict::Wait { reason, cause: reason, about: None }, [].into());
        }
    };
    let deletes: Sabotage = |_, decision| {
        if matches!(decision.verdict, Verdict::Wait { reason: WaitReason::RolloutPaused, .. }) {
            instead(decision, Request::DeleteMachine(0));
        }
    };
    let upgrade = "the user upgrades to v1.33.4";
    let remediation = format!("{upgrade}\nthe user asks to remediate m1");
    assert_eq!(finding(&remediation, holds_all), Some(Finding::Violation(8, "a remediation is withheld")));
    assert_eq!(finding(upgrade, deletes), Some(Finding::Violation(8, "a replacement starts while a gate holds it")));
}
