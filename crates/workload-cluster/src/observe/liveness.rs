//! Whether an API server's host is up at this moment. Its pod's status cannot show that, since it stays as it was for most
//! of a minute after the host has died.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use quorate_transport::{Call, CallError};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::expiry;
use crate::client::api::Api;
use crate::client::tunnel::Tunnels;

/// A kubelet renews its Lease every 10 s by default.
const TIMEOUT: Duration = Duration::from_secs(25);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const LEASE_POLL: Duration = Duration::from_secs(1);

/// Asks all `servers` at once, each a Node and a port, and succeeds with the first that shows life.
pub(super) async fn any_is_alive(api: &Api, tunnels: &Tunnels, servers: &[(String, u16)]) -> Result<(), String> {
    let mut asking = FuturesUnordered::new();
    for (node, port) in servers {
        asking.push(is_alive(api, tunnels, node, *port));
    }
    let mut failure = "no other Machine has a Node".to_owned();
    while let Some(outcome) = asking.next().await {
        match outcome {
            Ok(()) => return Ok(()),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

/// A TLS handshake through a port-forward is quick. But a cluster may forbid port-forwards, or its API servers may not listen
/// on loopback, where a port-forward arrives. Then a new heartbeat of the kubelet shows that the host is up.
async fn is_alive(api: &Api, tunnels: &Tunnels, node: &str, port: u16) -> Result<(), String> {
    let no_handshake = match timeout(HANDSHAKE_TIMEOUT, expiry::ask(tunnels, node, port)).await {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(cause)) => cause.to_string(),
        Err(elapsed) => elapsed.to_string(),
    };
    let no_heartbeat = match timeout(TIMEOUT, next_heartbeat(api, node)).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => format!("cannot be read ({error})"),
        Err(_) => "is not renewed".to_owned(),
    };
    Err(format!("pod kube-apiserver-{node} cannot be reached ({no_handshake}), and its Node's Lease {no_heartbeat}"))
}

/// Returns once the Node's Lease has been renewed after this call began. It compares two readings, so it trusts no clock.
async fn next_heartbeat(api: &Api, node: &str) -> Result<(), CallError> {
    let renewed = async || {
        let leases = Call::to("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases");
        let mut lease: Value = api.read(leases.at(node)).await?;
        Ok::<_, CallError>(lease.pointer_mut("/spec/renewTime").map(Value::take))
    };
    let first = renewed().await?;
    loop {
        sleep(LEASE_POLL).await;
        if renewed().await? != first {
            return Ok(());
        }
    }
}
