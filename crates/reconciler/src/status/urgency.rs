//! Which changes of status are worth a write of their own.
//!
//! While a Machine boots or leaves, the details change every second, and each write costs the management cluster
//! several more as Cluster API copies it. Whatever a plan, another controller or an alert rests on goes out at once.

use quorate_api::cluster_api::Machine;
use quorate_api::condition::{Condition, ControlPlaneCondition, MachineCondition, OWNER_REMEDIATED, Status};
use quorate_api::control_plane::QuorateControlPlaneStatus;

use super::Publication;
use crate::plan::Plan;
use crate::situation::Situation;
use crate::wait::{Wait, WaitReason};

/// They mostly sum up the Machines' own conditions, and turn at each replacement. Trouble in etcd shows in `Available`.
const SUMMARIES: [ControlPlaneCondition; 3] = [
    ControlPlaneCondition::EtcdClusterHealthy,
    ControlPlaneCondition::ControlPlaneComponentsHealthy,
    ControlPlaneCondition::MachinesReady,
];

impl Situation<'_> {
    /// Whether the publication may be put off for a few seconds, to go out with whatever follows.
    pub fn can_put_off(&self, plan: &Plan, publication: &Publication) -> bool {
        let stored = &self.objects.control_plane.status;
        // Then the rollout has gone on already, and nothing waits for Cluster API to call a Machine Ready.
        let is_leaving = matches!(plan, Plan::Wait(Wait::MachineLeaving { .. }));
        let is_pressing = |machine: &Machine| {
            let mut changes = publication.machines.iter().filter(|(target, _)| target.name == machine.name());
            changes.any(|(_, conditions)| self.is_pressing(machine, conditions, !is_leaving))
        };
        plan.is_routine_wait()
            && publication.status.as_ref().is_none_or(|new| gist(new) == gist(stored))
            && !self.all().any(|replica| is_pressing(replica.machine))
    }

    fn is_pressing(&self, machine: &Machine, new: &[Condition], is_awaited: bool) -> bool {
        let stored = &machine.status.conditions;
        let is_health = |condition: &&Condition| {
            MachineCondition::health(self.spec().has_stacked_etcd()).any(|kind| kind.as_str() == condition.kind)
        };
        let has_turned = |new: &Condition| {
            stored.get(&new.kind).is_none_or(|old| (old.status, &old.reason) != (new.status, &new.reason))
        };
        if machine.is_deleting() {
            return new.iter().any(|condition| condition.kind == OWNER_REMEDIATED && has_turned(condition));
        }
        let (health, others): (Vec<_>, Vec<_>) = new.iter().partition(is_health);
        // These are its readiness gates, and a soak starts again at each failure.
        let has_failed = |new: &&Condition| stored.status(&new.kind) == Status::True && new.status != Status::True;
        let is_healthy = health.iter().all(|condition| condition.status == Status::True);
        others.into_iter().any(has_turned)
            || health.iter().any(has_failed)
            || (is_awaited && is_healthy && health.into_iter().any(has_turned))
    }
}

/// A status without its wording, which half of a replacement is under way, and what follows from Cluster API's own
/// status of the Machines.
fn gist(status: &QuorateControlPlaneStatus) -> QuorateControlPlaneStatus {
    let mut gist = QuorateControlPlaneStatus { ready_replicas: None, available_replicas: None, ..status.clone() };
    gist.conditions.0.retain(|condition| SUMMARIES.iter().all(|summary| summary.as_str() != condition.kind));
    for condition in &mut gist.conditions.0 {
        condition.message.clear();
        if condition.reason == WaitReason::MachineLeaving.as_str() {
            WaitReason::MachineJoining.as_str().clone_into(&mut condition.reason);
        }
    }
    gist
}
