//! The calls that remove an etcd member: confirm the membership, move the leader, remove, and confirm the removal.
//!
//! Each call is sent once, over the tunnel that the latest probe used. If a call times out, it may still take effect.

use std::time::Duration;

use etcd_client::{AlarmAction, AlarmType, Client, Error};
use futures::future::try_join_all;
use quorate_api::etcd::{MemberId, Membership};
use tonic::Code;

use crate::client::etcd::{Link, Members, client_of, describe};
use crate::observe::etcd::report;

/// Why a call to an etcd member was not made, or failed.
#[derive(Debug, thiserror::Error)]
pub enum EtcdError {
    #[error("etcd is external")]
    NotManaged,
    #[error("etcd's members, alarms or quorum changed after they were observed")]
    Changed,
    /// etcd refuses a removal until the remaining voters have been connected for 5 s.
    #[error("etcd does not allow a removal so soon after a member joined or came back")]
    TooSoon,
    #[error("the etcd member on Node {node} failed: {cause}")]
    Call { node: String, cause: String },
}

pub(super) async fn within<T>(
    deadline: Duration,
    node: &str,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, EtcdError> {
    let cause = match tokio::time::timeout(deadline, call).await {
        Ok(Ok(reply)) => return Ok(reply),
        Ok(Err(error)) => describe(&error),
        Err(_) => "it took too long".to_owned(),
    };
    Err(if cause.ends_with("unhealthy cluster") {
        EtcdError::TooSoon
    } else {
        EtcdError::Call { node: node.to_owned(), cause }
    })
}

async fn call_member<T, F>(members: &Members, node: &str, call: impl FnOnce(Client) -> F) -> Result<T, EtcdError>
where
    F: Future<Output = Result<T, Error>>,
{
    within(members.access.timeouts.call, node, Box::pin(call(connected_client(members, node).await?))).await
}

pub(super) async fn connected_client(members: &Members, node: &str) -> Result<Client, EtcdError> {
    let link = members.links.lock().get(node).cloned().filter(Link::has_answered).ok_or(EtcdError::Changed)?;
    within(members.access.timeouts.call, node, client_of(link.channel)).await
}

pub(crate) async fn confirm(members: &Members, expected: &Membership, voters: &[String]) -> Result<(), EtcdError> {
    // Listing alarms goes through Raft, so an answer proves that this member can commit and apply an entry now.
    let unchanged = |mut client: Client| async move {
        let alarms = client.alarm(AlarmAction::Get, AlarmType::None, None).await?;
        let listed = report::list(&mut client).await?;
        let expected = expected.members.iter().map(|member| (member.id, member.role));
        Ok(alarms.alarms().iter().all(|raised| raised.alarm() == AlarmType::None)
            && listed.iter().map(|member| (member.id, member.role)).eq(expected))
    };
    let mut calls = Vec::new();
    for node in voters {
        calls.push(call_member(members, node, unchanged));
    }
    if try_join_all(calls).await?.contains(&false) { Err(EtcdError::Changed) } else { Ok(()) }
}

pub(crate) async fn move_leader(members: &Members, from: &str, to: MemberId) -> Result<(), EtcdError> {
    call_member(members, from, |mut client| async move { client.move_leader(to.0).await.map(drop) }).await
}

pub(crate) async fn remove(members: &Members, member: MemberId, via: &str) -> Result<(), EtcdError> {
    call_member(members, via, |mut client| async move {
        match client.member_remove(member.0).await {
            Err(Error::GRpcStatus(status)) if status.code() == Code::NotFound => Ok(()),
            reply => reply.map(drop),
        }
    })
    .await
}

pub(crate) async fn confirm_gone(members: &Members, member: MemberId, via: &str) -> Result<(), EtcdError> {
    // The open tunnel may run through the API server whose member was just removed. A probe dials again if so.
    let probe = members.probe(via).await;
    let gone = probe.members().is_some_and(|list| list.iter().all(|listed| listed.id != member));
    if !gone {
        return Err(EtcdError::Changed);
    }
    // etcd saves its commit index to disk only together with a later entry. If the one remaining voter restarted
    // before that, it would not know that the removal was committed, and would wait for ever for the removed
    // member's vote. So propose another entry. etcd may answer before it has written that entry, so propose two.
    let propose_twice = |mut client: Client| async move {
        client.alarm(AlarmAction::Get, AlarmType::None, None).await?;
        client.alarm(AlarmAction::Get, AlarmType::None, None).await.map(drop)
    };
    call_member(members, via, propose_twice).await
}
