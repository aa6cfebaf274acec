//! When to reconcile again if no watch reports a change.

use jiff::Timestamp;
use quorate_api::condition::{MachineCondition, Reason};

use crate::failure_domains::avoided_until;
use crate::machine::{Phase, Replica};
use crate::situation::Situation;
use crate::wait::{Polling, Wait};
use crate::{outdated, remediation, status};

/// The next moment after now at which the decision can change with no object changing.
pub(crate) fn next_deadline(context: &status::Context) -> Option<Timestamp> {
    let situation = context.situation;
    let replicas = || situation.replicas.iter();
    let join_windows_end = replicas().filter(|it| it.may_still_join()).filter_map(|it| it.machine.join_deadline());
    let renewals = replicas().filter_map(|it| outdated::renewal(situation.spec(), it.machine)).map(|(due, _)| due);
    join_windows_end
        .chain(renewals)
        .chain(replicas().filter_map(|replica| replica.hangs_from))
        .chain(remediation::records::deadlines(situation))
        .chain(context.gates.deadlines())
        .chain(status::deadline::due(context))
        .chain(situation.failure_domains().recently_failed().filter_map(avoided_until))
        .chain(situation.spec().rollout.after)
        .filter(|time| *time > situation.now)
        .min()
}

/// Whether a wait can end with no watched object changing. etcd, for one, sends us no events.
pub(crate) fn needs_polling(situation: &Situation, wait: &Wait) -> bool {
    match wait.reason().polling() {
        Polling::Never => false,
        Polling::Always => true,
        Polling::OnEtcd => waits_on_etcd(situation, wait),
        Polling::AsItsCause => {
            matches!(wait, Wait::RemediationBlocked { cause, .. } if needs_polling(situation, cause))
        }
    }
}

fn waits_on_etcd(situation: &Situation, wait: &Wait) -> bool {
    match wait {
        // `EtcdMemberHealthy` cannot turn True before the Machine has a Node, and a watch reports that.
        Wait::MachineJoining { machine, condition, .. } | Wait::MachineNotHealthy { machine, condition, .. } => {
            *condition == MachineCondition::EtcdMemberHealthy
                && situation.replica(machine).is_some_and(|replica| replica.machine.node_name().is_some())
        }
        // A released Machine's member must be removed as soon as it appears, unless the whole cluster is going.
        Wait::MachineLeaving { machine, .. } if !situation.objects.control_plane.metadata.is_deleting() => {
            situation.replica(machine).is_some_and(|it| it.phase == Phase::Released && may_be_in_etcd(situation, it))
        }
        _ => false,
    }
}

/// Whether a Machine that was released has a member still, or may yet win a vote.
fn may_be_in_etcd(situation: &Situation, replica: &Replica) -> bool {
    let Some(membership) = situation.membership() else { return situation.spec().has_stacked_etcd() };
    // Cluster API deletes a Node only after its host. This reason means that the Node is gone, so the host is off.
    let labels = situation.health.verdict(replica.name(), MachineCondition::NodeKubeadmLabelsAndTaintsSet);
    let is_off =
        replica.machine.node_name().is_some() && labels.is_some_and(|it| it.reason == Reason::Deleting.as_str());
    replica.member.is_some()
        || membership.possibly_of(replica.name()).next().is_some()
        || (replica.may_still_join() && !is_off)
}
