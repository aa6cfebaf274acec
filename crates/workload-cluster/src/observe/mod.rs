//! All I/O with a workload cluster.

mod addons;
mod api;
mod credentials_check;
mod etcd;
mod expiry;
mod hedge;
mod kubeadm_config;
mod kubeconfig;
mod last_look;
mod limits;
mod object;
mod survey;
mod tls;
mod tunnel;
mod watch;
mod watcher;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use quorate_api::addons::{Addon, RoleBinding};
use quorate_api::condition::{Reason, Verdict};
use quorate_api::etcd::{MemberId, Membership};
use quorate_api::health::{Extras, ObservationScope, Outage};
use quorate_transport::{Call, CallError, Gate, List};
use serde_json::{Map, Value};

use self::api::Api;
pub use self::etcd::{EtcdAccess, EtcdError, EtcdMaintenance, EtcdTimeouts, Snapshot};
pub use self::kubeconfig::ConnectError;
use self::kubeconfig::server_of;
use self::last_look::LastLook;
pub use self::last_look::TimedObservation;
pub use self::survey::ValidationWatch;
pub use self::tls::{EtcdCredentials, EtcdCredentialsError};
use self::wire::Watched;
use crate::observation::{Node, Observation, Pod, Seen};

/// Why the Nodes and pods of a control plane were not observed.
enum NotObserved {
    Call(CallError),
    TooMany { what: &'static str, limit: usize },
}

impl From<CallError> for NotObserved {
    fn from(error: CallError) -> NotObserved {
        NotObserved::Call(error)
    }
}

impl From<NotObserved> for Observation {
    fn from(failure: NotObserved) -> Observation {
        match failure {
            NotObserved::Call(error) => Observation::Failed { outage: outage_of(&error), cause: steady_cause(&error) },
            NotObserved::TooMany { what, limit } => Observation::Failed {
                outage: Outage::Unreadable,
                cause: format!("it has more than {limit} {what}: delete or relabel those that belong to no Machine"),
            },
        }
    }
}

fn at_most(limit: usize, count: usize, what: &'static str) -> Result<(), NotObserved> {
    if count > limit { Err(NotObserved::TooMany { what, limit }) } else { Ok(()) }
}

/// The way into one workload cluster. Dropping it ends its watches and tunnels.
pub struct Connection {
    api: Api,
    tunnels: tunnel::Tunnels,
    etcd: Option<Arc<etcd::Members>>,
    expiries: expiry::Expiries,
    kubeadm_config: kubeadm_config::Reader,
    watches: Mutex<watch::Watches>,
    last_look: Arc<LastLook>,
}

impl Connection {
    /// From the first look on, `on_change` is called when a Node or a static pod changes in a way that matters, or
    /// when an etcd member hangs up. With no `etcd`, no member is asked.
    pub fn open(
        kubeconfig: &str,
        etcd: Option<EtcdAccess>,
        gate: &Gate,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> Result<Connection, ConnectError> {
        let server = Arc::new(server_of(kubeconfig, gate)?);
        let api = Api { client: server.multiplexed_client()?, server: server.clone() };
        let (last_look, tunnels) = (Arc::new(LastLook::new(on_change)), tunnel::Tunnels::new(server));
        let etcd = etcd.map(|it| Arc::new(etcd::Members::new(tunnels.clone(), it, last_look.clone())));
        Ok(Connection {
            expiries: expiry::Expiries::default(),
            kubeadm_config: kubeadm_config::Reader::default(),
            watches: Mutex::new(watch::Watches::new(api.clone(), etcd.clone(), last_look.clone())),
            etcd,
            last_look,
            tunnels,
            api,
        })
    }

    /// Looks afresh; nothing that can change comes from a cache.
    pub async fn observe(&self, scope: &ObservationScope) -> Observation {
        self.last_look.begin(scope);
        let looks = tokio::try_join!(self.look(scope), async { Ok(self.extras(scope).await) });
        let outcome = looks.map(|(seen, extras)| Seen { extras, ..seen });
        self.watches.lock().follow_up(outcome.as_ref().ok());
        outcome.map_or_else(Observation::from, Observation::Seen)
    }

    /// Keeps the latest look for [`Connection::recall`], unless a change has been reported since it began.
    pub fn keep(&self, look: TimedObservation) {
        self.last_look.keep(look);
    }

    /// Hands back the look that was kept, if no change has been reported since and it covers `scope`.
    pub fn recall(&self, scope: &ObservationScope) -> Option<TimedObservation> {
        self.last_look.take(scope)
    }

    /// Starts to follow the whole cluster, for validation.
    pub fn watch_for_validation(&self) -> ValidationWatch {
        // Its lists are large, so their slowness would say nothing of a shared connection.
        let client = self.api.server.client().unwrap_or_else(|error| {
            tracing::debug!("Validation shares the cluster's connection, since {error}");
            self.api.client.clone()
        });
        ValidationWatch::start(Api { client, server: self.api.server.clone() })
    }

    async fn look(&self, scope: &ObservationScope) -> Result<Seen, NotObserved> {
        let (mut nodes, pods, kubeadm_config) =
            tokio::try_join!(self.list::<wire::Node>(), self.list::<wire::Pod>(), async {
                Ok(self.kubeadm_config.read(&self.api).await)
            })?;
        let etcd_hosts: Vec<&str> = pods.keys().filter_map(|pod| pod.strip_prefix("etcd-")).collect();
        at_most(limits::CONTROL_PLANE_NODES, nodes.len(), "control-plane Nodes")?;
        at_most(limits::CONTROL_PLANE_NODES, etcd_hosts.len(), "etcd pods")?;
        at_most(limits::STATIC_PODS, pods.len(), "control-plane pods")?;
        let wanted = scope.nodes.iter().map(String::as_str).chain(etcd_hosts.iter().copied());
        let unlabelled: BTreeSet<&str> = wanted.filter(|name| !nodes.contains_key(*name)).collect();
        nodes.extend(try_join_all(unlabelled.into_iter().map(|name| self.node(name))).await?.into_iter().flatten());

        // A mirror pod outlives its Node, but there is no way to it then.
        let reachable: Vec<&str> = etcd_hosts.into_iter().filter(|name| nodes.contains_key(*name)).collect();
        let probes = match &self.etcd {
            Some(members) => members.probe_all(&reachable, scope).await,
            None => BTreeMap::new(),
        };
        Ok(Seen { nodes, pods, probes, kubeadm_config, extras: Extras::default() })
    }

    async fn extras(&self, scope: &ObservationScope) -> Extras {
        let mut reads = Vec::new();
        for &addon in &scope.addons {
            reads.push(addons::read(&self.api, addon));
        }
        let mut pods = Vec::new();
        for name in &scope.pods {
            pods.push(self.static_pod(name));
        }
        let (addons, expiries, pods) =
            tokio::join!(join_all(reads), self.expiries.of(&self.tunnels, &scope.certificates), join_all(pods));
        Extras { addons: addons.into_iter().collect(), expiries, pods: pods.into_iter().collect() }
    }

    /// By name, since no label is common to such pods.
    async fn static_pod(&self, name: &str) -> (String, Verdict) {
        let pod = match self.api.read::<wire::Pod>(Call::to(wire::Pod::PATH).at(name)).await {
            Ok(pod) => Some(pod.view()),
            Err(error) if error.code() == Some(404) => None,
            Err(error) => {
                let cause = format!("pod {name} cannot be read: {}", steady_cause(&error));
                return (name.to_owned(), Verdict::unknown(Reason::InspectionFailed, cause));
            }
        };
        (name.to_owned(), Pod::verdict(pod.as_ref(), name))
    }

    async fn list<W: Watched>(&self) -> Result<BTreeMap<String, W::View>, CallError> {
        Ok(wire::views(self.api.read::<List<W>>(Call::to(W::PATH).with("labelSelector", W::SELECTOR)).await?))
    }

    async fn node(&self, name: &str) -> Result<Option<(String, Node)>, CallError> {
        match self.api.read::<wire::Node>(Call::to(wire::Node::PATH).at(name)).await {
            Ok(node) => Ok(Some((name.to_owned(), node.view()))),
            Err(error) if error.code() == Some(404) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Replaces kubeadm's `ClusterConfiguration`, unless the ConfigMap has changed since it was read.
    pub async fn write_kubeadm_config(
        &self,
        resource_version: &str,
        content: &Map<String, Value>,
    ) -> Result<(), CallError> {
        kubeadm_config::write(&self.api, resource_version, content).await
    }

    /// Merges `content` into an add-on's pod spec or data, unless the object has changed since it was read.
    pub async fn patch_addon(&self, addon: Addon, resource_version: &str, content: &Value) -> Result<(), CallError> {
        addons::patch(&self.api, addon, resource_version, content).await
    }

    /// Creates the binding, unless one of its name exists.
    pub async fn ensure_role_binding(&self, binding: &RoleBinding) -> Result<(), CallError> {
        addons::ensure_binding(&self.api, binding).await
    }

    /// Deletes a Node, unless another of the same name has replaced it. A Node that is gone already counts as deleted.
    pub async fn delete_node(&self, name: &str, uid: &str) -> Result<(), CallError> {
        let options = serde_json::json!({"preconditions": {"uid": uid}});
        match self.api.write(Call::to(wire::Node::PATH).at(name).delete(&options)).await {
            Err(error) if error.code() == Some(404) => Ok(()),
            outcome => outcome,
        }
    }

    /// Fails unless each of `voters` commits an entry now, and still sees the members and roles of `expected`
    /// and no alarm.
    pub async fn confirm_etcd(&self, expected: &Membership, voters: &[String]) -> Result<(), EtcdError> {
        self.members()?.confirm(expected, voters).await
    }

    /// Asks the leader, on Node `from`, to hand over.
    pub async fn move_etcd_leader(&self, from: &str, to: MemberId) -> Result<(), EtcdError> {
        self.members()?.move_leader(from, to).await
    }

    /// Asks the member on Node `via`. A member that is gone already counts as removed.
    pub async fn remove_etcd_member(&self, member: MemberId, via: &str) -> Result<(), EtcdError> {
        self.members()?.remove(member, via).await
    }

    /// Fails unless the member on Node `via` has quorum, no longer lists `member`, and has that on its disk.
    pub async fn confirm_etcd_member_gone(&self, member: MemberId, via: &str) -> Result<(), EtcdError> {
        self.members()?.confirm_gone(member, via).await
    }

    /// The maintenance of the member on this Node, which must have answered the last look.
    pub async fn etcd_maintenance(&self, node: &str) -> Result<EtcdMaintenance, EtcdError> {
        self.members()?.care(node).await
    }

    fn members(&self) -> Result<&etcd::Members, EtcdError> {
        self.etcd.as_deref().ok_or(EtcdError::NotManaged)
    }
}

fn outage_of(error: &CallError) -> Outage {
    const SIGNS_OF_SILENCE: [&str; 8] =
        ["reset", "eof", "closed", "refused", "pipe", "timed out", "deadline", "no route"];
    match error {
        CallError::TimedOut => Outage::Silent,
        // A proxy that works answers with a 5xx for a server that is silent.
        CallError::Unreachable(cause) if cause.starts_with("proxy ") && cause.contains("it answered 5") => {
            Outage::Silent
        }
        CallError::Unreachable(cause) if cause.starts_with("proxy ") => Outage::NoWay,
        CallError::Unreachable(cause) if SIGNS_OF_SILENCE.iter().any(|sign| cause.to_lowercase().contains(sign)) => {
            Outage::Silent
        }
        CallError::Unreachable(_) => Outage::NoWay,
        CallError::Refused(status) if matches!(status.code, 401 | 403) => Outage::CredentialsRefused,
        CallError::Refused(status) if status.code >= 500 => Outage::Failing,
        CallError::Refused(_) | CallError::Unreadable(_) | CallError::TooLarge { .. } => Outage::Unreadable,
    }
}

/// A load balancer with nothing behind it fails now one way and now another, and each new text would be a write.
fn steady_cause(error: &CallError) -> String {
    let names_proxy = matches!(error, CallError::Unreachable(cause) if cause.starts_with("proxy "));
    if outage_of(error) == Outage::Silent && !names_proxy {
        "nothing answers at its endpoint in time".to_owned()
    } else {
        error.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_that_is_down_is_told_from_a_broken_way_and_from_refused_credentials() {
        let refused = |code| CallError::Refused(Box::new(kube::core::Status { code, ..Default::default() }));
        let unreachable = |text: &str| CallError::Unreachable(text.to_owned());
        for (error, outage) in [
            (unreachable("Connection refused"), Outage::Silent),
            (unreachable("No route to host (os error 113)"), Outage::Silent),
            (unreachable("proxy squid:3128: Connection refused"), Outage::NoWay),
            (unreachable("invalid peer certificate: UnknownIssuer"), Outage::NoWay),
            (unreachable("proxy squid:3128: it answered 503 Service Unavailable"), Outage::Silent),
            (refused(401), Outage::CredentialsRefused),
            (refused(403), Outage::CredentialsRefused),
            (refused(429), Outage::Unreadable),
            (refused(500), Outage::Failing),
        ] {
            assert_eq!(outage_of(&error), outage, "{error:?}");
        }
    }

    #[test]
    fn every_kind_of_silence_reads_the_same() {
        let cause = |text: &str| steady_cause(&CallError::Unreachable(text.to_owned()));
        for text in ["tls handshake eof", "Connection reset by peer (os error 104)", "Connection refused"] {
            assert_eq!(cause(text), steady_cause(&CallError::TimedOut));
        }
        assert!(cause("invalid peer certificate: Expired").contains("Expired"));
        assert!(cause("proxy squid:3128: Connection refused").contains("squid:3128"));
    }
}
