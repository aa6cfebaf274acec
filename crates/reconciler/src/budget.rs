//! Which control planes may roll, when only so many may at one time. Their conditions are the whole record.

use jiff::Timestamp;
use quorate_api::condition::{ControlPlaneCondition, Status};
use quorate_api::control_plane::ControlPlane;

use crate::brakes::Admission;
use crate::wait::WaitReason;

/// Its place is kept until its rollout has ended, however long that takes.
pub fn holds_slot(control_plane: &ControlPlane) -> bool {
    control_plane.status.conditions.status(ControlPlaneCondition::RolloutAdmitted.as_str()) == Status::True
}

/// Its turn in the queue: since when it has waited, then its name. One that something else holds up lets others by.
pub fn queue_position(control_plane: &ControlPlane) -> Option<(Timestamp, &str, &str)> {
    let (own, conditions) = (&control_plane.metadata, &control_plane.status.conditions);
    let since = conditions
        .get(ControlPlaneCondition::RolloutAdmitted.as_str())
        .filter(|it| it.status == Status::False)?
        .last_transition_time?;
    let is_ready =
        conditions.get(ControlPlaneCondition::Settled.as_str())?.reason == WaitReason::WaitingForBudget.as_str();
    is_ready.then_some((since, &own.namespace, &own.name))
}

/// `is_granted` tells the places that have been given out and are not in a status yet.
pub fn admission<'a>(
    asking: &ControlPlane,
    fleet: impl Iterator<Item = &'a ControlPlane>,
    is_granted: impl Fn(&ControlPlane) -> bool,
    limit: usize,
) -> Admission {
    let own = queue_position(asking);
    let is_ahead =
        |other: &ControlPlane| queue_position(other).is_some_and(|theirs| own.is_none_or(|own| theirs < own));
    let others = fleet.filter(|other| other.metadata.uid != asking.metadata.uid);
    let taken = others.filter(|other| holds_slot(other) || is_granted(other) || is_ahead(other)).count();
    // The status that says so may be stored already, if only the reply was lost.
    if is_granted(asking) || taken < limit { Admission::Granted } else { Admission::Queued { limit } }
}
