//! The pre-terminate hook. Whoever deleted a Machine, our hook keeps its host up until its etcd member is gone. To
//! release a Machine is to take the hook off.

use quorate_api::etcd::{Claim, Member, Membership};

use crate::machine::{Phase, Replica};
use crate::plan::{NOTHING_TO_DO, Stage, act, wait};
use crate::safety::{first_start, late_requests, quorum, removal};
use crate::situation::Situation;
use crate::step::{Action, Kind, Step, Write};
use crate::wait::Wait;
use crate::{placement, preflight};

/// The Machines that are being deleted. There is at least one.
pub(crate) struct Deletions<'s, 'a> {
    situation: &'s Situation<'a>,
    /// In the order in which they should be released.
    machines: Vec<&'s Replica<'a>>,
    first: &'s Replica<'a>,
}

impl<'s, 'a> Deletions<'s, 'a> {
    pub(crate) fn under_way(situation: &'s Situation<'a>) -> Option<Deletions<'s, 'a>> {
        let mut machines: Vec<_> = situation.replicas.iter().filter(|replica| replica.is_deleting()).collect();
        // A Machine whose member has failed goes first, since to remove a failed voter only makes quorum safer.
        machines.sort_by_key(|replica| {
            (replica.is_working, late_requests::last_joined_first(replica), replica.machine.metadata.deletion_timestamp)
        });
        Some(Deletions { situation, first: machines.first()?, machines })
    }

    /// While a released Machine exists, its host may go off at any moment, so nothing else is done until it has gone.
    ///
    /// It still has a member if someone else took the hook off, or if it joined at the last moment. Then that member is
    /// removed as soon as quorum allows.
    pub(crate) fn follow_released_machine(&self) -> Stage {
        let situation = self.situation;
        let Some(released) = self.machines.iter().find(|it| it.phase == Phase::Released) else { return NOTHING_TO_DO };
        let machine = released.name().to_owned();
        if let Ok(Some(membership)) = removal::changeable_membership(situation)
            && let Some(member) = member_to_remove(situation, membership, released)
            && let Ok(writes) = removal::remove_member(situation, membership, member)
        {
            return act(Action::ReleaseMachine { machine, member: Some(member.id) }.by(writes));
        }
        if released.deletion_hangs(situation.now) {
            return wait(Wait::deletion_hangs(released.machine));
        }
        wait(Wait::MachineLeaving { machine, stage: None })
    }

    /// Whether a Machine may be created while these are held at the hook.
    ///
    /// A Machine that has failed must be released first. Otherwise a dead member that may be its own could be taken for
    /// each replacement's in turn, would never be removed, and would keep them all from joining.
    pub(crate) fn may_be_replaced(&self) -> bool {
        self.machines.iter().all(|replica| replica.is_working) && self.situation.wants_another_machine()
    }

    /// Whether a replacement should come before the next release, since there are fewer Machines than replicas even now.
    pub(crate) fn are_short_of_replicas(&self) -> bool {
        self.may_be_replaced() && self.situation.replicas.len() < self.situation.spec().replicas()
    }

    /// Releases the first Machine that is safe to release. If none is, it hands on why the first in order is not.
    pub(crate) fn release_next_machine(&self) -> Stage<Wait> {
        let obstacle = release(self.situation, self.first).map_or_else(Stage::Continue, act)?;
        let later = self.machines.iter().skip(1).find_map(|replica| release(self.situation, replica).ok());
        later.map_or(Stage::Continue(obstacle), act)
    }

    /// A deleted Machine may wait for another to join. If that other one is unhealthy, it is what the operator must hear of.
    pub(crate) fn root_cause(&self, obstacle: Wait) -> Wait {
        let waits_for_join = matches!(obstacle, Wait::LastMachine { .. } | Wait::MemberJoining { .. });
        match preflight::all_healthy(self.situation, None) {
            Err(unhealthy @ Wait::MachineNotHealthy { .. }) if waits_for_join => unhealthy,
            _ => obstacle,
        }
    }
}

