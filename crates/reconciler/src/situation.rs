//! The facts about a whole control plane from which both the plan and the status follow.

use jiff::Timestamp;
use quorate_api::cluster_api::Machine;
use quorate_api::condition::{Condition, ControlPlaneCondition, MachineCondition, Reason, Status, Verdict};
use quorate_api::control_plane::QuorateControlPlaneSpec;
use quorate_api::etcd::{Alarm, Membership, Storage};
use quorate_api::health::{Health, KubeadmConfigMap, Outage};
use quorate_api::kubeadm::KubeadmConfigSpec;
use quorate_api::text;
use quorate_api::version::Version;

use crate::failure_domains::FailureDomains;
use crate::machine::{self, Phase, Replica};
use crate::naming;
use crate::objects::Objects;
use crate::outdated::{ConfigState, Difference};
use crate::schedule::Schedule;
use crate::spec_check::{self, ValidSpec};
use crate::wait::Wait;

/// A control plane with its Machines classified and its spec checked. It decides nothing.
pub struct Situation<'a> {
    pub(crate) objects: &'a Objects,
    pub(crate) health: &'a Health,
    pub(crate) now: Timestamp,
    /// The Machines that count towards `spec.replicas`, oldest first. Those that are being deleted are among them.
    pub(crate) replicas: Vec<Replica<'a>>,
    /// The Machines in [`Phase::StuckDeleting`], which no longer count.
    pub(crate) stuck_deleting: Vec<Replica<'a>>,
    /// Whether `kubeadm init` has started the cluster.
    pub(crate) is_initialized: bool,
    /// The highest version of any API server that has served in this cluster.
    pub(crate) highest_served: Option<Version>,
    /// The error is the condition `SpecValid`.
    pub(crate) valid_spec: Result<ValidSpec<'a>, Verdict>,
    /// The number of the revision that the caller has loaded, if any, and whether Machines can be built from it.
    pub(crate) fallback: Option<(u32, Result<ValidSpec<'a>, String>)>,
    subject_to_skew: Vec<&'a Machine>,
}

