//! What keeps a control plane from being settled although no Machine has to come or go.

use quorate_api::condition::Status;
use quorate_api::health::KubeadmConfigMap;

use crate::gates::static_pods;
use crate::outdated::ConfigState;
use crate::plan::{NOTHING_TO_DO, Stage, wait};
use crate::situation::Situation;
use crate::wait::Wait;
use crate::{kubeadm_config, preflight};

/// Gives a wait or nothing, and never a step.
pub(crate) fn check(situation: &Situation) -> Stage {
    first_fault(situation).map_or_else(wait, |()| NOTHING_TO_DO)
}

fn first_fault(situation: &Situation) -> Result<(), Wait> {
    let spec = preflight::preconditions(situation)?;
    preflight::all_healthy(situation, None)?;
    // Without a usable kubeadm-config no Machine could be replaced. A failed read says nothing of the ConfigMap, though,
    // and must not unsettle a cluster that is well.
    if matches!(situation.health.kubeadm_config, KubeadmConfigMap::Absent | KubeadmConfigMap::Malformed(_)) {
        kubeadm_config::sync(situation, spec)?;
    }
    if let Some(replica) = situation.staying().find(|replica| replica.config == ConfigState::Missing) {
        return Err(Wait::MachineConfigMissing { machine: replica.name().to_owned() });
    }
    static_pods::all_ready(situation, None)?;
    ready_by_cluster_api(situation)?;
    situation.stuck_deleting.first().map_or(Ok(()), |stuck| Err(Wait::deletion_hangs(stuck.machine)))
}

fn ready_by_cluster_api(situation: &Situation) -> Result<(), Wait> {
    let mut machines = situation.replicas.iter().map(|replica| replica.machine);
    let Some(machine) = machines.find(|it| it.status.conditions.status("Ready") != Status::True) else { return Ok(()) };
    let mut gates = situation.spec().machine_template.spec.readiness_gates.iter().map(|gate| &gate.condition_type);
    let unreported_gate = gates.find(|gate| machine.status.conditions.get(gate).is_none()).cloned();
    Err(Wait::MachineNotReady { machine: machine.name().to_owned(), unreported_gate })
}