/// The step that removes a Machine's member, if it has one, and takes the hook off.
fn release(situation: &Situation, replica: &Replica) -> Result<Step, Wait> {
    let name = replica.name().to_owned();
    // The drain and other controllers' hooks need this Machine's API server, which stops when its member is removed.
    if replica.phase != Phase::AtHook {
        return Err(Wait::MachineLeaving { machine: name, stage: replica.machine.deletion_stage().map(str::to_owned) });
    }
    if let Some(hook) = replica.machine.foreign_hooks().next() {
        return Err(Wait::ForeignHook { machine: name, hook: hook.clone() });
    }
    let take_hook_off = Write::ReleaseHook(Kind::Machine.target(&replica.machine.metadata));
    let without_member = |writes: Vec<Write>| {
        let mark_domain = placement::mark_domain_as_failed(situation, replica);
        Action::ReleaseMachine { machine: name.clone(), member: None }.by(mark_domain.into_iter().chain(writes))
    };

    if first_start::never_started_the_cluster(situation, replica) {
        return Ok(without_member(vec![late_requests::release_without_member(replica)]));
    }
    let Some(membership) = removal::changeable_membership(situation)? else {
        // etcd is external, so only the API server is at stake.
        let confirm = another_api_server_stays(situation, replica)?;
        let release = if replica.is_serving { take_hook_off } else { late_requests::release_without_member(replica) };
        return Ok(without_member(vec![confirm, release]));
    };
    let Some(member) = member_to_remove(situation, membership, replica) else {
        safe_to_power_off(situation, membership, replica)?;
        let confirm = removal::confirm_quorum(situation, membership, None);
        return Ok(without_member(vec![confirm, late_requests::release_without_member(replica)]));
    };

    removal::safe_to_remove(situation, replica)?;
    if member.working {
        removal::no_learner(membership)?;
        late_requests::no_machine_may_still_join(situation)?;
        late_requests::removal_keeps_quorum(situation, membership, member)?;
    }
    let writes = removal::remove_member(situation, membership, member)?;
    if member.machine().is_none() {
        // The member was only possibly this Machine's. If it was not, the Machine may have yet to add its own. So the hook
        // stays, and the next reconcile judges the Machine as one without a member.
        return Ok(Action::RemoveStrayMember { member: member.to_string() }.by(writes));
    }
    Ok(Action::ReleaseMachine { machine: name, member: Some(member.id) }.by(writes.into_iter().chain([take_hook_off])))
}

/// With external etcd: checks that an API server outlasts this Machine, and returns the probe that confirms it.
fn another_api_server_stays(situation: &Situation, replica: &Replica) -> Result<Write, Wait> {
    removal::safe_to_remove(situation, replica)?;
    let (machine, servers) = (replica.name().to_owned(), late_requests::api_servers_that_outlast(situation, replica));
    if !servers.is_empty() {
        Ok(removal::confirm_api_server(situation, &servers))
    } else if replica.is_serving {
        Err(Wait::LastMachine { machine })
    } else {
        Err(Wait::JoinMayBeRunning { machine, until: replica.machine.join_deadline() })
    }
}

/// The member that has to go with a deleted Machine. It is the first of these that exists:
///
/// - its own;
/// - one that shows no life, and that no other Machine could own, since that would be orphaned once the Machine has gone;
/// - a learner that only deleted Machines could own, since they would otherwise wait for its join for ever.
fn member_to_remove<'a>(
    situation: &Situation,
    membership: &'a Membership,
    replica: &Replica<'a>,
) -> Option<&'a Member> {
    let has_to_go = |member: &&Member| {
        let Claim::Possibly(owners) = &member.claim else { return false };
        if member.is_voter() {
            owners.len() == 1 && !member.working && !member.node_ready
        } else {
            situation.staying().all(|staying| owners.iter().all(|owner| owner != staying.name()))
        }
    };
    replica.member.or_else(|| membership.possibly_of(replica.name()).find(has_to_go))
}

/// Checks that the host of a Machine without a known member may be switched off. If it has booted, it may have a member that
/// we cannot tie to it, or may add one before its host is off.
fn safe_to_power_off(situation: &Situation, membership: &Membership, replica: &Replica) -> Result<(), Wait> {
    let possible: Vec<&Member> = membership.possibly_of(replica.name()).collect();
    if possible.iter().any(|member| member.is_voter()) {
        // A Machine that has a voter may have the last API server too.
        removal::safe_to_remove(situation, replica)?;
    }
    let ids: Vec<_> = possible.iter().map(|member| member.id).collect();
    let may_have_learner = possible.iter().any(|member| !member.is_voter());
    let may_join = may_have_learner || replica.may_be_joining();
    let outcome = quorum::allows_power_off(membership, &ids, may_join)
        .and_then(|()| late_requests::power_off_keeps_quorum(situation, membership, &ids, may_join));
    outcome.map_err(|tally| {
        let machine = replica.name().to_owned();
        match possible.first() {
            Some(member) => Wait::MemberOwnerUnclear { machine, member: member.to_string() },
            None if may_join => Wait::JoinMayBeRunning { machine, until: replica.machine.join_deadline() },
            None => removal::quorum_at_risk(format!("Releasing Machine {machine}"), tally),
        }
    })
}
