//! A way to the management API server that can be cut.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use tokio::io::copy_bidirectional;
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::Management;
use crate::address::{Address, port};
use crate::folder::write_private;
use crate::node::{accept, listen};

/// While it is cut, connections stay open and nothing crosses. What was sent meanwhile arrives when it is mended.
pub struct Link {
    /// The controller's credentials, by way of this link.
    pub kubeconfig: PathBuf,
    address: Address,
    is_cut: watch::Sender<bool>,
    _relay: AbortOnDropHandle<()>,
}

impl Management {
    pub fn link(&self) -> Result<Link> {
        let (address, server) = (Address::claim()?, self.servers.address.socket(port::API_SERVER));
        let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(self.dir().join("controller.kubeconfig"))?)?;
        let route = json!({"server": address.https(port::API_SERVER), "tls-server-name": server.ip()});
        crate::object::merge(&mut kubeconfig["clusters"][0]["cluster"], &route);
        let kubeconfig =
            write_private(&self.dir().join("state"), &format!("{address}.kubeconfig"), &kubeconfig.to_string())?;

        let (listener, source) = (listen(address.socket(port::API_SERVER))?, address.socket(0));
        let (is_cut, cuts) = watch::channel(false);
        let relay = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let client = accept(&listener, &mut connections).await;
                connections.spawn(relay(client, source, server, cuts.clone()));
            }
        });
        Ok(Link { kubeconfig: kubeconfig.into(), address, is_cut, _relay: AbortOnDropHandle::new(relay) })
    }
}

async fn relay(
    mut client: tokio::net::TcpStream,
    source: SocketAddr,
    server: SocketAddr,
    mut cuts: watch::Receiver<bool>,
) -> Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(source)?;
    let mut server = socket.connect(server).await?;
    let mut copying = std::pin::pin!(copy_bidirectional(&mut client, &mut server));
    loop {
        cuts.wait_for(|is_cut| !is_cut).await?;
        tokio::select! {
            biased;
            _ = cuts.wait_for(|is_cut| *is_cut) => {}
            ended = &mut copying => return Ok(ended.map(drop)?),
        }
    }
}

impl Link {
    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }

    /// The [`source`](super::AuditedRequest::source) of the requests that crossed it.
    pub fn source(&self) -> String {
        self.address.to_string()
    }
}
