//! Replaces the Machines that a MachineHealthCheck, or a person, has marked as unhealthy.
//!
//! Failed members all go before any replacement is made, since etcd refuses a join while a voter is down. A marked
//! Machine whose member works goes only from a full control plane.

use jiff::{SignedDuration, Timestamp};
use quorate_api::cluster_api::Machine;
use quorate_api::condition::{HEALTH_CHECK_SUCCEEDED, MachineCondition, OWNER_REMEDIATED, Reason, Status, Verdict};
use quorate_api::control_plane::{LastRemediation, RemediationRecord};
use quorate_api::names::annotation;

use super::{Stage, act, create, hook, members};
use crate::preflight;
use crate::situation::{Replica, Situation};
use crate::step::{Action, Kind, Step, Write};
use crate::wait::Wait;
use crate::write::Positions;

fn is_annotated(machine: &Machine) -> bool {
    let (own, key) = (&machine.metadata, annotation::REMEDIATE_MACHINE);
    // One that came from the machine template would ask for replacements without end.
    own.has_annotation(key) && !own.ours.annotations.contains(key)
}

pub(crate) fn is_marked(machine: &Machine) -> bool {
    let conditions = &machine.status.conditions;
    // A health check reads the annotation itself, and may have another remedy or a reason to hold back.
    if conditions.get(HEALTH_CHECK_SUCCEEDED).is_some() {
        return [HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED].iter().all(|kind| conditions.status(kind) == Status::False);
    }
    let is_exempt =
        [annotation::PAUSED, annotation::SKIP_REMEDIATION].iter().any(|key| machine.metadata.has_annotation(key));
    is_annotated(machine) && !is_exempt
}

/// Whether it has yet to join, however long that takes, and nobody has given up on it.
pub(crate) fn is_expected(situation: &Situation, machine: &Machine) -> bool {
    !situation.has_joined(machine) && !is_marked(machine)
}

/// Removes the first marked Machine that may go. If none may, it passes on why the first may not.
pub(super) fn repair(situation: &Situation) -> Stage<Option<Wait>> {
    let mut marked: Vec<&Machine> =
        situation.machines().filter(|machine| !machine.is_deleting() && is_marked(machine)).collect();
    // The sort is stable, so the oldest of equals is first.
    marked.sort_by_cached_key(|machine| {
        let health = MachineCondition::health(situation.spec().has_stacked_etcd());
        let health: Vec<bool> = health.map(|condition| situation.health.holds(machine.name(), condition)).collect();
        (!is_annotated(machine), machine.node_name().is_some(), health)
    });
    let mut blocked = None;
    for machine in marked.into_iter().filter(|machine| !awaits_full_strength(situation, machine)) {
        match removal(situation, machine) {
            Ok(step) => return act(step),
            Err(wait) => blocked = blocked.or(Some(wait)),
        }
    }
    Stage::Continue(blocked)
}

fn awaits_full_strength(situation: &Situation, machine: &Machine) -> bool {
    let (sound, replicas) =
        (situation.machines().filter(|it| situation.is_sound(it)).count(), situation.spec().replicas());
    // It may be the failed replacement that a deletion waits for.
    let is_useless_surplus = sound > replicas && !situation.health.serving.contains(machine.name());
    let is_in_flux = situation.machines().any(|other| other.is_deleting() || is_expected(situation, other));
    situation.is_sound(machine) && !is_useless_surplus && (sound < replicas || is_in_flux)
}

fn removal(situation: &Situation, machine: &Machine) -> Result<Step, Wait> {
    let name = machine.name().to_owned();
    let retry_count = retry_count(situation, machine)?;
    may_go(situation, machine)
        .map_err(|cause| Wait::RemediationBlocked { machine: name.clone(), cause: Box::new(cause) })?;

    let time = Timestamp::from_second(situation.now.as_second()).unwrap_or(situation.now);
    let still_counts = |record: &&RemediationRecord| {
        record.removal.machine != name && record.replacement.as_ref().is_none_or(|made| exists(situation, made))
    };
    let mut records: Vec<_> = records(situation).iter().filter(still_counts).cloned().collect();
    records.push(RemediationRecord {
        removal: LastRemediation { machine: name.clone(), time, retry_count },
        replacement: None,
    });
    // Recorded first, so that no crash loses a retry. A second try replaces the record of the first.
    let writes = [store(situation, records), Write::Delete(Kind::Machine.target(&machine.metadata))];
    Ok(Action::RemediateMachine { machine: name, retry_count }.by(writes))
}

