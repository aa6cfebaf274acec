//! The reads of a backup and a restore. They assume nothing of the cluster, which may have lost quorum.

use std::net::IpAddr;
use std::time::Duration;

use etcd_client::Client;
use futures::future::join_all;
use quorate_api::health::Outage;
use quorate_api::meta::MetaOnly;
use quorate_api::names::{annotation, label};
use quorate_api::restore::{ApiState, MemberState, NodeSummary};
use quorate_transport::{Call, CallError, List};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::client::api::Api;
use crate::client::etcd::{Members, client_of, dial};
use crate::client::limits;
use crate::client::outage::{outage_of, stable_cause};

const CLIENT_PORT: u16 = 2379;
/// For a connection to a host, and again for its member's answer. A restore waits this long for each host that is dead.
const MEMBER_TIMEOUT: Duration = Duration::from_secs(4);
const NODES_PER_PAGE: &str = "250";
const MOST_NODES: usize = 20_000;

/// An API server reads a single object from etcd, with quorum. So an answer shows that etcd works.
pub(crate) async fn api_state(api: &Api) -> ApiState {
    match api.read::<MetaOnly>(Call::to("/api/v1/namespaces/kube-system")).await {
        Ok(namespace) => ApiState::Serving { identity: namespace.metadata.uid },
        Err(error) if matches!(outage_of(&error), Outage::Silent | Outage::Failing) => {
            ApiState::Down(stable_cause(&error))
        }
        Err(error) => ApiState::Unclear(stable_cause(&error)),
    }
}

pub(crate) async fn nodes(api: &Api) -> Result<Vec<NodeSummary>, CallError> {
    let (mut nodes, mut token) = (Vec::new(), String::new());
    for _ in 0..limits::PAGES {
        let call = Call::to("/api/v1/nodes").metadata_list().with("limit", NODES_PER_PAGE).with("continue", &token);
        let page = api.read::<List<MetaOnly>>(call).await?;
        page.next_page().unwrap_or_default().clone_into(&mut token);
        nodes.extend(page.into_items().into_iter().map(summary));
        if token.is_empty() {
            return Ok(nodes);
        }
        if nodes.len() > MOST_NODES {
            break;
        }
    }
    Err(CallError::Unreadable("it lists too many Nodes".to_owned()))
}

fn summary(MetaOnly { metadata, .. }: MetaOnly) -> NodeSummary {
    let short = |text: &String| quorate_api::text::printable(text, 253);
    NodeSummary {
        name: short(&metadata.name),
        uid: short(&metadata.uid),
        is_control_plane: metadata.labels.contains_key(label::NODE_ROLE_CONTROL_PLANE),
        machine: metadata.annotations.get(annotation::MACHINE).map(short),
    }
}

/// Asks the member on one host, at each of the host's addresses. A port-forward would need an API server that works.
pub(crate) async fn member_state(members: &Members, addresses: &[IpAddr]) -> MemberState {
    let states = join_all(addresses.iter().map(|address| Box::pin(ask(members, *address)))).await;
    let informativeness = |state: &MemberState| match state {
        MemberState::Unreachable => 0,
        MemberState::Restarted => 1,
        MemberState::Unfit(_) | MemberState::Serving { .. } => 2,
    };
    states.into_iter().max_by_key(informativeness).unwrap_or(MemberState::Unreachable)
}

async fn ask(members: &Members, address: IpAddr) -> MemberState {
    let Ok(credentials) = &members.access.credentials else { return MemberState::Unreachable };
    let Ok(Ok(socket)) = timeout(MEMBER_TIMEOUT, TcpStream::connect((address, CLIENT_PORT))).await else {
        return MemberState::Unreachable;
    };
    let asking = async {
        let link = dial::handshake(credentials, "etcd", socket).await.ok()?;
        read(client_of(link.channel).await.ok()?).await.ok()
    };
    match timeout(MEMBER_TIMEOUT, asking).await {
        // Whatever hangs up on us, or has another CA's certificate, is not this cluster's member.
        Ok(state) => state.unwrap_or(MemberState::Unreachable),
        Err(_) => MemberState::Restarted,
    }
}

async fn read(mut client: Client) -> Result<MemberState, etcd_client::Error> {
    let status = client.status().await?;
    if status.is_learner() {
        return Ok(MemberState::Unfit("it is a learner"));
    }
    if status.errors().iter().any(|error| error.contains("CORRUPT")) {
        return Ok(MemberState::Unfit("it has the alarm CORRUPT"));
    }
    Ok(MemberState::Serving {
        revision: status.header().map_or(0, etcd_client::ResponseHeader::revision),
        applied_index: status.raft_applied_index(),
        voters: client.member_list().await?.members().iter().filter(|member| !member.is_learner()).count(),
        has_leader: status.leader() != 0,
    })
}
