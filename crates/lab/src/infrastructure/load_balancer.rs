//! A TCP load balancer in front of a cluster's API servers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{ClusterId, Datacenter};
use crate::address::{Address, port};
use crate::node::{Component, Node, State, accept, listen};

/// Sends each connection to the next API server that passes `/readyz`, and closes it when that one stops passing.
pub(super) struct LoadBalancer {
    pub address: Address,
    dark_until: watch::Sender<Instant>,
    _task: AbortOnDropHandle<()>,
}

impl LoadBalancer {
    pub fn start(datacenter: Arc<Datacenter>, cluster: ClusterId) -> Result<Self> {
        let address = Address::claim()?;
        let listener = listen(address.socket(port::API_SERVER))?;
        let (dark_until, darkness) = watch::channel(Instant::now());
        let task = AbortOnDropHandle::new(tokio::spawn(serve(listener, datacenter, cluster, darkness)));
        Ok(Self { address, dark_until, _task: task })
    }

    /// Nothing is answered for so long, and then every connection is closed, as when an address moves to another host.
    pub fn darken(&self, length: Duration) {
        self.dark_until.send_replace(Instant::now() + length);
    }
}

fn is_serving(state: &State) -> bool {
    state.pod(Component::ApiServer).ready
}

async fn serve(
    listener: TcpListener,
    datacenter: Arc<Datacenter>,
    cluster: ClusterId,
    darkness: watch::Receiver<Instant>,
) {
    let mut connections = JoinSet::new();
    for count in 0usize.. {
        let client = accept(&listener, &mut connections).await;
        let mut backends = datacenter.nodes_of(&cluster);
        backends.retain(|node| is_serving(&node.state()));
        if let Some(index) = count.checked_rem(backends.len()) {
            connections.spawn(forward(client, backends.swap_remove(index), darkness.clone()));
        }
    }
}

async fn forward(mut client: TcpStream, node: Arc<Node>, mut darkness: watch::Receiver<Instant>) -> Result<()> {
    let mut backend = TcpStream::connect(node.address.socket(port::API_SERVER)).await?;
    backend.set_nodelay(true)?;
    let dark_until = tokio::select! {
        biased;
        dark = darkness.wait_for(|until| Instant::now() < *until) => *dark?,
        _ = copy_bidirectional(&mut client, &mut backend) => return Ok(()),
        () = node.until(|state| !is_serving(state)) => return Ok(()),
    };
    sleep_until(dark_until).await;
    Ok(())
}