fn may_go(situation: &Situation, machine: &Machine) -> Result<(), Wait> {
    let spec = create::means(situation)?;
    if hook::never_started(situation, machine) {
        return Ok(());
    }
    members::steady(situation)?;
    members::may_spare(situation, machine)?;
    no_voter_bars_joins(situation, machine)?;
    if situation.is_sound(machine) {
        // Nothing that works is given up unless its replacement can be made.
        create::sync_kubeadm_config(situation, spec)?;
    }
    // Without a controller manager, no Machine could ever join again.
    let runs_all =
        |it: &Machine| MachineCondition::KUBERNETES_PODS.iter().all(|pod| situation.health.holds(it.name(), *pod));
    let is_last =
        runs_all(machine) && !situation.machines().any(|other| other.name() != machine.name() && runs_all(other));
    if is_last { Err(Wait::LastMachine { machine: machine.name().to_owned() }) } else { Ok(()) }
}

/// etcd refuses a join while a voter is down. To replace a Machine that was kept out by that would never end,
/// unless a person has to ask each time.
fn no_voter_bars_joins(situation: &Situation, machine: &Machine) -> Result<(), Wait> {
    let stays_down = |replica: &&Replica| {
        !is_marked(replica.machine)
            && situation.member_of(replica.machine).is_some_and(|member| member.is_voter() && !member.working)
    };
    let down =
        situation.staying().find(stays_down).filter(|_| !situation.has_joined(machine) && !is_annotated(machine));
    match down.and_then(|replica| Some((replica, preflight::blocker(situation, replica)?))) {
        Some((replica, (condition, verdict))) => {
            Err(Wait::MachineNotHealthy { machine: replica.name().to_owned(), condition, verdict })
        }
        None => Ok(()),
    }
}

fn records<'a>(situation: &Situation<'a>) -> &'a [RemediationRecord] {
    &situation.objects.control_plane.status.remediations
}

fn store(situation: &Situation, records: Vec<RemediationRecord>) -> Write {
    Write::RecordRemediations(Kind::ControlPlane.target(&situation.objects.control_plane.metadata), records)
}

fn exists(situation: &Situation, name: &str) -> bool {
    situation.machines().any(|machine| machine.name() == name)
}

/// When its replacement may be removed in turn, and when that stops counting as a retry.
fn periods(situation: &Situation, record: &RemediationRecord) -> [Timestamp; 2] {
    let limits = &situation.spec().remediation;
    [limits.retry_period_seconds.unwrap_or(0), limits.min_healthy_period_seconds.unwrap_or(3600)].map(|seconds| {
        record.removal.time.checked_add(SignedDuration::from_secs(seconds.into())).unwrap_or(Timestamp::MAX)
    })
}

fn is_recent(situation: &Situation, record: &RemediationRecord) -> bool {
    let [_, forgiven] = periods(situation, record);
    situation.now < forgiven
}

pub(crate) fn deadlines(situation: &Situation) -> impl Iterator<Item = Timestamp> {
    records(situation).iter().flat_map(|record| periods(situation, record))
}

fn retry_count(situation: &Situation, machine: &Machine) -> Result<i32, Wait> {
    let made_it = |record: &&RemediationRecord| record.replacement.as_deref() == Some(machine.name());
    let Some(earlier) = records(situation).iter().find(made_it).filter(|record| is_recent(situation, record)) else {
        return Ok(0);
    };
    let (machine, retries, [retry_at, until]) =
        (machine.name().to_owned(), earlier.removal.retry_count, periods(situation, earlier));
    if situation.spec().remediation.max_retry.is_some_and(|most| retries >= most) {
        return Err(Wait::RemediationRetriesSpent { machine, retries, until });
    }
    if situation.now < retry_at {
        return Err(Wait::RemediationRetryLater { machine, until: retry_at.min(until) });
    }
    Ok(retries.saturating_add(1))
}

