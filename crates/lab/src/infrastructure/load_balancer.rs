//! A TCP load balancer in front of a cluster's API servers.

use std::sync::Arc;

use anyhow::Result;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{ClusterId, Datacenter};
use crate::address::{Address, port};
use crate::node::{Component, Node, State, accept, listen};

/// Sends each connection to the next API server that passes `/readyz`, and closes it when that one stops passing.
pub(super) struct LoadBalancer {
    pub address: Address,
    _task: AbortOnDropHandle<()>,
}

impl LoadBalancer {
    pub fn start(datacenter: Arc<Datacenter>, cluster: ClusterId) -> Result<Self> {
        let address = Address::claim()?;
        let listener = listen(address.socket(port::API_SERVER))?;
        Ok(Self { address, _task: AbortOnDropHandle::new(tokio::spawn(serve(listener, datacenter, cluster))) })
    }
}

fn is_serving(state: &State) -> bool {
    state.pod(Component::ApiServer).ready
}

async fn serve(listener: TcpListener, datacenter: Arc<Datacenter>, cluster: ClusterId) {
    let mut connections = JoinSet::new();
    for turn in 0usize.. {
        let client = accept(&listener, &mut connections).await;
        let mut backends = datacenter.nodes_of(&cluster);
        backends.retain(|node| is_serving(&node.state()));
        if let Some(index) = turn.checked_rem(backends.len()) {
            connections.spawn(forward(client, backends.swap_remove(index)));
        }
    }
}

async fn forward(mut client: TcpStream, node: Arc<Node>) -> Result<()> {
    let mut backend = TcpStream::connect(node.address.socket(port::API_SERVER)).await?;
    backend.set_nodelay(true)?;
    tokio::select! {
        _ = copy_bidirectional(&mut client, &mut backend) => {}
        () = node.until(|state| !is_serving(state)) => {}
    }
    Ok(())
}
