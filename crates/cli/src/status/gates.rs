//! The rollout gates that the next replacement would meet, whether or not one is due.

use jiff::Timestamp;
use quorate_api::control_plane::ControlPlane;
use quorate_reconciler::Wait;
use quorate_reconciler::schedule::Schedule;

pub fn gates_in_force(control_plane: &ControlPlane, now: Timestamp) -> Vec<String> {
    if let Some(time) = control_plane.hurried_until(now) {
        return vec![format!("The rollout gates are lifted until {time}")];
    }
    let rollout = &control_plane.spec.rollout;
    let opens = Schedule::of(&rollout.windows).ok().and_then(|schedule| schedule.closed_until(now));
    let waits = [
        control_plane.is_rollout_paused().then_some(Wait::RolloutPaused),
        opens.map(|opens| Wait::OutsideWindow { opens }),
    ];
    waits.iter().flatten().map(Wait::to_string).collect()
}
