//! A step: what is to be done, and why.

mod write;

use std::fmt;

use quorate_api::addons::Addon;
use quorate_api::etcd::MemberId;
use quorate_api::kubeadm::Form;
use quorate_api::names::annotation;
use quorate_api::text;
use quorate_api::version::Version;

pub use self::write::{Kind, Positions, Target, Write};
use crate::outdated::Difference;

/// The writes are made in order, and the first that fails normally ends the step. Whichever was the last to be made, the
/// next plan finishes the job or cleans up after it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub action: Action,
    pub writes: Vec<Write>,
}

/// What a step is for. The variant's name is the reason of its Event, and is released.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Finalizers, owner references, hooks and records: nothing that a user need hear of.
    Bookkeeping,
    AdoptMachine {
        machine: String,
    },
    GenerateAuthorities,
    IssueKubeconfig,
    CreateMachine {
        machine: String,
        version: Version,
        domain: Option<String>,
        form: Form,
        /// The revision that it is built from, if that is not the spec.
        fallback: Option<u32>,
    },
    DeleteMachine {
        machine: String,
        cause: RemovalCause,
    },
    RemediateMachine {
        machine: String,
        retry_count: i32,
    },
    UpdateMachine {
        machine: String,
    },
    /// Records, once for each revision, that a Machine differs from the spec that it was built from.
    AcceptAlteredMachine {
        machine: String,
        differences: Vec<Difference>,
    },
    RenewKubeconfig,
    UpdateAddon {
        addon: Addon,
        image: String,
    },
    /// Takes our hook off a deleted Machine, after removing its etcd member if it has one.
    ReleaseMachine {
        machine: String,
        member: Option<MemberId>,
    },
    /// Removes an etcd member that is not known to be any Machine's.
    RemoveStrayMember {
        member: String,
    },
    /// Deletes the InfraMachine or KubeadmConfig of a create that was cut short.
    DeleteLeftovers {
        name: String,
    },
    /// Deletes a Node that has outlived its Machine.
    DeleteOrphanedNode {
        node: String,
        machine: String,
    },
    DeleteAllMachines {
        count: usize,
    },
}

/// Why a Machine is deleted in a rollout or a scale-down.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RemovalCause {
    Outdated(Vec<Difference>),
    Surplus,
    /// A Machine had to go, and a person chose this one with the annotation `delete-machine`.
    Chosen,
    /// Its KubeadmConfig does not exist, so it can never boot.
    Incomplete,
}

impl Step {
    /// Whether the step goes on if this write fails. A leader that cannot hand over costs only an election, and a domain
    /// that is not avoided one more try. The history must hold up no Machine, and housekeeping fills its gaps later.
    pub fn survives_failure_of(&self, write: &Write) -> bool {
        match write {
            Write::MoveLeader { .. } | Write::RecordFailedDomains(..) => true,
            Write::CreateRevision { .. } | Write::StoreJournal { .. } => self.action.is_disruptive(),
            _ => false,
        }
    }
}

impl Action {
    /// Every value that [`Action::reason`] can return.
    pub const REASONS: [&str; 16] = [
        "Bookkeeping",
        "AdoptMachine",
        "GenerateAuthorities",
        "IssueKubeconfig",
        "CreateMachine",
        "DeleteMachine",
        "RemediateMachine",
        "UpdateMachine",
        "AcceptAlteredMachine",
        "RenewKubeconfig",
        "UpdateAddon",
        "ReleaseMachine",
        "RemoveStrayMember",
        "DeleteLeftovers",
        "DeleteOrphanedNode",
        "DeleteAllMachines",
    ];

