//! Deletes the Machines that a MachineHealthCheck, or a person, has marked as unhealthy. `scale_up.rs` then creates the
//! replacement, since the control plane is short of a Machine.
//!
//! etcd refuses a join while a voter is down. So all Machines whose member has failed go before any replacement is made. A
//! marked Machine whose member works is not urgent, and goes only when the control plane is otherwise complete.

pub(crate) mod records;

use quorate_api::condition::{MachineCondition, OWNER_REMEDIATED, Reason, Status, Verdict};

use crate::machine::{MarkedBy, Replica};
use crate::plan::{NOTHING_TO_DO, Stage, act, wait};
use crate::safety::{first_start, removal};
use crate::situation::Situation;
use crate::step::{Action, Kind, Positions, Step, Write};
use crate::wait::Wait;
use crate::{blueprint, kubeadm_config, recording};

/// Deletes the first marked Machine that is safe to delete. If none is, the wait says why the first is not.
pub(crate) fn delete_marked_machine(situation: &Situation) -> Stage {
    let mut marked: Vec<&Replica> = situation.staying().filter(|replica| replica.is_marked()).collect();
    // First those that a person asked for, then those without a Node, then the least healthy. The sort is stable, so the
    // oldest of equals comes first.
    marked.sort_by_cached_key(|replica| {
        let conditions = MachineCondition::health(situation.spec().has_stacked_etcd());
        let health: Vec<bool> = conditions.map(|condition| situation.health.holds(replica.name(), condition)).collect();
        (replica.marked_by != Some(MarkedBy::Person), replica.machine.node_name().is_some(), health)
    });
    let mut first_obstacle = None;
    for replica in marked.into_iter().filter(|replica| !is_deferred(situation, replica)) {
        match deletion(situation, replica) {
            Ok(step) => return act(step),
            Err(obstacle) => first_obstacle = first_obstacle.or(Some(obstacle)),
        }
    }
    first_obstacle.map_or(NOTHING_TO_DO, wait)
}

/// Whether a marked Machine still works, and so stays while the control plane is short of working Machines, or while
/// another Machine comes or goes.
fn is_deferred(situation: &Situation, replica: &Replica) -> bool {
    let working = situation.replicas.iter().filter(|other| other.is_working).count();
    let wanted = situation.spec().replicas();
    // A deletion under way may be waiting for this very Machine: a replacement whose member joined, and whose API server
    // never came up. To defer it for that deletion would be a deadlock.
    let is_useless_surplus = working > wanted && !replica.is_serving;
    let another_comes_or_goes = situation.replicas.iter().any(|other| other.is_deleting() || other.is_awaited());
    replica.is_working && !is_useless_surplus && (working < wanted || another_comes_or_goes)
}

/// The step only asks for the deletion. The hook then holds the Machine, and checks quorum again before its member goes.
fn deletion(situation: &Situation, replica: &Replica) -> Result<Step, Wait> {
    let machine = replica.name().to_owned();
    let retry_count = records::retry_count(situation, &machine)?;
    safe_to_delete(situation, replica)
        .map_err(|cause| Wait::RemediationBlocked { machine: machine.clone(), cause: Box::new(cause) })?;
    // The record is written first, so that a crash between the two writes loses no retry.
    let record = records::record_removal(situation, &machine, situation.this_second(), retry_count);
    let history = recording::deletion(situation, replica, &recording::why_unhealthy(replica));
    let delete = Write::Delete(Kind::Machine.target(&replica.machine.metadata));
    Ok(Action::RemediateMachine { machine, retry_count }.by([record].into_iter().chain(history).chain([delete])))
}

/// Unlike a rollout, remediation does not need the other Machines to be healthy. It needs quorum and an API server.
fn safe_to_delete(situation: &Situation, replica: &Replica) -> Result<(), Wait> {
    let spec = blueprint::of_needed_machine(situation)?;
    if first_start::never_started_the_cluster(situation, replica) {
        return Ok(());
    }
    removal::changeable_membership(situation)?;
    removal::safe_to_remove(situation, replica)?;
    not_kept_out_by_failed_voter(situation, replica)?;
    if replica.is_working {
        // A Machine that works is given up only if its replacement could join, which needs a usable kubeadm-config.
        kubeadm_config::sync(situation, spec)?;
    }
    not_the_last_with_all_pods(situation, replica)
}

