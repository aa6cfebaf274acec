//! What a restore's decision is made from.

use jiff::Timestamp;
use quorate_api::backup::BackupPolicy;
use quorate_api::cluster_api::{Cluster, Machine, Reference};
use quorate_api::kubeadm::KubeadmConfigSpec;
use quorate_api::names::{annotation, label};
use quorate_api::restore::{ApiState, MemberStates, Milestone, NodeSummary, Restore};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::history::StoredTemplate;
use crate::objects::Objects;

pub struct Input<'a> {
    pub restore: &'a Restore,
    /// With the Secrets. `infra_machines` must lack none that exists, since a missing one is taken for a host that is off.
    pub objects: &'a Objects,
    pub cluster: &'a Cluster,
    /// `None` for a restore from a survivor, and until `quorate restore` has stored it.
    pub staged: Option<&'a Staged>,
    pub findings: &'a Findings,
    pub is_superseded: bool,
    pub now: Timestamp,
}

/// What one of the cluster's Machines was built from. Older programs cannot open newer data, so a seed is built like such a Machine,
/// whatever the spec asks for by now. Backups store this, so it is stored data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    pub version: String,
    pub infrastructure_ref: Reference,
    /// `None` if the machine template no longer existed.
    pub template: Option<StoredTemplate>,
    /// The Machine's own, in the form for init or for join.
    pub kubeadm_config_spec: KubeadmConfigSpec,
}

/// A snapshot that waits in the bucket for the seed. Its key and the content of its Secrets never come this far.
#[derive(Clone, Debug)]
pub struct Staged {
    /// Such as `backup 20270115T090000Z-1a2b3c4d-scheduled`.
    pub description: String,
    /// The snapshot holds at least this revision. `None` for a file.
    pub revision: Option<i64>,
    pub build: Build,
    /// What `kubeadm-config` held.
    pub cluster_configuration: Option<Map<String, Value>>,
    /// The Secrets that came with it.
    pub secrets: Vec<String>,
    /// Those of them that do not exist in the management cluster.
    pub missing: Vec<String>,
    /// Those that hold a CA or the service-account key, and exist with another key.
    pub other_keys: Vec<String>,
}

/// What a decision must know, and is costly to find out. The caller fills in the field of [`Findings`], and asks again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// Both `api` and `members`.
    Probe,
    Build {
        machine: String,
    },
    StagedSnapshot,
    /// A dry run of creating these objects.
    Trial(Vec<(crate::step::Kind, Value)>),
    SeedReport,
    Nodes,
    Workers,
    Hashes,
}

/// Each field is `None` until its [`Need`] has been met. An error is for people.
#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub api: Option<ApiState>,
    pub members: Option<MemberStates>,
    /// Whether the cluster is the management cluster itself. It is found out with `api`.
    pub is_self_hosted: bool,
    pub build: Option<Build>,
    /// Whether the staged snapshot is in the bucket, whole.
    pub staged_snapshot: Option<Result<(), String>>,
    pub trial: Option<Result<(), String>>,
    /// An error if the seed has reported that it failed.
    pub seed_report: Option<Result<(), String>>,
    pub nodes: Option<Result<Vec<NodeSummary>, String>>,
    pub workers: Option<Vec<Worker>>,
    pub hashes: Option<Hashes>,
}

#[derive(Clone, Debug)]
pub struct Worker {
    pub machine: String,
    pub node: Option<String>,
}

/// The outcome of comparing the etcd members' data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hashes {
    /// The text says why not.
    NotYet(String),
    Equal {
        members: usize,
        revision: i64,
    },
    Differ {
        members: Vec<String>,
        revision: i64,
    },
}

impl<'a> Input<'a> {
    pub(super) fn machines(&self) -> impl Iterator<Item = &'a Machine> + Clone + use<'a> {
        self.objects.machines.iter().map(AsRef::as_ref)
    }

    pub(super) fn machine(&self, name: &str) -> Option<&'a Machine> {
        self.machines().find(|machine| machine.name() == name)
    }

    pub(super) fn is_seed(&self, machine: &Machine) -> bool {
        machine.metadata.labels.get(label::RESTORE) == Some(&self.restore.metadata.name)
    }

    pub(super) fn seed(&self) -> Option<&'a Machine> {
        self.machines().find(|machine| self.is_seed(machine))
    }

    /// Whether the restore may delete this Machine.
    pub(super) fn is_listed(&self, machine: &Machine) -> bool {
        self.restore.spec.machines.iter().any(|name| name == machine.name()) && !self.is_seed(machine)
    }

    /// Whether the restore is past the point at which it could still be refused with nothing lost.
    pub(super) fn has_begun(&self) -> bool {
        let listed = &self.restore.spec.machines;
        let verified = self.restore.status.conditions.get(Milestone::SourceVerified.as_str());
        // Someone else may have deleted a Machine before, which still waits at its hook.
        let is_our_deletion = |machine: &Machine| {
            let is_later = machine.metadata.deletion_timestamp >= verified.and_then(|it| it.last_transition_time);
            machine.is_deleting() && (is_later || self.has_released(machine))
        };
        let has_deleted = listed.is_empty() || listed.iter().any(|name| self.machine(name).is_none_or(is_our_deletion));
        self.seed().is_some() || (verified.is_some() && has_deleted)
    }

    pub(super) fn has_released(&self, machine: &Machine) -> bool {
        machine.metadata.annotations.values().any(|value| *value == self.restore.signature())
    }

    pub(super) fn pause(&self) -> Option<&'a str> {
        self.objects.control_plane.metadata.annotations.get(annotation::PAUSED).map(String::as_str)
    }

    pub(super) fn has_own_pause(&self) -> bool {
        self.pause() == Some(&self.restore.signature())
    }

    /// The policy that the restore names, if it backs this cluster up. Any other's bucket is not this namespace's to use.
    pub fn policy(&self) -> Option<&'a BackupPolicy> {
        let named = self.restore.spec.policy.as_ref()?;
        let mut policies = self.objects.backup_policies.iter().map(AsRef::as_ref);
        policies.find(|it| it.metadata.namespace == named.namespace && it.metadata.name == named.name)
    }
}
