//! The connections to a workload cluster that reads and writes share: the API client, tunnels, TLS and their limits.

pub(crate) mod api;
pub(crate) mod cache;
pub(crate) mod etcd;
pub(crate) mod hedge;
pub(crate) mod kubeconfig;
pub(crate) mod limits;
pub(crate) mod objects;
pub(crate) mod outage;
pub(crate) mod tls;
pub(crate) mod tunnel;
