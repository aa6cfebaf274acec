//! `spec.rollout.windows`: a replacement starts only while one of them is open.

use jiff::Timestamp;
use quorate_api::control_plane::ControlPlane;

use crate::schedule::Schedule;
use crate::situation::Situation;
use crate::wait::Wait;

pub(crate) fn check(control_plane: &ControlPlane, now: Timestamp) -> Result<(), Wait> {
    let schedule =
        Schedule::of(&control_plane.spec.rollout.windows).map_err(|verdict| Wait::SpecNotValid { verdict })?;
    schedule.closed_until(now).map_or(Ok(()), |opens| Err(Wait::OutsideWindow { opens }))
}

/// `status.nextWindow`: when the next window opens, if a Machine is outdated and none is open now.
pub(crate) fn next_opening(situation: &Situation) -> Option<Timestamp> {
    match check(&situation.objects.control_plane, situation.now) {
        Err(Wait::OutsideWindow { opens }) if situation.any_outdated() => Some(opens.time()),
        _ => None,
    }
}
