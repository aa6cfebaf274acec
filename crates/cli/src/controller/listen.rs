//! Opens the ports of the probes and the metrics.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::anyhow;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpSocket};

use crate::values::Address;

const BACKLOG: u32 = 1024;

/// Binds `address`. An error names `flag`, the option that the address came from.
pub(super) async fn listen(flag: &str, address: &Address) -> anyhow::Result<TcpListener> {
    let listener = match address {
        Address::Host(host_and_port) => TcpListener::bind(host_and_port).await,
        Address::Any { port } => match dual_stack(*port) {
            // A port that is taken for IPv6 must not leave us listening on IPv4 alone.
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                tracing::debug!("{flag} {address} is IPv4 only, since IPv6 is not available: {error}");
                TcpListener::bind((Ipv4Addr::UNSPECIFIED, *port)).await
            }
            outcome => outcome,
        },
    };
    listener.map_err(|error| anyhow!("{flag} {address}: {error}: choose a free port on an address of this host"))
}

/// One socket for every IPv4 and IPv6 address, whatever `net.ipv6.bindv6only` says. It fails on a kernel without IPv6.
fn dual_stack(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v6()?;
    SockRef::from(&socket).set_only_v6(false)?;
    socket.set_reuseaddr(true)?;
    socket.bind(SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)))?;
    socket.listen(BACKLOG)
}
