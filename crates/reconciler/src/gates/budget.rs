//! `--max-concurrent-rollouts`: only so many control planes may roll out at one time.
//!
//! Each control plane's condition `RolloutAdmitted` is the whole record. It is True while the control plane holds a rollout
//! slot, and False while it is in the queue for one.

use jiff::Timestamp;
use quorate_api::condition::{ControlPlaneCondition, Reason, Status, Verdict};
use quorate_api::control_plane::ControlPlane;

use super::{Gates, is_rolling};
use crate::input::RolloutSlot;
use crate::wait::{Wait, WaitReason};

/// Whether its status records a rollout slot. It keeps the slot until its rollout has finished, however long that takes.
pub fn holds_slot(control_plane: &ControlPlane) -> bool {
    control_plane.status.conditions.status(ControlPlaneCondition::RolloutAdmitted.as_str()) == Status::True
}

/// A sort key for the queue: since when it has waited, and then its namespace and name. `None` if it is not in the queue,
/// or if something else holds it up too, so that others may overtake it.
pub fn queue_position(control_plane: &ControlPlane) -> Option<(Timestamp, &str, &str)> {
    let (own, conditions) = (&control_plane.metadata, &control_plane.status.conditions);
    let queued =
        conditions.get(ControlPlaneCondition::RolloutAdmitted.as_str()).filter(|it| it.status == Status::False)?;
    let waits_for = &conditions.get(ControlPlaneCondition::Settled.as_str())?.reason;
    (waits_for == WaitReason::WaitingForBudget.as_str()).then_some((
        queued.last_transition_time?,
        &own.namespace,
        &own.name,
    ))
}

/// Answers [`Need::RolloutSlot`](crate::Need::RolloutSlot). `is_granted` says which control planes have been granted a slot
/// that their status may not show yet.
pub fn request_slot<'a>(
    asking: &ControlPlane,
    fleet: impl Iterator<Item = &'a ControlPlane>,
    is_granted: impl Fn(&ControlPlane) -> bool,
    limit: usize,
) -> RolloutSlot {
    let own = queue_position(asking);
    let is_ahead =
        |other: &ControlPlane| queue_position(other).is_some_and(|theirs| own.is_none_or(|own| theirs < own));
    let others = fleet.filter(|other| other.metadata.uid != asking.metadata.uid);
    let taken = others.filter(|other| holds_slot(other) || is_granted(other) || is_ahead(other)).count();
    // A slot that was granted is never taken back: the status write may have succeeded although its reply was lost.
    if is_granted(asking) || taken < limit { RolloutSlot::Granted } else { RolloutSlot::Refused { limit } }
}

/// A slot counts only once the status records it, so that the next leader knows of it.
pub(super) fn check(control_plane: &ControlPlane, slot: RolloutSlot) -> Result<(), Wait> {
    match slot {
        _ if holds_slot(control_plane) => Ok(()),
        RolloutSlot::Unlimited => Ok(()),
        RolloutSlot::NotRequested { limit } | RolloutSlot::Refused { limit } => Err(Wait::WaitingForBudget { limit }),
        RolloutSlot::Granted => Err(Wait::RecordingAdmission),
    }
}

impl Gates<'_, '_> {
    /// The condition `RolloutAdmitted`, or `None` to take it away. `wait` is what the Machines wait for.
    pub(crate) fn admission_verdict(&self, wait: Option<&Wait>) -> Option<Verdict> {
        let situation = self.situation;
        if self.rollout_slot == RolloutSlot::Unlimited || !is_rolling(situation) {
            return None;
        }
        let Err(queued @ Wait::WaitingForBudget { .. }) = check(&situation.objects.control_plane, self.rollout_slot)
        else {
            return Some(Verdict::yes(Reason::Admitted));
        };
        // It joins the queue only when nothing else holds it up. After that it keeps its position through other waits.
        let was_queued = situation.stored(ControlPlaneCondition::RolloutAdmitted).is_some() && situation.any_outdated();
        let is_queued = !self.is_hurried() && (was_queued || wait == Some(&queued));
        is_queued.then(|| Verdict::no(Reason::WaitingForBudget, queued.to_string()))
    }
}
