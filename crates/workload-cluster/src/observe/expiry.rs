//! Finds when a Machine's certificates expire, by reading the certificate that its API server presents.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use quorate_pki::Validity;
use rustls::pki_types::ServerName;
use tokio::time::timeout;
use tower::BoxError;

use crate::client::tls;
use crate::client::tunnel::Tunnels;

/// The reconcile waits for this read and may have more urgent work, so the first attempt is short.
const FIRST_DEADLINE: Duration = Duration::from_secs(1);
const LATER_DEADLINE: Duration = Duration::from_secs(5);
/// A tunnel and a handshake take about five round trips, which a distant cluster gets on top.
const ROUND_TRIPS: u32 = 8;
const RETRY: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(super) struct Expiries {
    /// The last attempt for each Node that is still asked about.
    tried: Mutex<BTreeMap<String, Result<Timestamp, Instant>>>,
}

impl Expiries {
    pub(super) async fn of(&self, tunnels: &Tunnels, servers: &[(String, u16)]) -> BTreeMap<String, Timestamp> {
        let before = self.tried.lock().clone();
        let mut asking = Vec::new();
        for (node, port) in servers.iter().map(|(node, port)| (node.as_str(), *port)) {
            let known = before.get(node).copied().filter(|known| known.err().is_none_or(|at| at.elapsed() < RETRY));
            let is_retry = before.contains_key(node);
            asking.push(async move {
                if let Some(known) = known {
                    return (node.to_owned(), known);
                }
                let deadline = if is_retry { LATER_DEADLINE } else { FIRST_DEADLINE };
                let deadline = deadline + ROUND_TRIPS * tunnels.server.round_trip();
                let outcome = timeout(deadline, ask(tunnels, node, port)).await.unwrap_or_else(|late| Err(late.into()));
                match &outcome {
                    Ok(_) => {}
                    Err(cause) if is_retry => tracing::warn!(
                        "The certificate of pod kube-apiserver-{node} cannot be read on port {port}, so its expiry is not known: {cause}"
                    ),
                    Err(cause) => tracing::debug!("The certificate of pod kube-apiserver-{node} was not read: {cause}"),
                }
                let outcome = outcome.map_err(|_| Instant::now());
                (node.to_owned(), outcome)
            });
        }
        let tried: BTreeMap<_, _> = join_all(asking).await.into_iter().collect();
        self.tried.lock().clone_from(&tried);
        tried.into_iter().filter_map(|(node, outcome)| Some((node, outcome.ok()?))).collect()
    }
}

/// The expiry of the certificate that the API server on this Node presents.
pub(super) async fn ask(tunnels: &Tunnels, node: &str, port: u16) -> Result<Timestamp, BoxError> {
    let tunnel = tunnels.open(&format!("kube-apiserver-{node}"), port).await?;
    // Connecting by IP address sends no SNI, so the server presents its default certificate, which kubeadm issued.
    let stream = tls::inspector()?.connect(ServerName::from(Ipv4Addr::LOCALHOST), tunnel).await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).ok_or("it presented none")?;
    Ok(Validity::of_der(certificate)?.not_after)
}
