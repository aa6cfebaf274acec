//! Which changes of status may wait a few seconds, to be written together with the next.
//!
//! While a Machine boots or goes, the details change every second, and each write costs the management cluster several more
//! as Cluster API copies it. Whatever a plan, another controller or an alert rests on is never deferred.

use quorate_api::cluster_api::Machine;
use quorate_api::condition::{Condition, ControlPlaneCondition, MachineCondition, OWNER_REMEDIATED, Status};
use quorate_api::control_plane::QuorateControlPlaneStatus;

use crate::plan::Plan;
use crate::situation::Situation;
use crate::status::Publication;
use crate::wait::{Wait, WaitReason};

/// These mostly sum up the Machines' own conditions, and flip at each replacement. Trouble in etcd shows in `Available` too.
const SUMMARIES: [ControlPlaneCondition; 3] = [
    ControlPlaneCondition::EtcdClusterHealthy,
    ControlPlaneCondition::ControlPlaneComponentsHealthy,
    ControlPlaneCondition::MachinesReady,
];

pub(crate) fn is_allowed(situation: &Situation, plan: &Plan, publication: &Publication) -> bool {
    let stored = &situation.objects.control_plane.status;
    // Once an old Machine is going, the rollout has moved on, and nothing waits for the new one to be called Ready.
    let readiness_is_awaited = !matches!(plan, Plan::Wait(Wait::MachineLeaving { .. }));
    let has_urgent_change = |machine: &Machine| {
        let mut changes = publication.machines.iter().filter(|(target, _)| target.name == machine.name());
        changes.any(|(_, conditions)| is_urgent(situation, machine, conditions, readiness_is_awaited))
    };
    plan.is_routine_wait()
        && publication.status.as_ref().is_none_or(|new| without_details(new) == without_details(stored))
        && !situation.replicas_and_stuck().any(|replica| has_urgent_change(replica.machine))
}

/// Whether a Machine's `new` conditions must be written at once.
fn is_urgent(situation: &Situation, machine: &Machine, new: &[Condition], readiness_is_awaited: bool) -> bool {
    let stored = &machine.status.conditions;
    let is_health = |condition: &&Condition| {
        MachineCondition::health(situation.spec().has_stacked_etcd()).any(|kind| kind.as_str() == condition.kind)
    };
    let has_changed = |new: &Condition| {
        stored.get(&new.kind).is_none_or(|old| (old.status, &old.reason) != (new.status, &new.reason))
    };
    if machine.is_deleting() {
        return new.iter().any(|condition| condition.kind == OWNER_REMEDIATED && has_changed(condition));
    }
    // The health conditions are the Machine's readiness gates, and a soak starts again at each failure. So it is urgent when
    // one fails, and when the last of them turns True.
    let (health, others): (Vec<_>, Vec<_>) = new.iter().partition(is_health);
    let has_failed = |new: &&Condition| stored.status(&new.kind) == Status::True && new.status != Status::True;
    let is_healthy = health.iter().all(|condition| condition.status == Status::True);
    others.into_iter().any(has_changed)
        || health.iter().any(has_failed)
        || (readiness_is_awaited && is_healthy && health.into_iter().any(has_changed))
}

/// A status without what may be deferred: the messages, the summaries, which half of a replacement is under way, and the
/// counts that follow from Cluster API's own status of the Machines.
fn without_details(status: &QuorateControlPlaneStatus) -> QuorateControlPlaneStatus {
    let mut rest = QuorateControlPlaneStatus { ready_replicas: None, available_replicas: None, ..status.clone() };
    rest.conditions.0.retain(|condition| SUMMARIES.iter().all(|summary| summary.as_str() != condition.kind));
    for condition in &mut rest.conditions.0 {
        condition.message.clear();
        if condition.reason == WaitReason::MachineLeaving.as_str() {
            WaitReason::MachineJoining.as_str().clone_into(&mut condition.reason);
        }
    }
    rest
}
