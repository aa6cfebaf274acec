//! The condition `Available`, which Cluster API copies to the Cluster.

use quorate_api::condition::{Reason, Status, Verdict};
use quorate_api::etcd::{Etcd, Membership};
use quorate_api::health::KubeadmConfigMap;

use crate::machine::Replica;
use crate::safety::quorum::Tally;
use crate::situation::Situation;

/// True if etcd is in order and at least one Machine is healthy. It is False only for a fault that was seen, and Unknown
/// for what could not be observed.
pub(super) fn verdict(situation: &Situation, certificates: &Verdict) -> Verdict {
    let no = |message: &str| Verdict::no(Reason::NotAvailable, message);
    let unknown = |message: &str| Verdict::unknown(Reason::InspectionFailed, message);
    if situation.objects.control_plane.metadata.is_deleting() {
        return no("the control plane is being deleted");
    }
    if !situation.is_initialized {
        return no("the cluster has not started yet");
    }
    if !certificates.is_true() {
        return no(&certificates.message);
    }
    if let Some(fault) = situation.membership().and_then(|membership| etcd_fault(situation, membership)) {
        return no(&fault);
    }
    let is_unhealthy =
        |it: &Replica| it.failed_check.as_ref().is_some_and(|(_, verdict)| verdict.status == Status::False);
    if situation.replicas.iter().all(is_unhealthy) {
        return no("no Machine is healthy");
    }
    if let Etcd::Unknown(cause) = &situation.health.etcd {
        return unknown(cause);
    }
    if situation.replicas.iter().any(|replica| replica.failed_check.is_none()) {
        return Verdict::yes(Reason::Available);
    }
    match &situation.health.kubeadm_config {
        KubeadmConfigMap::Unread(cause) => unknown(cause),
        _ => unknown("no Machine is known to be healthy"),
    }
}

fn etcd_fault(situation: &Situation, membership: &Membership) -> Option<String> {
    let tally = Tally::of(membership);
    if let Some(alarm) = membership.alarm {
        return Some(format!("etcd has raised the alarm {alarm}"));
    }
    if tally.margin().is_none() {
        return Some(format!("only {tally}"));
    }
    if let Some(member) = membership.orphaned_members().next() {
        return Some(format!("etcd member {member} has no Machine"));
    }
    let lacks_member = |it: &&Replica| it.machine.node_name().is_some() && it.member.is_none() && !it.may_still_join();
    situation.staying().find(lacks_member).map(|replica| format!("Machine {} has no etcd member", replica.name()))
}
