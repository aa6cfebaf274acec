//! etcd's membership, and which Machine each member belongs to, where that is known.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemberId(pub u64);

/// In hexadecimal, as etcdctl takes it.
impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    Voter,
    Learner,
}

/// Which Machine a member belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Claim {
    /// The member's name or peer address matches this Machine.
    Machine(String),
    /// The member cannot be matched to one Machine, but any of these Machines could have added it.
    Possibly(Vec<String>),
    /// No Machine could own it.
    Orphaned,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    pub id: MemberId,
    /// Its Node's name. A member that has never started has none.
    pub name: Option<String>,
    pub role: Role,
    /// Whether the member answered in this observation, is a voter, has caught up and has quorum. Alarms are not taken
    /// into account: see [`Membership::alarm`].
    pub working: bool,
    /// Whether a Node of its name is Ready.
    pub node_ready: bool,
    pub claim: Claim,
}

impl Member {
    pub fn is_voter(&self) -> bool {
        self.role == Role::Voter
    }

    pub fn machine(&self) -> Option<&str> {
        match &self.claim {
            Claim::Machine(name) => Some(name),
            Claim::Possibly(_) | Claim::Orphaned => None,
        }
    }
}

/// `node-1 (8e9e05c52164694d)`
impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{name} ({})", self.id),
            None => write!(f, "{} (never started)", self.id),
        }
    }
}

/// An etcd alarm, most serious first. An alarm affects the whole cluster, and the member that etcd names in it need not
/// be the faulty one, so that is not recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Alarm {
    Corrupt,
    NoSpace,
}

impl fmt::Display for Alarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Alarm::Corrupt => "CORRUPT",
            Alarm::NoSpace => "NOSPACE",
        })
    }
}

/// etcd's member list, as returned by members that had quorum and that all agreed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Membership {
    /// In order of id.
    pub members: Vec<Member>,
    pub leader: Option<MemberId>,
    /// The most serious active alarm.
    pub alarm: Option<Alarm>,
}

impl Membership {
    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_voter())
    }

    /// The member that is known to belong to `machine`. Even if this is `None`, see [`Membership::possibly_of`].
    pub fn of_machine(&self, machine: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.machine() == Some(machine))
    }

    /// The members that are not matched to any Machine, but that `machine` could have added.
    pub fn possibly_of<'a>(&'a self, machine: &'a str) -> impl Iterator<Item = &'a Member> {
        let claims = move |member: &&Member| matches!(&member.claim, Claim::Possibly(names) if names.iter().any(|name| name == machine));
        self.members.iter().filter(claims)
    }

    /// The members that no Machine could own.
    pub fn orphaned_members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.claim == Claim::Orphaned)
    }
}

/// A member's database, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Storage {
    pub size: u64,
    /// What a defragmentation would leave of it.
    pub in_use: u64,
    /// The size at which the member raises NOSPACE. `None` before etcd 3.6, which does not report it.
    pub quota: Option<u64>,
}

/// What one observation found out about etcd's membership.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Etcd {
    /// etcd is external, so Quorate neither observes nor changes it.
    External,
    /// No member gave a list that can be trusted; the text says why.
    Unknown(String),
    Known(Membership),
}

impl Etcd {
    pub fn membership(&self) -> Option<&Membership> {
        match self {
            Etcd::Known(membership) => Some(membership),
            Etcd::External | Etcd::Unknown(_) => None,
        }
    }
}
