//! Decides which members a round of probes asks, and which it waits for.
//!
//! The pod of a removed member lingers, and its host may be off. Waiting for it would delay the reconcile, so a Node
//! that another member's list omits is skipped. But a new Machine may have started a separate etcd cluster by mistake,
//! so a list is trusted for this only if it names most of the pods.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::observation::{ListedMember, Probe, lists_agree};

/// A join changes the list three times in quick succession: the member is added, named and promoted.
const MOST_ROUNDS: usize = 4;

type Probes = BTreeMap<String, Probe>;

/// Probes `nodes`: first those that `is_heeded` selects, then the rest. The rest belong to no Machine, and are dialled
/// only if no trusted list has ruled them out.
pub(super) async fn probe_each<'a, F: Future<Output = Probe>>(
    nodes: &[&'a str],
    is_heeded: impl Fn(&str) -> bool,
    probe: impl Fn(&'a str) -> F,
) -> Probes {
    let rules_out = |members: &[ListedMember], node: &str| {
        let is_listed = |node: &str| members.iter().any(|member| member.name.as_deref() == Some(node));
        let named = nodes.iter().filter(|node| is_listed(node)).count();
        !is_listed(node) && 2 * named + usize::from(!is_heeded(node)) > nodes.len()
    };
    let (first, rest): (BTreeSet<&str>, BTreeSet<&str>) = nodes.iter().partition(|node| is_heeded(node));
    let mut probes = Probes::new();
    for mut awaited in [first, rest] {
        awaited.retain(|node| !probes.values().filter_map(Probe::members).any(|members| rules_out(members, node)));
        let mut running = FuturesUnordered::new();
        for &node in &awaited {
            let probing = Box::pin(probe(node));
            running.push(async move { (node, probing.await) });
        }
        while !awaited.is_empty()
            && let Some((node, answer)) = running.next().await
        {
            awaited
                .retain(|other| *other != node && !answer.members().is_some_and(|members| rules_out(members, other)));
            probes.insert(node.to_owned(), answer);
        }
    }
    probes
}

/// Repeats `round`, at most [`MOST_ROUNDS`] times, until the member lists agree or stop changing. Lists also differ
/// when the membership changes between two answers, so only a difference that persists is a real disagreement.
pub(super) async fn until_lists_settle<F: Future<Output = Probes>>(round: impl Fn() -> F) -> Probes {
    let (mut probes, mut earlier) = (round().await, Probes::new());
    for _ in 1..MOST_ROUNDS {
        if lists_agree(&probes) || probes.values().map(Probe::members).eq(earlier.values().map(Probe::members)) {
            break;
        }
        earlier = std::mem::replace(&mut probes, round().await);
    }
    probes
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};
    use std::future::ready;
    use std::time::Duration;

    use quorate_api::etcd::{MemberId, Role, Storage};

    use super::*;
    use crate::observation::{Report, Standing};

    /// Each letter is a member.
    fn listing(names: &str) -> Probe {
        let member = |name: char| ListedMember {
            id: MemberId(name.into()),
            name: Some(name.into()),
            role: Role::Voter,
            peer_hosts: vec![],
        };
        Probe::Answered(Report {
            version: None,
            id: None,
            leader: None,
            committed_index: 0,
            applied_index: 0,
            alarm: None,
            storage: Storage::default(),
            standing: Standing::Quorate(names.chars().map(member).collect()),
        })
    }

    /// Each word is a Node and its list, in the order in which they answer. Returns those asked, and those heard.
    async fn round(answers: &str, unheeded: &str) -> (String, String) {
        let answers: Vec<_> = answers.split(' ').map(|word| word.split_once(':').unwrap()).collect();
        let (nodes, asked): (Vec<_>, _) =
            (answers.iter().map(|(node, _)| *node).collect(), RefCell::new(String::new()));
        let probe = |node: &str| {
            asked.borrow_mut().push_str(node);
            let position = nodes.iter().position(|it| *it == node).unwrap();
            let answer =
                Some(answers[position].1).filter(|it| !it.is_empty()).map_or(Probe::Silent(String::new()), listing);
            async move {
                tokio::time::sleep(Duration::from_secs(position as u64)).await;
                answer
            }
        };
        let heard = probe_each(&nodes, |node| !unheeded.contains(node), probe).await.into_keys().collect();
        (asked.into_inner(), heard)
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_list_of_most_pods_rules_a_member_out() {
        for (answers, unheeded, asked, heard) in [
            ("a:abc b:abc c:abc d:", "", "abcd", "abc"),
            ("a:abc b:abc c:abc d:", "d", "abc", "abc"),
            ("a:abc b:abc c:abc", "c", "abc", "abc"),
            ("a: b:bc c:bc", "bc", "abc", "abc"),
            ("a:a b:", "b", "a", "a"),
            // The list of a separate etcd cluster rules nobody out, so the disagreement is reported.
            ("d:d a:abc b:abc c:abc", "", "abcd", "abcd"),
            ("d:d a:abc b:abc c:abc", "abc", "dabc", "abcd"),
            ("b:b a:a", "", "ab", "ab"),
        ] {
            assert_eq!(round(answers, unheeded).await, (asked.to_owned(), heard.to_owned()), "{answers}; {unheeded}");
        }
    }

    /// Each word is a round, and each digit the version of the list that one member gives. Returns the rounds made,
    /// and whether the last agreed.
    async fn outcome(rounds: &str) -> (usize, bool) {
        let made = Cell::new(0);
        let round = || {
            let versions = rounds.split(' ').nth(made.replace(made.get() + 1)).unwrap().char_indices();
            ready(versions.map(|(node, version)| (node.to_string(), listing(&version.to_string()))).collect())
        };
        let probes = until_lists_settle(round).await;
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
