//! Talks to each etcd member by itself, over a tunnel that is kept from pass to pass.

mod care;
mod change;
mod channel;
mod dial;
mod probe;
mod report;
mod round;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{Channel, Client};
use parking_lot::Mutex;
use quorate_api::text;
use tokio::time::Instant;

pub use self::care::{EtcdMaintenance, Snapshot};
pub use self::change::EtcdError;
use self::channel::OnClose;
use super::LastLook;
use super::tls::EtcdCredentials;
use super::tunnel::Tunnels;

const CLOSED: &str = "the connection was closed";

/// How long the controller waits for an etcd member. The defaults are KCP's.
#[derive(Clone, Copy, Debug)]
pub struct EtcdTimeouts {
    /// To open a port-forward and shake hands with the member, which takes about five round trips.
    pub dial: Duration,
    /// For one probe or one change, once connected.
    pub call: Duration,
}

impl Default for EtcdTimeouts {
    fn default() -> EtcdTimeouts {
        EtcdTimeouts { dial: Duration::from_secs(10), call: Duration::from_secs(15) }
    }
}

/// What it takes to ask the members of a stacked etcd.
pub struct EtcdAccess {
    /// Or why there are none, which each member's condition then says.
    pub credentials: Result<EtcdCredentials, String>,
    pub timeouts: EtcdTimeouts,
}

pub(super) struct Members {
    tunnels: Tunnels,
    access: EtcdAccess,
    last_look: Arc<LastLook>,
    /// By Node. A link is kept as soon as it is made, so that on a slow network the next probe need not dial again.
    /// Each probe takes its member's out, so a broken one is tried only once.
    links: Mutex<BTreeMap<String, Link>>,
    /// By Node: when a probe last waited for the full timeouts in vain.
    timed_out: Mutex<BTreeMap<String, Instant>>,
}

impl Members {
    pub(super) fn new(tunnels: Tunnels, access: EtcdAccess, last_look: Arc<LastLook>) -> Members {
        Members { tunnels, access, last_look, links: Mutex::default(), timed_out: Mutex::default() }
    }
}

/// A connection to one member.
#[derive(Clone)]
struct Link {
    channel: Channel,
    /// Set by the member's first report.
    on_close: OnClose,
}

impl Link {
    fn has_answered(&self) -> bool {
        self.on_close.get().is_some()
    }
}

/// Why one attempt of a probe got no report.
enum Failure {
    /// It says nothing of the member: no tunnel, a timeout, or credentials that are refused.
    OnTheWay(String),
    /// The member hung up, or answered with an error.
    OfMember(String),
}

/// Made for each use, since it is many times the size of its channel.
async fn client_of(channel: Channel) -> Result<Client, etcd_client::Error> {
    Client::from_channel(channel, None).await
}

fn describe(error: &etcd_client::Error) -> String {
    match error {
        etcd_client::Error::GRpcStatus(status) if std::error::Error::source(status).is_none() => {
            text::printable(status.message(), 200)
        }
        _ => CLOSED.to_owned(),
    }
}
