//! Gives out the start times of the start-up stagger. The reconciler's `optimisations/startup_stagger.rs` says who gets one.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// About three times what a first observation costs this process.
const SPACING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Stagger {
    latest: Mutex<Option<Instant>>,
}

impl Stagger {
    /// The earliest moment that no other has been given.
    pub(crate) fn next_start(&self) -> Instant {
        let (mut latest, now) = (self.latest.lock(), Instant::now());
        let slot = latest.map_or(now, |latest| now.max(latest + SPACING));
        *latest.insert(slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slots_are_spaced_and_none_is_saved_up() {
        let stagger = Stagger::default();
        let waits = || [(); 3].map(|()| stagger.next_start() - Instant::now());
        assert_eq!(waits(), [Duration::ZERO, SPACING, SPACING * 2]);
        tokio::time::advance(SPACING * 100).await;
        assert_eq!(waits(), [Duration::ZERO, SPACING, SPACING * 2]);
    }
}
