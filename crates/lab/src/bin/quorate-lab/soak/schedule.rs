//! Turns a seed into rounds of edits and faults. The rounds depend on the seed alone, but their effect depends on
//! timing.

use std::time::Duration;

use quorate_lab::Fault;

use super::history::Entry;

/// An edit, a wait for some moment of the rollout, and a burst of faults that are lifted together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Round {
    pub edit: Edit,
    /// Whether the edit is made even if the cluster has not settled.
    pub edits_while_unsettled: bool,
    pub trigger: Trigger,
    pub injections: Vec<Injection>,
    /// How long the faults last.
    pub hold: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    /// To the next version, or else to a new revision of a file.
    Upgrade {
        max_surge: u32,
    },
    Scale(u32),
}

/// The moment of a rollout at which a round's faults begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    HostOn,
    MemberAdded,
    MemberPromoted,
    MachineDeleting,
    MemberRemoved,
}

impl Trigger {
    pub fn matches(self, entry: &Entry) -> bool {
        matches!(
            (self, entry),
            (Self::HostOn, Entry::HostOn { .. })
                | (Self::MemberAdded, Entry::MemberAdded { .. })
                | (Self::MemberPromoted, Entry::MemberPromoted { .. })
                | (Self::MachineDeleting, Entry::MachineDeleting { .. })
                | (Self::MemberRemoved, Entry::MemberRemoved { .. })
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Injection {
    pub delay: Duration,
    pub kind: FaultKind,
    pub victim: Victim,
    /// Whether the controller is killed too, in the part of the run that has kills.
    pub kills: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultKind {
    Host(Fault),
    DeleteMachine,
    Remediate,
    Pause,
    Undo,
    LoseStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    Leader,
    Newest,
    /// Counted from the oldest, modulo the number of hosts.
    Nth(usize),
}

/// An endless series of rounds.
pub struct Schedule(pub u64);

impl Schedule {
    /// `SplitMix64`, so that a seed means the same with any version of any library.
    fn below(&mut self, bound: u32) -> u32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) >> 32) as u32 % bound
    }

    fn one_of<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.below(u32::MAX) as usize % N]
    }

    fn millis(&mut self, least: u32, most: u32) -> Duration {
        Duration::from_millis((least + self.below(most - least)).into())
    }

    pub fn round(&mut self) -> Round {
        let upgrade = Edit::Upgrade { max_surge: self.one_of([0, 1, 1]) };
        let scale = Edit::Scale(self.one_of([1, 5]));
        Round {
            edit: self.one_of([upgrade, upgrade, scale]),
            edits_while_unsettled: self.below(10) == 0,
            trigger: self.one_of([
                Trigger::HostOn,
                Trigger::MemberAdded,
                Trigger::MemberPromoted,
                Trigger::MachineDeleting,
                Trigger::MemberRemoved,
            ]),
            injections: (0..=self.below(3)).map(|_| self.injection()).collect(),
            // A long hold exceeds the MachineHealthCheck's timeout, and so causes a remediation.
            hold: if self.below(7) == 0 { self.millis(25_000, 35_000) } else { self.millis(1_000, 10_000) },
        }
    }

    fn injection(&mut self) -> Injection {
        use Fault::{ApiserverDown, EtcdDown, KubeletDown, Partition, PowerOff};
        let host = FaultKind::Host(self.one_of([EtcdDown, ApiserverDown, KubeletDown, Partition, PowerOff]));
        let other = self.one_of([
            FaultKind::DeleteMachine,
            FaultKind::Remediate,
            FaultKind::Pause,
            FaultKind::Undo,
            FaultKind::LoseStatus,
        ]);
        let (delay, any) = (self.millis(0, 3_000), Victim::Nth(self.below(60) as usize));
        Injection {
            delay: self.one_of([Duration::ZERO, delay]),
            kind: self.one_of([host, host, other]),
            victim: self.one_of([Victim::Leader, Victim::Newest, any, any]),
            kills: self.below(3) == 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn rounds(seed: u64) -> Vec<Round> {
        let mut schedule = Schedule(seed);
        (0..80).map(|_| schedule.round()).collect()
    }

    #[test]
    fn a_seed_gives_the_same_rounds_with_every_kind_of_fault() {
        assert!(rounds(1) == rounds(1) && rounds(1) != rounds(2));
        let kinds =
            rounds(1).into_iter().flat_map(|round| round.injections).map(|injection| format!("{:?}", injection.kind));
        assert_eq!(kinds.collect::<BTreeSet<_>>().len(), 10);
    }
}
