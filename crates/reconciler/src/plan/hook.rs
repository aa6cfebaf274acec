//! The pre-terminate hook. Whoever deleted a Machine, its host stays up until its etcd member is gone.

use std::cmp::Reverse;

use quorate_api::cluster_api::{KubeadmConfig, Machine};
use quorate_api::condition::ControlPlaneCondition;
use quorate_api::etcd::{Claim, Member, Membership};
use quorate_api::health::KubeadmConfigMap;
use quorate_api::kubeadm::Form;
use quorate_api::names::annotation;

use super::{GO_ON, Plan, Stage, act, create, leftovers, members, remediation, scale, wait};
use crate::placement::failed_domains;
use crate::situation::Situation;
use crate::step::{Action, Kind, Step, Write};
use crate::wait::Wait;
use crate::{preflight, quorum, stuck};

pub(super) fn finish_deletions(situation: &Situation) -> Stage {
    let mut deleting: Vec<&Machine> = situation.machines().filter(|machine| machine.is_deleting()).collect();
    // A failed member goes first, since that only adds to the margin. Then the last to have joined: its release may
    // be on its way from before it had a member, so no other removal may count on its vote.
    deleting.sort_by_key(|machine| {
        let joined = machine.join_deadline().filter(|_| situation.is_young(machine));
        (situation.is_sound(machine), Reverse(joined), machine.metadata.deletion_timestamp)
    });
    let Some(first) = deleting.first() else { return GO_ON };
    if let Some(released) = deleting.iter().find(|machine| !machine.has_hook()) {
        return Stage::Break(after_release(situation, released));
    }

    let may_replace = deleting.iter().all(|machine| situation.is_sound(machine)) && scale::wants_another(situation);
    if may_replace && situation.replicas.len() < situation.spec().replicas() {
        // Several were deleted at once: make up for one before the next goes. A failed Machine goes first even so,
        // or a dead member that could be its own would pass from one replacement to the next, and bar them all.
        remediation::repair(situation)?;
        if let Plan::Step(step) = replace(situation) {
            return act(step);
        }
    }
    if let Some(step) = deleting.iter().find_map(|machine| serve(situation, machine).ok()) {
        return act(step);
    }
    // A failed Machine, a stray, or a Machine that will never join, can be what the deletion waits for.
    remediation::repair(situation)?;
    if let Stage::Break(Plan::Step(step)) = members::remove_strays(situation) {
        return act(step);
    }
    if let Some(Ok(step)) = scale::withdraw_dead_weight(situation) {
        return act(step);
    }
    match (serve(situation, first), preflight::check(situation, None)) {
        (Err(Wait::LastMachine { .. }), _) if may_replace => Stage::Break(replace(situation)),
        (Err(Wait::LastMachine { .. } | Wait::MemberJoining { .. }), Err(sick @ Wait::MachineNotHealthy { .. })) => {
            wait(sick)
        }
        (outcome, _) => outcome.map_or_else(wait, act),
    }
}

fn replace(situation: &Situation) -> Plan {
    let stages = || {
        members::remove_strays(situation)?;
        leftovers::clean_up(situation)
    };
    stages().break_value().unwrap_or_else(|| create::joining(situation).into())
}

/// The host is about to go. It has a member only if someone else took the hook off, or it joined at the last moment.
fn after_release(situation: &Situation, machine: &Machine) -> Plan {
    let membership = members::steady(situation).ok().flatten();
    let unremoved = membership.and_then(|membership| Some((membership, own_member(situation, membership, machine)?)));
    let removal = unremoved
        .and_then(|(membership, member)| Some((member.id, members::removal(situation, membership, member).ok()?)));
    let name = machine.name().to_owned();
    match removal {
        Some((member, writes)) => Plan::Step(Action::ReleaseMachine { machine: name, member: Some(member) }.by(writes)),
        None if stuck::hangs(situation, machine) => Plan::Wait(Wait::deletion_hangs(machine)),
        None => Plan::Wait(Wait::MachineLeaving { machine: name, stage: None }),
    }
}

fn serve(situation: &Situation, machine: &Machine) -> Result<Step, Wait> {
    let name = || machine.name().to_owned();
    // The drain and other hooks need this Machine's API server, which stops with its member.
    if !machine.is_at_hooks() {
        return Err(Wait::MachineLeaving { machine: name(), stage: machine.deletion_stage().map(str::to_owned) });
    }
    if let Some(hook) = machine.foreign_hooks().next() {
        return Err(Wait::ForeignHook { machine: name(), hook: hook.clone() });
    }
    let target = || Kind::Machine.target(&machine.metadata);
    let release = |member, writes: Vec<Write>, last| {
        Action::ReleaseMachine { machine: name(), member }.by(writes.into_iter().chain([last]))
    };
    let blame = Vec::from_iter(failed_domains::record(situation, machine));
    if never_started(situation, machine) {
        return Ok(release(None, blame, Write::ReleaseHookIfUnchanged(target())));
    }
    let Some(membership) = members::steady(situation)? else {
        members::may_spare(situation, machine)?;
        return Ok(release(None, blame, Write::ReleaseHook(target())));
    };
    let Some(member) = own_member(situation, membership, machine) else {
        let writes = [blame, without_member(situation, membership, machine)?].concat();
        return Ok(release(None, writes, Write::ReleaseHookIfUnchanged(target())));
    };
    let writes = with_member(situation, membership, machine, member)?;
    Ok(match member.machine() {
        Some(_) => release(Some(member.id), writes, Write::ReleaseHook(target())),
        // If that member was not its own after all, the Machine has yet to join: the next plan sees to that.
        None => Action::RemoveStrayMember { member: member.to_string() }.by(writes),
    })
}

