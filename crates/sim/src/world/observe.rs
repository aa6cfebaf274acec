//! What the controller observes of the workload cluster. That can be incomplete, and can lag behind the truth.

use quorate_api::etcd::Alarm;

use super::{Host, HostFault, Life, Member, Phase, SLOTS, World};

/// One observation of the workload cluster. If the API server did not answer, every field has its default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    pub answered: bool,
    pub external_etcd: bool,
    pub config_version: Option<u8>,
    pub alarm: Option<Alarm>,
    pub unhealthy_addon: bool,
    pub unhealthy_worker: bool,
    pub hosts: [ObservedHost; SLOTS],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ObservedHost {
    pub has_node: bool,
    pub node_ready: bool,
    pub labelled: bool,
    pub api_server_ready: bool,
    pub etcd_ready: bool,
    pub pod_down: bool,
    pub answer: Answer,
    /// Its member, as the members that have quorum list it.
    pub listed: Member,
    pub leads: bool,
}

/// The result of probing a host's etcd member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Answer {
    /// There is no pod to ask.
    #[default]
    NoPod,
    /// The static pods exist, but etcd is not among them.
    ExternalEtcd,
    Unreachable,
    Silent,
    Learner,
    NoQuorum,
    Lagging,
    Quorate,
}

/// Leaves out the unused slots at the end. They are the majority, and hashing them would double the checker's time.
impl std::hash::Hash for Observed {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (
            self.answered,
            self.external_etcd,
            self.config_version,
            self.alarm,
            self.unhealthy_addon,
            self.unhealthy_worker,
        )
            .hash(state);
        let used = self.hosts.iter().rposition(|host| host.has_node || host.listed != Member::None);
        self.hosts[..used.map_or(0, |last| last + 1)].hash(state);
    }
}

impl World {
    /// What a reconcile would observe now. It observes nothing while the control plane is paused or being deleted.
    pub fn observe(&self) -> Observed {
        let (spec, workload) = (&self.management.spec, &self.workload);
        if spec.paused || spec.life != Life::Live || !self.is_reachable() {
            return Observed::default();
        }
        let mut hosts = [ObservedHost::default(); SLOTS];
        hosts.iter_mut().zip(self.hosts()).for_each(|(seen, host)| *seen = host.observe());
        let (config_version, alarm) = (workload.config_version, workload.alarm);
        let (unhealthy_addon, unhealthy_worker) = (workload.unhealthy_addon, workload.unhealthy_worker);
        Observed {
            answered: true,
            external_etcd: spec.external_etcd,
            config_version,
            alarm,
            unhealthy_addon,
            unhealthy_worker,
            hosts,
        }
    }
}

impl Host {
    fn observe(&self) -> ObservedHost {
        let unseen = ObservedHost { listed: self.member, leads: self.leads, ..ObservedHost::default() };
        if !self.has_node {
            return unseen;
        }
        let shows = |faults: &[HostFault]| self.noticed && faults.iter().any(|fault| self.has(*fault));
        let etcd_ready = self.member >= Member::Learner && !shows(&[HostFault::EtcdDown, HostFault::CutOff]);
        ObservedHost {
            has_node: true,
            node_ready: self.exists() && !shows(&[HostFault::Dead, HostFault::KubeletDown]),
            labelled: self.phase == Phase::Joined,
            api_server_ready: (self.uses_external_etcd || (etcd_ready && self.is_voter()))
                && !self.has(HostFault::ApiServerDown),
            etcd_ready,
            pod_down: self.pod_down,
            answer: self.answer(),
            ..unseen
        }
    }

    fn answer(&self) -> Answer {
        match self.member {
            _ if !self.has_pods => Answer::NoPod,
            _ if self.uses_external_etcd => Answer::ExternalEtcd,
            _ if !self.accepts_port_forward() => Answer::Unreachable,
            _ if self.has(HostFault::EtcdDown) => Answer::Silent,
            Member::None | Member::Unstarted => Answer::Silent,
            Member::Learner => Answer::Learner,
            Member::Voter if self.has(HostFault::CutOff) => Answer::NoQuorum,
            Member::Voter if self.has(HostFault::Lagging) => Answer::Lagging,
            Member::Voter => Answer::Quorate,
        }
    }
}
