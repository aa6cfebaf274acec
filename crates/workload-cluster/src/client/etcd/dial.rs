//! Connects to a member: a port-forward to its pod, then TLS and HTTP/2 inside that.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

use quorate_api::text;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, timeout_at};

use super::channel::{self, OnClose};
use super::{CLOSED, Failure, Link, Members};
use crate::client::tls::EtcdCredentials;

/// Tells a frozen member from a bad link, although either makes a dial time out.
///
/// Opening a tunnel takes several round trips to the member's host, and the member's answer to a handshake takes one. So
/// if a whole new tunnel opens while an earlier handshake waits, the way to the host works and the member is silent.
#[derive(Default)]
pub(crate) struct Handshakes {
    /// A bit for each attempt that is waiting for the member.
    waiting: AtomicU8,
    host_answered_meanwhile: AtomicBool,
}

impl Handshakes {
    pub(crate) fn show_a_frozen_member(&self) -> bool {
        self.host_answered_meanwhile.load(Ordering::Relaxed)
    }
}

impl Members {
    /// Opens a new connection to the member on `node`. `attempt` counts a probe's attempts from 0. The connection is
    /// never re-established: once its tunnel ends, its calls fail.
    pub(crate) async fn dial(&self, node: &str, attempt: usize, handshakes: &Handshakes) -> Result<Link, Failure> {
        let credentials = self.access.credentials.as_ref().map_err(|cause| Failure::Transport(cause.clone()))?;
        let (pod, started, limit) = (format!("etcd-{node}"), Instant::now(), self.access.timeouts.dial);
        let deadline = started.checked_add(limit).unwrap_or(started);
        let too_slow = |_| Failure::Transport(format!("no connection within the dial timeout of {limit:?}"));

        let waiting_before = handshakes.waiting.load(Ordering::Relaxed);
        let tunnel = timeout_at(deadline, Box::pin(self.tunnels.open(&pod, 2379))).await.map_err(too_slow)?;
        let tunnel = tunnel.map_err(|error| Failure::Transport(error.to_string()))?;

        let own_bit = 1 << attempt;
        if handshakes.waiting.fetch_or(own_bit, Ordering::Relaxed) & waiting_before != 0 {
            handshakes.host_answered_meanwhile.store(true, Ordering::Relaxed);
        }
        let link = timeout_at(deadline, Box::pin(handshake(credentials, &pod, tunnel))).await;
        handshakes.waiting.fetch_and(!own_bit, Ordering::Relaxed);
        if link.is_ok() {
            // The member has answered after all, if only by hanging up.
            handshakes.host_answered_meanwhile.store(false, Ordering::Relaxed);
        }
        link.map_err(too_slow)?
    }
}

pub(crate) async fn handshake(
    credentials: &EtcdCredentials,
    pod: &str,
    tunnel: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<Link, Failure> {
    let unusable = |error: &(dyn std::error::Error + 'static)| Failure::Transport(text::root_cause(error));
    let closed = || Failure::Member(CLOSED.to_owned());
    // If the Node is named after its IP address, the pod's name may not be a valid DNS name.
    let name = ServerName::try_from(pod.to_owned()).or_else(|_| ServerName::try_from("localhost"));
    let stream = credentials.0.connect(name.map_err(|error| unusable(&error))?, tunnel).await.map_err(|error| {
        let is_tls_fault = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()).is_some();
        if is_tls_fault { unusable(&error) } else { closed() }
    })?;
    let (authority, on_close) = (pod.parse().map_err(|error| unusable(&error))?, OnClose::default());
    let channel = channel::over(stream, authority, on_close.clone()).await.map_err(|_| closed())?;
    Ok(Link { channel, on_close })
}