impl<'a> Situation<'a> {
    /// Assumes that `health` is the assessment of `objects.expected()`.
    pub fn new(objects: &'a Objects, health: &'a Health, now: Timestamp) -> Situation<'a> {
        let is_initialized = is_initialized(objects, health);
        let mut replicas = machine::classify(objects, health, now, is_initialized);
        let stuck_deleting: Vec<_> = replicas.extract_if(.., |replica| replica.phase == Phase::StuckDeleting).collect();
        let highest_served = highest_served(objects, health, is_initialized);
        let subject_to_skew = subject_to_version_skew(objects, health, &stuck_deleting);
        let valid_spec = spec_check::check(objects.candidate(), &subject_to_skew, highest_served.as_ref());
        let fallback = objects.history.as_ref().and_then(|history| history.fallback.as_ref());
        let fallback =
            fallback.map(|it| (it.number, spec_check::check_fallback(it, &subject_to_skew, highest_served.as_ref())));
        Situation {
            objects,
            health,
            now,
            replicas,
            stuck_deleting,
            is_initialized,
            highest_served,
            valid_spec,
            fallback,
            subject_to_skew,
        }
    }

    /// Checks that a Machine of this version may join: it skips no minor, and goes back from none that has served.
    pub(crate) fn allows_version(&self, version: &Version) -> Result<(), Verdict> {
        spec_check::check_version(version, &self.subject_to_skew, self.highest_served.as_ref())
    }

    /// The time without its fraction of a second, as it is stored.
    pub(crate) fn this_second(&self) -> Timestamp {
        Timestamp::from_second(self.now.as_second()).unwrap_or(self.now)
    }

    /// The Machines that are not being deleted and differ from the spec, oldest first.
    pub fn outdated(&self) -> Vec<(String, Vec<Difference>)> {
        let outdated = self.staying().filter(|replica| replica.is_outdated());
        outdated.map(|replica| (replica.name().to_owned(), replica.differences.clone())).collect()
    }

    /// The condition `SpecValid`, unless it is True.
    pub fn spec_fault(&self) -> Option<Verdict> {
        // A faulty window is not part of `valid_spec`, since it must hold no remediation.
        self.valid_spec.as_ref().err().cloned().or_else(|| Schedule::of(&self.spec().rollout.windows).err())
    }

    /// Whether `status.upToDateReplicas` counts the Machine of this name.
    pub fn is_up_to_date(&self, machine: &str) -> bool {
        self.replica(machine).is_some_and(|replica| up_to_date(replica).is_true())
    }

    /// Whether the Machine of this name is new, and has yet to become healthy for the first time.
    pub fn is_starting(&self, machine: &str) -> bool {
        self.replica(machine).is_some_and(|replica| replica.phase == Phase::Starting && replica.failed_check.is_some())
    }

    /// The size at which the etcd member on this Node raises NOSPACE. etcd before 3.6 does not report it, so it is then
    /// taken from the Machine's kubeadm config.
    pub fn etcd_quota(&self, node: &str, storage: &Storage) -> u64 {
        let replica = self.replicas.iter().find(|replica| replica.machine.node_name() == Some(node));
        storage.quota.unwrap_or_else(|| self.kubeadm_config_of(replica).etcd_quota())
    }

    /// The kubeadm config that a Machine was built from. If there is no such Machine, or its KubeadmConfig is missing, this is
    /// the spec's config.
    pub(crate) fn kubeadm_config_of(&self, replica: Option<&Replica>) -> &'a KubeadmConfigSpec {
        let config = replica.and_then(|replica| self.objects.config_of(replica.machine));
        config.map_or(&self.spec().kubeadm_config_spec, |config| &config.spec)
    }

    pub(crate) fn spec(&self) -> &'a QuorateControlPlaneSpec {
        &self.objects.control_plane.spec
    }

    pub(crate) fn replica(&self, name: &str) -> Option<&Replica<'a>> {
        self.replicas.iter().find(|replica| replica.name() == name)
    }

    /// The replicas that are not being deleted, oldest first.
    pub(crate) fn staying(&self) -> impl DoubleEndedIterator<Item = &Replica<'a>> + Clone {
        self.replicas.iter().filter(|replica| !replica.is_deleting())
    }

    /// Every Machine that this control plane controls, for the status and for housekeeping.
    pub(crate) fn replicas_and_stuck(&self) -> impl Iterator<Item = &Replica<'a>> + Clone {
        self.replicas.iter().chain(&self.stuck_deleting)
    }

    pub(crate) fn any_outdated(&self) -> bool {
        self.replicas.iter().any(Replica::is_outdated)
    }

    pub(crate) fn any_from_another_spec(&self) -> bool {
        self.replicas.iter().any(Replica::is_from_another_spec)
    }

    /// Whether a difference rests on the reply to the dry run.
    pub(crate) fn has_outdated_kubeadm_config(&self) -> bool {
        self.replicas.iter().flat_map(|replica| &replica.differences).any(Difference::is_in_kubeadm_config)
    }

    /// How many Machines would be left if every outdated one went, and every deletion finished.
    pub(crate) fn count_to_keep(&self) -> usize {
        self.staying().filter(|replica| !replica.is_outdated()).count()
    }

    /// Whether the spec needs one more up-to-date Machine, and `replicas + maxSurge` leaves room for it.
    pub(crate) fn wants_another_machine(&self) -> bool {
        let spec = self.spec();
        self.count_to_keep() < spec.replicas() && self.replicas.len() < spec.replicas() + spec.max_surge()
    }

    /// The seed of the next Machine's name. Stuck Machines count too, so that a create that lands late still collides
    /// by name, whichever Machines have become stuck by then.
    pub(crate) fn name_seed(&self) -> String {
        naming::next_seed(&self.objects.control_plane, &self.replicas_and_stuck().map(|replica| replica.machine))
    }

    pub(crate) fn next_machine_name(&self, spec: &ValidSpec) -> String {
        spec.naming.name(&self.name_seed())
    }

    /// etcd's members. `None` if etcd is external, or they are not known.
    pub(crate) fn membership(&self) -> Option<&'a Membership> {
        self.health.etcd.membership()
    }

    pub(crate) fn failure_domains(&self) -> FailureDomains<'a> {
        FailureDomains::new(self.objects, self.now)
    }

    /// A condition of the control plane, as an earlier reconcile stored it.
    pub(crate) fn stored(&self, kind: ControlPlaneCondition) -> Option<&'a Condition> {
        self.objects.control_plane.status.conditions.get(kind.as_str())
    }

    /// The wait for a workload cluster that could not be observed.
    pub(crate) fn wait_for_outage(&self, cause: String) -> Wait {
        let host_is_down = |replica: &&Replica| {
            replica.machine.has_host()
                && replica.machine.status.conditions.status("InfrastructureReady") == Status::False
        };
        let hosts_down = self.replicas.iter().filter(host_is_down).map(|it| it.name().to_owned()).collect();
        Wait::ClusterUnreachable { outage: self.health.outage.unwrap_or(Outage::Silent), cause, hosts_down }
    }

    pub(crate) fn wait_for_alarm(&self, alarm: Alarm) -> Wait {
        Wait::EtcdAlarm { alarm, cluster: self.objects.control_plane.cluster_name().unwrap_or("NAME").to_owned() }
    }
}

