//! Changes to etcd's membership. Quorate only ever removes a member; kubeadm adds and promotes them.

use std::cmp::Reverse;

use quorate_api::cluster_api::Machine;
use quorate_api::etcd::{Etcd, Member, MemberId, Membership};

use super::{GO_ON, Stage, wait};
use crate::situation::Situation;
use crate::step::{Action, Step, Write};
use crate::wait::Wait;
use crate::{preflight, quorum};

/// The membership, if it is known and no alarm forbids a change. `None` when etcd is external.
pub(super) fn steady<'a>(situation: &Situation<'a>) -> Result<Option<&'a Membership>, Wait> {
    match &situation.health.etcd {
        Etcd::External => Ok(None),
        Etcd::Unknown(cause) => Err(Wait::EtcdUnknown { cause: cause.clone() }),
        Etcd::Known(Membership { alarm: Some(alarm), .. }) => Err(situation.wait_for_alarm(*alarm)),
        Etcd::Known(membership) => Ok(Some(membership)),
    }
}

pub(super) fn no_learner(membership: &Membership) -> Result<(), Wait> {
    match membership.members.iter().find(|member| !member.is_voter()) {
        Some(learner) => Err(Wait::MemberJoining { member: format!("member {learner}") }),
        None => Ok(()),
    }
}

/// The Machines that serve the API from a working member, and whose hosts stay up.
fn servers<'a>(situation: &Situation<'a>) -> impl Iterator<Item = &'a Machine> {
    situation.machines().filter(|machine| {
        !machine.is_released() && situation.health.serving.contains(machine.name()) && situation.is_sound(machine)
    })
}

/// Whether the cluster keeps quorum and an API server without this Machine.
pub(super) fn may_spare(situation: &Situation, machine: &Machine) -> Result<(), Wait> {
    if servers(situation).all(|server| server.name() == machine.name()) {
        return Err(Wait::LastMachine { machine: machine.name().to_owned() });
    }
    match (situation.membership(), situation.member_of(machine)) {
        (Some(membership), Some(member)) => keeps_quorum(membership, member),
        _ => Ok(()),
    }
}

pub(super) fn keeps_quorum(membership: &Membership, member: &Member) -> Result<(), Wait> {
    let change = member
        .machine()
        .map_or_else(|| format!("Removing etcd member {member}"), |machine| format!("Removing Machine {machine}"));
    quorum::allows_removal(membership, member.id).map_err(|tally| Wait::QuorumAtRisk { change, tally })
}

/// The working voters but one, each with its Node: those of the oldest Machines first, and strays last.
fn others<'a>(
    situation: &Situation,
    membership: &'a Membership,
    except: Option<MemberId>,
) -> Vec<(&'a Member, &'a String)> {
    let working = membership.voters().filter(|voter| voter.working && Some(voter.id) != except);
    let mut voters: Vec<_> = working.filter_map(|voter| Some((voter, voter.name.as_ref()?))).collect();
    voters.sort_by_key(|(voter, _)| {
        situation.machines().position(|machine| voter.machine() == Some(machine.name())).unwrap_or(usize::MAX)
    });
    voters
}

/// The probe that the decision is held to, made just before it takes effect.
pub(super) fn confirmation(situation: &Situation, membership: &Membership, except: Option<MemberId>) -> Write {
    let voters = others(situation, membership, except).into_iter().map(|(_, node)| node.clone()).collect();
    Write::ConfirmEtcd { expected: membership.clone(), voters }
}

/// The writes that take `member` out, if quorum allows it.
pub(super) fn removal(situation: &Situation, membership: &Membership, member: &Member) -> Result<Vec<Write>, Wait> {
    keeps_quorum(membership, member)?;
    let others = others(situation, membership, Some(member.id));
    // etcd refuses a removal at a member that has known its peers for under 5 s, so ask the oldest.
    let Some((_, via)) = others.first() else { return Err(Wait::LastMachine { machine: member.to_string() }) };
    // The successor is the one that will stay longest, so that a rollout moves leadership once.
    let successor = others.iter().min_by_key(|(voter, _)| {
        let found = situation.replicas.iter().enumerate().find(|(_, replica)| voter.machine() == Some(replica.name()));
        Reverse(found.map(|(age, replica)| (!replica.machine.is_deleting(), !replica.is_outdated(), age)))
    });
    let leading = member.name.as_ref().filter(|_| membership.leader == Some(member.id) && member.working);
    let hand_over = leading.zip(successor).map(|(from, (to, _))| Write::MoveLeader { from: from.clone(), to: to.id });
    let rest = [
        confirmation(situation, membership, Some(member.id)),
        Write::RemoveMember { member: member.id, via: (*via).clone() },
        Write::ConfirmMemberGone { member: member.id, via: (*via).clone() },
    ];
    Ok(hand_over.into_iter().chain(rest).collect())
}

/// A stray blocks every join, so it goes before any Machine is made. One that shows life is left to a person: its
/// Machine may only be missing from a restore.
pub(super) fn remove_strays(situation: &Situation) -> Stage {
    let Some(membership) = situation.membership().filter(|_| !situation.replicas.is_empty()) else { return GO_ON };
    let is_alive = |stray: &&Member| stray.is_voter() && (stray.working || stray.node_ready);
    match membership.orphaned_members().min_by_key(is_alive) {
        None => GO_ON,
        Some(stray) if is_alive(&stray) => wait(Wait::MemberWithoutMachine { member: stray.to_string() }),
        Some(stray) => Stage::Break(remove_stray(situation, membership, stray).into()),
    }
}

fn remove_stray(situation: &Situation, membership: &Membership, stray: &Member) -> Result<Step, Wait> {
    steady(situation)?;
    // Some API server answers us. If it is no Machine's, it may be this member's, behind a silent kubelet.
    if stray.is_voter() && servers(situation).next().is_none() {
        preflight::check(situation, None)?;
        return Err(Wait::LastMachine { machine: stray.to_string() });
    }
    Ok(Action::RemoveStrayMember { member: stray.to_string() }.by(removal(situation, membership, stray)?))
}
