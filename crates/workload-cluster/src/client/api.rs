//! The client for a workload cluster's API servers. They are behind a load balancer, so reads are hedged.

use std::sync::Arc;
use std::time::Duration;

use quorate_transport::{Call, CallError, Reply, Server, until_admitted};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::hedge;

/// How long a read waits for the response headers, including the three round trips of a new connection.
const HEADERS_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a read is sent again while the server answers 429.
const THROTTLED_TIMEOUT: Duration = Duration::from_secs(30);
/// For a whole read, whose body may come slowly.
const READ_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) server: Arc<Server>,
    pub(crate) client: kube::Client,
}

impl Api {
    pub(crate) async fn read<T: DeserializeOwned>(&self, call: Call) -> Result<T, CallError> {
        let reading = async {
            match self.start(&call).await?.json().await {
                // The API server went away in the middle of its reply, as each one does during a rollout. Try once
                // more.
                Err(CallError::Unreachable(_)) => self.start(&call).await?.json().await,
                outcome => outcome,
            }
        };
        timeout(READ_TIMEOUT, Box::pin(reading)).await.map_err(|_| CallError::TimedOut)?
    }

    /// Returns the first reply that is neither a 429 nor a server's error, with its body unread. Hedging ends with the
    /// headers: on a narrow link, a second copy of the body would only slow the first.
    pub(crate) async fn start(&self, call: &Call) -> Result<Reply, CallError> {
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
