//! Talks to each etcd member by itself, over a tunnel that is kept from pass to pass.

mod care;
mod change;
mod channel;
mod dial;
mod probe;
mod round;

use std::collections::BTreeMap;
use std::sync::Arc;

use etcd_client::{Channel, Client};
use parking_lot::Mutex;
use quorate_api::text;

pub use self::care::{Care, Snapshot};
pub use self::change::EtcdError;
use super::LastLook;
use super::tls::EtcdCredentials;
use super::tunnel::Tunnels;

pub(super) struct Members {
    tunnels: Tunnels,
    credentials: EtcdCredentials,
    last_look: Arc<LastLook>,
    /// By Node. Only a channel whose last probe was answered is kept, so a broken one cannot linger.
    channels: Mutex<BTreeMap<String, Channel>>,
}

impl Members {
    pub(super) fn new(tunnels: Tunnels, credentials: EtcdCredentials, last_look: Arc<LastLook>) -> Members {
        Members { tunnels, credentials, last_look, channels: Mutex::default() }
    }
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
        _ => "the connection was closed".to_owned(),
    }
}
