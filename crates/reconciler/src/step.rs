//! A step: what is to be done and why, and the writes that do it.

use std::fmt;

use quorate_api::cluster_api::GroupKind;
use quorate_api::etcd::{MemberId, Membership};
use quorate_api::kubeadm::{Form, KeyAlgorithm};
use quorate_api::meta::{Meta, Owner};
use quorate_api::text;
use quorate_api::version::Version;
use serde_json::{Map, Value};

use crate::objects::SecretKind;
use crate::outdated::Difference;

/// The writes are made in order, and the first that fails ends the step. Whichever was the last to be made, the
/// next plan finishes the job or cleans up after it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub action: Action,
    pub writes: Vec<Write>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Finalizers, owner references and hooks: nothing that a user need hear of.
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
    },
    DeleteMachine {
        machine: String,
        cause: RemovalCause,
    },
    /// With its etcd member, if it has one.
    ReleaseMachine {
        machine: String,
        member: Option<MemberId>,
    },
    RemoveStrayMember {
        member: String,
    },
    DeleteLeftovers {
        name: String,
    },
    DeleteAllMachines {
        count: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RemovalCause {
    Outdated(Vec<Difference>),
    Surplus,
    /// Its KubeadmConfig does not exist, so it can never boot.
    Incomplete,
}

/// An object in the control plane's namespace, as it was read. A write to it fails if it has changed since.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    pub kind: Kind,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    ControlPlane,
    Machine,
    KubeadmConfig,
    Secret,
    Infrastructure(GroupKind),
}

/// One request.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Write {
    SetFinalizers(Target, Vec<String>),
    SetOwners(Target, Vec<Owner>),
    AddHook(Target),
    /// Checks the UID alone: a member that is gone stays gone, whatever else happens to its Machine.
    ReleaseHook(Target),
    /// Fails if the name is taken.
    Create(Kind, Value),
    Delete(Target),
    /// Makes a key and creates the Secret with this metadata. Fails if the name is taken.
    CreateAuthority {
        kind: SecretKind,
        metadata: Value,
        algorithm: KeyAlgorithm,
        days: i64,
    },
    CreateKubeconfig {
        metadata: Value,
        server: String,
        algorithm: KeyAlgorithm,
    },
    SetClusterConfiguration {
        resource_version: String,
        content: Map<String, Value>,
    },
    MoveLeader {
        from: String,
        to: MemberId,
    },
    /// Fails unless the members on these Nodes each commit an entry now, and still see this membership.
    ConfirmEtcd {
        expected: Membership,
        voters: Vec<String>,
    },
    /// Sent to the member on Node `via`, a voter that stays.
    RemoveMember {
        member: MemberId,
        via: String,
    },
    ConfirmMemberGone {
        member: MemberId,
        via: String,
    },
}

impl Kind {
    pub fn target(self, object: &Meta) -> Target {
        Target {
            kind: self,
            name: object.name.clone(),
            uid: object.uid.clone(),
            resource_version: object.resource_version.clone(),
        }
    }
}

impl Write {
    pub fn goes_to_workload_cluster(&self) -> bool {
        #[allow(clippy::enum_glob_use, reason = "a list of variants")]
        use Write::*;
        matches!(
            self,
            SetClusterConfiguration { .. }
                | MoveLeader { .. }
                | ConfirmEtcd { .. }
                | RemoveMember { .. }
                | ConfirmMemberGone { .. }
        )
    }

    /// Whether the step goes on if this write fails. A leader that cannot hand over costs only an election.
    pub fn may_fail(&self) -> bool {
        matches!(self, Write::MoveLeader { .. })
    }
}

impl Action {
    pub const REASONS: [&str; 10] = [
        "Bookkeeping",
        "AdoptMachine",
        "GenerateAuthorities",
        "IssueKubeconfig",
        "CreateMachine",
        "DeleteMachine",
        "ReleaseMachine",
        "RemoveStrayMember",
        "DeleteLeftovers",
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
            Action::ReleaseMachine { .. } => "ReleaseMachine",
            Action::RemoveStrayMember { .. } => "RemoveStrayMember",
            Action::DeleteLeftovers { .. } => "DeleteLeftovers",
            Action::DeleteAllMachines { .. } => "DeleteAllMachines",
        }
    }

    pub(crate) fn by(self, writes: impl IntoIterator<Item = Write>) -> Step {
        Step { action: self, writes: writes.into_iter().collect() }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Action::Bookkeeping => write!(f, "Update finalizers, owners and hooks"),
            Action::AdoptMachine { machine } => write!(f, "Adopt Machine {machine}"),
            Action::GenerateAuthorities => write!(f, "Generate the cluster's certificate authorities"),
            Action::IssueKubeconfig => write!(f, "Issue the cluster's kubeconfig"),
            Action::CreateMachine { machine, version, domain, form } => {
                let place = domain.as_ref().map(|domain| format!(" in {domain}")).unwrap_or_default();
                let purpose = if *form == Form::Init { ", to start the cluster" } else { "" };
                write!(f, "Create Machine {machine} ({version}){place}{purpose}")
            }
            Action::DeleteMachine { machine, cause } => write!(f, "Delete Machine {machine}: {cause}"),
            Action::ReleaseMachine { machine, member: Some(member) } => {
                write!(f, "Remove etcd member {member} and release Machine {machine}")
            }
            Action::ReleaseMachine { machine, member: None } => {
                write!(f, "Release Machine {machine}, which has no etcd member")
            }
            Action::RemoveStrayMember { member } => write!(f, "Remove etcd member {member}, which has no Machine"),
            Action::DeleteLeftovers { name } => {
                write!(f, "Delete what was made for {name}, a Machine that was never created")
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
            RemovalCause::Incomplete => write!(f, "its KubeadmConfig is missing, so it cannot boot"),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Kind::ControlPlane => f.write_str("QuorateControlPlane"),
            Kind::Infrastructure(kind) => f.write_str(&kind.kind),
            other => write!(f, "{other:?}"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// Names the write without its body, which may hold files and passwords.
impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |metadata: Option<&Value>| {
            metadata.and_then(|metadata| metadata.get("name")?.as_str()).unwrap_or_default().to_owned()
        };
        match self {
            Write::SetFinalizers(target, _) => write!(f, "set the finalizers of {target}"),
            Write::SetOwners(target, _) => write!(f, "set the owners of {target}"),
            Write::AddHook(target) => write!(f, "add the hook to {target}"),
            Write::ReleaseHook(target) => write!(f, "release the hook of {target}"),
            Write::Create(kind, object) => write!(f, "create {kind} {}", name(object.get("metadata"))),
            Write::Delete(target) => write!(f, "delete {target}"),
            Write::CreateAuthority { metadata, .. } | Write::CreateKubeconfig { metadata, .. } => {
                write!(f, "create Secret {}", name(Some(metadata)))
            }
            Write::SetClusterConfiguration { .. } => write!(f, "update kubeadm-config"),
            Write::MoveLeader { from, to } => write!(f, "move etcd's leadership from {from} to {to}"),
            Write::ConfirmEtcd { voters, .. } => write!(f, "confirm quorum with {}", voters.join(", ")),
            Write::RemoveMember { member, via } => write!(f, "remove etcd member {member} through {via}"),
            Write::ConfirmMemberGone { member, .. } => write!(f, "confirm that etcd member {member} is gone"),
        }
    }
}

impl fmt::Debug for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
