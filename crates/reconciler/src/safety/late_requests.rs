//! Guards against requests that land late.
//!
//! A controller that has lost its Lease, or has crashed, may have sent a request that is still in flight. Writes to the
//! management cluster carry preconditions, but etcd's removal of a member takes none. So while several Machines are being
//! deleted, a former leader's request about one of them may land just after our own about another. Each of the two was
//! safe by itself. These guards keep quorum, and an API server, when both land.
//!
//! Each names the test in `tests/hook.rs`, or the script in `test/scenarios`, that fails without it.

use std::cmp::Reverse;

use jiff::Timestamp;
use quorate_api::etcd::{Member, MemberId, Membership};

use super::quorum::{self, Tally};
use super::removal;
use crate::machine::Replica;
use crate::situation::Situation;
use crate::step::{Kind, Write};
use crate::wait::Wait;

/// A sort key for working Machines that are being deleted: the one that joined last goes first.
///
/// A former leader may have sent that Machine's release before it had a member. If the release lands now, the host goes
/// off with its vote, so no other removal may count on that vote.
/// Script: `a-release-lands-after-its-machine-has-won-a-vote`.
pub(crate) fn last_joined_first(replica: &Replica) -> Reverse<Option<Timestamp>> {
    Reverse(if replica.is_in_join_window { replica.machine.join_deadline() } else { None })
}

/// Keeps a working voter while any Machine may still join, even one that is being deleted.
///
/// A former leader may have sent the joining Machine's release, which it judged safe with this voter in place. Without the
/// voter, the Machine could win a vote and then be switched off with quorum depending on it.
/// Script: `a-removal-lands-as-another-machine-is-released`.
pub(crate) fn no_machine_may_still_join(situation: &Situation) -> Result<(), Wait> {
    match situation.replicas.iter().find(|replica| replica.may_still_join()) {
        Some(joining) => Err(Wait::MemberJoining { member: format!("Machine {}", joining.name()) }),
        None => Ok(()),
    }
}

/// Checks that removing a working `member` keeps quorum even if another deleted Machine's member is removed first.
///
/// A former leader may have sent that other removal. With only two voters, the two removals cannot both land, so that case is
/// skipped. The former leader had to send its removal to `member`, the only other voter, and we send ours to the voter that it
/// removes. Whichever lands first takes out the voter that would have to commit the second.
/// Test: `a_removal_does_not_count_on_the_vote_of_another_machine_that_is_leaving`.
pub(crate) fn removal_keeps_quorum(
    situation: &Situation,
    membership: &Membership,
    member: &Member,
) -> Result<(), Wait> {
    after_each_late_removal(situation, membership)
        .filter(|projected| projected.voters().count() > 1)
        .try_for_each(|projected| removal::keeps_quorum(&projected, member))
}

/// Checks that a host may be switched off even if another deleted Machine's member is removed first. The arguments and
/// the error are those of [`quorum::allows_power_off`].
///
/// A former leader may have sent that removal. A host that has no vote, and can win none, costs no quorum either way.
/// Test: `a_release_does_not_count_on_the_vote_of_another_machine_that_is_leaving`.
pub(crate) fn power_off_keeps_quorum(
    situation: &Situation,
    membership: &Membership,
    members: &[MemberId],
    may_join: bool,
) -> Result<(), Tally> {
    if members.is_empty() && !may_join {
        return Ok(());
    }
    after_each_late_removal(situation, membership)
        .try_for_each(|projected| quorum::allows_power_off(&projected, members, may_join))
}

/// With external etcd, the Machines whose API server can be counted on to outlast this deleted Machine's.
///
/// Say Machine A was deleted before Machine B. A former leader may have sent A's release, because B's API server stays. If we
/// now released B because A's stays, both would go. So a deleted Machine's API server counts only if that Machine was deleted
/// after `replica`. Deletion times are in whole seconds, and within one second the newer Machine counts as deleted later.
///
/// This order applies if `replica` serves, or may be joining and so may serve by the time that its release lands. It does not
/// apply if `replica` has failed, since `replica` and the last Machine that serves would then wait for each other for ever.
/// Test: `with_external_etcd_a_release_does_not_count_on_a_machine_that_was_deleted_earlier`.
pub(crate) fn api_servers_that_outlast<'s, 'a>(
    situation: &'s Situation<'a>,
    replica: &Replica,
) -> Vec<&'s Replica<'a>> {
    let order = |it: &Replica| {
        let metadata = &it.machine.metadata;
        (metadata.deletion_timestamp, metadata.creation_timestamp, metadata.name.clone())
    };
    let may_be_counted_on = replica.is_serving || replica.may_be_joining();
    let outlasts = |other: &&Replica| !may_be_counted_on || !other.is_deleting() || order(other) > order(replica);
    removal::api_servers(situation).filter(outlasts).collect()
}

/// The release of a Machine that has no etcd member or, with external etcd, no API server.
///
/// Our own request may land late too, after the Machine has booted and joined. Cluster API changes the Machine as it
/// boots, so this write is made to fail if the Machine has changed since it was read.
/// Test: `a_machine_with_no_member_is_released_only_as_it_was_read`.
pub(crate) fn release_without_member(replica: &Replica) -> Write {
    Write::ReleaseHookIfUnchanged(Kind::Machine.target(&replica.machine.metadata))
}

/// For each deleted Machine that has a member, the membership once that member is removed. A removal that quorum does not
/// allow is left out, since no leader would have sent it.
fn after_each_late_removal(situation: &Situation, membership: &Membership) -> impl Iterator<Item = Membership> {
    let deleting = situation.replicas.iter().filter(|replica| replica.is_deleting());
    deleting.filter_map(|replica| quorum::after_removal(membership, replica.member?.id))
}
