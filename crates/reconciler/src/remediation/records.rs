//! `status.remediations`: one record for each unhealthy Machine that was deleted, with the name of its replacement.
//!
//! The records say which new Machine is a replacement, and how many replacements in a row have failed. Neither can be
//! derived from the Machines, since the deleted ones are gone.

use jiff::{SignedDuration, Timestamp};
use quorate_api::control_plane::{LastRemediation, RemediationRecord};

use crate::situation::Situation;
use crate::step::{Action, Kind, Step, Write};
use crate::wait::Wait;

const DEFAULT_MIN_HEALTHY_PERIOD_SECONDS: i32 = 3600;

fn stored<'a>(situation: &Situation<'a>) -> &'a [RemediationRecord] {
    &situation.objects.control_plane.status.remediations
}

fn store(situation: &Situation, records: Vec<RemediationRecord>) -> Write {
    Write::RecordRemediations(Kind::ControlPlane.target(&situation.objects.control_plane.metadata), records)
}

/// Adds the record of a deletion. A second try at the same deletion replaces the record of the first. Records whose
/// replacement has gone have no more use, and are dropped.
pub(super) fn record_removal(situation: &Situation, machine: &str, time: Timestamp, retry_count: i32) -> Write {
    let is_still_needed = |record: &&RemediationRecord| {
        record.removal.machine != machine
            && record.replacement.as_ref().is_none_or(|name| situation.replica(name).is_some())
    };
    let mut records: Vec<_> = stored(situation).iter().filter(is_still_needed).cloned().collect();
    let removal = LastRemediation { machine: machine.to_owned(), time, retry_count };
    records.push(RemediationRecord { removal, replacement: None });
    store(situation, records)
}

fn after_removal(record: &RemediationRecord, seconds: i32) -> Timestamp {
    record.removal.time.checked_add(SignedDuration::from_secs(seconds.into())).unwrap_or(Timestamp::MAX)
}

/// The earliest time at which the record's replacement may be remediated in turn.
fn retry_allowed_from(situation: &Situation, record: &RemediationRecord) -> Timestamp {
    after_removal(record, situation.spec().remediation.retry_period_seconds.unwrap_or(0))
}

/// Until then, a failure of the record's replacement counts as a retry. After that it is a new failure.
fn counts_as_retry_until(situation: &Situation, record: &RemediationRecord) -> Timestamp {
    let seconds = situation.spec().remediation.min_healthy_period_seconds;
    after_removal(record, seconds.unwrap_or(DEFAULT_MIN_HEALTHY_PERIOD_SECONDS))
}

fn is_recent(situation: &Situation, record: &RemediationRecord) -> bool {
    situation.now < counts_as_retry_until(situation, record)
}

/// The times at which a limit of `spec.remediation` runs out.
pub(crate) fn deadlines(situation: &Situation) -> impl Iterator<Item = Timestamp> {
    let of_record = |record| [retry_allowed_from(situation, record), counts_as_retry_until(situation, record)];
    stored(situation).iter().flat_map(of_record)
}

/// How many replacements in a row will have failed once `machine` is deleted, if `spec.remediation` allows that now.
pub(super) fn retry_count(situation: &Situation, machine: &str) -> Result<i32, Wait> {
    let earlier = stored(situation).iter().find(|record| record.replacement.as_deref() == Some(machine));
    let Some(earlier) = earlier.filter(|record| is_recent(situation, record)) else { return Ok(0) };
    let (machine, retries) = (machine.to_owned(), earlier.removal.retry_count);
    let (allowed_from, until) = (retry_allowed_from(situation, earlier), counts_as_retry_until(situation, earlier));
    if situation.spec().remediation.max_retry.is_some_and(|most| retries >= most) {
        return Err(Wait::RemediationRetriesSpent { machine, retries, until });
    }
    if situation.now < allowed_from {
        return Err(Wait::RemediationRetryLater { machine, until: allowed_from.min(until) });
    }
    Ok(retries.saturating_add(1))
}

/// Whether the record's Machine has gone, and no replacement has been made. Its age does not matter: a drain can take hours,
/// and `minHealthyPeriodSeconds` can be 0.
fn lacks_replacement(situation: &Situation, record: &RemediationRecord) -> bool {
    record.replacement.is_none() && situation.replica(&record.removal.machine).is_none()
}

/// The position of the record for which a new Machine of this name would be the replacement.
fn position_for(situation: &Situation, name: &str) -> Option<usize> {
    // A record has the name already if an earlier try at this create was cut short.
    let named = stored(situation).iter().position(|record| record.replacement.as_deref() == Some(name));
    // Otherwise a recent record comes first, since only its replacement counts towards `maxRetry`.
    let open = stored(situation).iter().enumerate().filter(|(_, record)| lacks_replacement(situation, record));
    named.or_else(|| open.min_by_key(|(_, record)| !is_recent(situation, record)).map(|(position, _)| position))
}

/// Whether a new Machine of this name would be the replacement that some record waits for.
pub(super) fn is_owed(situation: &Situation, name: &str) -> bool {
    position_for(situation, name).is_some()
}

/// The unhealthy Machine that a new Machine of this name would replace.
pub(crate) fn replaced_by<'a>(situation: &Situation<'a>, name: &str) -> Option<&'a str> {
    Some(&stored(situation).get(position_for(situation, name)?)?.removal.machine)
}

/// The write that names a Machine that is about to be created as a replacement. `None` if it is none, or is named already.
pub(crate) fn name_replacement(situation: &Situation, name: &str) -> Option<Write> {
    let mut records = stored(situation).to_vec();
    let record = records.get_mut(position_for(situation, name)?)?;
    if record.replacement.is_some() {
        return None;
    }
    record.replacement = Some(name.to_owned());
    Some(store(situation, records))
}

/// A deleted Machine needs no replacement if it was surplus, or if `replicas` has been lowered since. Its record must then
/// go, or a later scale-up would be taken for that replacement, and would skip the health checks.
pub(crate) fn forget_unneeded_replacements(situation: &Situation) -> Option<Step> {
    let is_complete = situation.replicas.len() >= situation.spec().replicas()
        && situation.replicas.iter().all(|replica| !replica.is_deleting() && !replica.is_marked());
    let is_needed = |record: &&RemediationRecord| !lacks_replacement(situation, record) || is_recent(situation, record);
    let kept: Vec<_> = stored(situation).iter().filter(is_needed).cloned().collect();
    (is_complete && kept.len() < stored(situation).len()).then(|| Action::Bookkeeping.by([store(situation, kept)]))
}