/// The first Machine, whose `kubeadm init` came to nothing.
pub(super) fn never_started(situation: &Situation, machine: &Machine) -> bool {
    let health = situation.health;
    // Both of these outlast a restore. A config for joining, whoever's, was made for a cluster that was seen to run,
    // and an expiry was read from an API server that ran.
    let has_expiry = |config: &KubeadmConfig| config.metadata.has_annotation(annotation::CERTIFICATES_EXPIRY);
    let has_history = situation.objects.configs.iter().any(|config| config.spec.form() == Form::Join)
        || situation.objects.config_of(machine).is_some_and(has_expiry);
    // Silence means little if the status may have been lost since the host came up.
    let initialized =
        situation.objects.control_plane.status.conditions.get(ControlPlaneCondition::Initialized.as_str());
    let since = initialized.and_then(|condition| condition.last_transition_time);
    let watched_from_birth = since.is_some_and(|since| Some(since) <= machine.metadata.creation_timestamp);
    let got_no_host = !machine.may_have_booted() || !(machine.has_host() || situation.is_young(machine));
    let always_silent = !health.api_answered() && machine.node_name().is_none() && (watched_from_birth || got_no_host);
    let shows_no_cluster = health.kubeadm_config == KubeadmConfigMap::Absent || always_silent;
    !situation.is_initialized() && situation.replicas.len() == 1 && !has_history && shows_no_cluster
}

/// Its member; or one that would be a stray as soon as this Machine is gone; or a learner that only deleted Machines
/// could own, for which they and any deleted voter would otherwise wait for ever.
fn own_member<'a>(situation: &Situation, membership: &'a Membership, machine: &'a Machine) -> Option<&'a Member> {
    let is_unwanted = |member: &Member, owners: &[String]| {
        !member.is_voter() && situation.staying().all(|replica| owners.iter().all(|owner| owner != replica.name()))
    };
    let no_one_elses = |member: &&Member| matches!(&member.claim, Claim::Possibly(owners) if owners.len() == 1 || is_unwanted(member, owners));
    let shows_no_life = |member: &&Member| !member.is_voter() || !(member.working || member.node_ready);
    membership
        .of_machine(machine.name())
        .or_else(|| membership.possibly_of(machine.name()).filter(no_one_elses).find(shows_no_life))
}

fn with_member(
    situation: &Situation,
    membership: &Membership,
    machine: &Machine,
    member: &Member,
) -> Result<Vec<Write>, Wait> {
    members::may_spare(situation, machine)?;
    if member.working {
        members::no_learner(membership)?;
        // Deleted Machines too: a release that is on its way was judged with this vote in place.
        if let Some(joiner) = situation.machines().find(|other| situation.may_still_join(other)) {
            return Err(Wait::MemberJoining { member: format!("Machine {}", joiner.name()) });
        }
        // With two voters, the other removal would have been sent to this one.
        for outlook in after_late_removals(situation, membership).filter(|outlook| outlook.voters().count() > 1) {
            members::keeps_quorum(&outlook, member)?;
        }
    }
    members::removal(situation, membership, member)
}

/// Any Machine that has booted may have a member that we cannot tie to it, or add one before its host is off.
fn without_member(situation: &Situation, membership: &Membership, machine: &Machine) -> Result<Vec<Write>, Wait> {
    let name = || machine.name().to_owned();
    let possible: Vec<&Member> = membership.possibly_of(machine.name()).collect();
    if possible.iter().any(|member| member.is_voter()) {
        members::may_spare(situation, machine)?;
    }
    let ids: Vec<_> = possible.iter().map(|member| member.id).collect();
    let may_join = machine.may_have_booted() && situation.may_still_join(machine)
        || possible.iter().any(|member| !member.is_voter());
    let shrunk = after_late_removals(situation, membership).filter(|_| may_join || !ids.is_empty());
    let mut outlooks = [membership.clone()].into_iter().chain(shrunk);
    if let Err(tally) = outlooks.try_for_each(|outlook| quorum::allows_power_off(&outlook, &ids, may_join)) {
        return Err(match possible.first() {
            Some(member) => Wait::MemberOwnerUnclear { machine: name(), member: member.to_string() },
            None if may_join => Wait::JoinMayBeRunning { machine: name(), until: machine.join_deadline() },
            None => Wait::QuorumAtRisk { change: format!("Releasing Machine {}", name()), tally },
        });
    }
    Ok(vec![members::confirmation(situation, membership, None)])
}

/// What etcd would be if a deposed leader's removal of a deleted Machine's member were still to land.
fn after_late_removals(situation: &Situation, membership: &Membership) -> impl Iterator<Item = Membership> {
    let leaving = situation.machines().filter(|machine| machine.is_deleting());
    leaving.filter_map(|machine| quorum::after_removal(membership, situation.member_of(machine)?.id))
}
