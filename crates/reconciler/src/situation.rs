//! One pass's inputs, and the facts that both the plan and the status derive from them.

use jiff::Timestamp;
use quorate_api::cluster_api::Machine;
use quorate_api::condition::{ControlPlaneCondition, MachineCondition, Reason, Status, Verdict};
use quorate_api::control_plane::QuorateControlPlaneSpec;
use quorate_api::etcd::{Alarm, Member, Membership};
use quorate_api::health::{Health, KubeadmConfigMap};
use quorate_api::version::Version;

use crate::brakes::Brakes;
use crate::objects::Objects;
use crate::outdated::{self, Difference, Standard};
use crate::placement::{failed_domains, spread};
use crate::plan::remediation;
use crate::spec_check::{self, ValidSpec};
use crate::stuck;
use crate::wait::{Wait, WaitReason};

pub struct Situation<'a> {
    pub(crate) objects: &'a Objects,
    pub(crate) health: &'a Health,
    pub(crate) now: Timestamp,
    /// The Machines that this control plane controls, oldest first, but for those that are written off.
    pub(crate) replicas: Vec<Replica<'a>>,
    /// See [`stuck`].
    pub(crate) written_off: Vec<Replica<'a>>,
    pub(crate) brakes: Brakes,
    pub(crate) highest_served: Option<Version>,
    /// The error is the condition `SpecValid`.
    pub(crate) valid_spec: Result<ValidSpec<'a>, Verdict>,
}

/// A Machine, and how it differs from the spec.
pub(crate) struct Replica<'a> {
    pub(crate) machine: &'a Machine,
    pub(crate) differences: Vec<Difference>,
    /// Its kubeadm config differs from the spec as written, and the server has not said what that spec means.
    pub(crate) in_doubt: bool,
    /// It has joined, and its KubeadmConfig has been deleted since, so there is nothing to compare with the spec.
    pub(crate) lacks_config: bool,
}

impl Replica<'_> {
    pub(crate) fn name(&self) -> &str {
        self.machine.name()
    }

    pub(crate) fn is_outdated(&self) -> bool {
        !self.differences.is_empty()
    }

    pub(crate) fn is_expiring(&self) -> bool {
        self.differences.iter().any(|difference| matches!(difference, Difference::CertificatesExpire { .. }))
    }
}

impl<'a> Situation<'a> {
    /// `health` must be the assessment of `objects.expected()`.
    pub fn new(objects: &'a Objects, health: &'a Health, now: Timestamp) -> Situation<'a> {
        let standard = Standard::new(objects, now);
        let ours = objects
            .machines
            .iter()
            .filter(|machine| machine.metadata.is_controlled_by(&objects.control_plane.metadata));
        let mut replicas: Vec<Replica> = ours.map(|machine| standard.judge(machine)).collect();
        replicas.sort_by_key(|replica| (replica.machine.metadata.creation_timestamp, replica.machine.name()));
        let highest_served = highest_served(objects, health);
        let every_machine: Vec<&Machine> = objects.machines.iter().map(AsRef::as_ref).collect();
        let valid_spec = spec_check::check(objects, &every_machine, highest_served.as_ref());
        let (written_off, brakes) = (Vec::new(), Brakes::default());
        let mut situation =
            Situation { objects, health, now, replicas, written_off, brakes, highest_served, valid_spec };

