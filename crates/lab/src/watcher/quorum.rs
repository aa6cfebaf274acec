//! Judges etcd's quorum from a series of samples. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::{Member, Violation};

/// A member whose process runs is given this long to answer, or to find a leader: a busy machine is no fault.
const GRACE_PERIOD: Duration = Duration::from_secs(20);

pub(super) struct Sample {
    pub at: Instant,
    pub members: Vec<Member>,
    /// Machines whose etcd process ran just before the members were asked.
    pub running: BTreeSet<String>,
    /// Machines whose member an injected fault has silenced.
    pub faulted: BTreeSet<String>,
}

#[derive(Default)]
pub(super) struct QuorumJudge {
    last_answer: BTreeMap<u64, Instant>,
    leaderless_since: Option<Instant>,
    /// Members that a fault has silenced, and that have not answered since.
    excused: BTreeSet<u64>,
    voters: BTreeSet<u64>,
    /// The voters were changed to a set that the faults of the time left without quorum.
    reckless_change: bool,
    /// The previous sample lacked quorum. One alone proves nothing, since it is not taken in an instant.
    suspected: bool,
}

impl QuorumJudge {
    pub fn judge(&mut self, sample: &Sample) -> Option<Violation> {
        let voters: BTreeSet<_> = sample.members.iter().filter(|it| !it.is_learner).map(|it| it.id).collect();
        let majority = voters.len() / 2 + 1;
        if voters != self.voters {
            // A promotion is kubeadm's doing, and may be seen only after the faults that followed it.
            let is_removal = !self.voters.is_subset(&voters);
            self.reckless_change |= is_removal && voters.difference(&self.excused).count() < majority;
            self.voters = voters;
        }
        let healthy = sample.members.iter().filter(|it| self.is_healthy(it, sample) && !it.is_learner).count();
        let excused = self.voters.intersection(&self.excused).count();

        if self.voters.is_empty() || healthy >= majority {
            (self.suspected, self.reckless_change) = (false, false);
            return self.judge_leadership(sample);
        }
        self.leaderless_since = None;
        let unexplained = self.reckless_change || healthy + excused < majority;
        let confirmed = std::mem::replace(&mut self.suspected, unexplained) && unexplained;
        confirmed.then_some(Violation::QuorumLost { healthy, voters: self.voters.len() })
    }

    fn is_healthy(&mut self, member: &Member, sample: &Sample) -> bool {
        let among = |machines: &BTreeSet<String>| member.machine.as_ref().is_some_and(|it| machines.contains(it));
        let last_answer = self.last_answer.entry(member.id).or_insert(sample.at);
        if among(&sample.faulted) {
            self.excused.insert(member.id);
        } else if member.answers {
            self.excused.remove(&member.id);
            *last_answer = sample.at;
        }
        !self.excused.contains(&member.id) && among(&sample.running) && sample.at - *last_answer < GRACE_PERIOD
    }

    fn judge_leadership(&mut self, sample: &Sample) -> Option<Violation> {
        if self.voters.is_empty() || sample.members.iter().any(|it| it.is_leader) {
            self.leaderless_since = None;
            return None;
        }
        (sample.at - *self.leaderless_since.get_or_insert(sample.at) > GRACE_PERIOD).then_some(Violation::Leaderless)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a sample, 5 s after the last. Each letter is a voter: healthy, slow, dead or faulted; `-` is none.
    fn violates(samples: &str) -> bool {
        let (mut judge, start) = (QuorumJudge::default(), Instant::now());
        samples.split(' ').zip(0..).any(|(word, index)| {
            let with = |states: &'static str| word.chars().zip(0u64..).filter(move |(it, _)| states.contains(*it));
            let members = with("hsdf").map(|(state, id)| Member {
                id,
                name: id.to_string(),
                machine: Some(id.to_string()),
                is_learner: false,
                is_leader: id == 0,
                answers: state == 'h',
            });
            let names = |states| with(states).map(|(_, id)| id.to_string()).collect();
            let at = start + Duration::from_secs(5 * index);
            judge.judge(&Sample { at, members: members.collect(), running: names("hs"), faulted: names("f") }).is_some()
        })
    }

    #[test]
    fn a_lost_majority_is_a_violation() {
        assert!(!violates("hhh hhd hhd"));
        assert!(violates("hhh hdd hdd"));
    }

    #[test]
    fn slowness_is_a_violation_only_when_it_lasts() {
        assert!(!violates("hhh hss hss hhh"));
        assert!(violates("hhh hss hss hss hss hss"));
    }

    #[test]
    fn a_sample_that_straddles_a_removal_is_no_violation() {
        assert!(!violates("hh hd h- h-"));
    }

    #[test]
    fn faults_excuse_what_they_cause_until_the_members_are_back() {
        assert!(!violates("hhh hff hff hdd hss hhh"));
        assert!(violates("hhh hff hhh hdd hdd"));
    }

    #[test]
    fn a_fault_does_not_excuse_removing_a_healthy_voter() {
        assert!(violates("hhh hhf h-f h-f"));
        assert!(!violates("hhh hhf hh- hh-"));
        assert!(!violates("hh- hf- hff hff"));
    }
}
