//! A node's certificates, from its cluster's CAs.

use std::path::Path;

use anyhow::Result;
use rustls::pki_types::CertificateDer;

use super::NodeSpec;
use crate::address::Address;
use crate::folder::write_private;
use crate::pki::{Authority, Identity, IdentityFiles};

pub(crate) struct Authorities {
    pub cluster: Authority,
    pub etcd: EtcdTrust,
    pub service_accounts: Identity,
}

pub(crate) enum EtcdTrust {
    Stacked(Box<Authority>),
    /// The CA's certificate, and the API server's client.
    External(String, Identity),
}

impl EtcdTrust {
    pub fn ca(&self) -> &str {
        match self {
            Self::Stacked(authority) => &authority.identity.cert,
            Self::External(ca, _) => ca,
        }
    }
}

pub(super) struct Credentials {
    /// For kubeadm, the kubelet and probes.
    pub admin: Identity,
    pub kubelet: Identity,
    /// The member's, as a server, a peer and a client. The API server uses it too.
    pub etcd: Identity,
    pub peer_certificate: CertificateDer<'static>,
    pub etcd_files: IdentityFiles,
    pub etcd_ca: String,
    pub cluster_ca: String,
}

impl Credentials {
    pub fn issue(spec: &NodeSpec, address: &Address, disk: &Path) -> Result<Self> {
        let Authorities { cluster, etcd: trust, .. } = &spec.authorities;
        let hosts = [spec.name.clone(), address.to_string()];
        let etcd = match trust {
            EtcdTrust::Stacked(authority) => authority.server(&spec.name, &hosts)?,
            EtcdTrust::External(_, client) => client.clone(),
        };
        Ok(Self {
            admin: cluster.administrator(&format!("lab:{}", spec.name))?,
            kubelet: cluster.server(&spec.name, &hosts)?,
            peer_certificate: etcd.cert_der()?,
            etcd_files: etcd.write(disk, "etcd")?,
            etcd_ca: write_private(disk, "etcd-ca.crt", trust.ca())?,
            cluster_ca: write_private(disk, "ca.crt", &cluster.identity.cert)?,
            etcd,
        })
    }
}
