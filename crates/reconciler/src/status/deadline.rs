//! `spec.rollout.progressDeadlineSeconds`, which holds nothing and only reports.
//!
//! Progress is an outdated Machine that goes, or one more that is up to date and healthy. A replacement that fails and
//! is made again, or that flaps, is no progress.

use jiff::{SignedDuration, Timestamp};
use quorate_api::condition::{Reason, Status, Verdict};
use quorate_api::control_plane::RolloutProgress;

use super::Context;
use crate::gates;
use crate::wait::Wait;

enum Clock {
    /// There is no rollout.
    Idle,
    /// The operator's own policy holds the rollout, so the time does not count.
    Stopped,
    Running(RolloutProgress),
}

/// The clock, and the seconds that it may run. `None` if the spec sets no deadline.
fn clock(context: &Context) -> Option<(Clock, i32)> {
    let situation = context.situation;
    let seconds = situation.spec().rollout.progress_deadline_seconds?;
    let number = |count: usize| i32::try_from(count).unwrap_or(i32::MAX);
    let outdated = number(situation.replicas.iter().filter(|replica| replica.is_outdated()).count());
    let stored = situation.objects.control_plane.status.progress;
    // With `maxSurge: 0`, the last new Machine comes after the last outdated one has gone. Only the stored progress then
    // tells the end of a rollout from a plain scale-up.
    if !gates::is_rolling(situation) || (outdated == 0 && stored.is_none()) {
        return Some((Clock::Idle, seconds));
    }
    if let Some(Wait::RolloutPaused | Wait::OutsideWindow { .. } | Wait::WaitingForBudget { .. }) =
        context.machines_wait
    {
        return Some((Clock::Stopped, seconds));
    }
    let replaced = number(situation.staying().filter(|it| !it.is_outdated() && it.failed_check.is_none()).count());
    let unchanged = stored.filter(|stored| stored.outdated == outdated && stored.replaced >= replaced);
    let time = Timestamp::from_second(situation.now.as_second()).ok()?;
    Some((Clock::Running(unchanged.unwrap_or(RolloutProgress { outdated, replaced, time })), seconds))
}

/// `status.progress`, which is set while the clock runs.
pub(super) fn progress(context: &Context) -> Option<RolloutProgress> {
    if let (Clock::Running(progress), _) = clock(context)? { Some(progress) } else { None }
}

/// When the deadline is missed, unless there is progress before.
pub(crate) fn due(context: &Context) -> Option<Timestamp> {
    let (Clock::Running(progress), seconds) = clock(context)? else { return None };
    // The time of the last progress is rounded down, so a second is added.
    progress.time.checked_add(SignedDuration::from_secs(i64::from(seconds) + 1)).ok()
}

/// The condition `Progressing`, or `None` to take it away.
pub(super) fn verdict(context: &Context) -> Option<Verdict> {
    Some(match clock(context)? {
        (Clock::Idle, _) => Verdict::yes(Reason::NotRollingOut),
        (Clock::Stopped, _) => {
            Verdict::unknown(Reason::RolloutHeld, "a rollout gate holds the rollout, and stops the clock")
        }
        (Clock::Running(progress), seconds) if due(context).is_some_and(|due| due <= context.situation.now) => {
            let cause = context.machines_wait.map(|wait| format!(". {wait}")).unwrap_or_default();
            let message = format!("No progress in {seconds} s, since {}{cause}", progress.time);
            Verdict::no(Reason::ProgressDeadlineExceeded, message)
        }
        (Clock::Running(_), _) => Verdict::new(Status::True, Reason::Progressing, ""),
    })
}
