//! A new leader observes its resting clusters one after another. All at once, their TLS handshakes would starve each other,
//! run into their timeouts, and have healthy clusters reported as Unknown.

use std::sync::Arc;

use quorate_api::cluster_api::Machine;
use quorate_api::condition::{ControlPlaneCondition, Status};
use quorate_api::control_plane::ControlPlane;

use crate::machine::is_marked_by_health_check;

/// Whether the management cluster shows nothing to do, so that the first reconcile may be delayed.
pub fn may_start_later(control_plane: &ControlPlane, machines: &[Arc<Machine>]) -> bool {
    let is_at_rest = |machine: &Arc<Machine>| {
        !machine.is_deleting()
            && !is_marked_by_health_check(machine)
            && !machine.is_remediation_requested()
            && machine.status.conditions.status("Ready") == Status::True
    };
    control_plane.reports(ControlPlaneCondition::Settled)
        && machines.len() == control_plane.spec.replicas()
        && machines.iter().all(is_at_rest)
}
