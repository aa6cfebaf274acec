//! Talks to each etcd member by itself, over a tunnel that is kept from pass to pass.

mod care;
mod change;
mod dial;
mod probe;

use std::collections::BTreeMap;

use etcd_client::Client;
use parking_lot::Mutex;
use quorate_api::text;

pub use self::care::{Care, Snapshot};
pub use self::change::EtcdError;
use super::OnChange;
use super::tls::EtcdCredentials;
use super::tunnel::Tunnels;

pub(super) struct Members {
    tunnels: Tunnels,
    credentials: EtcdCredentials,
    on_change: OnChange,
    /// By Node. Only a client whose last probe was answered is kept, so a broken one cannot linger.
    clients: Mutex<BTreeMap<String, Client>>,
}

impl Members {
    pub(super) fn new(tunnels: Tunnels, credentials: EtcdCredentials, on_change: OnChange) -> Members {
        Members { tunnels, credentials, on_change, clients: Mutex::default() }
    }
}

fn describe(error: &etcd_client::Error) -> String {
    match error {
        etcd_client::Error::GRpcStatus(status) if std::error::Error::source(status).is_none() => {
            text::printable(status.message(), 200)
        }
        _ => "the connection was closed".to_owned(),
    }
}
