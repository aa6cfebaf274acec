//! Machines whose deletion hangs. One that has no etcd member is written off: the plan goes on as if it had gone.

use jiff::{SignedDuration, Timestamp};
use quorate_api::cluster_api::Machine;
use quorate_api::etcd::{Claim, Member};

use crate::situation::Situation;

/// For the provider to take a host away.
const HOST_PATIENCE: SignedDuration = SignedDuration::from_mins(1);
/// For the other stages. Nothing records when one began, so this counts from the deletion, the drain included.
const PATIENCE: SignedDuration = SignedDuration::from_mins(10);

/// From when its deletion hangs. `None` if it is ours to take the next step, or Cluster API's.
pub(crate) fn hangs_from(situation: &Situation, machine: &Machine) -> Option<Timestamp> {
    let deleted = machine.metadata.deletion_timestamp?;
    let asked = situation.objects.infra_of(machine).and_then(|host| host.metadata.deletion_timestamp);
    match asked.filter(|_| !machine.has_hook()) {
        Some(asked) => asked.checked_add(HOST_PATIENCE).ok(),
        None if machine.is_at_hooks() && machine.foreign_hooks().next().is_none() => None,
        None => deleted.checked_add(PATIENCE).ok(),
    }
}

pub(crate) fn hangs(situation: &Situation, machine: &Machine) -> bool {
    hangs_from(situation, machine).is_some_and(|from| from <= situation.now)
}

/// Their names. No more than `replicas`, or a provider that deletes nothing would be asked for hosts without end.
pub(crate) fn written_off(situation: &Situation) -> Vec<String> {
    // Every step needs the membership, so none is taken on the strength of a member that was merely not seen.
    let has_member = |machine: &Machine| {
        let is_its = |member: &Member| match &member.claim {
            Claim::Machine(owner) => owner == machine.name(),
            // Unless a Machine that stays may own it, only the hook would ever remove it.
            Claim::Possibly(owners) => {
                owners.iter().any(|owner| owner == machine.name())
                    && situation.staying().all(|replica| owners.iter().all(|owner| owner != replica.name()))
            }
            Claim::Orphaned => false,
        };
        situation.membership().is_some_and(|membership| membership.members.iter().any(is_its))
    };
    let is_spent = |machine: &&Machine| {
        let may_serve = machine.has_hook() && !situation.spec().has_stacked_etcd();
        hangs(situation, machine) && !has_member(machine) && !may_serve && !situation.may_still_join(machine)
    };
    let is_running = situation.is_initialized() && !situation.objects.control_plane.metadata.is_deleting();
    let spent = situation.machines().filter(is_spent).filter(|_| is_running && situation.staying().next().is_some());
    spent.take(situation.spec().replicas()).map(|machine| machine.name().to_owned()).collect()
}
