//! Estimates the round-trip time to an API server.

use std::time::Duration;

use parking_lot::Mutex;

/// The times that the last three requests took until their headers arrived.
#[derive(Default)]
pub(crate) struct Latency(Mutex<[Option<Duration>; 3]>);

impl Latency {
    pub(crate) fn note(&self, took: Duration) {
        let mut samples = self.0.lock();
        let [newest, earlier, _] = *samples;
        *samples = [Some(took), newest, earlier];
    }

    /// A handshake or a busy server only ever adds to the round trip, so the quickest answer is the best estimate.
    /// It is zero until there has been one.
    pub(crate) fn round_trip(&self) -> Duration {
        self.0.lock().iter().flatten().min().copied().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_answer_is_noise_and_three_are_a_slower_link() {
        let latency = Latency::default();
        let estimates = [3000, 10, 900, 1000, 1100, 20].map(|milliseconds| {
            latency.note(Duration::from_millis(milliseconds));
            latency.round_trip().as_millis()
        });
        assert_eq!(estimates, [3000, 10, 10, 10, 900, 20]);
    }
}
