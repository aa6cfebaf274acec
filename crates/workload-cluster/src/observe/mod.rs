//! All I/O with a workload cluster.

mod addons;
mod credentials_check;
mod etcd;
mod events;
mod expiry;
mod hedge;
mod kubeadm_config;
mod last_look;
mod survey;
mod tls;
mod tunnel;
mod watch;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use kube::config::Kubeconfig;
use parking_lot::Mutex;
use quorate_api::addons::{Addon, RoleBinding};
use quorate_api::condition::Verdict;
use quorate_api::etcd::{MemberId, Membership};
use quorate_api::health::{Extras, Lookout};
use quorate_transport::{Call, CallError, ClientError, Gate, List, Server};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use self::etcd::{Care, EtcdError, Snapshot};
use self::last_look::LastLook;
pub use self::last_look::Look;
pub use self::survey::Survey;
pub use self::tls::EtcdCredentials;
use self::wire::Watched;
use crate::observation::{Node, Observation, Pod, Seen};

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("it is not a kubeconfig with a current context")]
    Kubeconfig,
    #[error("it names a program or a file; only credentials held in the kubeconfig itself are used")]
    NotSelfContained,
    #[error(transparent)]
    Client(#[from] ClientError),
}

/// The way into one workload cluster. Dropping it ends its watches and tunnels.
pub struct Connection {
    client: kube::Client,
    server: Arc<Server>,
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
        etcd: Option<EtcdCredentials>,
        gate: &Gate,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> Result<Connection, ConnectError> {
        let server = Arc::new(Server::new(self_contained(kubeconfig)?, gate)?);
        let client = server.multiplexed_client(hedge::STALL)?;
        let (last_look, tunnels) = (Arc::new(LastLook::new(on_change)), tunnel::Tunnels::new(server.clone()));
        let etcd = etcd.map(|it| Arc::new(etcd::Members::new(tunnels.clone(), it, last_look.clone())));
        Ok(Connection {
            expiries: expiry::Expiries::default(),
            kubeadm_config: kubeadm_config::Reader::default(),
            watches: Mutex::new(watch::Watches::new(client.clone(), etcd.clone(), last_look.clone())),
            etcd,
            last_look,
            tunnels,
            client,
            server,
        })
    }

    /// Looks afresh; nothing that can change comes from a cache.
    pub async fn observe(&self, lookout: &Lookout) -> Observation {
        self.last_look.begin(lookout);
        let looks = tokio::try_join!(self.look(lookout), async { Ok(self.extras(lookout).await) });
        let outcome = looks.map(|(seen, extras)| Seen { extras, ..seen });
        self.watches.lock().follow_up(outcome.as_ref().ok());
        outcome.map_or_else(
            |error| Observation::Failed {
                api_answered: matches!(error, CallError::Refused(_) | CallError::Unreadable(_)),
                cause: steady_cause(&error),
            },
            Observation::Seen,
        )
    }

    /// Keeps the latest look for [`Connection::recall`], unless a change has been reported since it began.
    pub fn keep(&self, look: Look) {
        self.last_look.keep(look);
    }

    /// Hands back the look that was kept, if no change has been reported since and it covers `lookout`.
    pub fn recall(&self, lookout: &Lookout) -> Option<Look> {
        self.last_look.take(lookout)
    }

    /// Starts to follow the whole cluster, for validation.
    pub fn survey(&self) -> Survey {
        // Its lists are large, so their slowness would say nothing of a shared connection.
        Survey::start(self.server.client().unwrap_or_else(|_| self.client.clone()))
    }

    async fn look(&self, lookout: &Lookout) -> Result<Seen, CallError> {
        let (mut nodes, pods, kubeadm_config) =
            tokio::try_join!(self.list::<wire::Node>(), self.list::<wire::Pod>(), async {
                Ok(self.kubeadm_config.read(&self.client).await)
            })?;
        let etcd_hosts: Vec<&str> = pods.keys().filter_map(|pod| pod.strip_prefix("etcd-")).collect();
        let wanted = lookout.nodes.iter().map(String::as_str).chain(etcd_hosts.iter().copied());
        let unlabelled: BTreeSet<&str> = wanted.filter(|name| !nodes.contains_key(*name)).collect();
        nodes.extend(try_join_all(unlabelled.into_iter().map(|name| self.node(name))).await?.into_iter().flatten());

        // A mirror pod outlives its Node, but there is no way to it then.
        let reachable: Vec<&str> = etcd_hosts.into_iter().filter(|name| nodes.contains_key(*name)).collect();
        let probes = match &self.etcd {
            Some(members) => members.probe_all(&reachable, lookout).await,
            None => BTreeMap::new(),
        };
        Ok(Seen { nodes, pods, probes, kubeadm_config, extras: Extras::default() })
    }

