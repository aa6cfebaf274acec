//! The numbers behind a control plane's metrics.

use jiff::Timestamp;
use quorate_api::condition::{ControlPlaneCondition, Status};
use quorate_api::etcd::Storage;

use super::Publication;
use crate::machine::Replica;
use crate::objects::SecretKind;
use crate::plan::Plan;
use crate::safety::quorum::Tally;
use crate::situation::Situation;
use crate::wait::{Wait, WaitReason};

/// One control plane's figures, as of one decision.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    /// How many Machines are in each state.
    pub replicas: Vec<(&'static str, i64)>,
    /// `None` before the cluster has started, and while it is paused or being deleted.
    pub available: Option<bool>,
    pub is_spec_valid: Option<bool>,
    /// An unhealthy Machine waits for something that is unlikely to end by itself.
    pub is_remediation_blocked: Option<bool>,
    pub rolling_since: Option<Timestamp>,
    pub wait: Option<WaitReason>,
    pub etcd: Option<Tally>,
    /// The size and the quota of the member that is nearest its quota.
    pub etcd_storage: Option<(u64, u64)>,
    pub expiries: Vec<(&'static str, Timestamp)>,
}

/// `machines_wait` is what the Machines wait for. It is the plan too, unless housekeeping is due meanwhile.
pub(crate) fn figures(
    situation: &Situation,
    plan: &Plan,
    machines_wait: Option<&Wait>,
    publication: &Publication,
) -> Figures {
    let is_in_charge = !situation.objects.is_paused() && !situation.objects.control_plane.metadata.is_deleting();
    let control_plane = &situation.objects.control_plane;
    let status = publication.status.as_ref().unwrap_or(&control_plane.status);
    let holding =
        |kind: ControlPlaneCondition| status.conditions.get(kind.as_str()).filter(|it| it.status == Status::True);
    let counts = [
        ("desired", i32::try_from(situation.spec().replicas()).ok()),
        ("current", status.replicas),
        ("ready", status.ready_replicas),
        ("available", status.available_replicas),
        ("up_to_date", status.up_to_date_replicas),
    ];
    let should_serve = status.is_initialized() && is_in_charge;
    Figures {
        replicas: counts.map(|(state, count)| (state, count.unwrap_or_default().into())).into(),
        available: should_serve.then(|| holding(ControlPlaneCondition::Available).is_some()),
        is_spec_valid: is_in_charge.then(|| holding(ControlPlaneCondition::SpecValid).is_some()),
        is_remediation_blocked: is_in_charge.then(|| {
            situation.replicas.iter().any(Replica::is_marked)
                && machines_wait.is_some_and(|it| it.reason().needs_attention())
        }),
        rolling_since: holding(ControlPlaneCondition::RollingOut).and_then(|it| it.last_transition_time),
        wait: plan.wait().map(Wait::reason),
        etcd: situation.membership().map(Tally::of),
        etcd_storage: fullest_member(situation),
        expiries: expiries(situation),
    }
}

fn fullest_member(situation: &Situation) -> Option<(u64, u64)> {
    let usage = |(node, storage): (&String, &Storage)| (storage.size, situation.etcd_quota(node, storage));
    let share = |&(size, quota): &(u64, u64)| (u128::from(size) << 32).checked_div(quota.into());
    situation.health.etcd_storage.iter().map(usage).max_by_key(share)
}

fn expiries(situation: &Situation) -> Vec<(&'static str, Timestamp)> {
    let of = |kind| situation.objects.secrets.get(&kind).and_then(|secret| secret.expires);
    let all = [
        ("ca", of(SecretKind::Ca)),
        ("etcd", of(SecretKind::EtcdCa)),
        ("proxy", of(SecretKind::ProxyCa)),
        ("etcd-client", of(SecretKind::EtcdClient)),
        ("kubeconfig", of(SecretKind::Kubeconfig)),
        ("machines", situation.replicas.iter().filter_map(|it| it.machine.status.certificates_expiry_date).min()),
    ];
    all.into_iter().filter_map(|(name, expires)| Some((name, expires?))).collect()
}
