//! Making a Machine: the first, or one that joins.

use quorate_api::addons::RoleBinding;
use quorate_api::health::KubeadmConfigMap;
use quorate_api::kubeadm::Form;
use quorate_api::version::Minor;

use super::{leftovers, members, remediation, secrets};
use crate::situation::Situation;
use crate::spec_check::ValidSpec;
use crate::step::{Action, Kind, Step, Write};
use crate::wait::Wait;
use crate::{desired, kubeadm_config, placement, preflight, quorum};

/// What must hold before any Machine is made, and so also before one is given up for a replacement.
pub(super) fn means<'s, 'a>(situation: &'s Situation<'a>) -> Result<&'s ValidSpec<'a>, Wait> {
    let spec = situation.valid_spec.as_ref().map_err(|verdict| Wait::SpecNotValid { verdict: verdict.clone() })?;
    // A Cluster that has lost its status shows no failure domains, and the Machine would land in none.
    let cluster = situation.objects.cluster.as_ref();
    if cluster.is_some_and(|cluster| !cluster.status.initialization.infrastructure_provisioned) {
        return Err(Wait::WaitingForInfrastructure);
    }
    let fault = secrets::fault(situation).or_else(|| secrets::unfit_for_kubeadm(situation));
    fault.map_or(Ok(spec), |fault| Err(Wait::CertificatesNotAvailable { fault }))
}

/// Evidence that kubeadm has run for this cluster before, when no Machine is there to show it.
pub(super) fn sign_of_earlier_start(situation: &Situation) -> Option<&'static str> {
    let objects = situation.objects;
    let has_host = objects.infra_machines.iter().any(|infra| !leftovers::is_leftover(situation, &infra.metadata));
    let signs = [
        (has_host, "a control-plane InfraMachine exists"),
        (objects.recorded_as_initialized(), "the status says that the cluster was initialized"),
        (situation.health.api_answered(), "the cluster's API server answers"),
        (objects.workers.any_booted, "the cluster has workers that have booted"),
        (
            objects.configs.iter().any(|config| config.spec.form() == Form::Join),
            "a KubeadmConfig for joining it exists",
        ),
    ];
    signs.into_iter().find_map(|(seen, sign)| seen.then_some(sign))
}

pub(super) fn first(situation: &Situation) -> Result<Step, Wait> {
    if let Some(sign) = sign_of_earlier_start(situation) {
        return Err(Wait::MachinesLost { sign: sign.to_owned() });
    }
    Ok(machine(situation, means(situation)?, Form::Init))
}

pub(super) fn joining(situation: &Situation) -> Result<Step, Wait> {
    let spec = means(situation)?;
    if remediation::is_repair(situation, &next_name(situation, spec)) {
        preflight::check_for_repair(situation)?;
    } else {
        preflight::check_topology(situation)?;
        preflight::check(situation, None)?;
    }
    if let Some(membership) = members::steady(situation)? {
        members::no_learner(membership)?;
        quorum::allows_addition(membership)
            .map_err(|tally| Wait::QuorumAtRisk { change: "A join that fails".to_owned(), tally })?;
    }
    let mut step = machine(situation, spec, Form::Join);
    step.writes.splice(..0, role_bindings(situation, spec).chain(sync_kubeadm_config(situation, spec)?));
    Ok(step)
}

/// Once for each version, before its first Machine joins. From 1.38 on, every supported cluster has them.
fn role_bindings(situation: &Situation, spec: &ValidSpec) -> impl Iterator<Item = Write> {
    let is_new = situation.machines().all(|machine| machine.version().as_ref() != Some(&spec.version));
    let is_needed = is_new && spec.version.minor() < Minor(1, 38);
    RoleBinding::OF_KUBEADM.into_iter().filter(move |_| is_needed).map(Write::EnsureRoleBinding)
}

pub(super) fn sync_kubeadm_config(situation: &Situation, spec: &ValidSpec) -> Result<Option<Write>, Wait> {
    match &situation.health.kubeadm_config {
        KubeadmConfigMap::Found { resource_version, cluster_configuration } => {
            let content = kubeadm_config::updated(cluster_configuration, situation.spec(), &spec.version);
            let resource_version = resource_version.clone();
            Ok((content != *cluster_configuration)
                .then_some(Write::SetClusterConfiguration { resource_version, content }))
        }
        KubeadmConfigMap::Absent => Err(Wait::KubeadmConfigUnusable { fault: "it does not exist".to_owned() }),
        KubeadmConfigMap::Unread(fault) | KubeadmConfigMap::Malformed(fault) => {
            Err(Wait::KubeadmConfigUnusable { fault: fault.clone() })
        }
    }
}

pub(super) fn next_name(situation: &Situation, spec: &ValidSpec) -> String {
    spec.naming.name(&situation.name_seed())
}

/// The Machine is written last, so that it never lacks a part. A part that an earlier try made is used again.
fn machine(situation: &Situation, spec: &ValidSpec, form: Form) -> Step {
    let (objects, name) = (situation.objects, next_name(situation, spec));
    let control_plane = &objects.control_plane;
    let domain = placement::domain_for_new(situation);
    let mut writes = Vec::from_iter(remediation::link(situation, &name));
    if !leftovers::reusable_infra(situation, &name) {
        let kind = Kind::Infrastructure(control_plane.spec.infrastructure_ref().group_kind().instance());
        writes.push(Write::Create(kind, desired::infra_machine(control_plane, &name, spec.template)));
    }
    if !leftovers::reusable_config(situation, &name) {
        writes.push(Write::Create(Kind::KubeadmConfig, desired::config(control_plane, &name, form)));
    }
    writes.push(Write::Create(Kind::Machine, desired::machine(control_plane, &name, &spec.version, domain)));
    Action::CreateMachine { machine: name, version: spec.version.clone(), domain: domain.map(str::to_owned), form }
        .by(writes)
}
