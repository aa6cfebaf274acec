//! The list of a control plane's revisions, and of the Machines that came and went. It holds no value that may be secret.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const KEPT_REVISIONS: usize = 10;
const KEPT_FORMER_MACHINES: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Journal {
    /// The one that the spec most recently asked a Machine to be built from is last.
    pub revisions: Vec<RevisionEntry>,
    /// In the order in which they were first recorded.
    pub machines: Vec<MachineEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RevisionEntry {
    /// Counts up from 1. A spec that is returned to keeps its number.
    pub number: u32,
    /// A hash of the revision's content, and the end of its Secret's name.
    pub id: String,
    /// A hash of those fields of its kubeadm config whose change would replace a Machine.
    pub config_id: String,
    pub version: String,
    /// The API version at which its machine template was read, such as `v1beta2`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template_version: Option<String>,
    pub created: Timestamp,
    /// A Machine that was built from it has been healthy, and has run the static pods that older Machines ran.
    #[serde(default)]
    pub gave_healthy_machine: bool,
    /// When it last became the revision of every Machine, with all of them healthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rolled_out: Option<Timestamp>,
    /// How the first Machine that was seen to differ from it at birth differed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub altered_at_birth: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MachineEntry {
    pub name: String,
    /// `None` if what it was built from is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    pub created: Change,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted: Option<Change>,
}

/// When a Machine was created or deleted, and why.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Change {
    pub time: Timestamp,
    pub reason: String,
}

impl Journal {
    pub fn revision(&self, number: u32) -> Option<&RevisionEntry> {
        self.revisions.iter().find(|revision| revision.number == number)
    }

    pub fn machine(&self, name: &str) -> Option<&MachineEntry> {
        self.machines.iter().find(|machine| machine.name == name)
    }

    /// The revision that the Machine of this name was built from, if that is known.
    pub fn revision_of(&self, machine: &str) -> Option<&RevisionEntry> {
        self.revision(self.machine(machine)?.revision?)
    }

    /// The revisions that have been fully rolled out, the most recent first.
    pub fn rolled_out(&self) -> Vec<&RevisionEntry> {
        let mut all: Vec<_> = self.revisions.iter().filter(|revision| revision.rolled_out.is_some()).collect();
        all.sort_by_key(|revision| revision.rolled_out);
        all.reverse();
        all
    }

    pub(crate) fn revision_mut(&mut self, number: u32) -> Option<&mut RevisionEntry> {
        self.revisions.iter_mut().find(|revision| revision.number == number)
    }

    pub(crate) fn machine_mut(&mut self, name: &str) -> Option<&mut MachineEntry> {
        self.machines.iter_mut().find(|machine| machine.name == name)
    }

    /// A number that no entry uses, not even that of a Machine whose revision has been dropped.
    pub(crate) fn next_number(&self) -> u32 {
        let of_machines = self.machines.iter().filter_map(|machine| machine.revision);
        self.revisions.iter().map(|revision| revision.number).chain(of_machines).max().unwrap_or(0).saturating_add(1)
    }

    /// Whether a further revision would push an old one out.
    pub(crate) fn is_full(&self) -> bool {
        self.revisions.len() >= KEPT_REVISIONS
    }

    /// Keeps the last ten revisions, those of Machines that exist, and the one that `quorate rollout undo` would return to.
    /// Of the Machines that are gone, it keeps the fifty that were deleted last.
    pub(crate) fn prune(&mut self, exists: impl Fn(&str) -> bool) {
        let is_former = |machine: &MachineEntry| machine.deleted.is_some() && !exists(&machine.name);
        while self.machines.iter().filter(|machine| is_former(machine)).count() > KEPT_FORMER_MACHINES {
            let former = self.machines.iter().enumerate().filter(|(_, machine)| is_former(machine));
            let first = former.min_by_key(|(_, machine)| machine.deleted.as_ref().map(|deleted| deleted.time));
            let Some((position, _)) = first else { break };
            self.machines.remove(position);
        }
        let in_use = self.machines.iter().filter(|machine| !is_former(machine)).filter_map(|machine| machine.revision);
        let latest = self.revisions.iter().rev().take(KEPT_REVISIONS).chain(self.rolled_out().first().copied());
        let kept: Vec<u32> = latest.map(|revision| revision.number).chain(in_use).collect();
        self.revisions.retain(|revision| kept.contains(&revision.number));
    }
}
