//! The calls that make up a member's removal. Each is sent once, over the tunnel that this pass's probe used.

use std::time::Duration;

use etcd_client::{AlarmAction, AlarmType, Client, Error};
use futures::future::try_join_all;
use quorate_api::etcd::{MemberId, Membership};
use tonic::Code;

use super::{Link, Members, client_of, describe, report};

#[derive(Debug, thiserror::Error)]
pub enum EtcdError {
    #[error("etcd is external")]
    NotManaged,
    #[error("etcd's members, alarms or quorum changed after they were looked at")]
    Changed,
    /// etcd wants its peers connected for 5 s before it lets one go.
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

impl Members {
    async fn call<T, F>(&self, node: &str, call: impl FnOnce(Client) -> F) -> Result<T, EtcdError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        within(self.access.timeouts.call, node, Box::pin(call(self.client(node).await?))).await
    }

    pub(super) async fn client(&self, node: &str) -> Result<Client, EtcdError> {
        let link = self.links.lock().get(node).cloned().filter(Link::has_answered).ok_or(EtcdError::Changed)?;
        within(self.access.timeouts.call, node, client_of(link.channel)).await
    }

    pub(in crate::observe) async fn confirm(&self, expected: &Membership, voters: &[String]) -> Result<(), EtcdError> {
        // Listing alarms is a raft proposal, which the member that is asked must apply before it answers.
        let unchanged = |mut client: Client| async move {
            let alarms = client.alarm(AlarmAction::Get, AlarmType::None, None).await?;
            let listed = report::list(&mut client).await?;
            let expected = expected.members.iter().map(|member| (member.id, member.role));
            Ok(alarms.alarms().iter().all(|raised| raised.alarm() == AlarmType::None)
                && listed.iter().map(|member| (member.id, member.role)).eq(expected))
        };
        let mut calls = Vec::new();
        for node in voters {
            calls.push(self.call(node, unchanged));
        }
        if try_join_all(calls).await?.contains(&false) { Err(EtcdError::Changed) } else { Ok(()) }
    }

    pub(in crate::observe) async fn move_leader(&self, from: &str, to: MemberId) -> Result<(), EtcdError> {
        self.call(from, |mut client| async move { client.move_leader(to.0).await.map(drop) }).await
    }

    pub(in crate::observe) async fn remove(&self, member: MemberId, via: &str) -> Result<(), EtcdError> {
        self.call(via, |mut client| async move {
            match client.member_remove(member.0).await {
                Err(Error::GRpcStatus(status)) if status.code() == Code::NotFound => Ok(()),
                reply => reply.map(drop),
            }
        })
        .await
    }

    pub(in crate::observe) async fn confirm_gone(&self, member: MemberId, via: &str) -> Result<(), EtcdError> {
        // A new probe, since the kept tunnel may have run through the API server that has just lost its member.
        let probe = self.probe(via).await;
        let gone = probe.members().is_some_and(|members| members.iter().all(|listed| listed.id != member));
        if !gone {
            return Err(EtcdError::Changed);
        }
        // etcd writes down that an entry is committed only with the next one. A lone voter that restarted before then
        // would wait for ever for the vote of the member that has gone. It may answer before its write, hence two.
        let propose_twice = |mut client: Client| async move {
            client.alarm(AlarmAction::Get, AlarmType::None, None).await?;
            client.alarm(AlarmAction::Get, AlarmType::None, None).await.map(drop)
        };
        self.call(via, propose_twice).await
    }
}
