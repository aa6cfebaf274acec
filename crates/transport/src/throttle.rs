//! Backs off when API Priority and Fairness answers 429.

use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::{CallError, Reply};

/// How long after a 429 requests are still sent one at a time.
const THROTTLED_FOR: Duration = Duration::from_mins(1);
/// A request that hangs, as at one cluster's dead webhook, holds up the others for no longer than this.
const LONGEST_HOLD: Duration = Duration::from_millis(250);

/// Repeats `attempt` for as long as the server answers 429, waiting each time for as long as it asks. Returns that
/// refusal if the wait would end more than `within` after the start. For requests that change nothing.
pub async fn until_admitted<F>(within: Duration, attempt: impl Fn() -> F) -> Result<Reply, CallError>
where
    F: Future<Output = Result<Reply, CallError>>,
{
    let start = Instant::now();
    loop {
        let reply = attempt().await?;
        // The jitter keeps requests that were refused together from coming back together.
        match reply.retry_after().map(|asked| asked.mul_f64(1.0 + fastrand::f64() / 4.0)) {
            Some(pause) if start.elapsed() + pause < within => sleep(pause).await,
            _ => return Ok(reply),
        }
    }
}

/// A reconcile sends several reads at once. With one seat, the server refuses all but one of them, and the longer that
/// goes on, the longer it makes us wait. So after a 429, a client's requests go one after another for a while.
#[derive(Default)]
pub(crate) struct Throttle {
    last_refusal: Mutex<Option<Instant>>,
    queue: tokio::sync::Mutex<()>,
}

impl Throttle {
    pub(crate) fn note_refusal(&self) {
        *self.last_refusal.lock() = Some(Instant::now());
    }

    /// Runs `request`, which must send nothing until it is polled.
    pub(crate) async fn admit<T>(&self, request: impl Future<Output = T>) -> T {
        let mut request = pin!(request);
        let is_throttled = self.last_refusal.lock().is_some_and(|at| at.elapsed() < THROTTLED_FOR);
        if is_throttled {
            let _guard = self.queue.lock().await;
            if let Ok(answer) = timeout(LONGEST_HOLD, &mut request).await {
                return answer;
            }
        }
        request.await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds until a request of 10 ms has ended, when it is sent just after one that takes `first`.
    async fn second_ends_after(throttle: &Throttle, first: u64) -> u128 {
        let start = Instant::now();
        let request = async |milliseconds| {
            sleep(Duration::from_millis(milliseconds)).await;
            start.elapsed().as_millis()
        };
        tokio::join!(throttle.admit(request(first)), throttle.admit(request(10))).1
    }

    #[tokio::test(start_paused = true)]
    async fn requests_are_serialised_only_after_a_refusal_and_one_that_hangs_gives_way() {
        let throttle = Throttle::default();
        assert_eq!(second_ends_after(&throttle, 100).await, 10);
        throttle.note_refusal();
        assert_eq!(second_ends_after(&throttle, 100).await, 110);
        assert_eq!(second_ends_after(&throttle, 60_000).await, 260);
        assert_eq!(second_ends_after(&throttle, 100).await, 10);
    }
}
