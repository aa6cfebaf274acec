//! The condition `Available`, which Cluster API copies to the Cluster.

use quorate_api::condition::{Reason, Status, Verdict};
use quorate_api::etcd::{Etcd, Membership};
use quorate_api::health::KubeadmConfigMap;

use crate::preflight;
use crate::quorum::Tally;
use crate::situation::Situation;

pub(super) fn verdict(situation: &Situation, certificates: &Verdict) -> Verdict {
    let no = |message: &str| Verdict::no(Reason::NotAvailable, message);
    if situation.objects.control_plane.metadata.is_deleting() {
        return no("the control plane is being deleted");
    }
    if !situation.is_initialized() {
        return no("the cluster has not started yet");
    }
    if !certificates.is_true() {
        return no(&certificates.message);
    }
    let mut blockers: Vec<Option<Status>> = situation
        .replicas
        .iter()
        .map(|replica| preflight::blocker(situation, replica).map(|(_, verdict)| verdict.status))
        .collect();
    blockers.sort_by_key(|blocker| blocker.map(|status| status == Status::False));
    let etcd_fault = situation.membership().and_then(|membership| etcd_fault(situation, membership));
    match (etcd_fault, blockers.first(), &situation.health.etcd, &situation.health.kubeadm_config) {
        (Some(fault), ..) => no(&fault),
        (_, None | Some(Some(Status::False)), ..) => no("no Machine is healthy"),
        (_, _, Etcd::Unknown(cause), _) | (_, Some(Some(_)), _, KubeadmConfigMap::Unread(cause)) => {
            Verdict::unknown(Reason::InspectionFailed, cause)
        }
        (_, Some(Some(_)), ..) => Verdict::unknown(Reason::InspectionFailed, "no Machine is known to be healthy"),
        (_, Some(None), ..) => Verdict::yes(Reason::Available),
    }
}

fn etcd_fault(situation: &Situation, membership: &Membership) -> Option<String> {
    let tally = Tally::of(membership);
    let memberless = situation.staying().find(|replica| {
        let machine = replica.machine;
        machine.node_name().is_some() && situation.member_of(machine).is_none() && !situation.may_still_join(machine)
    });
    (membership.alarm.map(|alarm| format!("etcd has raised the alarm {alarm}")))
        .or_else(|| tally.margin().is_none().then(|| format!("only {tally}")))
        .or_else(|| membership.orphaned_members().next().map(|stray| format!("etcd member {stray} has no Machine")))
        .or_else(|| memberless.map(|replica| format!("Machine {} has no etcd member", replica.name())))
}