/// The record that a Machine of this name would answer. It bears the name already if that create was cut short.
fn unanswered(situation: &Situation, name: &str) -> Option<usize> {
    let named = records(situation).iter().position(|record| record.replacement.as_deref() == Some(name));
    // A recent removal comes first, since only its replacement counts towards `maxRetry`.
    let owed = records(situation).iter().enumerate().filter(|(_, record)| is_owed_replacement(situation, record));
    named.or_else(|| owed.min_by_key(|(_, record)| !is_recent(situation, record)).map(|(position, _)| position))
}

/// However long ago the removal was: a drain can take hours, and `minHealthyPeriodSeconds` can be 0.
fn is_owed_replacement(situation: &Situation, record: &RemediationRecord) -> bool {
    record.replacement.is_none() && !exists(situation, &record.removal.machine)
}

/// A removal needs no replacement if the Machine was surplus, or `replicas` has been lowered since. Its record must
/// then go, or a later scale-up would pass for that replacement, and skip the preflight.
pub(super) fn forget_unneeded_replacements(situation: &Situation) -> Option<Step> {
    let is_whole = situation.replicas.len() >= situation.spec().replicas()
        && situation.machines().all(|machine| !machine.is_deleting() && !is_marked(machine));
    let is_needed =
        |record: &&RemediationRecord| !is_owed_replacement(situation, record) || is_recent(situation, record);
    let kept: Vec<_> = records(situation).iter().filter(is_needed).cloned().collect();
    (is_whole && kept.len() < records(situation).len()).then(|| Action::Bookkeeping.by([store(situation, kept)]))
}

/// Whether a Machine of this name would make up for an unhealthy one, and so needs only the quorum test.
pub(super) fn is_repair(situation: &Situation, name: &str) -> bool {
    let any_marked = situation.machines().any(is_marked);
    situation.replicas.len() < situation.spec().replicas() && (any_marked || unanswered(situation, name).is_some())
}

/// Ties a Machine that is about to be created to the removal that it makes up for.
pub(super) fn link(situation: &Situation, name: &str) -> Option<Write> {
    let mut records = records(situation).to_vec();
    let was_linked = records.get_mut(unanswered(situation, name)?)?.replacement.replace(name.to_owned()).is_some();
    (!was_linked).then(|| store(situation, records))
}

/// Takes `OwnerRemediated` off Machines that have recovered, so that a later failure is marked afresh. A health check
/// sets it in both forms, and the v1beta1 one would keep the Machine's v1beta1 `Ready` false.
pub(super) fn clear_marks(situation: &Situation) -> Option<Step> {
    let clear = |machine: &Machine| {
        let conditions = &machine.status.conditions;
        let positions = Positions {
            v1beta2: conditions.0.iter().position(|it| it.kind == OWNER_REMEDIATED && it.status == Status::False),
            v1beta1: machine.status.stale_v1beta1_mark,
        };
        let has_recovered = !machine.is_deleting() && !is_marked(machine);
        (has_recovered && positions != Positions::default())
            .then(|| Write::RemoveCondition(Kind::Machine.target(&machine.metadata), positions))
    };
    Some(Action::Bookkeeping.by(situation.machines().filter_map(clear))).filter(|step| !step.writes.is_empty())
}

/// `OwnerRemediated`, for a Machine that is marked.
pub(crate) fn verdict(situation: &Situation, machine: &Machine) -> Option<Verdict> {
    if !is_marked(machine) {
        return None;
    }
    if machine.is_deleting() {
        return Some(Verdict::no(Reason::MachineDeleting, "the Machine is being deleted"));
    }
    let obstacle = removal(situation, machine).err().filter(|_| !awaits_full_strength(situation, machine));
    let Some(wait) = obstacle else {
        return Some(Verdict::no(Reason::RemediationDeferred, "other Machines come or go first"));
    };
    let is_lasting = match &wait {
        Wait::RemediationBlocked { cause, .. } => {
            matches!(**cause, Wait::QuorumAtRisk { .. } | Wait::LastMachine { .. })
        }
        other => matches!(other, Wait::RemediationRetriesSpent { .. }),
    };
    Some(Verdict::no(
        if is_lasting { Reason::CannotBeRemediated } else { Reason::RemediationDeferred },
        wait.to_string(),
    ))
}
