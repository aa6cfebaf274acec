//! The conditions that say how far the Machines are from the spec.

use quorate_api::condition::{ControlPlaneCondition, Reason, Status, Verdict};
use quorate_api::text;

use crate::machine::Replica;
use crate::plan::Plan;
use crate::situation::{Situation, up_to_date};
use crate::wait::Wait;

/// `doing` is the current step or wait, in words.
pub(super) fn verdicts(situation: &Situation, plan: &Plan, doing: &str) -> [(ControlPlaneCondition, Verdict); 7] {
    let is_deleting = situation.objects.control_plane.metadata.is_deleting();
    let (count, wanted) = (situation.replicas.len(), if is_deleting { 0 } else { situation.spec().replicas() });
    let outdated = situation.replicas.iter().filter(|replica| up_to_date(replica).status == Status::False).count();
    let true_while = |holds: bool, [yes, no]: [Reason; 2], what: String| {
        if holds { Verdict::new(Status::True, yes, format!("{what}. {doing}")) } else { Verdict::no(no, "") }
    };
    let scaling = format!("Scaling from {count} to {wanted} replicas");
    let rolling = format!("{outdated} of {count} Machines are not up to date");
    let deleting = match plan {
        _ if !is_deleting => Verdict::no(Reason::NotDeleting, ""),
        Plan::Wait(Wait::WorkersRemain { .. }) => Verdict::new(Status::True, Reason::WaitingForWorkersDeletion, doing),
        _ if count > 0 => Verdict::new(Status::True, Reason::WaitingForMachineDeletion, doing),
        _ => Verdict::yes(Reason::DeletionCompleted),
    };
    let ready = |replica: &Replica| replica.machine.status.conditions.status("Ready");
    let current = |replica: &Replica| up_to_date(replica).status;
    [
        (
            ControlPlaneCondition::RollingOut,
            true_while(outdated > 0, [Reason::RollingOut, Reason::NotRollingOut], rolling),
        ),
        (
            ControlPlaneCondition::ScalingUp,
            true_while(count < wanted, [Reason::ScalingUp, Reason::NotScalingUp], scaling.clone()),
        ),
        (
            ControlPlaneCondition::ScalingDown,
            true_while(count > wanted, [Reason::ScalingDown, Reason::NotScalingDown], scaling),
        ),
        (ControlPlaneCondition::Remediating, remediating(situation, doing)),
        (ControlPlaneCondition::Deleting, deleting),
        (
            ControlPlaneCondition::MachinesReady,
            summary(situation, ready, |_| None, [Reason::NotReady, Reason::ReadyUnknown, Reason::Ready]),
        ),
        (
            ControlPlaneCondition::MachinesUpToDate,
            summary(
                situation,
                current,
                |replica| Some(up_to_date(replica).message),
                [Reason::NotUpToDate, Reason::UpToDateUnknown, Reason::UpToDate],
            ),
        ),
    ]
}

fn remediating(situation: &Situation, doing: &str) -> Verdict {
    match text::list(situation.replicas.iter().filter(|it| it.is_marked()).map(Replica::name), ", ") {
        names if names.is_empty() => Verdict::no(Reason::NotRemediating, ""),
        names => Verdict::new(Status::True, Reason::Remediating, format!("Awaiting remediation: {names}. {doing}")),
    }
}

/// The worst status of any Machine, with `reasons` for False, Unknown and True. In the message, Machines with the same status
/// and detail are named together.
fn summary(
    situation: &Situation,
    status: impl Fn(&Replica) -> Status,
    detail: impl Fn(&Replica) -> Option<String>,
    reasons: [Reason; 3],
) -> Verdict {
    if situation.replicas.is_empty() {
        return Verdict::yes(Reason::NoReplicas);
    }
    let mut groups: Vec<(_, Vec<&str>)> = Vec::new();
    for replica in &situation.replicas {
        let key = (status(replica), detail(replica));
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, names)) => names.push(replica.name()),
            None => groups.push((key, vec![replica.name()])),
        }
    }
    let [bad, unknown, _] = reasons;
    let finding = |((status, detail), names): ((Status, Option<String>), Vec<&str>)| {
        let detail = detail.unwrap_or_else(|| if status == Status::False { bad } else { unknown }.to_string());
        (status, format!("{}: {detail}", names.join(", ")))
    };
    Verdict::worst_of(groups.into_iter().map(finding), reasons)
}
