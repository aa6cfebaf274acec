//! Asks etcd members directly, without the API server or the controller.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use etcd_client::{Certificate, Client, ConnectOptions, TlsOptions};
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::node::{Component, Node};
use crate::pki::{Identity, IdentityFiles};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// An etcd member, as listed by the member that has applied most of the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: u64,
    /// Empty until the member has started.
    pub name: String,
    /// The Machine that it runs on, unless that has been deleted.
    pub machine: Option<String>,
    pub is_learner: bool,
    pub is_leader: bool,
    /// Whether the member itself answered.
    pub answers: bool,
}

/// How to run etcdctl against one member.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Etcdctl {
    pub program: PathBuf,
    /// The endpoint and credentials, as `ETCDCTL_*` variables.
    pub env: Vec<(String, String)>,
}

impl Etcdctl {
    pub fn command(&self) -> std::process::Command {
        let mut command = std::process::Command::new(&self.program);
        command.envs(self.env.iter().cloned());
        command
    }
}

/// Mutual TLS towards clients and peers alike.
pub(crate) fn tls_flags(ca: &str, identity: &IdentityFiles) -> impl Iterator<Item = String> {
    ["", "peer-"].into_iter().flat_map(move |side| {
        [
            format!("--{side}client-cert-auth=true"),
            format!("--{side}trusted-ca-file={ca}"),
            format!("--{side}cert-file={}", identity.cert),
            format!("--{side}key-file={}", identity.key),
        ]
    })
}

/// The client connects when it is first used, and again after each failure.
pub(crate) async fn client(url: &str, ca: &str, identity: &Identity) -> Result<Client> {
    let tls = TlsOptions::new()
        .ca_certificate(Certificate::from_pem(ca))
        .identity(etcd_client::Identity::from_pem(&identity.cert, &identity.key));
    let options =
        ConnectOptions::new().with_tls(tls).with_connect_timeout(PROBE_TIMEOUT).with_timeout(PROBE_TIMEOUT * 5);
    Ok(Client::connect([url], Some(options)).await?)
}

struct Answer {
    id: u64,
    leader: u64,
    applied: u64,
    /// A learner does not give the list.
    members: Option<Vec<etcd_client::Member>>,
}

pub(crate) struct Membership {
    pub members: Vec<Member>,
    /// How much of the log the member that listed them had applied.
    pub applied: u64,
}

/// The membership according to the member that has applied most of the log, or `None` if no voter answers.
pub(crate) async fn probe_members(nodes: &[Arc<Node>]) -> Option<Membership> {
    let running = nodes.iter().filter(|node| node.state().pod(Component::Etcd).running);
    let asked = running.map(|node| timeout(PROBE_TIMEOUT, ask(node.etcd.clone())));
    // A member that fails or times out is reported with `answers: false`.
    let answers: Vec<_> = join_all(asked).await.into_iter().flatten().flatten().collect();
    let best = answers.iter().filter(|it| it.members.is_some()).max_by_key(|it| (it.applied, it.leader))?;
    let members = best.members.iter().flatten().map(|member| Member {
        id: member.id(),
        name: member.name().into(),
        machine: nodes.iter().find(|it| member.peer_urls().contains(&it.peer_url())).map(|it| it.spec.machine.clone()),
        is_learner: member.is_learner(),
        is_leader: member.id() == best.leader,
        answers: answers.iter().any(|answer| answer.id == member.id()),
    });
    Some(Membership { members: members.collect(), applied: best.applied })
}

async fn ask(mut client: Client) -> Result<Answer> {
    let status = client.status().await?;
    let members = if status.is_learner() { None } else { Some(client.member_list().await?.members().to_vec()) };
    let id = status.header().map_or(0, etcd_client::ResponseHeader::member_id);
    Ok(Answer { id, leader: status.leader(), applied: status.raft_applied_index(), members })
}