/// etcd refuses a join while a voter is down. A Machine that failed to join for that reason is not replaced, since each
/// replacement would fail in the same way, without end. A person may still ask for it, one Machine at a time.
fn not_kept_out_by_failed_voter(situation: &Situation, replica: &Replica) -> Result<(), Wait> {
    if replica.has_joined() || replica.marked_by == Some(MarkedBy::Person) {
        return Ok(());
    }
    // A failed voter that is marked is about to be removed, so it keeps nothing out for long.
    let stays_down =
        |other: &&Replica| !other.is_marked() && other.member.is_some_and(|it| it.is_voter() && !it.working);
    if let Some(down) = situation.staying().find(stays_down)
        && let Some((condition, verdict)) = down.failed_check.clone()
    {
        return Err(Wait::MachineNotHealthy { machine: down.name().to_owned(), condition, verdict });
    }
    Ok(())
}

/// A joining kubelet needs the controller manager to sign its certificate. Without one, no Machine could ever join again.
fn not_the_last_with_all_pods(situation: &Situation, replica: &Replica) -> Result<(), Wait> {
    let runs_all_pods =
        |it: &Replica| MachineCondition::KUBERNETES_PODS.iter().all(|pod| situation.health.holds(it.name(), *pod));
    let another_does = situation.replicas.iter().any(|other| other.name() != replica.name() && runs_all_pods(other));
    if runs_all_pods(replica) && !another_does {
        return Err(Wait::LastMachine { machine: replica.name().to_owned() });
    }
    Ok(())
}

/// Whether a new Machine of this name would make up for an unhealthy one, and so needs no healthy control plane.
pub(crate) fn is_replacement(situation: &Situation, name: &str) -> bool {
    let is_short = situation.replicas.len() < situation.spec().replicas();
    is_short && (situation.replicas.iter().any(Replica::is_marked) || records::is_owed(situation, name))
}

/// Takes `OwnerRemediated` off Machines that have recovered, so that a later failure is marked afresh. A health check
/// sets it in both of a Machine's lists of conditions, and the v1beta1 one would keep the v1beta1 `Ready` false.
pub(crate) fn clear_marks(situation: &Situation) -> Option<Step> {
    let mut writes = Vec::new();
    for Replica { machine, .. } in situation.staying().filter(|replica| !replica.is_marked()) {
        let conditions = &machine.status.conditions.0;
        let positions = Positions {
            v1beta2: conditions.iter().position(|it| it.kind == OWNER_REMEDIATED && it.status == Status::False),
            v1beta1: machine.status.stale_v1beta1_mark,
        };
        if positions != Positions::default() {
            writes.push(Write::RemoveCondition(Kind::Machine.target(&machine.metadata), positions));
        }
    }
    (!writes.is_empty()).then(|| Action::Bookkeeping.by(writes))
}

/// The condition `OwnerRemediated` of a marked Machine, which says why it is still there. `None` if it is not marked.
pub(crate) fn verdict(situation: &Situation, replica: &Replica) -> Option<Verdict> {
    if !replica.is_marked() {
        return None;
    }
    if replica.is_deleting() {
        return Some(Verdict::no(Reason::MachineDeleting, "the Machine is being deleted"));
    }
    let obstacle = match deletion(situation, replica) {
        Err(obstacle) if !is_deferred(situation, replica) => obstacle,
        _ => return Some(Verdict::no(Reason::RemediationDeferred, "other Machines come or go first")),
    };
    let reason = match obstacle.root_cause() {
        Wait::QuorumAtRisk { .. } | Wait::LastMachine { .. } | Wait::RemediationRetriesSpent { .. } => {
            Reason::CannotBeRemediated
        }
        _ => Reason::RemediationDeferred,
    };
    Some(Verdict::no(reason, obstacle.to_string()))
}
