//! From a tunnel to an etcd client.

use std::io;

use etcd_client::{Channel, Client};
use hyper_util::rt::TokioIo;
use quorate_api::text;
use rustls::pki_types::ServerName;
use tonic::transport::Endpoint;

use super::Members;
use crate::observation::Probe;
use crate::observe::tunnel::Tunnel;

impl Members {
    pub(super) async fn tunnel(&self, node: &str) -> Result<Tunnel, Probe> {
        self.tunnels.open(&format!("etcd-{node}"), 2379).await.map_err(|error| Probe::Unreachable(error.to_string()))
    }

    /// The client never reconnects by itself: when this tunnel ends, its calls fail.
    pub(super) async fn connect(&self, node: &str, tunnel: Tunnel) -> Result<Client, Probe> {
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

        let mut stream = Some(TokioIo::new(stream));
        let once = tower::service_fn(move |_| {
            std::future::ready(stream.take().ok_or(io::Error::from(io::ErrorKind::NotConnected)))
        });
        // TLS is done already, so tonic is told of plain HTTP and etcd of HTTPS.
        let origin = format!("https://{pod}").parse::<http::Uri>().map_err(|error| unusable(&error))?;
        let endpoint = Endpoint::from_static("http://etcd").origin(origin);
        let channel = endpoint.connect_with_connector(once).await.map_err(|_| closed())?;
        Client::from_channel(Channel::Tonic(channel), None).await.map_err(|_| closed())
    }
}
