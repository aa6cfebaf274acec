//! `spec.rollout.progressDeadlineSeconds`, which holds nothing and only reports.
//!
//! Progress is an outdated Machine that goes, or one more that is up to date and healthy. A replacement that fails and
//! is made again, or that flaps, is none.

use jiff::{SignedDuration, Timestamp};
use quorate_api::condition::{Reason, Status, Verdict};
use quorate_api::control_plane::RolloutProgress;

use crate::preflight;
use crate::situation::{Replica, Situation};
use crate::wait::Wait;

enum Clock {
    Idle,
    Held,
    Running(RolloutProgress),
}

fn clock(situation: &Situation) -> Option<(Clock, i32)> {
    let seconds = situation.spec().rollout.progress_deadline_seconds?;
    let count = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
    let outdated = count(situation.replicas.iter().filter(|replica| replica.is_outdated()).count());
    let stored = situation.objects.control_plane.status.progress;
    // Without a surge, the last new Machine comes after the last outdated one has gone.
    if !situation.is_rolling() || (outdated == 0 && stored.is_none()) {
        return Some((Clock::Idle, seconds));
    }
    let wait = situation.underlying_wait();
    if matches!(wait, Some(Wait::RolloutPaused | Wait::OutsideWindow { .. } | Wait::WaitingForBudget { .. })) {
        return Some((Clock::Held, seconds));
    }
    let is_replaced = |replica: &&Replica| !replica.is_outdated() && preflight::blocker(situation, replica).is_none();
    let replaced = count(situation.staying().filter(is_replaced).count());
    let unchanged = stored.filter(|stored| stored.outdated == outdated && stored.replaced >= replaced);
    let time = Timestamp::from_second(situation.now.as_second()).ok()?;
    Some((Clock::Running(unchanged.unwrap_or(RolloutProgress { outdated, replaced, time })), seconds))
}

/// For the status.
pub(crate) fn progress(situation: &Situation) -> Option<RolloutProgress> {
    if let (Clock::Running(progress), _) = clock(situation)? { Some(progress) } else { None }
}

pub(super) fn due(situation: &Situation) -> Option<Timestamp> {
    let seconds = situation.spec().rollout.progress_deadline_seconds?;
    // The time of the last progress is rounded down.
    progress(situation)?.time.checked_add(SignedDuration::from_secs(i64::from(seconds) + 1)).ok()
}

/// The condition `Progressing`.
pub(super) fn verdict(situation: &Situation) -> Option<Verdict> {
    Some(match clock(situation)? {
        (Clock::Idle, _) => Verdict::yes(Reason::NotRollingOut),
        (Clock::Held, _) => Verdict::unknown(Reason::RolloutHeld, "a brake holds the rollout, and stops the clock"),
        (Clock::Running(progress), seconds) if due(situation).is_some_and(|due| due <= situation.now) => {
            let cause = situation.underlying_wait().map(|wait| format!(". {wait}")).unwrap_or_default();
            let message = format!("No progress in {seconds} s, since {}{cause}", progress.time);
            Verdict::no(Reason::ProgressDeadlineExceeded, message)
        }
        (Clock::Running(_), _) => Verdict::new(Status::True, Reason::Progressing, ""),
    })
}
