//! A new leader tries no spec on the API server that it finds settled. That saves two dry runs for each cluster.

use quorate_api::condition::ControlPlaneCondition;

use crate::outdated::ConfigState;
use crate::plan::Plan;
use crate::situation::Situation;

/// Whether `plan`, which was made without a dry run, may stand. The status must say that this generation of the spec was
/// accepted and reached, and every Machine must still match the spec as it is written.
pub(crate) fn is_allowed(situation: &Situation, plan: &Plan) -> bool {
    let control_plane = &situation.objects.control_plane;
    *plan == Plan::Settled
        && control_plane.reports(ControlPlaneCondition::SpecValid)
        && control_plane.reports(ControlPlaneCondition::Settled)
        && situation.replicas.iter().all(|replica| replica.config == ConfigState::Compared)
}
