//! Spreads the first looks of a new process.
//!
//! Each takes seven TLS handshakes. All at once they would starve one another, run into their deadlines, and so call
//! healthy clusters unknown.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// About three times what a first look costs this process.
const SPACING: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Ramp {
    latest: Mutex<Option<Instant>>,
}

impl Ramp {
    /// The earliest moment that no other has been given.
    pub(crate) fn slot(&self) -> Instant {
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
        let ramp = Ramp::default();
        let waits = || [(); 3].map(|()| ramp.slot() - Instant::now());
        assert_eq!(waits(), [Duration::ZERO, SPACING, SPACING * 2]);
        tokio::time::advance(SPACING * 100).await;
        assert_eq!(waits(), [Duration::ZERO, SPACING, SPACING * 2]);
    }
}
