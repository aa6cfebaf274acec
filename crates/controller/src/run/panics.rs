//! Keeps a panic to the work in which it happens.
//!
//! Our own code is linted against panics, but libraries are handed what tenants wrote. If a panic ended the process,
//! the next process would read the same object and end too, and no cluster would be served.

use std::panic::AssertUnwindSafe;
use std::sync::LazyLock;
use std::time::Duration;

use futures::FutureExt;
use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Short, since the edit that removes the cause waits for it too.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// `quorate_reconcile_panics_total`. Like the panic hook, it belongs to the process.
pub(crate) static COUNT: LazyLock<Counter> = LazyLock::new(Counter::default);

/// Its text is for conditions. It leaves out the panic's own message, which may quote a credential.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("Quorate panicked on this object, and will try again. This is a bug: report it with the controller's log")]
pub(crate) struct Panicked;

/// The caller's span says whose work it was.
fn record() -> Panicked {
    COUNT.inc();
    tracing::error!("A panic has ended this work, which will be tried again. Other work goes on");
    Panicked
}

/// Runs `work`, and logs and counts a panic. After one, whatever `work` could change may be half changed: the caller
/// must reset it.
pub(crate) async fn contain<T>(work: impl Future<Output = T>) -> Result<T, Panicked> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|_| record())
}

/// As [`contain`], for work that does not wait.
pub(crate) fn contain_call<T>(work: impl FnOnce() -> T) -> Result<T, Panicked> {
    std::panic::catch_unwind(AssertUnwindSafe(work)).map_err(|_| record())
}

/// Spaces the attempts at work that panics, however often events ask for it.
#[derive(Default)]
pub(crate) struct Backoff {
    /// When the latest panic was, and the pause after it.
    latest: Option<(Instant, Duration)>,
}

impl Backoff {
    /// How long until the next attempt may begin.
    pub(crate) fn remaining(&self) -> Duration {
        self.latest.map_or(Duration::ZERO, |(at, pause)| pause.saturating_sub(at.elapsed()))
    }

    /// As [`contain`], and a panic begins a pause. Only time shortens the pauses again: the attempt after a reset may
    /// succeed merely because it did not get as far.
    pub(crate) async fn contain<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Panicked> {
        contain(work).await.inspect_err(|Panicked| {
            let recent = self.latest.filter(|(at, _)| at.elapsed() < LONGEST_PAUSE * 4);
            let pause = recent.map_or(FIRST_PAUSE, |(_, pause)| (pause * 2).min(LONGEST_PAUSE));
            self.latest = Some((Instant::now(), pause));
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::Semaphore;
    use tokio::time::{advance, sleep};

    use super::*;
    use crate::Metrics;

    async fn panics() {
        tokio::task::yield_now().await;
        panic!("the token hunter2 is no header value");
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_is_counted_frees_what_it_held_and_lets_other_work_continue() {
        let (before, workers) = (COUNT.get(), Semaphore::new(1));
        let broken = contain(async {
            let _permit = workers.acquire().await;
            panics().await;
        });
        let healthy = contain(async {
            sleep(Duration::from_secs(1)).await;
            workers.try_acquire().is_ok()
        });
        let (broken, healthy) = tokio::join!(broken, healthy);
        assert!(!broken.unwrap_err().to_string().contains("hunter2"));
        assert_eq!(healthy, Ok(true));
        assert_eq!(contain_call(|| -> u8 { panic!("in a parser") }), Err(Panicked));

        let page = Metrics::new("").render().unwrap();
        let counted = page.lines().find_map(|line| line.strip_prefix("quorate_reconcile_panics_total ")).unwrap();
        assert!(counted.parse::<u64>().unwrap() >= before + 2);
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_double_up_to_a_bound_and_only_time_resets_them() {
        let (mut backoff, mut pauses) = (Backoff::default(), Vec::new());
        for _ in 0..7 {
            assert_eq!((backoff.remaining(), backoff.contain(async { 7 }).await), (Duration::ZERO, Ok(7)));
            assert_eq!(backoff.contain(panics()).await, Err(Panicked));
            pauses.push(backoff.remaining().as_secs());
            advance(backoff.remaining()).await;
        }
        assert_eq!(pauses, [1, 2, 4, 8, 16, 30, 30]);
        advance(LONGEST_PAUSE * 4).await;
        assert_eq!((backoff.contain(panics()).await, backoff.remaining()), (Err(Panicked), FIRST_PAUSE));
    }
}
