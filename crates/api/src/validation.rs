//! The failures that cluster validation finds, and which rollouts each one blocks.

use std::fmt;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::cluster_api::Machine;
use crate::control_plane::Validation;
use crate::names::label;

/// What the management cluster says that the cluster should have.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub groups: Vec<Group>,
    /// The Machines of the control plane and of the workers.
    pub machines: Vec<Arc<Machine>>,
}

#[derive(Clone, Debug)]
pub struct Group {
    pub scope: Scope,
    pub desired: usize,
    /// A MachinePool may have Nodes and no Machines.
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(tag = "kind", content = "name")]
pub enum Scope {
    Cluster,
    ControlPlane,
    MachineDeployment(String),
    MachinePool(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum FailureKind {
    LookFailed,
    GroupTooSmall,
    MachineNotJoined,
    NodeNotReady,
    StaticPodMissing,
    NodeCriticalPod,
    ClusterCriticalPod,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Failure {
    pub scope: Scope,
    pub kind: FailureKind,
    /// Such as `Node a` or `Pod kube-system/b`.
    pub object: String,
    pub message: String,
    /// The Machine that the failure is on, so that replacing it would end the failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine: Option<String>,
}

impl Scope {
    pub fn of(machine: &Machine) -> Scope {
        let value = |key| machine.metadata.labels.get(key).cloned();
        (value(label::CONTROL_PLANE).map(|_| Scope::ControlPlane))
            .or_else(|| value(label::DEPLOYMENT_NAME).map(Scope::MachineDeployment))
            .or_else(|| value(label::POOL_NAME).map(Scope::MachinePool))
            .unwrap_or(Scope::Cluster)
    }

    pub fn group_name(&self) -> Option<&str> {
        match self {
            Scope::MachineDeployment(name) | Scope::MachinePool(name) => Some(name),
            Scope::Cluster | Scope::ControlPlane => None,
        }
    }
}

impl Failure {
    pub fn of_failed_observation(cause: &str) -> Failure {
        let message = format!("could not be observed: {cause}");
        Failure {
            scope: Scope::Cluster,
            kind: FailureKind::LookFailed,
            object: "The cluster".to_owned(),
            message,
            machine: None,
        }
    }

    /// Whether this failure blocks the rollout of `group`. A failure of the cluster or the control plane blocks every
    /// group, and any other blocks only its own. A failure on `next`, the Machine to be replaced next, does not block.
    pub fn blocks(&self, group: &Scope, next: Option<&str>) -> bool {
        let concerns_it = matches!(self.scope, Scope::Cluster | Scope::ControlPlane) || self.scope == *group;
        concerns_it && (next.is_none() || self.machine.as_deref() != next)
    }
}

/// The time since which validation has found no blocking failure. It is kept only in memory, so a restart can only
/// lengthen the wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Streak(Option<Timestamp>);

impl Streak {
    /// The streak after a check at `now`. A clean check starts or continues it, and any other ends it.
    #[must_use]
    pub fn after(self, is_clean: bool, now: Timestamp) -> Streak {
        Streak(is_clean.then(|| self.0.unwrap_or(now)))
    }

    /// When the streak will be long enough for `successCount` checks, `intervalSeconds` apart. `None` if the last check
    /// failed.
    pub fn suffices_at(self, settings: &Validation) -> Option<Timestamp> {
        let seconds =
            i64::from(settings.success_count.saturating_sub(1)).saturating_mul(settings.interval_seconds.into());
        Some(self.0?.checked_add(SignedDuration::from_secs(seconds)).unwrap_or(Timestamp::MAX))
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scope::Cluster => f.write_str("the cluster"),
            Scope::ControlPlane => f.write_str("the control plane"),
            Scope::MachineDeployment(name) => write!(f, "MachineDeployment {name}"),
            Scope::MachinePool(name) => write!(f, "MachinePool {name}"),
        }
    }
}

/// `Node a is not ready (MachineDeployment b)`
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.object, self.message)?;
        if matches!(self.kind, FailureKind::LookFailed | FailureKind::GroupTooSmall) {
            Ok(())
        } else {
            write!(f, " ({})", self.scope)
        }
    }
}
