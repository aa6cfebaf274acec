//! The closed list of reasons to do nothing. Conditions, Events and logs all render the same value.

use std::fmt;

use jiff::Timestamp;
use quorate_api::cluster_api::Machine;
use quorate_api::condition::{MachineCondition, Verdict};
use quorate_api::etcd::Alarm;
use quorate_api::names::annotation;

use crate::brakes::windows::Moment;
use crate::quorum::Tally;

/// Declares [`Wait`], and [`WaitReason`] with the same variants and no data.
macro_rules! waits {
    ($($(#[$doc:meta])* $variant:ident $({ $($field:ident: $kind:ty),+ })?),+ $(,)?) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum Wait { $($(#[$doc])* $variant $({ $($field: $kind),+ })?),+ }

        quorate_api::named_enum! {
            pub enum WaitReason { $($variant),+ }
        }

        impl Wait {
            pub fn reason(&self) -> WaitReason {
                match self { $(Wait::$variant { .. } => WaitReason::$variant),+ }
            }
        }
    };
}

waits! {
    /// By the Cluster, or else by the annotation.
    Paused { by_cluster: bool },
    WaitingForCluster,
    /// The Cluster's `controlPlaneRef` names another object.
    NotReferenced { cluster: String },
    WaitingForInfrastructure,
    WaitingForEndpoint,
    /// A control-plane Machine of this cluster that we neither control nor can adopt.
    ForeignMachine { machine: String, why: String },
    SpecNotValid { verdict: Verdict },
    CertificatesNotAvailable { fault: String },
    /// No Machine exists, but the cluster was started before.
    MachinesLost { sign: String },
    WaitingForTopology { version: String },
    /// `no_data` says why it has no bootstrap data, if that is known.
    Initializing { machine: String, no_data: Option<String> },
    MachineJoining { machine: String, condition: MachineCondition, verdict: Verdict },
    MachineNotHealthy { machine: String, condition: MachineCondition, verdict: Verdict },
    /// Nothing is left to do, and Cluster API has yet to call this Machine Ready.
    MachineNotReady { machine: String, unreported_gate: Option<String> },
    MachineLeaving { machine: String, stage: Option<String> },
    DeletionHangs { machine: String, stage: Option<String> },
    ForeignHook { machine: String, hook: String },
    KubeadmConfigUnusable { fault: String },
    /// `hosts_down` are the Machines whose infrastructure Cluster API calls not ready.
    ClusterUnreachable { cause: String, hosts_down: Vec<String> },
    EtcdUnknown { cause: String },
    EtcdAlarm { alarm: Alarm, cluster: String },
    /// One membership change at a time.
    MemberJoining { member: String },
    QuorumAtRisk { change: String, tally: Tally },
    /// It has the last voter or the last working API server.
    LastMachine { machine: String },
    /// It has no member now, but could add one before its host is off, which quorum would not survive.
    JoinMayBeRunning { machine: String, until: Option<Timestamp> },
    MemberOwnerUnclear { machine: String, member: String },
    /// A live voter that no Machine owns.
    MemberWithoutMachine { member: String },
    RemediationBlocked { machine: String, cause: Box<Wait> },
    RemediationRetryLater { machine: String, until: Timestamp },
    RemediationRetriesSpent { machine: String, retries: i32, until: Timestamp },
    RolloutPaused,
    OutsideWindow { opens: Moment },
    StaticPodNotReady { machine: String, fault: String },
    Soaking { machine: String, until: Timestamp },
    WaitingForBudget { limit: usize },
    RecordingAdmission,
    WaitingForValidation { verdict: Verdict },
    ValidationTimedOut { verdict: Verdict },
    LeftoverDeleting { name: String },
    WorkersRemain { count: usize },
    ForeignFinalizer { name: String },
}

impl WaitReason {
    /// Whether it is unlikely to pass by itself.
    pub fn needs_attention(self) -> bool {
        #[allow(clippy::enum_glob_use, reason = "a list of variants")]
        use WaitReason::*;
        matches!(
            self,
            NotReferenced
                | ForeignMachine
                | SpecNotValid
                | CertificatesNotAvailable
                | MachinesLost
                | MachineNotHealthy
                | KubeadmConfigUnusable
                | ClusterUnreachable
                | EtcdUnknown
                | EtcdAlarm
                | QuorumAtRisk
                | MemberOwnerUnclear
                | MemberWithoutMachine
                | RemediationBlocked
                | RemediationRetriesSpent
                | ValidationTimedOut
                | DeletionHangs
        )
    }

    /// Whether all is healthy, and the operator has said that nothing is to start now.
    pub fn is_standstill(self) -> bool {
        matches!(self, WaitReason::RolloutPaused | WaitReason::OutsideWindow)
    }

    /// Whether it is policy, which `quorate rollout hurry` lifts.
    pub fn is_brake(self) -> bool {
        #[allow(clippy::enum_glob_use, reason = "a list of variants")]
        use WaitReason::*;
        matches!(
            self,
            RolloutPaused
                | OutsideWindow
                | StaticPodNotReady
                | Soaking
                | WaitingForBudget
                | WaitingForValidation
                | ValidationTimedOut
        )
    }
}

impl Wait {
    pub(crate) fn deletion_hangs(machine: &Machine) -> Wait {
        Wait::DeletionHangs { machine: machine.name().to_owned(), stage: machine.deletion_stage().map(str::to_owned) }
    }
}

impl fmt::Display for Wait {
    #[allow(clippy::too_many_lines, reason = "one arm for each wait")]
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Wait::Paused { by_cluster: true } => write!(f, "Paused by the Cluster's spec.paused"),
            Wait::Paused { by_cluster: false } => write!(f, "Paused by the annotation {}", annotation::PAUSED),
            Wait::WaitingForCluster => {
                write!(f, "Waiting for a Cluster whose spec.controlPlaneRef names this control plane")
            }
            Wait::NotReferenced { cluster } => {
                write!(f, "The spec.controlPlaneRef of Cluster {cluster} names another control plane")
            }
            Wait::WaitingForInfrastructure => write!(f, "Waiting for the Cluster's infrastructure"),
            Wait::WaitingForEndpoint => write!(f, "Waiting for the Cluster's spec.controlPlaneEndpoint"),
            Wait::ForeignMachine { machine, why } => {
                write!(f, "Control-plane Machine {machine} cannot be adopted: {why}")
            }
            Wait::SpecNotValid { verdict } => write!(f, "Nothing rolls until SpecValid is True: {}", verdict.message),
            Wait::CertificatesNotAvailable { fault } => write!(f, "{fault}"),
            Wait::MachinesLost { sign } => {
                write!(
                    f,
                    "There is no Machine, but {sign}. Quorate will not start a second cluster: restore the Machines"
                )
            }
            Wait::Initializing { machine, no_data } => {
                write!(f, "Waiting for Machine {machine} to start the cluster")?;
                no_data.as_ref().map_or(Ok(()), |cause| write!(f, ". {cause}"))
            }
            Wait::MachineJoining { machine, condition, verdict } => {
                write!(f, "Waiting for Machine {machine} to join: {condition} is {verdict}")
            }
            Wait::MachineNotHealthy { machine, condition, verdict } => {
                write!(f, "Machine {machine} is not healthy: {condition} is {verdict}")
            }
            Wait::MachineNotReady { machine, unreported_gate: Some(gate) } => {
                write!(f, "Machine {machine} is not Ready: nothing has set its readiness gate {gate}")
            }
            Wait::MachineNotReady { machine, .. } => {
                write!(f, "Waiting for Cluster API to find Machine {machine} Ready")
            }
            Wait::MachineLeaving { machine, stage: None } => {
                write!(f, "Waiting for Cluster API to delete Machine {machine}")
            }
            Wait::MachineLeaving { machine, stage: Some(stage) } => {
                write!(f, "Waiting for Cluster API to delete Machine {machine} ({stage})")
            }
            Wait::ForeignHook { machine, hook } => {
                write!(f, "Machine {machine} keeps its etcd member until the hook {hook} is removed")
            }
            Wait::KubeadmConfigUnusable { fault } => {
                write!(f, "The workload cluster's kube-system/kubeadm-config cannot be updated: {fault}")
            }
            Wait::ClusterUnreachable { cause, hosts_down } => {
                write!(
                    f,
                    "No Machine is created or deleted, since the cluster shows no etcd quorum or working API server: {cause}"
                )?;
                if hosts_down.is_empty() {
                    Ok(())
                } else {
                    write!(f, ". Bring back the hosts of {}", hosts_down.join(", "))
                }
            }
            Wait::EtcdUnknown { cause } => write!(f, "etcd's members are not known: {cause}"),
            Wait::EtcdAlarm { alarm: Alarm::NoSpace, cluster } => write!(
                f,
                "etcd has raised the alarm NOSPACE: run `quorate etcd defrag {cluster} --compact`, then `quorate etcd disarm {cluster}`"
            ),
            Wait::EtcdAlarm { alarm: Alarm::Corrupt, .. } => {
                write!(
                    f,
                    "etcd has raised the alarm CORRUPT: its members stay as they are until a person has repaired it"
                )
            }
            Wait::MemberJoining { member } => write!(f, "Waiting for {member} to finish joining etcd"),
            Wait::QuorumAtRisk { change, tally } => write!(f, "{change} could leave {tally}"),
            Wait::LastMachine { machine } => {
                write!(
                    f,
                    "Machine {machine} has the last etcd voter or working API server, and stays until another has joined"
                )
            }
            Wait::JoinMayBeRunning { machine, until } => {
                let until = until.map(|until| format!(", or until {until}")).unwrap_or_default();
                write!(f, "Machine {machine} may be about to join etcd, and is held until it has{until}")
            }
            Wait::MemberOwnerUnclear { machine, member } => {
                write!(f, "Machine {machine} is held: etcd member {member} may be on it, and quorum needs that member")
            }
            Wait::MemberWithoutMachine { member } => {
                write!(
                    f,
                    "etcd member {member} is alive and has no Machine: restore its Machine, or shut down its host and delete its Node"
                )
            }
            Wait::WaitingForTopology { version } => {
                write!(f, "Waiting for the Cluster's topology to set spec.version to {version}")
            }
            Wait::RemediationBlocked { machine, cause } => match &**cause {
                Wait::EtcdUnknown { cause } => {
                    write!(f, "Unhealthy Machine {machine} stays, since etcd shows no quorum: {cause}")
                }
                Wait::LastMachine { .. } => write!(
                    f,
                    "Unhealthy Machine {machine} stays, since no other has a working etcd voter and control-plane pods"
                ),
                other => write!(f, "Unhealthy Machine {machine} stays. {other}"),
            },
            Wait::RemediationRetryLater { machine, until } => {
                write!(
                    f,
                    "Unhealthy Machine {machine} is itself a replacement, and retryPeriodSeconds holds it until {until}"
                )
            }
            Wait::RemediationRetriesSpent { machine, retries, until } => write!(
                f,
                "Unhealthy Machine {machine} stays until {until}, since {retries} retries have used up maxRetry: mend the cause, then delete it"
            ),
            Wait::DeletionHangs { machine, stage } => {
                let stage = stage.as_ref().map(|stage| format!(" ({stage})")).unwrap_or_default();
                write!(f, "The deletion of Machine {machine} hangs{stage}")
            }
            Wait::RolloutPaused => write!(f, "No replacement starts while spec.rollout.paused is true"),
            Wait::OutsideWindow { opens } => write!(f, "No replacement starts until a window opens, on {opens}"),
            Wait::StaticPodNotReady { machine, fault } => {
                write!(f, "Machine {machine} lacks one of spec.rollout.requiredStaticPods: {fault}")
            }
            Wait::Soaking { machine, until } => write!(f, "Machine {machine} must stay healthy until {until}"),
            Wait::WaitingForBudget { limit } => write!(
                f,
                "Waiting for its turn, since --max-concurrent-rollouts lets {limit} control planes roll at a time"
            ),
            Wait::RecordingAdmission => write!(f, "Its turn to roll has come"),
            Wait::WaitingForValidation { verdict } | Wait::ValidationTimedOut { verdict } => {
                f.write_str(&verdict.message)
            }
            Wait::LeftoverDeleting { name } => {
                write!(f, "Waiting for the parts left from a try at Machine {name} to go")
            }
            Wait::WorkersRemain { count } => {
                write!(f, "Waiting for the cluster's {count} worker Machines and MachinePools to go")
            }
            Wait::ForeignFinalizer { name } => write!(f, "Waiting for the finalizer {name} to be removed"),
        }
    }
}
