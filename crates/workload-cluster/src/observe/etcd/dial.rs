//! From a tunnel to a channel for an etcd client.

use etcd_client::Channel;
use quorate_api::text;
use rustls::pki_types::ServerName;

use super::Members;
use super::channel::{self, OnClose};
use crate::observation::Probe;
use crate::observe::tunnel::Tunnel;

impl Members {
    pub(super) async fn tunnel(&self, node: &str) -> Result<Tunnel, Probe> {
        self.tunnels.open(&format!("etcd-{node}"), 2379).await.map_err(|error| Probe::Unreachable(error.to_string()))
    }

    /// The channel never reconnects by itself: when this tunnel ends, its calls fail.
    pub(super) async fn connect(&self, node: &str, tunnel: Tunnel, on_close: OnClose) -> Result<Channel, Probe> {
        let unusable = |error: &(dyn std::error::Error + 'static)| Probe::Unreachable(text::root_cause(error));
        let closed = || Probe::Silent("the connection was closed".to_owned());
        let pod = format!("etcd-{node}");
        // A Node named by its IP address makes no DNS name.
        let name = ServerName::try_from(pod.clone()).or_else(|_| ServerName::try_from("localhost"));
        let stream =
            self.credentials.0.connect(name.map_err(|error| unusable(&error))?, tunnel).await.map_err(|error| {
                let is_tls_fault = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()).is_some();
                if is_tls_fault { unusable(&error) } else { closed() }
            })?;
        channel::over(stream, pod.parse().map_err(|error| unusable(&error))?, on_close).await.map_err(|_| closed())
    }
}
