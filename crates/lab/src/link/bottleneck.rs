//! The slowest hop of one direction of a link: a router with one queue, which all connections share.

use std::num::NonZeroU64;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

/// How much traffic the queue holds. A bulk transfer keeps it full, which adds this delay to every other connection.
const QUEUE: Duration = Duration::from_millis(250);

pub(super) struct Bottleneck {
    /// When the last byte in the queue will have left. The lock is fair, so senders that wait for room take turns.
    busy_until: Mutex<Instant>,
}

impl Default for Bottleneck {
    fn default() -> Self {
        Self { busy_until: Mutex::new(Instant::now()) }
    }
}

impl Bottleneck {
    /// Waits for room in the queue, and returns the time at which these bytes will have left it. A real router would
    /// drop what does not fit, and TCP would slow down; here the sender waits.
    pub async fn enqueue(&self, bytes: usize, kbits_per_second: NonZeroU64) -> Instant {
        let mut busy_until = self.busy_until.lock().await;
        if let Some(has_room) = busy_until.checked_sub(QUEUE).filter(|at| *at > Instant::now()) {
            sleep_until(has_room).await;
        }
        let sending = Duration::from_nanos(bytes as u64 * 8_000_000 / kbits_per_second);
        *busy_until = Instant::now().max(*busy_until) + sending;
        *busy_until
    }
}
