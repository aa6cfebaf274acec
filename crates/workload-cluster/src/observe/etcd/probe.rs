//! Asks members how they are. Nothing here writes to etcd's log.

use std::collections::BTreeMap;
use std::future::ready;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use etcd_client::{Channel, Client, Error, GetOptions};
use futures::future::{Either, select};
use quorate_api::etcd::{Alarm, MemberId, Role, Storage};
use quorate_api::health::Lookout;
use tonic::Code;

use super::channel::OnClose;
use super::round::{probe_each, until_steady};
use super::{Members, client_of, describe};
use crate::observation::{ListedMember, Probe, Report, Standing};
use crate::observe::hedge;

/// Longer than an election, so that one is ridden out.
const QUORUM_READ_DEADLINE: Duration = Duration::from_secs(3);

impl Members {
    pub(in crate::observe) async fn probe_all(&self, nodes: &[&str], lookout: &Lookout) -> BTreeMap<String, Probe> {
        let probes = until_steady(|| probe_each(nodes, |node| lookout.heeds(node), |node| self.probe(node))).await;
        self.channels.lock().retain(|node, _| probes.contains_key(node));
        probes
    }

    /// Opens the tunnel to a member that no look has asked for yet, so that the first need not wait for that.
    pub(in crate::observe) async fn get_acquainted(&self, node: &str) {
        let is_known = self.channels.lock().contains_key(node);
        if !is_known {
            self.probe(node).await;
        }
    }

    pub(super) async fn probe(&self, node: &str) -> Probe {
        let kept = self.channels.lock().remove(node);
        let (reached_host, hung_up) = (AtomicBool::new(false), AtomicBool::new(false));
        let attempt = async |number: usize| {
            let (channel, on_close) = if let (0, Some(kept)) = (number, &kept) {
                (kept.clone(), None)
            } else {
                let tunnel = Box::pin(self.tunnel(node)).await?;
                reached_host.store(true, Ordering::Relaxed);
                let on_close = OnClose::default();
                match Box::pin(self.connect(node, tunnel, on_close.clone())).await {
                    Ok(channel) => (channel, Some(on_close)),
                    // Twice is an answer, with no need to wait for attempts that hang at a dead API server.
                    Err(probe) if hung_up.swap(true, Ordering::Relaxed) => return Ok(probe),
                    Err(probe) => return Err(probe),
                }
            };
            let report = report(channel.clone()).await.map_err(|error| Probe::Silent(describe(&error)))?;
            // A member that dies says so at once this way, long before its kubelet does.
            if let Some(on_close) = on_close {
                on_close.get_or_init(|| self.last_look.clone());
            }
            self.channels.lock().insert(node.to_owned(), channel);
            Ok(Probe::Answered(report))
        };
        match hedge::first_success(&attempt).await {
            Ok(probe) | Err(Some(probe @ Probe::Unreachable(_))) => probe,
            // A kept tunnel that fails may have lost its API server, so only a new one speaks of the member.
            Err(_) if !reached_host.load(Ordering::Relaxed) => {
                Probe::Unreachable("no tunnel opened in time".to_owned())
            }
            Err(silent) => silent.unwrap_or_else(|| Probe::Silent("it took too long".to_owned())),
        }
    }
}

async fn report(channel: Channel) -> Result<Report, Error> {
    let mut client = client_of(channel).await?;
    let mut maintenance = client.maintenance_client();
    // Both are sent at once, but only the status says whether the read is worth waiting for.
    let (asking, reading) = (pin!(maintenance.status()), pin!(standing(&mut client)));
    let (status, reading) = match select(asking, reading).await {
        Either::Left((status, reading)) => (status?, Either::Left(reading)),
        Either::Right((standing, asking)) => (asking.await?, Either::Right(ready(standing))),
    };
    let known = |id: u64| (id != 0).then_some(MemberId(id));
    let raised = |alarm: &Alarm| status.errors().iter().any(|error| error.contains(&alarm.to_string()));
    let standing = if status.is_learner() {
        Standing::Learner
    } else if status.leader() == 0 {
        Standing::NoQuorum("it knows no leader".to_owned())
    } else {
        reading.await?
    };
    Ok(Report {
        id: status.header().and_then(|header| known(header.member_id())),
        leader: known(status.leader()),
        committed_index: status.raft_index(),
        applied_index: status.raft_applied_index(),
        alarm: [Alarm::Corrupt, Alarm::NoSpace].into_iter().find(raised),
        storage: Storage {
            size: status.db_size().try_into().unwrap_or_default(),
            in_use: status.raft_used_db_size().try_into().unwrap_or_default(),
            quota: status.db_size_quota().try_into().ok().filter(|quota| *quota > 0),
        },
        standing,
    })
}

/// A linearizable read ends only once a quorum has confirmed the leader and this member has applied its log.
async fn standing(client: &mut Client) -> Result<Standing, Error> {
    let read = client.get("health", Some(GetOptions::new().with_count_only()));
    match tokio::time::timeout(QUORUM_READ_DEADLINE, read).await {
        Ok(Ok(_)) => {}
        // Permission is checked after the quorum is. A server with no key-value service leaves us its leader alone.
        Ok(Err(Error::GRpcStatus(status))) if matches!(status.code(), Code::PermissionDenied | Code::Unimplemented) => {
        }
        Ok(Err(Error::GRpcStatus(status))) if status.code() == Code::DataLoss => {
            return Ok(Standing::NoQuorum(status.message().to_owned()));
        }
        // A change of leader fails a read too; another attempt tells that from a lasting fault.
        Ok(Err(error)) => return Err(error),
        Err(_) => return Ok(Standing::NoQuorum("a read took too long".to_owned())),
    }
    Ok(Standing::Quorate(list(client).await?))
}

pub(super) async fn list(client: &mut Client) -> Result<Vec<ListedMember>, Error> {
    let host = |url: &String| Some(url.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned());
    let listed = |member: &etcd_client::Member| ListedMember {
        id: MemberId(member.id()),
        name: Some(member.name().to_owned()).filter(|name| !name.is_empty()),
        role: if member.is_learner() { Role::Learner } else { Role::Voter },
        peer_hosts: member.peer_urls().iter().filter_map(host).collect(),
    };
    let mut members: Vec<_> = client.member_list().await?.members().iter().map(listed).collect();
    members.sort_by_key(|member| member.id);
    Ok(members)
}
