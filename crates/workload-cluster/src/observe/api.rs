//! Requests to a workload cluster's API servers, which stand behind a load balancer.

use std::sync::Arc;
use std::time::Duration;

use quorate_transport::{Call, CallError, Reply, Server, until_admitted};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::timeout;

use super::hedge;

/// Until a read's headers arrive. A new connection takes three round trips of it.
const HEADERS_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a read is sent again while the server answers 429.
const THROTTLED_TIMEOUT: Duration = Duration::from_secs(30);
/// For a whole read, whose body may come slowly.
const READ_TIMEOUT: Duration = Duration::from_mins(1);
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(super) struct Api {
    pub(super) server: Arc<Server>,
    pub(super) client: kube::Client,
}

impl Api {
    pub(super) async fn read<T: DeserializeOwned>(&self, call: Call) -> Result<T, CallError> {
        let reading = async {
            match self.start(&call).await?.json().await {
                // The API server went away in the middle of its reply, as each does once in a rollout.
                Err(CallError::Unreachable(_)) => self.start(&call).await?.json().await,
                outcome => outcome,
            }
        };
        timeout(READ_TIMEOUT, Box::pin(reading)).await.map_err(|_| CallError::TimedOut)?
    }

    /// Sends a write once.
    pub(super) async fn write(&self, call: Call) -> Result<(), CallError> {
        call.within(WRITE_TIMEOUT).send::<IgnoredAny>(&self.client).await.map(drop)
    }

    /// Returns the first reply that is neither a 429 nor a server's error, with its body unread. Hedging ends with the
    /// headers: on a narrow link, a second copy of the body would only slow the first.
    pub(super) async fn start(&self, call: &Call) -> Result<Reply, CallError> {
        let attempt = |_| async {
            let reply = call.start(&self.client).await?;
            if reply.status().is_server_error() { Err(reply.refusal().await) } else { Ok(reply) }
        };
        let hedged = || async {
            let outcome = hedge::first_success(self.server.hedge_delay(), HEADERS_TIMEOUT, attempt).await;
            outcome.map_err(|failure| failure.unwrap_or(CallError::TimedOut))
        };
        until_admitted(THROTTLED_TIMEOUT, hedged).await
    }
}
