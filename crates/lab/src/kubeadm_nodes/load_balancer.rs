//! A TCP load balancer in front of a cluster's API servers.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::node::address;
use crate::address::{Address, port};
use crate::node::{accept, listen};
use crate::probe::Probe;

const KUBEADM_PORT: u16 = 6443;
const CHECK_PERIOD: Duration = Duration::from_millis(500);
const FAILURES_ALLOWED: u32 = 2;

type Serving = watch::Sender<BTreeSet<SocketAddr>>;

/// Sends each connection to the next API server that passes `/readyz`, and closes it when that one stops passing.
pub(super) struct LoadBalancer {
    /// The cluster's endpoint.
    pub address: Address,
    /// Where the nodes, which have a loopback of their own, send what is meant for the endpoint.
    pub on_bridge: SocketAddr,
    serving: Serving,
    _tasks: [AbortOnDropHandle<()>; 2],
}

impl LoadBalancer {
    pub fn start() -> Result<Self> {
        let (endpoint, serving) = (Address::claim()?, Serving::default());
        let listeners = [listen((address(1), 0).into())?, listen(endpoint.socket(port::API_SERVER))?];
        Ok(Self {
            address: endpoint,
            on_bridge: listeners[0].local_addr()?,
            _tasks: listeners.map(|it| AbortOnDropHandle::new(tokio::spawn(serve(it, serving.clone())))),
            serving,
        })
    }

    /// Checks a node's API server, and uses it while it passes, until the handle is dropped.
    pub fn enlist(&self, node: Ipv4Addr) -> Result<AbortOnDropHandle<Infallible>> {
        let backend = Backend { address: (node, KUBEADM_PORT).into(), serving: self.serving.clone() };
        let mut config = kube::Config::new(format!("https://{}", backend.address).parse()?);
        // Like a cloud's, this check knows no CA, and sends no credentials.
        config.root_cert = Some(Vec::new());
        config.accept_invalid_certs = true;
        config.default_retry = false;
        let probe = Probe::Https(config.try_into()?, "/readyz");
        Ok(AbortOnDropHandle::new(tokio::spawn(async move {
            let mut failures = FAILURES_ALLOWED;
            loop {
                failures = if probe.passes().await { 0 } else { failures.saturating_add(1) };
                backend.set(failures <= FAILURES_ALLOWED);
                tokio::time::sleep(CHECK_PERIOD).await;
            }
        })))
    }
}

struct Backend {
    address: SocketAddr,
    serving: Serving,
}

impl Backend {
    fn set(&self, serves: bool) {
        self.serving.send_if_modified(|all| if serves { all.insert(self.address) } else { all.remove(&self.address) });
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.set(false);
    }
}

async fn serve(listener: TcpListener, serving: Serving) {
    let mut connections = JoinSet::new();
    for count in 0usize.. {
        let client = accept(&listener, &mut connections).await;
        let backends = serving.borrow();
        if let Some(&backend) = count.checked_rem(backends.len()).and_then(|index| backends.iter().nth(index)) {
            let mut serving = serving.subscribe();
            connections.spawn(async move {
                tokio::select! {
                    result = forward(client, backend) => result,
                    _ = serving.wait_for(|all| !all.contains(&backend)) => Ok(()),
                }
            });
        }
    }
}

/// Lets the nodes reach a server on the lab's loopback. `hack/node/boot` sends its port to the bridge.
pub(crate) fn forward_from_bridge(server: SocketAddr) -> Result<AbortOnDropHandle<()>> {
    let listener = listen((address(1), server.port()).into())?;
    Ok(AbortOnDropHandle::new(tokio::spawn(serve(listener, Serving::new([server].into())))))
}

async fn forward(mut client: TcpStream, backend: SocketAddr) -> Result<()> {
    let mut backend = TcpStream::connect(backend).await?;
    backend.set_nodelay(true)?;
    Ok(copy_bidirectional(&mut client, &mut backend).await.map(drop)?)
}
