//! Steps that disrupt nothing. They are taken whenever the plan would otherwise be a wait or `Settled`.

mod in_place;

use jiff::SignedDuration;
use quorate_api::health::KubeadmConfigMap;
use quorate_api::version::Version;

use crate::objects::SecretKind;
use crate::safety::removal;
use crate::situation::Situation;
use crate::step::{Action, Kind, Step, Write};
use crate::{addons, kubeadm_config, lifecycle, orphans, ownership, recording, remediation};

/// Half of the year that a kubeconfig lasts.
const KUBECONFIG_RENEWAL: SignedDuration = SignedDuration::from_hours(365 * 12);

/// The kinds of housekeeping. None depends on another.
#[derive(Clone, Copy)]
enum Task {
    RenewKubeconfig,
    OwnTemplate,
    RecordHistory,
    ClearMarks,
    ForgetUnneededReplacements,
    RecordExpiries,
    DeleteOrphanedNodes,
    UpdateInPlace,
    RestoreVersion,
    UpdateAddons,
}

impl Task {
    const MOST_URGENT_FIRST: [Task; 10] = [
        Task::RenewKubeconfig,
        Task::OwnTemplate,
        Task::RecordHistory,
        Task::ClearMarks,
        Task::ForgetUnneededReplacements,
        Task::RecordExpiries,
        Task::DeleteOrphanedNodes,
        Task::UpdateInPlace,
        Task::RestoreVersion,
        Task::UpdateAddons,
    ];

    fn steps(self, situation: &Situation) -> Vec<Step> {
        match self {
            Task::RenewKubeconfig => Vec::from_iter(renew_kubeconfig(situation)),
            Task::OwnTemplate => Vec::from_iter(ownership::own_template(situation)),
            Task::RecordHistory => Vec::from_iter(recording::catch_up(situation)),
            Task::ClearMarks => Vec::from_iter(remediation::clear_marks(situation)),
            Task::ForgetUnneededReplacements => {
                Vec::from_iter(remediation::records::forget_unneeded_replacements(situation))
            }
            Task::RecordExpiries => Vec::from_iter(record_expiries(situation)),
            Task::DeleteOrphanedNodes => orphans::delete_nodes(situation),
            Task::UpdateInPlace => in_place::updates(situation),
            Task::RestoreVersion => Vec::from_iter(restore_version(situation)),
            Task::UpdateAddons => Vec::from_iter(addons::next(situation)),
        }
    }
}

/// Every step that is due, the most urgent first. Each kind is worked out only when the iterator reaches it.
pub(crate) fn due(situation: &Situation) -> impl Iterator<Item = Step> {
    let is_in_charge = !situation.objects.is_paused()
        && !situation.objects.control_plane.metadata.is_deleting()
        && lifecycle::attach_to_cluster(situation).is_continue();
    let tasks: &[Task] = if is_in_charge { &Task::MOST_URGENT_FIRST } else { &[] };
    tasks.iter().flat_map(|task| task.steps(situation))
}

/// Renews a kubeconfig of ours that is expiring, or that trusts other certificates than the CA's Secret holds.
fn renew_kubeconfig(situation: &Situation) -> Option<Step> {
    let secrets = &situation.objects.secrets;
    let (kubeconfig, ca) = (secrets.get(&SecretKind::Kubeconfig)?, secrets.get(&SecretKind::Ca)?);
    if !kubeconfig.metadata.is_controlled_by(&situation.objects.control_plane.metadata) || ca.fault.is_some() {
        return None;
    }
    let is_expiring = ca.has_key && kubeconfig_expires_within(situation, KUBECONFIG_RENEWAL);
    let ca_has_changed = kubeconfig.ca_fingerprint.zip(ca.ca_fingerprint).is_some_and(|(old, new)| old != new);
    if !is_expiring && !ca_has_changed {
        return None;
    }
    let target = Kind::Secret.target(&kubeconfig.metadata);
    let algorithm = situation.spec().kubeadm_config_spec.key_algorithm();
    Some(Action::RenewKubeconfig.by([Write::RenewKubeconfig { target, algorithm, is_expiring }]))
}

fn kubeconfig_expires_within(situation: &Situation, period: SignedDuration) -> bool {
    let expires = situation.objects.secrets.get(&SecretKind::Kubeconfig).and_then(|secret| secret.expires);
    expires.is_some_and(|expires| situation.now.duration_until(expires) < period)
}

/// kubeadm-config is given the new version just before an upgrade's first Machine is created. If the upgrade is undone
/// between those two writes, no join follows that would put the old version back.
fn restore_version(situation: &Situation) -> Option<Step> {
    let spec = situation.valid_spec.as_ref().ok()?;
    let KubeadmConfigMap::Found { cluster_configuration, .. } = &situation.health.kubeadm_config else { return None };
    let stored: Version = cluster_configuration.get("kubernetesVersion")?.as_str()?.parse().ok()?;
    let machines_match_spec = !situation.replicas.is_empty() && !situation.any_outdated();
    // Under an etcd alarm the write would be refused in every reconcile.
    let takes_writes = removal::changeable_membership(situation).is_ok();
    if stored.is_same_release(&spec.version) || !machines_match_spec || !takes_writes {
        return None;
    }
    let Ok(Some(write)) = kubeadm_config::sync(situation, spec) else { return None };
    Some(Action::Bookkeeping.by([write]))
}

/// Puts the expiry date of each API server's certificate on its KubeadmConfig, from where Cluster API copies it to the
/// Machine's status.
fn record_expiries(situation: &Situation) -> Option<Step> {
    let writes = situation.replicas.iter().filter_map(|replica| {
        let config = situation.objects.config_without_expiry(replica.machine)?;
        let expires = situation.health.extras.expiries.get(replica.machine.node_name()?)?;
        Some(Write::RecordExpiry(Kind::KubeadmConfig.target(&config.metadata), *expires))
    });
    Some(Action::Bookkeeping.by(writes)).filter(|step| !step.writes.is_empty())
}
