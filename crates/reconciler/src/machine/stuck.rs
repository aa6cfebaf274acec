//! Machines whose deletion hangs, as on dead hardware. If such a Machine has no etcd member, the plan goes on without it.

use jiff::{SignedDuration, Timestamp};
use quorate_api::cluster_api::Machine;
use quorate_api::etcd::{Claim, Member};
use quorate_api::health::Health;

use super::{Phase, Replica};
use crate::objects::Objects;

/// For the infrastructure provider to delete a host.
const HOST_DELETION_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);
/// For the other stages. Nothing records when one began, so this counts from the deletion, the drain included.
const DELETION_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);

/// From when a Machine's deletion counts as hanging. `None` if it is not being deleted, or waits for our hook alone.
pub(super) fn hangs_from(machine: &Machine, objects: &Objects) -> Option<Timestamp> {
    let deleted = machine.metadata.deletion_timestamp?;
    let host_deleted = objects.infra_of(machine).and_then(|infra| infra.metadata.deletion_timestamp);
    let (since, timeout) = match host_deleted {
        Some(host_deleted) if !machine.has_hook() => (host_deleted, HOST_DELETION_TIMEOUT),
        _ if machine.is_at_hooks() && machine.foreign_hooks().next().is_none() => return None,
        _ => (deleted, DELETION_TIMEOUT),
    };
    // Only a time at the very end of the calendar overflows, and that never comes.
    since.checked_add(timeout).ok()
}

/// Gives [`Phase::StuckDeleting`] to the Machines that the plan can do without. Assumes that the cluster has started.
///
/// Each such Machine is replaced. A provider that deletes nothing would thus be asked for hosts without end, so at most
/// `spec.replicas` Machines get this phase.
pub(super) fn mark(replicas: &mut [Replica], objects: &Objects, health: &Health, now: Timestamp) {
    let spec = &objects.control_plane.spec;
    let staying: Vec<&str> = replicas.iter().filter(|replica| !replica.is_deleting()).map(Replica::name).collect();
    if objects.control_plane.metadata.is_deleting() || staying.is_empty() {
        return;
    }
    // If etcd was not observed, no Machine seems to have a member. That is harmless, since every create and removal
    // needs the membership.
    let members = health.etcd.membership().map_or(&[][..], |membership| &membership.members);
    let is_dispensable = |replica: &&mut Replica| {
        let has_member = members.iter().any(|member| needs_hook_of(member, replica.name(), &staying));
        // With external etcd, the hook is all that keeps the last API server from being switched off.
        let may_serve = replica.machine.has_hook() && !spec.has_stacked_etcd();
        replica.deletion_hangs(now) && !has_member && !may_serve && !replica.may_still_join()
    };
    for replica in replicas.iter_mut().filter(is_dispensable).take(spec.replicas()) {
        replica.phase = Phase::StuckDeleting;
    }
}

/// Whether only this Machine's hook would ever remove the member: it is the Machine's own, or it may be and no Machine
/// that stays could own it.
fn needs_hook_of(member: &Member, machine: &str, staying: &[&str]) -> bool {
    match &member.claim {
        Claim::Machine(owner) => owner == machine,
        Claim::Possibly(owners) => {
            owners.iter().any(|owner| owner == machine) && owners.iter().all(|owner| !staying.contains(&owner.as_str()))
        }
        Claim::Orphaned => false,
    }
}
