//! The bound on reconciles that work at one time.

use std::num::NonZeroUsize;
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{Semaphore, SemaphorePermit};

/// A cluster that answers at all has usually done so by now.
const SLOW_AFTER: Duration = Duration::from_millis(250);

pub(crate) struct Workers {
    free: Semaphore,
    /// For reconciles that come back from a slow cluster. In the main queue, their observation would grow old.
    free_for_slow: Semaphore,
    queue_depth: Gauge,
}

/// The right to work. Reconciles get it in the order in which they asked.
pub(crate) struct Permit<'a> {
    workers: &'a Workers,
    permit: Option<SemaphorePermit<'a>>,
}

impl Workers {
    pub(crate) fn new(count: NonZeroUsize, queue_depth: Gauge) -> Workers {
        let permits = || Semaphore::new(count.get().min(Semaphore::MAX_PERMITS));
        Workers { free: permits(), free_for_slow: permits(), queue_depth }
    }

    pub(crate) async fn permit(&self) -> Permit<'_> {
        self.queue_depth.inc();
        let permit = self.free.acquire().await.ok();
        self.queue_depth.dec();
        Permit { workers: self, permit }
    }
}

impl Permit<'_> {
    /// Awaits a workload cluster. If that is slow, others work meanwhile, so that dead clusters hold up no live one.
    pub(crate) async fn yield_if_slow<T>(&mut self, answer: impl Future<Output = T>) -> T {
        let mut answer = std::pin::pin!(answer);
        if let Ok(answer) = tokio::time::timeout(SLOW_AFTER, &mut answer).await {
            return answer;
        }
        self.permit = None;
        let answer = answer.await;
        self.permit = self.workers.free_for_slow.acquire().await.ok();
        answer
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_is_bounded_and_waiting_for_a_slow_cluster_is_not_work() {
        let (depth, start) = (Gauge::default(), Instant::now());
        let workers = Workers::new(NonZeroUsize::MIN, depth.clone());
        let mut first = workers.permit().await;
        let slow = async {
            sleep(Duration::from_secs(1)).await;
            assert_eq!(depth.get(), 1);
            first.yield_if_slow(sleep(Duration::from_secs(5))).await;
        };
        let second = async {
            let _permit = workers.permit().await;
            start.elapsed()
        };
        assert_eq!(tokio::join!(slow, second).1, Duration::from_secs(1) + SLOW_AFTER);
        assert_eq!(
            (depth.get(), workers.free.available_permits(), workers.free_for_slow.available_permits()),
            (0, 1, 0)
        );
    }
}
