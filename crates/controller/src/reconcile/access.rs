//! A cluster's Secrets, and the connection that is made from them. Keys go no further than this file and the
//! executor.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use jiff::Timestamp;
use quorate_api::control_plane::ControlPlane;
use quorate_api::health::StaticPods;
use quorate_api::kubeadm::KeyAlgorithm;
use quorate_pki::{Authority, KeyMaterial, Subject};
use quorate_reconciler::{Objects, Secret, SecretKind};
use quorate_transport::Gate;
use quorate_workload_cluster::{Connection, EtcdAccess, EtcdCredentials, EtcdCredentialsError, EtcdTimeouts};

use super::stored_secret::StoredSecret;
use crate::management::{Key, Management, ReadError};

const ETCD_CLIENT_DAYS: i64 = 30;
const RECONNECT_AFTER: Duration = Duration::from_hours(24 * 10);

pub(crate) struct Access {
    summaries: BTreeMap<SecretKind, Secret>,
    /// The content of the Secrets that a connection is made from.
    kubeconfig: Option<String>,
    etcd_ca: Option<KeyMaterial>,
    etcd_client: Option<KeyMaterial>,
    connection: Option<(Connection, Instant)>,
    etcd_timeouts: EtcdTimeouts,
}

impl Default for Access {
    fn default() -> Access {
        Access::with_timeouts(EtcdTimeouts::default())
    }
}

impl Access {
    pub(crate) fn with_timeouts(etcd_timeouts: EtcdTimeouts) -> Access {
        Access {
            summaries: BTreeMap::new(),
            kubeconfig: None,
            etcd_ca: None,
            etcd_client: None,
            connection: None,
            etcd_timeouts,
        }
    }

    pub(crate) fn connection(&self) -> Option<&Connection> {
        self.connection.as_ref().map(|(connection, _)| connection)
    }

    /// Lists the static pods on the Machines' Nodes. The result is never `NotListed`.
    pub(crate) async fn static_pods(&self, objects: &Objects) -> StaticPods {
        let nodes: Vec<&str> = objects.machines.iter().filter_map(|machine| machine.node_name()).collect();
        match self.connection() {
            Some(connection) => connection.static_pods(&nodes).await,
            None => StaticPods::Unknown("there is no usable kubeconfig".to_owned()),
        }
    }

    pub(super) fn disconnect(&mut self) {
        self.connection = None;
    }

    /// Reads the Secrets that have changed, or that no watch covers, and connects again if it must.
    pub(crate) async fn refresh(
        &mut self,
        management: &Management,
        gate: &Gate,
        control_plane: &ControlPlane,
        cluster: &Key,
    ) -> Result<BTreeMap<SecretKind, Secret>, ReadError> {
        let usual = SecretKind::ALL.into_iter().filter(|kind| *kind != SecretKind::EtcdClient);
        self.load(management, cluster, usual.collect()).await?;
        let stacked = control_plane.spec.has_stacked_etcd();
        if !stacked || self.summaries.get(&SecretKind::EtcdCa).is_some_and(|ca| !ca.has_key) {
            self.load(management, cluster, vec![SecretKind::EtcdClient]).await?;
        }

        self.connection.take_if(|(_, opened)| opened.elapsed() > RECONNECT_AFTER);
        if let (None, Some(kubeconfig)) = (&self.connection, &self.kubeconfig) {
            let etcd = stacked.then(|| EtcdAccess {
                credentials: self.etcd_credentials(&cluster.name),
                timeouts: self.etcd_timeouts,
            });
            let opened = Connection::open(kubeconfig, etcd, gate, management.waker(Key::of(&control_plane.metadata)));
            if let Some(summary) = self.summaries.get_mut(&SecretKind::Kubeconfig) {
                summary.fault = opened.as_ref().err().map(ToString::to_string);
            }
            // The error is reported as the Secret's fault.
            self.connection = opened.ok().map(|connection| (connection, Instant::now()));
        }
        Ok(self.summaries.clone())
    }

    async fn load(
        &mut self,
        management: &Management,
        cluster: &Key,
        mut kinds: Vec<SecretKind>,
    ) -> Result<(), ReadError> {
        kinds.retain(|kind| {
            let cached = management
                .secrets
                .cache
                .get(&Key::new(&cluster.namespace, &kind.name(&cluster.name)))
                .and_then(Result::ok);
            let both = cached.zip(self.summaries.get(kind));
            both.is_none_or(|(cached, known)| cached.metadata.resource_version != known.metadata.resource_version)
        });
        let mut calls = Vec::new();
        for &kind in &kinds {
            calls.push(StoredSecret::fetch(management, cluster, kind));
        }
        let fetched =
            try_join_all(calls).await.map_err(|cause| ReadError::Call { kind: "A Secret".to_owned(), cause })?;
        for (kind, stored) in kinds.into_iter().zip(fetched) {
            self.take_in(kind, stored.as_ref());
        }
        Ok(())
    }

    fn take_in(&mut self, kind: SecretKind, stored: Option<&StoredSecret>) {
        fn changes<T: PartialEq>(kept: &mut Option<T>, new: Option<T>) -> bool {
            std::mem::replace(kept, new) != *kept
        }
        match stored {
            Some(stored) => self.summaries.insert(kind, stored.summary(kind)),
            None => self.summaries.remove(&kind),
        };
        let credentials_changed = match kind {
            SecretKind::Kubeconfig => changes(&mut self.kubeconfig, stored.map(|stored| stored.text("value"))),
            SecretKind::EtcdCa => changes(&mut self.etcd_ca, stored.map(StoredSecret::material)),
            SecretKind::EtcdClient => changes(&mut self.etcd_client, stored.map(StoredSecret::material)),
            SecretKind::Ca | SecretKind::ProxyCa | SecretKind::ServiceAccount => false,
        };
        if credentials_changed {
            self.disconnect();
        }
    }

    /// The error names the Secret at fault.
    fn etcd_credentials(&self, cluster: &str) -> Result<EtcdCredentials, String> {
        let missing = |kind: SecretKind| format!("Secret {} does not exist", kind.name(cluster));
        let faulty = |kind: SecretKind, cause: &dyn Display| format!("Secret {}: {cause}", kind.name(cluster));
        let ca = self.etcd_ca.as_ref().ok_or_else(|| missing(SecretKind::EtcdCa))?;
        let (source, client) = if ca.private.is_empty() {
            (SecretKind::EtcdClient, self.etcd_client.clone().ok_or_else(|| missing(SecretKind::EtcdClient))?)
        } else {
            // An elliptic key takes microseconds, so it needs no thread of its own.
            let issued = Authority::load(ca).and_then(|authority| {
                authority.issue(Subject::ETCD_CLIENT, KeyAlgorithm::EcdsaP256, Timestamp::now(), ETCD_CLIENT_DAYS)
            });
            (SecretKind::EtcdCa, issued.map_err(|cause| faulty(SecretKind::EtcdCa, &cause))?)
        };
        EtcdCredentials::new(&ca.public, &client.public, &client.private).map_err(|cause| match cause {
            EtcdCredentialsError::Ca => faulty(SecretKind::EtcdCa, &cause),
            _ => faulty(source, &cause),
        })
    }
}
