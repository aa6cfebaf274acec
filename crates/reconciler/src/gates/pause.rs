//! `spec.rollout.paused`, or the annotation of `quorate rollout pause`. Unlike Cluster API's own pause, it holds only rollouts.

use quorate_api::control_plane::ControlPlane;

use crate::wait::Wait;

pub(super) fn check(control_plane: &ControlPlane) -> Result<(), Wait> {
    if control_plane.is_rollout_paused() { Err(Wait::RolloutPaused) } else { Ok(()) }
}