/// A Machine's condition `UpToDate`.
pub(crate) fn up_to_date(replica: &Replica) -> Verdict {
    if replica.is_outdated() {
        return Verdict::no(Reason::NotUpToDate, text::list(&replica.differences, "; "));
    }
    let unknown = |message| Verdict::unknown(Reason::UpToDateUnknown, message);
    match (replica.config, replica.machine.kubelet_version(), replica.machine.version()) {
        (ConfigState::AwaitsDryRun, ..) => unknown("its kubeadm config cannot be compared until SpecValid is True"),
        (ConfigState::Missing, ..) => unknown("its KubeadmConfig does not exist, so it cannot be compared"),
        (ConfigState::Compared, Some(kubelet), Some(wanted)) if kubelet != wanted => Verdict::no(
            Reason::Updating,
            format!("its kubelet is {kubelet}, not {wanted}; this alone replaces nothing"),
        ),
        (ConfigState::Compared, ..) => Verdict::yes(Reason::UpToDate),
    }
}

/// The Machines that `spec.version` must be within one minor of.
///
/// A Machine that is stuck deleting may stay for months. If it counted, it would block the next minor, and remediation
/// with it. So it counts only while its API server serves.
fn subject_to_version_skew<'a>(objects: &'a Objects, health: &Health, stuck: &[Replica]) -> Vec<&'a Machine> {
    // While the cluster is not observed, nothing shows that an API server has stopped, so an earlier refusal stands.
    let stored = objects.control_plane.status.conditions.get(ControlPlaneCondition::SpecValid.as_str());
    let refusal_stands =
        health.outage.is_some() && stored.is_some_and(|it| it.reason == Reason::VersionSkipsMinor.as_str());
    let is_exempt = |machine: &Machine| stuck.iter().any(|it| it.name() == machine.name() && !it.is_serving);
    objects.machines.iter().map(AsRef::as_ref).filter(|machine| refusal_stands || !is_exempt(machine)).collect()
}

/// Until a status records it, the sign that the cluster has started is that kubeadm has uploaded `kubeadm-config`.
fn is_initialized(objects: &Objects, health: &Health) -> bool {
    if objects.recorded_as_initialized() {
        return true;
    }
    // A first Machine that was released may still finish `kubeadm init` before its host is off. That cluster goes with
    // the host, so it must not be recorded as started.
    let (released, kept): (Vec<_>, Vec<_>) = objects.machines.iter().partition(|machine| machine.is_released());
    let is_doomed = kept.is_empty() || (!released.is_empty() && !kept.iter().any(|machine| machine.may_have_booted()));
    let has_config = matches!(health.kubeadm_config, KubeadmConfigMap::Found { .. } | KubeadmConfigMap::Malformed(_));
    has_config && !is_doomed
}

fn highest_served(objects: &Objects, health: &Health, is_initialized: bool) -> Option<Version> {
    let api_server = MachineCondition::APIServerPodHealthy;
    let served = objects.machines.iter().filter(|machine| {
        health.holds(machine.name(), api_server)
            || machine.status.conditions.status(api_server.as_str()) == Status::True
    });
    let recorded =
        objects.control_plane.status.highest_served_version.as_ref().and_then(|version| version.parse().ok());
    // A cluster that has started has run at least its oldest version, whether or not it answers now.
    let oldest = if is_initialized { objects.machines.iter().filter_map(|it| it.version()).min() } else { None };
    served.filter_map(|machine| machine.version()).chain(recorded).chain(oldest).max()
}
