//! What a watcher has seen.

use std::fmt;
use std::time::Instant;

/// Something that happened to a Machine or to its etcd member.
/// Members go by their Machine's name, or by their ID if they have none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    MachineCreated(String),
    /// It got its deletion timestamp.
    MachineDeleting(String),
    /// It is being deleted, and has lost the pre-terminate hook.
    HookReleased(String),
    MachineGone(String),
    HostOn(String),
    /// For good, unlike the fault `power-off`.
    HostOff(String),
    /// It was first seen with a nodeRef.
    NodeRef(String),
    MemberAdded(String),
    /// It was first seen to vote.
    MemberPromoted(String),
    MemberRemoved(String),
    LeaderChanged(String),
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// Oldest first. etcd is sampled, so its events are dated up to a fifth of a second late.
    pub events: Vec<(Instant, Event)>,
    /// The most Machines at any one time, those being deleted included.
    pub most_machines: usize,
    pub fewest_machines: usize,
}

impl History {
    /// The Machines that were created, in order.
    pub fn created(&self) -> Vec<&str> {
        let events = self.events.iter();
        events.filter_map(|(_, it)| if let Event::MachineCreated(name) = it { Some(&**name) } else { None }).collect()
    }

    /// The Machines whose deletion began, in order.
    pub fn deleted(&self) -> Vec<&str> {
        let events = self.events.iter();
        events.filter_map(|(_, it)| if let Event::MachineDeleting(name) = it { Some(&**name) } else { None }).collect()
    }

    pub(super) fn record(&mut self, event: Event) {
        self.events.push((Instant::now(), event));
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.events.iter().try_for_each(|(at, event)| {
            writeln!(f, "{:7.2} s  {event:?}", at.duration_since(self.events[0].0).as_secs_f64())
        })
    }
}

/// A rule that was broken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    /// Creating `machine` took the count above replicas + maxSurge.
    Surge {
        machine: String,
        count: usize,
        limit: usize,
    },
    /// Too few voters were healthy, and injected faults alone do not explain it.
    QuorumLost {
        healthy: usize,
        voters: usize,
    },
    /// Enough voters answered, but they went without a leader for far longer than an election takes.
    Leaderless,
    VoterSwitchedOff {
        machine: String,
    },
    Learners {
        count: usize,
    },
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Surge { machine, count, limit } => write!(f, "{machine} made {count} Machines; the limit is {limit}"),
            Self::QuorumLost { healthy, voters } => write!(f, "etcd lost quorum: {healthy} of {voters} voters healthy"),
            Self::Leaderless => write!(f, "etcd had no leader"),
            Self::VoterSwitchedOff { machine } => write!(f, "{machine} was switched off while its member voted"),
            Self::Learners { count } => write!(f, "etcd had {count} learners at once"),
        }
    }
}