        let spent = stuck::written_off(&situation);
        situation.written_off =
            situation.replicas.extract_if(.., |it| spent.iter().any(|name| name == it.name())).collect();
        // While the cluster is not observed, nothing shows that a Machine has stopped serving, so the verdict stands.
        let stored = objects.control_plane.status.conditions.get(ControlPlaneCondition::SpecValid.as_str());
        let skew_stands =
            health.outage.is_some() && stored.is_some_and(|it| it.reason == Reason::VersionSkipsMinor.as_str());
        if !spent.is_empty() && !skew_stands {
            // A Machine that is stuck deleting and serves nothing may stay for months. If it counted for version skew,
            // it would block the next minor, and remediation with it.
            let is_running =
                |it: &&Machine| health.serving.contains(it.name()) || spent.iter().all(|name| name != it.name());
            let running: Vec<&Machine> = every_machine.into_iter().filter(is_running).collect();
            situation.valid_spec = spec_check::check(objects, &running, situation.highest_served.as_ref());
        }
        let mut misplaced = spread::misplaced(&situation);
        situation.replicas.iter_mut().for_each(|it| it.differences.extend(misplaced.remove(it.machine.name())));
        situation
    }

    /// Without this there is no budget, and a spec that asks for validation waits.
    #[must_use]
    pub fn with_brakes(self, brakes: Brakes) -> Situation<'a> {
        Situation { brakes, ..self }
    }

    /// The next moment at which the plan can change with no object changing.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let joins = self.machines().filter(|machine| self.may_still_join(machine)).filter_map(Machine::join_deadline);
        let renewals = self.machines().filter_map(|machine| Some(outdated::renewal(self.spec(), machine)?.0));
        joins
            .chain(renewals)
            .chain(remediation::deadlines(self))
            .chain(self.brake_deadlines())
            .chain(self.machines().filter_map(|machine| stuck::hangs_from(self, machine)))
            .chain(failed_domains::recent(self).filter_map(failed_domains::end))
            .chain(self.spec().rollout.after)
            .filter(|time| *time > self.now)
            .min()
    }

    /// Whether a Machine is outdated by its kubeadm config, and so by the dry run's reply.
    pub fn rests_on_dry_run(&self) -> bool {
        let differences = self.replicas.iter().flat_map(|replica| &replica.differences);
        differences.into_iter().any(Difference::is_in_kubeadm_config)
    }

    pub(crate) fn spec(&self) -> &'a QuorateControlPlaneSpec {
        &self.objects.control_plane.spec
    }

    pub(crate) fn machines(&self) -> impl DoubleEndedIterator<Item = &'a Machine> + Clone {
        self.replicas.iter().map(|replica| replica.machine)
    }

    /// With those that are written off.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Replica<'a>> + Clone {
        self.replicas.iter().chain(&self.written_off)
    }

    /// It follows from all Machines, so that a late create collides whichever are written off by then.
    pub(crate) fn name_seed(&self) -> String {
        crate::naming::next_seed(&self.objects.control_plane, &self.all().map(|replica| replica.machine))
    }

    /// The replicas that are not being deleted.
    pub(crate) fn staying(&self) -> impl DoubleEndedIterator<Item = &Replica<'a>> + Clone {
        self.replicas.iter().filter(|replica| !replica.machine.is_deleting())
    }

    pub(crate) fn is_initialized(&self) -> bool {
        is_initialized(self.objects, self.health)
    }

    /// Whether the stored status says that the last join had ended, and no Machine has been added since.
    pub(crate) fn was_settled(&self) -> bool {
        let control_plane = &self.objects.control_plane;
        control_plane.status.conditions.get(ControlPlaneCondition::Settled.as_str()).is_some_and(|settled| {
            settled.status == Status::True || settled.reason == WaitReason::MachineNotHealthy.as_str()
        }) && control_plane.status.replicas.and_then(|count| usize::try_from(count).ok()) == Some(self.all().count())
    }

    pub(crate) fn membership(&self) -> Option<&'a Membership> {
        self.health.etcd.membership()
    }

    pub(crate) fn wait_for_alarm(&self, alarm: Alarm) -> Wait {
        Wait::EtcdAlarm { alarm, cluster: self.objects.control_plane.cluster_name().unwrap_or("NAME").to_owned() }
    }

    pub(crate) fn member_of(&self, machine: &Machine) -> Option<&'a Member> {
        self.membership()?.of_machine(machine.name())
    }

    /// Whether the cluster would lose something with it: a working voter or, with external etcd, an API server.
    pub(crate) fn is_sound(&self, machine: &Machine) -> bool {
        if self.spec().has_stacked_etcd() {
            self.member_of(machine).is_some_and(|member| member.working)
        } else {
            self.health.serving.contains(machine.name())
        }
    }

    /// Whether kubeadm has got past etcd on this Machine: it labels the Node after the member has its vote.
    pub(crate) fn has_joined(&self, machine: &Machine) -> bool {
        self.member_of(machine).is_some_and(Member::is_voter)
            || self.health.nodes.get(machine.name()) == Some(&quorate_api::health::NodeState::Labelled)
    }

    pub(crate) fn is_young(&self, machine: &Machine) -> bool {
        machine.join_deadline().is_some_and(|deadline| self.now < deadline)
    }

    pub(crate) fn may_still_join(&self, machine: &Machine) -> bool {
        !self.has_joined(machine) && self.is_young(machine)
    }
}

fn is_initialized(objects: &Objects, health: &Health) -> bool {
    if objects.recorded_as_initialized() {
        return true;
    }
    // A first Machine that was let go may finish `kubeadm init` before its host is off, to no purpose.
    let (let_go, kept): (Vec<_>, Vec<_>) = objects.machines.iter().partition(|it| it.is_released());
    let is_lost = kept.is_empty() || (!let_go.is_empty() && !kept.iter().any(|machine| machine.may_have_booted()));
    let has_config = matches!(health.kubeadm_config, KubeadmConfigMap::Found { .. } | KubeadmConfigMap::Malformed(_));
    has_config && !is_lost
}

fn highest_served(objects: &Objects, health: &Health) -> Option<Version> {
    let api_server = MachineCondition::APIServerPodHealthy;
    let served = objects.machines.iter().filter(|machine| {
        health.holds(machine.name(), api_server)
            || machine.status.conditions.status(api_server.as_str()) == Status::True
    });
    let recorded =
        objects.control_plane.status.highest_served_version.as_ref().and_then(|version| version.parse().ok());
    // A cluster that has started has run at least its oldest version, whether or not it answers now.
    let oldest = objects.machines.iter().filter_map(|machine| machine.version()).min();
    let oldest = oldest.filter(|_| is_initialized(objects, health));
    served.filter_map(|machine| machine.version()).chain(recorded).chain(oldest).max()
}
