//! Why a Machine has no bootstrap data. Without it no host boots, and the workload cluster shows only a missing Node.

use jiff::SignedDuration;
use quorate_api::bootstrap::BootstrapStatus;
use quorate_api::cluster_api::Machine;

use crate::situation::Situation;

/// A bootstrap provider that works reconciles a new KubeadmConfig well within this time.
const GRACE_PERIOD: SignedDuration = SignedDuration::from_secs(30);

/// One or two sentences for a wait's message. `None` if the Machine has its data, or nothing seems wrong.
pub(crate) fn why_no_bootstrap_data(situation: &Situation, machine: &Machine) -> Option<String> {
    if machine.may_have_booted() {
        return None;
    }
    let config = situation.objects.config_of(machine)?;
    let name = &config.metadata.name;
    let cause = match &config.status {
        BootstrapStatus::Complaint(complaint) if is_refused_the_control_plane(complaint) => format!(
            "KubeadmConfig {name} says {complaint}. \
             Bind the ClusterRole quorate-control-plane-reader to the bootstrap provider's ServiceAccount"
        ),
        BootstrapStatus::Complaint(complaint) => format!("KubeadmConfig {name} says {complaint}"),
        BootstrapStatus::Untouched if is_past_grace_period(situation, machine) => format!(
            "the kubeadm bootstrap provider has not touched KubeadmConfig {name}. \
             Check that it runs and watches this namespace, and look in its log for RBAC errors"
        ),
        BootstrapStatus::Untouched | BootstrapStatus::NoComplaint => return None,
    };
    Some(format!("It has no bootstrap data: {cause}"))
}

fn is_refused_the_control_plane(complaint: &str) -> bool {
    complaint.contains("quoratecontrolplanes") && complaint.contains("forbidden")
}

fn is_past_grace_period(situation: &Situation, machine: &Machine) -> bool {
    machine.metadata.creation_timestamp.is_some_and(|created| situation.now.duration_since(created) >= GRACE_PERIOD)
}
