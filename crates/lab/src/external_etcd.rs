//! An etcd that runs beside a cluster, and on none of its machines.

use anyhow::Result;
use serde_json::{Value, json};

use crate::address::{Address, port};
use crate::folder::write_private;
use crate::object::CLUSTER_NAME_LABEL;
use crate::pki::Authority;
use crate::probe::Probe;
use crate::process::{Launch, Process};
use crate::{Kind, Management, etcd};

/// One member, which ends when this is dropped.
pub struct ExternalEtcd {
    _process: Process,
    address: Address,
}

impl ExternalEtcd {
    /// What a control plane that uses it has as its `clusterConfiguration.etcd`.
    pub fn configuration(&self) -> Value {
        json!({"external": {
            "endpoints": [self.address.https(port::ETCD_CLIENT)],
            "caFile": "/etc/kubernetes/pki/etcd/ca.crt",
            "certFile": "/etc/kubernetes/pki/apiserver-etcd-client.crt",
            "keyFile": "/etc/kubernetes/pki/apiserver-etcd-client.key",
        }})
    }
}

impl Management {
    /// Starts an etcd for a cluster, and creates the Secrets that its user would: `<cluster>-etcd`, without the CA's
    /// key, and `<cluster>-apiserver-etcd-client`.
    pub async fn start_external_etcd(&self, cluster: &str) -> Result<ExternalEtcd> {
        let (host, address, authority) = (&self.host, Address::claim()?, Authority::generate()?);
        let name = format!("{cluster}-external-etcd");
        let disk = host.dir.join(format!("state/{name}-{address}"));
        let files = authority.server(&name, &[address.to_string()])?.write(&disk, "etcd")?;
        let (clients, peers) = (address.https(port::ETCD_CLIENT), address.https(port::ETCD_PEER));
        let mut flags = vec![
            format!("--data-dir={}", disk.join("etcd").display()),
            format!("--listen-client-urls={clients}"),
            format!("--advertise-client-urls={clients}"),
            format!("--listen-peer-urls={peers}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster=default={peers}"),
            format!("--listen-metrics-urls={}", address.http(port::ETCD_METRICS)),
        ];
        flags.extend(etcd::tls_flags(&write_private(&disk, "ca.crt", &authority.identity.cert)?, &files));
        flags.extend_from_slice(&host.programs.etcd_shortcuts);
        let process = host.processes.spawn(&Launch::go(host.programs.etcd.clone(), flags, host.log(&name)))?;
        Probe::Http(address.socket(port::ETCD_METRICS), "/health").wait_for_start(&name, &process).await?;

        let client = authority.client("kube-apiserver-etcd-client")?;
        self.create_cluster_secret(cluster, "etcd", json!({"tls.crt": authority.identity.cert})).await?;
        let pair = json!({"tls.crt": client.cert, "tls.key": client.key});
        self.create_cluster_secret(cluster, "apiserver-etcd-client", pair).await?;
        Ok(ExternalEtcd { _process: process, address })
    }

    /// Creates `<cluster>-<suffix>` with the label that Cluster API needs. The values in `data` are plain text.
    pub async fn create_cluster_secret(&self, cluster: &str, suffix: &str, data: Value) -> Result<()> {
        let metadata = json!({"name": format!("{cluster}-{suffix}"), "labels": {CLUSTER_NAME_LABEL: cluster}});
        self.objects(Kind::SECRET).create(json!({"metadata": metadata, "stringData": data})).await.map(drop)
    }
}