    async fn extras(&self, lookout: &Lookout) -> Extras {
        let mut reads = Vec::new();
        for &addon in &lookout.addons {
            reads.push(addons::read(&self.client, addon));
        }
        let mut pods = Vec::new();
        for name in &lookout.pods {
            pods.push(self.static_pod(name));
        }
        let (addons, expiries, pods) =
            tokio::join!(join_all(reads), self.expiries.of(&self.tunnels, &lookout.certificates), join_all(pods));
        Extras { addons: addons.into_iter().collect(), expiries, pods: pods.into_iter().collect() }
    }

    /// By name, since no label is common to such pods.
    async fn static_pod(&self, name: &str) -> (String, Verdict) {
        let pod = match read::<wire::Pod>(&self.client, Call::to("/api/v1/namespaces/kube-system/pods").at(name)).await
        {
            Ok(pod) => Some(pod.view()),
            Err(error) if error.code() == Some(404) => None,
            Err(_) => Some(Pod::Unknown),
        };
        (name.to_owned(), Pod::verdict(pod.as_ref(), name))
    }

    async fn list<W: Watched>(&self) -> Result<BTreeMap<String, W::View>, CallError> {
        Ok(wire::views(read::<List<W>>(&self.client, W::list()).await?))
    }

    async fn node(&self, name: &str) -> Result<Option<(String, Node)>, CallError> {
        match read::<wire::Node>(&self.client, Call::to("/api/v1/nodes").at(name)).await {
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
        kubeadm_config::write(&self.client, resource_version, content).await
    }

    /// Merges `content` into an add-on's pod spec or data, unless the object has changed since it was read.
    pub async fn patch_addon(&self, addon: Addon, resource_version: &str, content: &Value) -> Result<(), CallError> {
        addons::patch(&self.client, addon, resource_version, content).await
    }

    /// Creates the binding, unless one of its name exists.
    pub async fn ensure_role_binding(&self, binding: &RoleBinding) -> Result<(), CallError> {
        addons::ensure_binding(&self.client, binding).await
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
    pub async fn etcd_care(&self, node: &str) -> Result<Care, EtcdError> {
        self.members()?.care(node).await
    }

    fn members(&self) -> Result<&etcd::Members, EtcdError> {
        self.etcd.as_deref().ok_or(EtcdError::NotManaged)
    }
}

/// A load balancer with nothing behind it fails now one way and now another, and each new text would be a write.
fn steady_cause(error: &CallError) -> String {
    let is_silence = match error {
        CallError::Unreachable(cause) => ["reset", "eof", "closed", "refused", "pipe", "timed out", "deadline"]
            .iter()
            .any(|sign| cause.to_lowercase().contains(sign)),
        other => matches!(other, CallError::TimedOut),
    };
    if is_silence { "nothing answers at its endpoint".to_owned() } else { error.to_string() }
}

/// A read that survives a load balancer's choice of a dead API server.
async fn read<T: DeserializeOwned>(client: &kube::Client, call: Call) -> Result<T, CallError> {
    let attempt = |_| async {
        match call.clone().send(client).await {
            Err(error) if error.code().is_none_or(|code| code >= 500 || code == 429) => Err(error),
            answer => Ok(answer),
        }
    };
    hedge::first_success(attempt).await.unwrap_or_else(|error| Err(error.unwrap_or(CallError::TimedOut)))
}

/// Whoever can write a Secret must not thereby run programs or read files as the controller.
fn self_contained(text: &str) -> Result<kube::Config, ConnectError> {
    // The parser's errors quote the text, which holds a key.
    let kubeconfig = Kubeconfig::from_yaml(text).map_err(|_| ConnectError::Kubeconfig)?;
    let mut users = kubeconfig.auth_infos.iter().filter_map(|user| user.auth_info.as_ref());
    let mut clusters = kubeconfig.clusters.iter().filter_map(|cluster| cluster.cluster.as_ref());
    let reaches_out = users.any(|user| {
        let files = [&user.token_file, &user.client_certificate, &user.client_key];
        user.exec.is_some() || user.auth_provider.is_some() || files.iter().any(|file| file.is_some())
    }) || clusters.any(|cluster| cluster.certificate_authority.is_some());
    if reaches_out {
        return Err(ConnectError::NotSelfContained);
    }
    kube::Config::try_from(kubeconfig).map_err(|_| ConnectError::Kubeconfig)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_silence_reads_the_same() {
        let cause = |text: &str| steady_cause(&CallError::Unreachable(text.to_owned()));
        for text in ["tls handshake eof", "Connection reset by peer (os error 104)", "Connection refused"] {
            assert_eq!(cause(text), steady_cause(&CallError::TimedOut));
        }
        assert!(cause("invalid peer certificate: Expired").contains("Expired"));
    }

    #[test]
    fn a_kubeconfig_may_not_name_programs_or_files() {
        let with_user = |user: &str| {
            self_contained(&format!(
                "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
                 clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:1'}}}}]\nusers: [{{name: u, user: {user}}}]"
            ))
        };
        assert!(with_user("{token: t}").is_ok());
        for user in ["{exec: {command: 'true'}}", "{tokenFile: token}", "{client-key: key}"] {
            assert!(matches!(with_user(user), Err(ConnectError::NotSelfContained)), "{user}");
        }
    }
}
