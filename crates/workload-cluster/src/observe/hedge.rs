//! During a rollout a load balancer often picks an API server that has just lost its etcd member. Such a request
//! hangs, so waiting for it to fail before trying another would stall every step.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until};

const ATTEMPTS: usize = 4;
const PATIENCE: Duration = Duration::from_millis(600);
/// Less than that, so that the next attempt finds the connection stalled, and gets another.
pub(super) const STALL: Duration = Duration::from_millis(550);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);
const DEADLINE: Duration = Duration::from_secs(5);

/// Starts `attempt(0)`, and another whenever the last fails or is slow, and returns the first success.
/// The error is the latest failure, or `None` if no attempt ended in time. For reads only.
pub(super) async fn first_success<T, E, F>(attempt: impl Fn(usize) -> F) -> Result<T, Option<E>>
where
    F: Future<Output = Result<T, E>>,
{
    // Boxed, since a connection may keep the waker of an attempt, and with it the room that the attempt took.
    let start = |number| Box::pin(attempt(number));
    let deadline = Instant::now() + DEADLINE;
    let mut running = FuturesUnordered::from_iter([start(0)]);
    let (mut started, mut next_start, mut failure) = (1, Instant::now() + PATIENCE, None);
    while started < ATTEMPTS || !running.is_empty() {
        tokio::select! {
            Some(outcome) = running.next() => match outcome {
                Ok(success) => return Ok(success),
                Err(error) => (failure, next_start) = (Some(error), Instant::now() + PAUSE_AFTER_FAILURE),
            },
            () = sleep_until(next_start), if started < ATTEMPTS => {
                running.push(start(started));
                (started, next_start) = (started + 1, Instant::now() + PATIENCE);
            }
            () = sleep_until(deadline) => break,
        }
    }
    Err(failure)
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_hung_attempt_is_overtaken() {
        let start = Instant::now();
        let outcome = first_success(|n| async move { if n == 0 { pending().await } else { Ok::<_, ()>(n) } }).await;
        assert_eq!((outcome, start.elapsed()), (Ok(1), PATIENCE));
    }

    #[tokio::test(start_paused = true)]
    async fn attempts_and_time_are_bounded() {
        assert_eq!(first_success(|n| async move { Err::<(), _>(n) }).await, Err(Some(ATTEMPTS - 1)));
        let start = Instant::now();
        assert_eq!(first_success(|_| pending::<Result<(), ()>>()).await, Err(None));
        assert_eq!(start.elapsed(), DEADLINE);
    }
}
