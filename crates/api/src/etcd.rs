//! etcd's membership, with each member tied to a Machine as far as the evidence goes.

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

/// Whose member it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Claim {
    /// Its name or address is that Machine's.
    Machine(String),
    /// Nothing ties it to a Machine, but these have no member and may have added it.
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
    /// It answered in this pass, votes, is caught up and has quorum behind it. Alarms are kept apart.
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

/// An alarm stands for the whole cluster. The member that it names is no evidence, so it is not kept.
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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Membership {
    /// In order of id.
    pub members: Vec<Member>,
    pub leader: Option<MemberId>,
    /// The gravest alarm that stands.
    pub alarm: Option<Alarm>,
}

impl Membership {
    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_voter())
    }

    pub fn of_machine(&self, machine: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.machine() == Some(machine))
    }

    /// The members that nothing ties to a Machine, and that may be this one's.
    pub fn possibly_of<'a>(&'a self, machine: &'a str) -> impl Iterator<Item = &'a Member> {
        let claims = move |member: &&Member| matches!(&member.claim, Claim::Possibly(names) if names.iter().any(|name| name == machine));
        self.members.iter().filter(claims)
    }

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
    /// etcd reports it from 3.6 on.
    pub quota: Option<u64>,
}

/// What this pass knows of etcd.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Etcd {
    /// Someone else runs it.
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
