//! Limits on the connections and memory that one API server may use.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The limits that all clients of one [`Server`](crate::Server) share.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Sockets that are open or being opened, tunnels included. A further one waits for one of these to close.
    pub connections: usize,
    /// The memory for one reply, after decompression. All that are being read at once may take twice as much.
    pub reply_bytes: usize,
}

impl Limits {
    /// For the management cluster, whose lists grow with the fleet.
    pub const NONE: Limits = Limits { connections: Semaphore::MAX_PERMITS, reply_bytes: Semaphore::MAX_PERMITS / 2 };
}

/// The memory that one server's replies may take. A client attaches it to each response.
#[derive(Clone)]
pub(crate) struct ReplyMemory {
    pub(crate) for_each: usize,
    free: Arc<Semaphore>,
}

impl ReplyMemory {
    pub(crate) fn new(limits: Limits) -> ReplyMemory {
        let total = limits.reply_bytes.saturating_mul(2).min(Semaphore::MAX_PERMITS);
        ReplyMemory { for_each: limits.reply_bytes, free: Arc::new(Semaphore::new(total)) }
    }

    /// `None` if other replies hold too much. Waiting instead could leave two half-read replies waiting for each other.
    pub(crate) fn reserve(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok()
    }
}
