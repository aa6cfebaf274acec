//! The checks before a Machine is created, or chosen for deletion. They read only conditions computed in this reconcile.

mod bootstrap;

use quorate_api::condition::Reason;
use quorate_api::names::annotation;
use quorate_api::version::Version;

pub(crate) use self::bootstrap::why_no_bootstrap_data;
use crate::machine::{Phase, Replica};
use crate::secrets;
use crate::situation::Situation;
use crate::spec_check::ValidSpec;
use crate::wait::Wait;

/// Checks that a Machine could be created: the spec is valid, and the infrastructure and the certificates are there.
/// Every deletion of ours needs this too, since a Machine must not be given up if no other can be made.
pub(crate) fn preconditions<'s, 'a>(situation: &'s Situation<'a>) -> Result<&'s ValidSpec<'a>, Wait> {
    let spec = situation.valid_spec.as_ref().map_err(|verdict| Wait::SpecNotValid { verdict: verdict.clone() })?;
    infrastructure_and_certificates(situation).map(|()| spec)
}

/// The [`preconditions`] that do not depend on the spec.
pub(crate) fn infrastructure_and_certificates(situation: &Situation) -> Result<(), Wait> {
    // A Cluster that has lost its status shows no failure domains, and the Machine would land in none.
    let cluster = situation.objects.cluster.as_ref();
    if cluster.is_some_and(|cluster| !cluster.status.initialization.infrastructure_provisioned) {
        return Err(Wait::WaitingForInfrastructure);
    }
    let fault = secrets::fault(situation).or_else(|| secrets::unfit_for_kubeadm(situation));
    fault.map_or(Ok(()), |fault| Err(Wait::CertificatesNotAvailable { fault }))
}

/// Checks that every Machine that stays is healthy. `except` is about to be deleted, so its health does not matter.
pub(crate) fn all_healthy(situation: &Situation, except: Option<&Replica>) -> Result<(), Wait> {
    let mut others = situation.staying().filter(|replica| except.is_none_or(|it| it.name() != replica.name()));
    let Some((replica, (condition, verdict))) = others.find_map(|it| Some((it, it.failed_check.as_ref()?))) else {
        return Ok(());
    };
    // Each of the next two causes fails every Machine's checks. To name the first Machine would mislead.
    if verdict.reason == Reason::ConnectionDown.as_str() {
        return Err(situation.wait_for_outage(verdict.message.clone()));
    }
    if let Some(alarm) = situation.health.etcd_alarm {
        return Err(situation.wait_for_alarm(alarm));
    }
    let (machine, condition, mut verdict) = (replica.name().to_owned(), *condition, verdict.clone());
    verdict.message.extend(why_no_bootstrap_data(situation, replica.machine).map(|cause| format!(". {cause}")));
    Err(if replica.phase == Phase::Starting {
        Wait::MachineJoining { machine, condition, verdict }
    } else {
        Wait::MachineNotHealthy { machine, condition, verdict }
    })
}

/// The lighter check for a Machine that replaces an unhealthy one. It may be created beside other unhealthy Machines. But it
/// needs an API server to join through, and Machines join one at a time.
pub(crate) fn can_take_a_replacement(situation: &Situation) -> Result<(), Wait> {
    let one_serves = situation.staying().any(|replica| replica.is_serving);
    let one_joins = situation.staying().any(|replica| replica.may_still_join() || replica.is_awaited());
    // In either failing case some Machine is unhealthy, and the full check names it.
    if one_serves && !one_joins { Ok(()) } else { all_healthy(situation, None) }
}

/// A ClusterClass topology may hand down other changes ahead of its new version. To roll out those at once would replace
/// every Machine twice, so this checks that the version has arrived.
pub(crate) fn topology_is_current(situation: &Situation) -> Result<(), Wait> {
    let Some(cluster) = &situation.objects.cluster else { return Ok(()) };
    let Some(topology) = &cluster.spec.topology else { return Ok(()) };
    let step = cluster.metadata.annotations.get(annotation::UPGRADE_STEP).filter(|step| !step.is_empty());
    let is_ours = |version: &String| version.parse::<Version>() == situation.spec().version.parse();
    if is_ours(&topology.version) || step.is_some_and(is_ours) {
        return Ok(());
    }
    Err(Wait::WaitingForTopology { version: step.unwrap_or(&topology.version).clone() })
}
