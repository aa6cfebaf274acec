//! Whether a Machine or an etcd member may go, and the writes that remove a member.
//!
//! Quorate only ever removes members. kubeadm adds and promotes them.

use std::cmp::Reverse;

use quorate_api::etcd::{Etcd, Member, MemberId, Membership};
use quorate_api::health::KubeadmConfigMap;

use super::quorum::{self, Tally};
use crate::machine::{Phase, Replica};
use crate::situation::Situation;
use crate::step::Write;
use crate::wait::Wait;

/// etcd's members, if they are known and no alarm forbids a change. `Ok(None)` means that etcd is external.
pub(crate) fn changeable_membership<'a>(situation: &Situation<'a>) -> Result<Option<&'a Membership>, Wait> {
    match &situation.health.etcd {
        Etcd::External => Ok(None),
        Etcd::Unknown(cause) => Err(Wait::EtcdUnknown { cause: cause.clone() }),
        Etcd::Known(Membership { alarm: Some(alarm), .. }) => Err(situation.wait_for_alarm(*alarm)),
        Etcd::Known(membership) => Ok(Some(membership)),
    }
}

/// A learner is a membership change under way, and there is only one of those at a time.
pub(crate) fn no_learner(membership: &Membership) -> Result<(), Wait> {
    match membership.members.iter().find(|member| !member.is_voter()) {
        Some(learner) => Err(Wait::MemberJoining { member: format!("member {learner}") }),
        None => Ok(()),
    }
}

/// The Machines whose API server can be relied on. kubeadm points each API server at its own Machine's etcd member, so that
/// member must work too. A released Machine's host may go at any moment.
pub(crate) fn api_servers<'s, 'a>(situation: &'s Situation<'a>) -> impl Iterator<Item = &'s Replica<'a>> {
    situation.replicas.iter().filter(|it| it.phase != Phase::Released && it.is_serving && it.is_working)
}

/// Checks that the cluster keeps an API server, and quorum, without this Machine.
pub(crate) fn safe_to_remove(situation: &Situation, replica: &Replica) -> Result<(), Wait> {
    // During an outage no Machine is seen to serve, which must not be reported as this one being the last.
    if let (Some(_), KubeadmConfigMap::Unread(cause)) = (situation.health.outage, &situation.health.kubeadm_config) {
        return Err(situation.wait_for_outage(cause.clone()));
    }
    if api_servers(situation).all(|server| server.name() == replica.name()) {
        return Err(Wait::LastMachine { machine: replica.name().to_owned() });
    }
    match (situation.membership(), replica.member) {
        (Some(membership), Some(member)) => keeps_quorum(membership, member),
        _ => Ok(()),
    }
}

pub(super) fn keeps_quorum(membership: &Membership, member: &Member) -> Result<(), Wait> {
    quorum::allows_removal(membership, member.id).map_err(|tally| match member.machine() {
        Some(machine) => quorum_at_risk(format!("Removing Machine {machine}"), tally),
        None => quorum_at_risk(format!("Removing etcd member {member}"), tally),
    })
}

/// The wait for a `change` that could leave too few working voters.
pub(crate) fn quorum_at_risk(change: String, tally: Tally) -> Wait {
    Wait::QuorumAtRisk { change, tally: tally.to_string() }
}

/// The working voters other than `except`, each with the name of its Node. Those of the oldest Machines come first, and
/// those without a Machine last.
fn working_voters<'a>(
    situation: &Situation,
    membership: &'a Membership,
    except: Option<MemberId>,
) -> Vec<(&'a Member, &'a String)> {
    let working = membership.voters().filter(|voter| voter.working && Some(voter.id) != except);
    let mut voters: Vec<_> = working.filter_map(|voter| Some((voter, voter.name.as_ref()?))).collect();
    voters.sort_by_key(|(voter, _)| position_of(situation, voter).unwrap_or(usize::MAX));
    voters
}

/// Where a member's Machine stands among the replicas, which are in order of age.
fn position_of(situation: &Situation, member: &Member) -> Option<usize> {
    situation.replicas.iter().position(|replica| member.machine() == Some(replica.name()))
}

/// The probe that must succeed just before a removal or a release. It fails unless every voter that the decision counted
/// on still works, and still sees the same members.
pub(crate) fn confirm_quorum(situation: &Situation, membership: &Membership, except: Option<MemberId>) -> Write {
    let voters = working_voters(situation, membership, except).into_iter().map(|(_, node)| node.clone()).collect();
    Write::ConfirmEtcd { expected: membership.clone(), voters }
}

/// The writes that take `member` out of etcd, if quorum allows it.
pub(crate) fn remove_member(
    situation: &Situation,
    membership: &Membership,
    member: &Member,
) -> Result<Vec<Write>, Wait> {
    keeps_quorum(membership, member)?;
    let others = working_voters(situation, membership, Some(member.id));
    // etcd refuses a removal at a member that has known its peers for under 5 s, so the oldest is asked.
    let Some((_, via)) = others.first() else { return Err(Wait::LastMachine { machine: member.to_string() }) };
    let mut writes = Vec::new();
    if membership.leader == Some(member.id)
        && member.working
        && let (Some(from), Some(to)) = (&member.name, next_leader(situation, &others))
    {
        writes.push(Write::MoveLeader { from: from.clone(), to });
    }
    writes.extend([
        confirm_quorum(situation, membership, Some(member.id)),
        Write::RemoveMember { member: member.id, via: (*via).clone() },
        Write::ConfirmMemberGone { member: member.id, via: (*via).clone() },
    ]);
    Ok(writes)
}

/// The voter whose Machine will stay longest, so that a rollout moves etcd's leadership only once: one that is not being
/// deleted, then one that is up to date, then the newest.
fn next_leader(situation: &Situation, voters: &[(&Member, &String)]) -> Option<MemberId> {
    let lifetime = |voter: &Member| {
        let position = position_of(situation, voter)?;
        let replica = situation.replicas.get(position)?;
        Some((!replica.is_deleting(), !replica.is_outdated(), position))
    };
    voters.iter().min_by_key(|(voter, _)| Reverse(lifetime(voter))).map(|(voter, _)| voter.id)
}

/// With external etcd, the probe that must succeed just before a release: one of `servers` must answer.
///
/// A dead host's pods look healthy until Kubernetes notices that its kubelet is silent, which takes most of a minute. With
/// stacked etcd, the probe of its member shows the death at once. With external etcd, nothing else would contact the host.
pub(crate) fn confirm_api_server(situation: &Situation, servers: &[&Replica]) -> Write {
    let address = |server: &&Replica| {
        Some((server.machine.node_name()?.to_owned(), situation.kubeadm_config_of(Some(server)).api_server_port()))
    };
    Write::ConfirmApiServer { servers: servers.iter().filter_map(address).collect() }
}
