//! Background tasks that the process cannot run without.
//!
//! Tokio ends a task that panics and carries on. Without its probe server or its signal handler, the process would seem
//! healthy while doing only some of its job. So the process exits when any such task ends.

use std::convert::Infallible;

use anyhow::anyhow;
use futures::future::{BoxFuture, FutureExt};
use futures::stream::{FuturesUnordered, StreamExt};
use tokio_util::task::AbortOnDropHandle;

#[derive(Default)]
pub(super) struct Essential(FuturesUnordered<BoxFuture<'static, anyhow::Error>>);

impl Essential {
    /// Starts `task` at once. It runs until this value is dropped.
    pub(super) fn spawn(&self, name: &'static str, task: impl Future<Output = Infallible> + Send + 'static) {
        let task = AbortOnDropHandle::new(tokio::spawn(task));
        self.0.push(task.map(move |Err(_)| anyhow!("{name} has stopped after a panic")).boxed());
    }

    /// Runs `work` to its end, unless it or one of the tasks panics first.
    pub(super) async fn run(mut self, work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        // Nothing that `work` has touched is used after a panic.
        let work = std::panic::AssertUnwindSafe(work).catch_unwind();
        tokio::select! {
            outcome = work => outcome.unwrap_or_else(|_| Err(anyhow!("the controller has stopped after a panic"))),
            Some(error) = self.0.next() => Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test]
    async fn a_panic_is_an_error_only_in_an_essential_task_or_in_the_work() {
        let tasks = Essential::default();
        tasks.spawn("the metrics server", pending());
        tasks.spawn("the probe server", async { panic!("a bug") });
        assert_eq!(tasks.run(pending()).await.unwrap_err().to_string(), "the probe server has stopped after a panic");

        let outcome = Essential::default().run(async { panic!("a bug") }).await;
        assert_eq!(outcome.unwrap_err().to_string(), "the controller has stopped after a panic");

        let tasks = Essential::default();
        tasks.spawn("the probe server", pending());
        let work = async {
            assert!(tokio::spawn(async { panic!("one cluster's bug") }).await.is_err());
            Ok(())
        };
        tasks.run(work).await.unwrap();
    }
}
