//! Whether a cluster has ever run. A second `kubeadm init`, or a second CA, would put an empty cluster in its place.

use quorate_api::condition::ControlPlaneCondition;
use quorate_api::health::KubeadmConfigMap;
use quorate_api::kubeadm::Form;

use crate::machine::Replica;
use crate::situation::Situation;

/// Evidence that kubeadm has run for this cluster before, for when no Machine is there to show it. It is worded for
/// the message of a wait.
pub(crate) fn sign_of_earlier_start(situation: &Situation) -> Option<&'static str> {
    let objects = situation.objects;
    let has_host = objects.infra_machines.iter().any(|infra| !objects.is_orphaned(&infra.metadata));
    let signs = [
        (has_host, "a control-plane InfraMachine exists"),
        (objects.recorded_as_initialized(), "the status says that the cluster was initialized"),
        (situation.health.api_answered(), "the cluster's API server answers"),
        (objects.workers.any_booted, "the cluster has workers that have booted"),
        (has_join_config(situation), "a KubeadmConfig for joining it exists"),
    ];
    signs.into_iter().find_map(|(seen, sign)| seen.then_some(sign))
}

/// A config for joining, whichever Machine it is for, was made for a cluster that had been seen to run.
fn has_join_config(situation: &Situation) -> bool {
    situation.objects.configs.iter().any(|config| config.spec.form() == Form::Join)
}

/// Whether this is the first Machine, and its `kubeadm init` has come to nothing. Only then may the only Machine go.
pub(crate) fn never_started_the_cluster(situation: &Situation, replica: &Replica) -> bool {
    // Unlike the status, these two outlast a restore of the management cluster. An expiry was read from an API server
    // that ran.
    let has_run = has_join_config(situation) || situation.objects.has_recorded_expiry(replica.machine);
    if situation.is_initialized || situation.replicas.len() != 1 || has_run {
        return false;
    }
    situation.health.kubeadm_config == KubeadmConfigMap::Absent || has_always_been_silent(situation, replica)
}

/// A cluster that does not answer now may have answered before, and a lost status would hide that. So silence counts only
/// if the status is older than the Machine, or the Machine never got a host.
fn has_always_been_silent(situation: &Situation, replica: &Replica) -> bool {
    let machine = replica.machine;
    let status_since = situation.stored(ControlPlaneCondition::Initialized).and_then(|it| it.last_transition_time);
    let status_is_older = status_since.is_some_and(|since| Some(since) <= machine.metadata.creation_timestamp);
    let may_have_host = machine.may_have_booted() && (machine.has_host() || replica.is_in_join_window);
    !situation.health.api_answered() && machine.node_name().is_none() && (status_is_older || !may_have_host)
}
