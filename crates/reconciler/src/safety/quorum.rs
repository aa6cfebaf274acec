//! All of Quorate's quorum arithmetic. Only voters count, and one that is not known to work counts as failed.

use std::fmt;

use quorate_api::etcd::{Member, MemberId, Membership};

/// How many voters etcd has, and how many of them are known to work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tally {
    pub working: usize,
    pub voters: usize,
}

impl Tally {
    /// Counts the voters of `membership`. Learners are left out.
    pub fn of(membership: &Membership) -> Tally {
        Tally::count(membership.voters())
    }

    fn count<'a>(voters: impl Iterator<Item = &'a Member>) -> Tally {
        voters.fold(Tally { working: 0, voters: 0 }, |tally, voter| Tally {
            working: tally.working + usize::from(voter.working),
            voters: tally.voters + 1,
        })
    }

    /// How many working voters quorum needs.
    pub fn majority(self) -> usize {
        self.voters / 2 + 1
    }

    /// How many more voters may fail. `None` if too many have.
    pub fn margin(self) -> Option<usize> {
        self.working.checked_sub(self.majority())
    }

    fn holds(self) -> Result<(), Tally> {
        self.margin().map(drop).ok_or(self)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} etcd voters working, and quorum needs {}", self.working, self.voters, self.majority())
    }
}

/// Whether `member` can be removed. The present voters need quorum to commit the removal, and those that are left need
/// quorum afterwards. Here and below, the error is the tally that falls short.
pub fn allows_removal(membership: &Membership, member: MemberId) -> Result<(), Tally> {
    Tally::of(membership).holds()?;
    Tally::count(membership.voters().filter(|voter| voter.id != member)).holds()
}

/// Whether a Machine may start to join. Its member may win a vote and then fail, and quorum must survive that. A lone
/// voter cannot survive it, but has no other way to grow, so it is allowed the risk.
pub fn allows_addition(membership: &Membership) -> Result<(), Tally> {
    let now = Tally::of(membership);
    if now.voters == 1 { now.holds() } else { allows_power_off(membership, &[], true) }
}

/// Whether quorum survives a host being switched off. Any of `members` may be on that host. If it `may_join`, it may also
/// win a vote just before it goes off, which adds a voter that does not work.
pub fn allows_power_off(membership: &Membership, members: &[MemberId], may_join: bool) -> Result<(), Tally> {
    let working = Tally::count(membership.voters().filter(|voter| !members.contains(&voter.id))).working;
    Tally { working, voters: Tally::of(membership).voters + usize::from(may_join) }.holds()
}

/// The membership once `member` is removed, if quorum allows that.
pub(super) fn after_removal(membership: &Membership, member: MemberId) -> Option<Membership> {
    allows_removal(membership, member).ok()?;
    let members = membership.members.iter().filter(|other| other.id != member).cloned().collect();
    Some(Membership { members, ..*membership })
}

#[cfg(test)]
mod tests {
    use quorate_api::etcd::{Claim, Role};

    use super::*;

    /// `+` is a working voter, `-` a failed one and `L` a learner. The id is the position.
    fn members(sketch: &str) -> Membership {
        let member = |(id, mark)| Member {
            id: MemberId(id),
            name: None,
            role: if mark == 'L' { Role::Learner } else { Role::Voter },
            working: mark == '+',
            node_ready: false,
            claim: Claim::Orphaned,
        };
        Membership { members: (0..).zip(sketch.chars()).map(member).collect(), leader: None, alarm: None }
    }

    #[test]
    fn removing_the_first_member() {
        let allowed = ["++", "+++", "-++", "++++", "+++-", "-+++", "L+", "L++-", "-++++", "--+++", "++++-"];
        let refused = ["+", "+L", "-+", "+-", "++-", "--+", "--++", "++--", "L+-", "+++--"];
        for (sketches, expected) in [(&allowed[..], true), (&refused[..], false)] {
            for sketch in sketches {
                assert_eq!(allows_removal(&members(sketch), MemberId(0)).is_ok(), expected, "{sketch}");
            }
        }
    }

    #[test]
    fn adding_a_member() {
        for (sketch, expected) in
            [("+", true), ("-", false), ("++", true), ("++-", false), ("+++-", true), ("+++--", false)]
        {
            assert_eq!(allows_addition(&members(sketch)).is_ok(), expected, "{sketch}");
        }
    }

    #[test]
    fn switching_off_a_host_that_may_hold_a_vote() {
        assert_eq!(allows_power_off(&members("+"), &[], false), Ok(()));
        assert_eq!(allows_power_off(&members("+"), &[], true), Err(Tally { working: 1, voters: 2 }));
        assert_eq!(allows_power_off(&members("++"), &[MemberId(1)], false), Err(Tally { working: 1, voters: 2 }));
        assert_eq!(allows_power_off(&members("+++"), &[MemberId(1)], false), Ok(()));
        assert_eq!(allows_power_off(&members("+++"), &[MemberId(1)], true), Err(Tally { working: 2, voters: 4 }));
    }
}
