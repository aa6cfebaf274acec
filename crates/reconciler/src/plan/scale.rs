//! Scaling up and down. A rollout is the two in turn, and needs no memory of where it stands.

use quorate_api::cluster_api::Machine;
use quorate_api::condition::Status;
use quorate_api::etcd::{Etcd, Member};
use quorate_api::health::KubeadmConfigMap;
use quorate_api::names::annotation;

use super::{GO_ON, Stage, create, members, wait};
use crate::brakes::static_pods;
use crate::situation::{Replica, Situation};
use crate::step::{Action, Kind, RemovalCause, Step, Write};
use crate::wait::Wait;
use crate::{bootstrap, brakes, placement, preflight};

/// Reached only when no Machine is being deleted.
pub(super) fn converge(situation: &Situation) -> Stage {
    let Some(oldest) = situation.machines().next() else { return Stage::Break(create::first(situation).into()) };
    if let Some(withdrawal) = withdraw_dead_weight(situation) {
        return Stage::Break(withdrawal.into());
    }
    if !situation.is_initialized() {
        let (machine, no_data) = (oldest.name().to_owned(), bootstrap::why_no_data(situation, oldest));
        return wait(create::means(situation).err().unwrap_or(Wait::Initializing { machine, no_data }));
    }
    let braked = |step: Result<Step, Wait>, leaving| {
        Stage::Break(step.and_then(|step| brakes::check(situation, leaving).map(|()| step)).into())
    };
    if wants_another(situation) {
        return braked(create::joining(situation), None);
    }
    let too_many =
        situation.replicas.len() > situation.spec().replicas() || situation.replicas.iter().any(Replica::is_outdated);
    match placement::victim(situation).filter(|_| too_many) {
        Some(victim) => braked(remove(situation, victim), Some(victim)),
        None => at_rest(situation).map_or_else(wait, |()| GO_ON),
    }
}

/// Whether there is room for one more Machine, and a use for it.
pub(super) fn wants_another(situation: &Situation) -> bool {
    let spec = situation.spec();
    current(situation) < spec.replicas() && situation.replicas.len() < spec.replicas() + spec.max_surge()
}

fn current(situation: &Situation) -> usize {
    situation.staying().filter(|replica| !replica.is_outdated()).count()
}

/// A Machine that has not joined and is no longer wanted goes first, or it would block every preflight.
pub(super) fn withdraw_dead_weight(situation: &Situation) -> Option<Result<Step, Wait>> {
    if let Some(replica) = situation.staying().find(|replica| can_never_boot(situation, replica.machine)) {
        return Some(Ok(delete(replica.machine, RemovalCause::Incomplete)));
    }
    let spec = situation.spec();
    let is_surplus = current(situation) > spec.replicas();
    // As after a switch to maxSurge 0, for want of a spare host.
    let is_beyond_surge = situation.staying().count() > spec.replicas() + spec.max_surge();
    let is_unwanted = |replica: &&Replica| {
        (is_surplus || replica.is_outdated() || (is_beyond_surge && !replica.machine.has_host()))
            && is_known_not_to_have_joined(situation, replica)
    };
    situation
        .staying()
        .find(is_unwanted)
        .filter(|_| situation.is_initialized())
        .map(|replica| remove(situation, replica))
}

/// A create that landed after its parts had been cleaned up, which begins with the KubeadmConfig.
fn can_never_boot(situation: &Situation, machine: &Machine) -> bool {
    let objects = situation.objects;
    let lacks_config = machine.config_name().is_some() && objects.config_of(machine).is_none();
    !machine.may_have_booted() && lacks_config
}

fn is_known_not_to_have_joined(situation: &Situation, replica: &Replica) -> bool {
    let may_be_in_use = match &situation.health.etcd {
        Etcd::Known(membership) => membership.possibly_of(replica.name()).any(Member::is_voter),
        Etcd::External => {
            situation.health.nodes.get(replica.name()) != Some(&quorate_api::health::NodeState::NeverLabelled)
                || situation.health.serving.contains(replica.name())
        }
        Etcd::Unknown(_) => true,
    };
    !situation.has_joined(replica.machine) && !may_be_in_use
}

/// Only asks for the deletion. The hook then holds the Machine, and tests quorum again before its member goes.
fn remove(situation: &Situation, victim: &Replica) -> Result<Step, Wait> {
    let spec = create::means(situation)?;
    preflight::check_topology(situation)?;
    preflight::check(situation, Some(victim.name()))?;
    members::steady(situation)?;
    members::may_spare(situation, victim.machine)?;
    if !victim.is_outdated() {
        let is_chosen = victim.machine.metadata.has_annotation(annotation::DELETE_MACHINE);
        return Ok(delete(victim.machine, if is_chosen { RemovalCause::Chosen } else { RemovalCause::Surplus }));
    }
    // After an undone edit no join follows, and without one the cluster would keep the undone settings.
    let mut step = delete(victim.machine, RemovalCause::Outdated(victim.differences.clone()));
    step.writes.splice(..0, create::sync_kubeadm_config(situation, spec)?);
    Ok(step)
}

fn delete(machine: &Machine, cause: RemovalCause) -> Step {
    Action::DeleteMachine { machine: machine.name().to_owned(), cause }
        .by([Write::Delete(Kind::Machine.target(&machine.metadata))])
}

fn at_rest(situation: &Situation) -> Result<(), Wait> {
    create::means(situation)?;
    preflight::check(situation, None)?;
    // A failed read says nothing of the ConfigMap, and must not unsettle a cluster that is well.
    match &situation.health.kubeadm_config {
        KubeadmConfigMap::Absent => return Err(Wait::KubeadmConfigUnusable { fault: "it does not exist".to_owned() }),
        KubeadmConfigMap::Malformed(fault) => return Err(Wait::KubeadmConfigUnusable { fault: fault.clone() }),
        KubeadmConfigMap::Found { .. } | KubeadmConfigMap::Unread(_) => {}
    }
    if let Some(replica) = situation.staying().find(|replica| replica.lacks_config) {
        return Err(Wait::MachineConfigMissing { machine: replica.name().to_owned() });
    }
    static_pods::check(situation, None)?;
    match situation.machines().find(|machine| machine.status.conditions.status("Ready") != Status::True) {
        Some(machine) => {
            let mut gates =
                situation.spec().machine_template.spec.readiness_gates.iter().map(|gate| &gate.condition_type);
            let unreported_gate = gates.find(|gate| machine.status.conditions.get(gate).is_none()).cloned();
            Err(Wait::MachineNotReady { machine: machine.name().to_owned(), unreported_gate })
        }
        None => situation.written_off.first().map_or(Ok(()), |stuck| Err(Wait::deletion_hangs(stuck.machine))),
    }
}
