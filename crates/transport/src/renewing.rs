//! Replaces a connection pool that has stopped answering.
//!
//! HTTP/2 puts every request on one connection, and so on the one server that the load balancer chose for it. A new
//! connection may reach another server. After a network outage, too, every pooled connection may be dead although a new
//! one would work. Requests and watches in flight keep their old connection.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) struct Renewing<P> {
    open: Box<dyn Fn() -> P + Send + Sync>,
    current: Mutex<(P, Arc<Mutex<Record>>)>,
}

struct Record {
    opened: Instant,
    /// When each request that has no answer yet was sent, by its number.
    unanswered: BTreeMap<u64, Instant>,
    requests: u64,
    has_failed: bool,
}

/// Stands for one request, until it is answered or given up.
pub(crate) struct Ticket {
    record: Arc<Mutex<Record>>,
    number: u64,
    stall: Duration,
}

impl<P: Clone> Renewing<P> {
    /// `open` makes a pool of connections.
    pub(crate) fn new(open: impl Fn() -> P + Send + Sync + 'static) -> Renewing<P> {
        Renewing { current: Mutex::new((open(), Record::new())), open: Box::new(open) }
    }

    /// The pool for one request. It is a new one if an earlier request has had no answer for `stall`.
    pub(crate) fn pool(&self, stall: Duration) -> (P, Ticket) {
        let mut current = self.current.lock();
        if current.1.lock().needs_replacing(stall) {
            *current = ((self.open)(), Record::new());
        }
        let (pool, record) = current.clone();
        let number = record.lock().note_request();
        (pool, Ticket { record, number, stall })
    }
}

impl Record {
    fn new() -> Arc<Mutex<Record>> {
        Arc::new(Mutex::new(Record {
            opened: Instant::now(),
            unanswered: BTreeMap::new(),
            requests: 0,
            has_failed: false,
        }))
    }

    /// Whether a request has hung, or has failed on a pool older than `stall`. A newer pool is kept after a failure, so
    /// that a server that fails every request does not also get a handshake for each.
    fn needs_replacing(&self, stall: Duration) -> bool {
        let hangs = self.unanswered.first_key_value().is_some_and(|(_, sent)| sent.elapsed() >= stall);
        hangs || (self.has_failed && self.opened.elapsed() >= stall)
    }

    fn note_request(&mut self) -> u64 {
        self.requests += 1;
        self.unanswered.insert(self.requests, Instant::now());
        self.requests
    }
}

impl Ticket {
    pub(crate) fn answered(self, is_healthy: bool) {
        let mut record = self.record.lock();
        record.unanswered.remove(&self.number);
        record.has_failed |= !is_healthy;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut record = self.record.lock();
        let given_up = record.unanswered.remove(&self.number);
        record.has_failed |= given_up.is_some_and(|sent| sent.elapsed() >= self.stall);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU8, Ordering};

    use tokio::time::advance;

    use super::*;

    const STALL: Duration = Duration::from_secs(2);

    #[derive(Clone, Copy)]
    enum Fate {
        Waiting,
        GivenUp,
        Answered { is_healthy: bool },
    }

    /// The number of the pool that the second request gets, after the first has fared so for this long.
    async fn next_pool(seconds: u64, fate: Fate) -> u8 {
        let opened = AtomicU8::new(0);
        let renewing = Renewing::new(move || opened.fetch_add(1, Ordering::Relaxed));
        let (_, first) = renewing.pool(STALL);
        advance(Duration::from_secs(seconds)).await;
        match fate {
            Fate::Waiting => {}
            Fate::GivenUp => drop(first),
            Fate::Answered { is_healthy } => first.answered(is_healthy),
        }
        let (second, ticket) = renewing.pool(STALL);
        ticket.answered(true);
        assert_eq!(renewing.pool(STALL).0, second);
        second
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_is_left_only_if_a_request_hangs_or_its_server_is_unhealthy() {
        for (fate, soon, late) in [
            (Fate::Waiting, 0, 1),
            (Fate::GivenUp, 0, 1),
            (Fate::Answered { is_healthy: true }, 0, 0),
            (Fate::Answered { is_healthy: false }, 0, 1),
        ] {
            assert_eq!([next_pool(1, fate).await, next_pool(2, fate).await], [soon, late]);
        }
    }
}
