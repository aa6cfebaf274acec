//! Loopback addresses. Each host of a lab has its own, so every host can use the same ports.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Result, bail};

/// None is a well-known port, which a real cluster on this machine may hold on every address.
pub(crate) mod port {
    pub const CLAIM: u16 = 21000;
    pub const API_SERVER: u16 = 21443;
    pub const ETCD_CLIENT: u16 = 21379;
    /// Where peers reach a member: the relay that a partition cuts.
    pub const ETCD_PEER: u16 = 21380;
    pub const ETCD_METRICS: u16 = 21381;
    pub const ETCD_BEHIND_RELAY: u16 = 21382;
    pub const KUBELET: u16 = 21250;
    pub const CONTROLLER_MANAGER: u16 = 21257;
    pub const SCHEDULER: u16 = 21259;
    pub const HEALTH: u16 = 21440;
    pub const METRICS: u16 = 21080;
}

/// An address that no other lab takes while this value lives.
pub(crate) struct Address {
    pub ip: Ipv4Addr,
    _claim: TcpListener,
}

impl Address {
    pub fn claim() -> Result<Self> {
        for _ in 0..100 {
            let [b, c, d, ..] = RandomState::new().hash_one(()).to_le_bytes();
            let ip = Ipv4Addr::new(127, b.clamp(1, 254), c, d.clamp(1, 254));
            if let Ok(claim) = TcpListener::bind((ip, port::CLAIM)) {
                return Ok(Self { ip, _claim: claim });
            }
        }
        bail!("cannot listen on any address in 127.0.0.0/8; the lab needs Linux with port {} free", port::CLAIM)
    }

    pub fn socket(&self, port: u16) -> SocketAddr {
        (self.ip, port).into()
    }

    pub fn https(&self, port: u16) -> String {
        format!("https://{}", self.socket(port))
    }

    pub fn http(&self, port: u16) -> String {
        format!("http://{}", self.socket(port))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ip.fmt(f)
    }
}
