//! Decides what a QuorateRestore needs next. Like the control plane's `decide`, it is pure, and reads its progress from the objects.
//!
//! There is no agent on the hosts, so a new Machine, the seed, restores etcd while it boots. In order:
//!
//! 1. The control plane is paused, and the source is verified. Until here nothing has been deleted.
//! 2. The old Machines are deleted, but for survivors that are too few for quorum.
//! 3. Once their hosts are off, the old cluster can never serve again, and the seed is created.
//! 4. Once the seed serves, the survivors and the old Nodes are deleted, and the pause is lifted.
//! 5. The control plane scales up by itself, and the members' data is compared.

mod checks;
mod input;
mod old_hosts;
mod seed;
mod stages;
mod write;

use quorate_api::condition::{Conditions, Readiness, Verdict};
use quorate_api::names;
use quorate_api::restore::{Milestone, QuorateRestoreStatus, Restore, Stage};

pub use self::checks::{Refusal, Stop, Verified, admit, verify};
pub use self::input::{Build, Findings, Hashes, Input, Need, Staged, Worker};
pub use self::seed::{ScriptSettings, SeedSecret, referenced_secrets, seed_name};
use self::stages::Planner;
pub use self::write::Write;

/// The status is to be stored first, and the writes made in order only if that has succeeded. It records what they rely on.
#[derive(Debug)]
pub struct Decision {
    pub status: QuorateRestoreStatus,
    pub writes: Vec<Write>,
}

/// Decides the next step, or says what else must be found out first. Assumes that `input.objects` were read live.
pub fn decide(input: &Input) -> Result<Decision, Need> {
    let restore = input.restore;
    if restore.metadata.is_deleting() || restore.status.has_ended() {
        let mut decision = clean_up(restore);
        // A restore that has deleted something leaves a control plane that must not act on what is left.
        if !decision.writes.is_empty() && !input.has_begun() {
            let released = input.machines().filter(|it| input.has_released(it));
            let reclaims = released.map(|machine| Write::Reclaim(machine.metadata.clone()));
            decision.writes.splice(..0, reclaims.chain(input.has_own_pause().then_some(Write::Unpause)));
        }
        // The stage is stored before its pause is written, so a crash can come between the two.
        if !decision.writes.is_empty()
            && restore.status.stage() == Some(Stage::MembersDiffer)
            && input.pause().is_none()
        {
            decision.writes.insert(0, Write::Pause);
        }
        return Ok(decision);
    }
    let mut planner = Planner { input, status: restore.status.clone() };
    let (stage, message, writes) = planner.next()?;
    Ok(Decision { status: at_stage(restore, planner.status, stage, message, input.now), writes })
}

/// The decision for a restore whose Cluster or control plane does not exist, or cannot be read. `cause` says which.
pub fn without_objects(restore: &Restore, cause: &str, now: jiff::Timestamp) -> Decision {
    if restore.metadata.is_deleting() || restore.status.has_ended() {
        return clean_up(restore);
    }
    Decision { status: after_failure(restore, cause, now), writes: Vec::new() }
}

/// The stored status, with why the last reconcile failed as its message.
pub fn after_failure(restore: &Restore, cause: &str, now: jiff::Timestamp) -> QuorateRestoreStatus {
    let stage = restore.status.stage().unwrap_or(Stage::Preparing);
    at_stage(restore, restore.status.clone(), stage, format!("Trying again, since {cause}"), now)
}

/// Of a cluster's restores that have not ended, oldest first: the one to work on, and whether a newer one takes its place.
///
/// One restore runs at a time. A newer one waits, unless the older is stuck: that is how a restore is tried again.
pub fn next_in_line<'a>(unfinished: &[&'a Restore]) -> Option<(&'a Restore, bool)> {
    let oldest = *unfinished.first()?;
    Some((oldest, unfinished.len() > 1 && oldest.status.stage().is_some_and(Stage::is_failure)))
}

fn clean_up(restore: &Restore) -> Decision {
    let is_due = restore.metadata.has_finalizer(names::FINALIZER);
    let writes = if is_due { vec![Write::RemoveStagedData, Write::SetFinalizer(false)] } else { Vec::new() };
    Decision { status: restore.status.clone(), writes }
}

fn at_stage(
    restore: &Restore,
    mut status: QuorateRestoreStatus,
    stage: Stage,
    message: String,
    now: jiff::Timestamp,
) -> QuorateRestoreStatus {
    let readiness = match stage {
        Stage::Complete => Readiness::Current,
        _ if stage.is_failure() => Readiness::Failed,
        _ => Readiness::InProgress,
    };
    let complete = Verdict { status: (stage == Stage::Complete).into(), reason: stage.as_str(), message };
    let summaries = readiness.verdicts(&complete).map(|(kind, verdict)| (kind.as_str(), verdict));
    let generation = restore.metadata.generation;
    let verdicts = [(QuorateRestoreStatus::COMPLETE, complete)].into_iter().chain(summaries);
    let current = verdicts.map(|(kind, verdict)| status.conditions.record(kind, &verdict, generation, now));
    let milestones = Milestone::ALL.iter().filter_map(|milestone| status.conditions.get(milestone.as_str()).cloned());
    status.conditions = Conditions(current.chain(milestones).collect());
    status.observed_generation = Some(generation);
    status
}
