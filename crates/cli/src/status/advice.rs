//! What an operator can do about each wait.

use quorate_controller::Key;
use quorate_reconciler::WaitReason;

pub const NO_CONTROLLER: &str = "If this stays, check that the controller runs and that its flags cover this cluster.";

/// Its commands can be pasted as they are.
pub fn advice(reason: WaitReason, key: &Key) -> String {
    for_any_cluster(reason).replace("NAME", &format!("{} -n {}", key.name, key.namespace))
}

#[allow(clippy::enum_glob_use, reason = "a list of variants")]
fn for_any_cluster(reason: WaitReason) -> &'static str {
    use WaitReason::*;
    match reason {
        Paused => "Remove the pause to go on. Until then nothing is repaired either.",
        WaitingForCluster => "Create the Cluster, with spec.controlPlaneRef naming this control plane.",
        NotReferenced => {
            "To switch kinds, run `quorate adopt NAME` or `quorate release NAME`. Else put spec.controlPlaneRef back."
        }
        WaitingForInfrastructure | WaitingForEndpoint => {
            "If it lasts, read the conditions of the Cluster's infrastructure."
        }
        ForeignMachine => "If a KubeadmControlPlane has it, run `quorate adopt NAME`. Do not delete that object.",
        SpecNotValid => "Mend that field of the spec. Unless it is in a window, nothing is repaired until then.",
        CertificatesNotAvailable => {
            "Fix that Secret. Restore a missing CA from a backup; delete a faulty kubeconfig to have a new one issued."
        }
        MachinesLost => "Restore the Machines from a backup. To start afresh, delete the Cluster.",
        WaitingForTopology => "If it lasts, read the Cluster's condition TopologyReconciled.",
        Initializing | MachineJoining | MemberJoining | JoinMayBeRunning => {
            "Nothing, unless it lasts: then read kubeadm's output on that host."
        }
        MachineNotHealthy => "Mend it, or have it replaced with the annotation cluster.x-k8s.io/remediate-machine.",
        MachineNotReady => "If it lasts, read that Machine's condition Ready.",
        MachineLeaving => "Nothing, unless it lasts: then read that Machine's condition Deleting.",
        ForeignHook => "See to the controller that owns that hook, or remove the annotation.",
        KubeadmConfigUnusable => "Mend or restore that ConfigMap.",
        ClusterUnreachable => {
            "If the cause is a proxy, a certificate or a login, fix that. If nothing answers, check the load balancer, \
             then the hosts. Delete no Machine."
        }
        EtcdUnknown | QuorumAtRisk | RemediationBlocked => "Bring back the members that are down. Delete no Machine.",
        EtcdAlarm => {
            "For NOSPACE, `quorate etcd defrag NAME --compact` and then `quorate etcd disarm NAME`. For CORRUPT, \
             follow etcd's own procedure."
        }
        DeletionHangs => "See to its host and its InfraMachine. Its etcd member is not needed.",
        RolloutPaused => "Run `quorate rollout resume NAME`. Failed Machines are still replaced meanwhile.",
        OutsideWindow | Soaking => "Nothing, unless it is urgent: then `quorate rollout hurry NAME --for 2h`.",
        StaticPodNotReady => "Read that pod's Events and log. If an edit broke it, undo the edit.",
        LastMachine => "Let a replacement join. Do not remove the hook.",
        MemberOwnerUnclear => "Bring back that host, or remove the member with etcdctl once you know whose it is.",
        MemberWithoutMachine => "Find out what runs that member before you stop it.",
        RemediationRetryLater => "Wait, or lower spec.remediation.retryPeriodSeconds.",
        RemediationRetriesSpent => "Find out why the replacements fail.",
        WaitingForBudget | RecordingAdmission => "Nothing: `quorate status -A` shows which clusters are rolling.",
        WaitingForValidation | ValidationTimedOut => {
            "`quorate validate NAME` lists what fails: mend that, or ignore it in the spec."
        }
        LeftoverDeleting | ForeignFinalizer => "If it lasts, see to the controller that owns the finalizer.",
        WorkersRemain => "Delete the Cluster to remove them. To keep the cluster, run `quorate release NAME`.",
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn each_command_that_is_advised_can_be_run_as_it_stands() {
        for reason in WaitReason::ALL {
            let text = advice(*reason, &Key::new("prod", "demo"));
            for line in text.split('`').skip(1).step_by(2) {
                assert!(line.contains(" demo -n prod") || line.ends_with(" -A"), "{line}");
                assert_eq!(crate::Cli::try_parse_from(line.split(' ')).err().map(|it| it.to_string()), None, "{line}");
            }
        }
    }
}
