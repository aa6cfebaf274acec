//! When to look again if no event comes. Events drive a rollout; these timers cover what sends none.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use quorate_reconciler::{Plan, Wait};

use super::execute::StepError;
use crate::management::Key;

pub(super) const IDLE: Duration = Duration::from_secs(30);
const WAITING: Duration = Duration::from_secs(10);
const QUICKEST_POLL: Duration = Duration::from_millis(100);
/// Twice as long as etcd refuses a removal after a join.
const ETCD_PATIENCE: Duration = Duration::from_secs(10);
/// More steps in a row than any real need: someone is undoing our writes.
const BURST: u32 = 20;

#[derive(Default)]
pub(super) struct Pace {
    failures: u32,
    refused_since: Option<Instant>,
    steps: u32,
    waiting: Option<(Wait, Instant)>,
}

impl Pace {
    pub(super) fn after_step(&mut self) -> Duration {
        *self = Pace { steps: self.steps.saturating_add(1), ..Pace::default() };
        (Duration::from_secs(1) * self.steps.saturating_sub(BURST)).min(IDLE)
    }

    /// The pause before a step is tried again, and whether its failure is so ordinary that nobody need hear of it.
    pub(super) fn after(&mut self, error: &StepError) -> (Duration, bool) {
        if error.is_too_soon() && self.refused_since.get_or_insert_with(Instant::now).elapsed() < ETCD_PATIENCE {
            return (QUICKEST_POLL * 2, true);
        }
        (self.after_failure(), error.is_race() && self.failures <= 3)
    }

    pub(super) fn after_failure(&mut self) -> Duration {
        self.failures = self.failures.saturating_add(1);
        (Duration::from_millis(5) * 2_u32.pow(self.failures.min(13))).min(IDLE)
    }

    pub(super) fn while_waiting(&mut self, plan: &Plan, deadline: Option<Timestamp>, key: &Key) -> Duration {
        let waiting = match (plan, self.waiting.take()) {
            (Plan::Wait(wait), Some((same, since)))
                if wait.reason() == same.reason() && wait.needs_polling() == same.needs_polling() =>
            {
                Some((same, since))
            }
            (Plan::Wait(wait), _) => Some((wait.clone(), Instant::now())),
            _ => None,
        };
        let timer = match &waiting {
            // The delay stays a small share of the time waited so far.
            Some((wait, since)) if wait.needs_polling() => (since.elapsed() / 8).clamp(QUICKEST_POLL, WAITING),
            Some(_) => WAITING,
            None => IDLE + spread(key),
        };
        *self = Pace { waiting, ..Pace::default() };
        let until_deadline =
            deadline.map(|deadline| Duration::try_from(Timestamp::now().duration_until(deadline)).unwrap_or_default());
        until_deadline.map_or(timer, |left| timer.min(left))
    }
}

/// Keeps a fleet's idle probes from falling due together.
fn spread(key: &Key) -> Duration {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    Duration::from_millis(hasher.finish() % 10_000)
}
