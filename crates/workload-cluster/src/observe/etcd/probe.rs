//! Asks members how they are. Nothing here writes to etcd's log.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use etcd_client::{Channel, Client, Error, GetOptions};
use futures::StreamExt;
use futures::future::{Either, select};
use futures::stream::FuturesUnordered;
use quorate_api::etcd::{Alarm, MemberId, Role, Storage};
use tonic::Code;

use super::{Members, client_of, describe};
use crate::observation::{ListedMember, Probe, Report, Standing, lists_agree};
use crate::observe::hedge;

/// Longer than an election, so that one is ridden out.
const QUORUM_READ_DEADLINE: Duration = Duration::from_secs(3);
/// A join changes the list three times in quick succession: the member is added, named and promoted.
const MOST_ROUNDS: usize = 4;

impl Members {
    pub(in crate::observe) async fn probe_all(&self, nodes: &[&str]) -> BTreeMap<String, Probe> {
        let probes = until_steady(|| self.probe_each(nodes)).await;
        self.channels.lock().retain(|node, _| probes.contains_key(node));
        probes
    }

    /// Opens the tunnel to a member that no look has asked for yet, so that the first need not wait for that.
    pub(in crate::observe) async fn get_acquainted(&self, node: &str) {
        let is_known = self.channels.lock().contains_key(node) || self.listed.lock().contains(node);
        if !is_known {
            self.probe(node).await;
        }
    }

    async fn probe_each(&self, nodes: &[&str]) -> BTreeMap<String, Probe> {
        // The pod of a removed member lingers, and its host may be off. It gets no tunnel unless a list has its name, or
        // there is no list.
        let listed = self.listed.lock().clone();
        let (known, mut others): (BTreeSet<&str>, BTreeSet<&str>) = nodes.iter().partition(|it| listed.contains(**it));
        let mut probes = self.probe_members(known).await;
        if let Some(members) = probes.values().find_map(Probe::members) {
            others.retain(|node| is_among(members, node));
        }
        probes.extend(self.probe_members(others).await);
        probes
    }

    /// Waits for none that another's answer shows to be no member.
    async fn probe_members(&self, mut awaited: BTreeSet<&str>) -> BTreeMap<String, Probe> {
        let mut running = FuturesUnordered::new();
        for &node in &awaited {
            running.push(Box::pin(async move { (node, self.probe(node).await) }));
        }
        let mut probes = BTreeMap::new();
        while let Some((node, probe)) = running.next().await {
            awaited.remove(node);
            if let Some(members) = probe.members() {
                awaited.retain(|node| is_among(members, node));
            }
            probes.insert(node.to_owned(), probe);
            if awaited.is_empty() {
                break;
            }
        }
        probes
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
                let on_close = tunnel.on_close.clone();
                match Box::pin(self.connect(node, tunnel)).await {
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
            if let Standing::Quorate(members) = &report.standing {
                *self.listed.lock() = members.iter().filter_map(|member| member.name.clone()).collect();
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

fn is_among(members: &[ListedMember], node: &str) -> bool {
    members.iter().any(|member| member.name.as_deref() == Some(node))
}

/// Lists differ when a change falls between two answers. Only a difference that stays the same is the members' own.
async fn until_steady<F: Future<Output = BTreeMap<String, Probe>>>(round: impl Fn() -> F) -> BTreeMap<String, Probe> {
    let (mut probes, mut earlier) = (round().await, BTreeMap::<String, Probe>::new());
    for _ in 1..MOST_ROUNDS {
        if lists_agree(&probes) || probes.values().map(Probe::members).eq(earlier.values().map(Probe::members)) {
            break;
        }
        earlier = std::mem::replace(&mut probes, round().await);
    }
    probes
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

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Each word is a round, and each digit the version of the list that one member gives. Returns the rounds made,
    /// and whether the last agreed.
    async fn outcome(rounds: &str) -> (usize, bool) {
        let answer = |version: char| {
            let listed =
                ListedMember { id: MemberId(version.into()), name: None, role: Role::Voter, peer_hosts: vec![] };
            Probe::Answered(Report {
                id: None,
                leader: None,
                committed_index: 0,
                applied_index: 0,
                alarm: None,
                storage: Storage::default(),
                standing: Standing::Quorate(vec![listed]),
            })
        };
        let made = Cell::new(0);
        let round = || {
            let versions = rounds.split(' ').nth(made.replace(made.get() + 1)).unwrap().char_indices();
            ready(versions.map(|(node, version)| (node.to_string(), answer(version))).collect())
        };
        let probes = until_steady(round).await;
        (made.get(), lists_agree(&probes))
    }

    #[tokio::test]
    async fn a_join_between_two_answers_is_no_disagreement() {
        assert_eq!(outcome("00").await, (1, true));
        assert_eq!(outcome("01 11").await, (2, true));
        assert_eq!(outcome("01 12 23 33").await, (4, true));
    }

    #[tokio::test]
    async fn a_disagreement_that_lasts_or_never_rests_is_reported() {
        assert_eq!(outcome("01 01").await, (2, false));
        assert_eq!(outcome("01 12 23 34").await, (4, false));
    }
}
