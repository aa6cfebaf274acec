//! What calls for a pass: which changes are worth waking for, and which waits must be polled.

use std::sync::Arc;

use quorate_api::cluster_api::Machine;
use quorate_api::condition::{
    ControlPlaneCondition, HEALTH_CHECK_SUCCEEDED, MachineCondition, OWNER_REMEDIATED, Reason, Status,
};
use quorate_api::control_plane::ControlPlane;

use crate::plan::remediation;
use crate::situation::Situation;
use crate::wait::{Polling, Wait};

/// Whether the management cluster shows nothing to do, so that a first look need not hurry.
pub fn seems_at_rest(control_plane: &ControlPlane, machines: &[Arc<Machine>]) -> bool {
    let is_well = |machine: &Arc<Machine>| {
        !machine.is_deleting()
            && !remediation::is_marked(machine)
            && machine.status.conditions.status("Ready") == Status::True
    };
    control_plane.reports(ControlPlaneCondition::Settled)
        && machines.len() == control_plane.spec.replicas()
        && machines.iter().all(is_well)
}

/// Whether a change to a Machine can be left to the timer that runs during any wait. Cluster API reports each stage of
/// a Machine that has no Node yet, or that was released, and we act only on the last.
pub fn is_passing_stage(old: &Machine, new: &Machine) -> bool {
    let is_on_its_way = if new.is_deleting() { !new.has_hook() } else { new.node_name().is_none() };
    let marks = |machine: &'_ Machine| {
        [HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED].map(|kind| machine.status.conditions.status(kind))
    };
    let (before, after) = (&old.metadata, &new.metadata);
    is_on_its_way
        && old.node_name() == new.node_name()
        && marks(old) == marks(new)
        && (&before.uid, before.deletion_timestamp) == (&after.uid, after.deletion_timestamp)
        && (&before.labels, &before.annotations) == (&after.labels, &after.annotations)
        && before.owner_references == after.owner_references
}

impl Situation<'_> {
    /// Whether it can end with no watched object changing: etcd and the deletion of workers send us no events.
    pub fn needs_polling(&self, wait: &Wait) -> bool {
        match wait.reason().polling() {
            Polling::Never => false,
            Polling::Always => true,
            Polling::OnEtcd => self.waits_on_etcd(wait),
            Polling::AsItsCause => matches!(wait, Wait::RemediationBlocked { cause, .. } if self.needs_polling(cause)),
        }
    }

    fn waits_on_etcd(&self, wait: &Wait) -> bool {
        let named = |name: &str| self.machines().find(|machine| machine.name() == name);
        match wait {
            // No member counts as a Machine's own before that has its Node.
            Wait::MachineJoining { machine, condition, .. } | Wait::MachineNotHealthy { machine, condition, .. } => {
                *condition == MachineCondition::EtcdMemberHealthy
                    && named(machine).is_some_and(|machine| machine.node_name().is_some())
            }
            Wait::MachineLeaving { machine, .. } => {
                let is_torn_down = self.objects.control_plane.metadata.is_deleting();
                !is_torn_down
                    && named(machine).is_some_and(|machine| !machine.has_hook() && self.may_be_in_etcd(machine))
            }
            _ => false,
        }
    }

    /// Whether a Machine that was released has a member still, or may yet win a vote.
    fn may_be_in_etcd(&self, machine: &Machine) -> bool {
        let Some(membership) = self.membership() else { return self.spec().has_stacked_etcd() };
        // Cluster API deletes a Node only after its host.
        let labels = self.health.verdict(machine.name(), MachineCondition::NodeKubeadmLabelsAndTaintsSet);
        let is_off = machine.node_name().is_some() && labels.is_some_and(|it| it.reason == Reason::Deleting.as_str());
        membership.of_machine(machine.name()).is_some()
            || membership.possibly_of(machine.name()).next().is_some()
            || (self.may_still_join(machine) && !is_off)
    }
}
