//! Hedged reads. During a rollout, a load balancer often picks an API server that has just lost its etcd member. Such a
//! request hangs, so a second one is started without waiting for the first to fail.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, sleep_until};

const ATTEMPTS: usize = 4;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(10);

/// Starts `attempt(0)`, and another whenever the last fails or has run for `delay`, and returns the first success.
/// The error is the latest failure, or `None` if no attempt ended `within` that time. For reads only.
pub(crate) async fn first_success<T, E, F>(
    delay: Duration,
    within: Duration,
    attempt: impl Fn(usize) -> F,
) -> Result<T, Option<E>>
where
    F: Future<Output = Result<T, E>>,
{
    // A connection may keep an attempt's waker, and so its task's memory, alive. Boxing keeps that memory small.
    let start = |number| Box::pin(attempt(number));
    let mut deadline = pin!(sleep(within));
    let mut running = FuturesUnordered::from_iter([start(0)]);
    let (mut started, mut next_start, mut failure) = (1, Instant::now() + delay, None);
    while started < ATTEMPTS || !running.is_empty() {
        tokio::select! {
            Some(outcome) = running.next() => match outcome {
                Ok(success) => return Ok(success),
                Err(error) => (failure, next_start) = (Some(error), Instant::now() + PAUSE_AFTER_FAILURE),
            },
            () = sleep_until(next_start), if started < ATTEMPTS => {
                running.push(start(started));
                (started, next_start) = (started + 1, Instant::now() + delay);
            }
            () = &mut deadline => break,
        }
    }
    Err(failure)
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    const DELAY: Duration = Duration::from_millis(600);
    const DEADLINE: Duration = Duration::from_secs(5);

    #[tokio::test(start_paused = true)]
    async fn a_hung_attempt_is_overtaken() {
        let start = Instant::now();
        let outcome =
            first_success(DELAY, DEADLINE, |n| async move { if n == 0 { pending().await } else { Ok::<_, ()>(n) } })
                .await;
        assert_eq!((outcome, start.elapsed()), (Ok(1), DELAY));
    }

    #[tokio::test(start_paused = true)]
    async fn attempts_and_time_are_bounded() {
        assert_eq!(first_success(DELAY, DEADLINE, |n| async move { Err::<(), _>(n) }).await, Err(Some(ATTEMPTS - 1)));
        let start = Instant::now();
        assert_eq!(first_success(DELAY, DEADLINE, |_| pending::<Result<(), ()>>()).await, Err(None));
        assert_eq!(start.elapsed(), DEADLINE);
    }
}
