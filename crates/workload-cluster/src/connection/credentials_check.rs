//! Asks a cluster whether it accepts a kubeconfig.

use std::time::Duration;

use quorate_transport::{Call, CallError, Gate};
use serde::de::IgnoredAny;

use super::Connection;
use crate::client::kubeconfig::{ConnectError, server_of};
use crate::client::outage::stable_cause;

/// For a new connection and one request, on a link with a round trip of a second or two.
const DEADLINE: Duration = Duration::from_secs(15);

/// Why a kubeconfig is not known to work.
#[derive(Debug, thiserror::Error)]
pub enum NotAccepted {
    #[error(transparent)]
    Unusable(#[from] ConnectError),
    #[error("{}", stable_cause(.0))]
    Call(#[from] CallError),
}

impl Connection {
    /// Returns the first of the kubeconfigs with which the cluster can be read, or else why `best` failed. Each is
    /// tried on a connection of its own, so this also works when the kubeconfig in use has expired.
    pub async fn first_accepted(best: String, fallbacks: Vec<String>) -> Result<String, NotAccepted> {
        let Err(error) = try_kubeconfig(&best).await else { return Ok(best) };
        // The fallbacks use the same endpoint, so each would time out too and delay the reconcile further.
        if matches!(error, NotAccepted::Call(CallError::TimedOut)) {
            return Err(error);
        }
        for fallback in fallbacks {
            match try_kubeconfig(&fallback).await {
                Ok(()) => return Ok(fallback),
                Err(error) => tracing::debug!("A fallback kubeconfig was not accepted either: {error}"),
            }
        }
        Err(error)
    }
}

/// Lists a Node, which needs authorisation. `/version` would also answer an anonymous client.
async fn try_kubeconfig(kubeconfig: &str) -> Result<(), NotAccepted> {
    // The gate keeps a deposed leader from writing, and this only reads.
    let server = server_of(kubeconfig, &Gate::open())?;
    let client = server.client().map_err(ConnectError::from)?;
    let call = Call::to("/api/v1/nodes").with("limit", "1").metadata_list().within(DEADLINE);
    call.send::<IgnoredAny>(&client).await?;
    Ok(())
}
