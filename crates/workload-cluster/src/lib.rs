//! Observes a workload cluster, assesses the health of its control plane, and sends the writes that Quorate makes to
//! it.
//!
//! [`Connection`] is the entry point for all I/O. [`Connection::observe`] only reads, and cannot fail: a failure is an
//! [`Observation`] too. [`assess`] is pure, and turns an observation into conditions and etcd's membership.
//!
//! Behind `Connection`, the module `observe` has the reads and `write` has every request that changes the cluster. Both
//! use `client`, which has the API client, the port-forward tunnels and TLS.

mod assess;
#[cfg(feature = "io")]
mod client;
#[cfg(feature = "io")]
mod connection;
pub mod observation;
#[cfg(feature = "io")]
mod observe;
pub mod validation;
#[cfg(feature = "io")]
mod write;

pub use assess::assess;
pub use observation::Observation;
#[cfg(feature = "io")]
pub use {
    client::cache::TimedObservation,
    client::etcd::{EtcdAccess, EtcdTimeouts},
    client::kubeconfig::ConnectError,
    client::tls::{EtcdCredentials, EtcdCredentialsError},
    connection::Connection,
    observe::ValidationWatch,
    write::etcd_maintenance::{EtcdMaintenance, Snapshot},
    write::etcd_membership::EtcdError,
};