    pub fn reason(&self) -> &'static str {
        match self {
            Action::Bookkeeping => "Bookkeeping",
            Action::AdoptMachine { .. } => "AdoptMachine",
            Action::GenerateAuthorities => "GenerateAuthorities",
            Action::IssueKubeconfig => "IssueKubeconfig",
            Action::CreateMachine { .. } => "CreateMachine",
            Action::DeleteMachine { .. } => "DeleteMachine",
            Action::RemediateMachine { .. } => "RemediateMachine",
            Action::UpdateMachine { .. } => "UpdateMachine",
            Action::AcceptAlteredMachine { .. } => "AcceptAlteredMachine",
            Action::RenewKubeconfig => "RenewKubeconfig",
            Action::UpdateAddon { .. } => "UpdateAddon",
            Action::ReleaseMachine { .. } => "ReleaseMachine",
            Action::RemoveStrayMember { .. } => "RemoveStrayMember",
            Action::DeleteLeftovers { .. } => "DeleteLeftovers",
            Action::DeleteOrphanedNode { .. } => "DeleteOrphanedNode",
            Action::DeleteAllMachines { .. } => "DeleteAllMachines",
        }
    }

    /// Whether it adds or takes away a Machine or an etcd member.
    pub fn is_disruptive(&self) -> bool {
        matches!(
            self,
            Action::CreateMachine { .. }
                | Action::DeleteMachine { .. }
                | Action::RemediateMachine { .. }
                | Action::ReleaseMachine { .. }
                | Action::RemoveStrayMember { .. }
                | Action::DeleteAllMachines { .. }
        )
    }

    /// The one Machine that it is about.
    pub(crate) fn machine_mut(&mut self) -> Option<&mut String> {
        match self {
            Action::AdoptMachine { machine }
            | Action::CreateMachine { machine, .. }
            | Action::DeleteMachine { machine, .. }
            | Action::RemediateMachine { machine, .. }
            | Action::UpdateMachine { machine }
            | Action::AcceptAlteredMachine { machine, .. }
            | Action::ReleaseMachine { machine, .. } => Some(machine),
            _ => None,
        }
    }

    /// The step that does this by these writes.
    pub(crate) fn by(self, writes: impl IntoIterator<Item = Write>) -> Step {
        Step { action: self, writes: writes.into_iter().collect() }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Action::Bookkeeping => write!(f, "Update finalizers, owners, hooks and records"),
            Action::AdoptMachine { machine } => write!(f, "Adopt Machine {machine}"),
            Action::GenerateAuthorities => write!(f, "Generate the cluster's certificate authorities"),
            Action::IssueKubeconfig => write!(f, "Issue the cluster's kubeconfig"),
            Action::CreateMachine { machine, version, domain, form, fallback } => {
                let place = domain.as_ref().map(|domain| format!(" in {domain}")).unwrap_or_default();
                let purpose = if *form == Form::Init { ", to start the cluster" } else { "" };
                let source = fallback.map(|number| format!(", from revision {number} and not from the spec"));
                write!(f, "Create Machine {machine} ({version}){place}{purpose}{}", source.unwrap_or_default())
            }
            Action::DeleteMachine { machine, cause } => write!(f, "Delete Machine {machine}: {cause}"),
            Action::ReleaseMachine { machine, member: Some(member) } => {
                write!(f, "Remove etcd member {member} and release Machine {machine}")
            }
            Action::ReleaseMachine { machine, member: None } => {
                write!(f, "Release Machine {machine}, which has no etcd member")
            }
            Action::RemediateMachine { machine, retry_count: 0 } => write!(f, "Delete unhealthy Machine {machine}"),
            Action::RemediateMachine { machine, retry_count } => {
                write!(f, "Delete unhealthy Machine {machine} (retry {retry_count})")
            }
            Action::UpdateMachine { machine } => write!(f, "Update Machine {machine} in place"),
            Action::AcceptAlteredMachine { machine, differences } => write!(
                f,
                "Keep Machine {machine}, whose KubeadmConfig was altered after Quorate sent it, probably by a mutating \
                 webhook. A replacement would differ from the spec too: {}",
                text::list(differences, "; ")
            ),
            Action::RenewKubeconfig => write!(f, "Renew the cluster's kubeconfig"),
            Action::UpdateAddon { addon, image } => write!(f, "Update {addon} to {image}"),
            Action::RemoveStrayMember { member } => write!(f, "Remove etcd member {member}, which has no Machine"),
            Action::DeleteLeftovers { name } => {
                write!(f, "Delete what was made for {name}, a Machine that was never created")
            }
            Action::DeleteOrphanedNode { node, machine } => {
                write!(f, "Delete Node {node}, whose Machine {machine} is gone")
            }
            Action::DeleteAllMachines { count } => write!(f, "Delete the control plane's {count} Machines"),
        }
    }
}

impl fmt::Display for RemovalCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            RemovalCause::Outdated(differences) => write!(f, "it is outdated ({})", text::list(differences, "; ")),
            RemovalCause::Surplus => write!(f, "there are more Machines than replicas"),
            RemovalCause::Chosen => write!(f, "it is annotated {}", annotation::DELETE_MACHINE),
            RemovalCause::Incomplete => write!(f, "its KubeadmConfig is missing, so it cannot boot"),
        }
    }
}
