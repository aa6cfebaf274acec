//! Steps that disrupt nothing. They are taken whenever the plan would otherwise rest or wait, so one that keeps
//! failing holds up no rollout and no repair.

use jiff::SignedDuration;
use quorate_api::health::KubeadmConfigMap;
use quorate_api::version::Version;

use super::{create, in_place, lifecycle, members, ownership, remediation};
use crate::addons;
use crate::objects::SecretKind;
use crate::situation::{Replica, Situation};
use crate::step::{Action, Kind, Step, Write};

/// Half of the year that a kubeconfig lasts.
const KUBECONFIG_RENEWAL: SignedDuration = SignedDuration::from_hours(365 * 12);

/// Every step that is due, the most urgent first. None depends on another.
pub(super) fn due(situation: &Situation) -> impl Iterator<Item = Step> {
    type Find = fn(&Situation) -> Vec<Step>;
    let is_in_charge = !situation.objects.is_paused()
        && !situation.objects.control_plane.metadata.is_deleting()
        && lifecycle::attach(situation).is_continue();
    let kinds: [Find; 8] = [
        |it| Vec::from_iter(renew_kubeconfig(it)),
        |it| Vec::from_iter(ownership::own_template(it)),
        |it| Vec::from_iter(remediation::clear_marks(it)),
        |it| Vec::from_iter(remediation::forget_unneeded_replacements(it)),
        |it| Vec::from_iter(record_expiries(it)),
        in_place::updates,
        |it| Vec::from_iter(restore_version(it)),
        |it| Vec::from_iter(addons::next(it)),
    ];
    kinds.into_iter().take_while(move |_| is_in_charge).flat_map(|find| find(situation))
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

/// An upgrade that is undone before it has made a Machine leaves its version in kubeadm-config, with no join to follow.
fn restore_version(situation: &Situation) -> Option<Step> {
    let spec = situation.valid_spec.as_ref().ok()?;
    let KubeadmConfigMap::Found { cluster_configuration, .. } = &situation.health.kubeadm_config else { return None };
    let stored: Version = cluster_configuration.get("kubernetesVersion")?.as_str()?.parse().ok()?;
    let runs_spec = !situation.replicas.is_empty() && !situation.replicas.iter().any(Replica::is_outdated);
    if stored.is_same_release(&spec.version) || !runs_spec {
        return None;
    }
    // Under an alarm the write would be refused, pass after pass.
    members::steady(situation).ok()?;
    Some(Action::Bookkeeping.by([create::sync_kubeadm_config(situation, spec).ok()??]))
}

/// Cluster API copies the date from the KubeadmConfig to the Machine's status.
fn record_expiries(situation: &Situation) -> Option<Step> {
    let writes = situation.machines().filter_map(|machine| {
        let config = situation.objects.config_without_expiry(machine)?;
        let expires = situation.health.extras.expiries.get(machine.node_name()?)?;
        Some(Write::RecordExpiry(Kind::KubeadmConfig.target(&config.metadata), *expires))
    });
    Some(Action::Bookkeeping.by(writes)).filter(|step| !step.writes.is_empty())
}
