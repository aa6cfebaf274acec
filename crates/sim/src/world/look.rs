//! What a look at the workload cluster shows, which can be less than the truth and behind it.

use quorate_api::etcd::Alarm;

use super::{Ailment, Host, Life, Member, Phase, SLOTS, World};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Look {
    pub answered: bool,
    pub external_etcd: bool,
    pub config_version: Option<u8>,
    pub alarm: Option<Alarm>,
    pub sick_addon: bool,
    pub sick_worker: bool,
    pub hosts: [HostLook; SLOTS],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct HostLook {
    pub has_node: bool,
    pub node_ready: bool,
    pub labelled: bool,
    pub api_server_ready: bool,
    pub etcd_ready: bool,
    pub pod_down: bool,
    pub answer: Answer,
    /// As the members with quorum list it.
    pub listed: Member,
    pub leads: bool,
}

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

/// Most slots are unused, and to hash them would double the checker's time.
impl std::hash::Hash for Look {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.answered, self.external_etcd, self.config_version, self.alarm, self.sick_addon, self.sick_worker)
            .hash(state);
        let used = self.hosts.iter().rposition(|host| host.has_node || host.listed != Member::None);
        self.hosts[..used.map_or(0, |last| last + 1)].hash(state);
    }
}

impl World {
    pub fn look(&self) -> Look {
        let (spec, workload) = (&self.books.spec, &self.workload);
        if spec.paused || spec.life != Life::Live || !self.is_reachable() {
            return Look::default();
        }
        let mut hosts = [HostLook::default(); SLOTS];
        hosts.iter_mut().zip(self.hosts()).for_each(|(seen, host)| *seen = host.look());
        let (config_version, alarm) = (workload.config_version, workload.alarm);
        let (sick_addon, sick_worker) = (workload.sick_addon, workload.sick_worker);
        Look {
            answered: true,
            external_etcd: spec.external_etcd,
            config_version,
            alarm,
            sick_addon,
            sick_worker,
            hosts,
        }
    }
}

impl Host {
    fn look(&self) -> HostLook {
        let unseen = HostLook { listed: self.member, leads: self.leads, ..HostLook::default() };
        if !self.has_node {
            return unseen;
        }
        let shows = |ailments: &[Ailment]| self.noticed && ailments.iter().any(|ailment| self.has(*ailment));
        let etcd_ready = self.member >= Member::Learner && !shows(&[Ailment::EtcdDown, Ailment::CutOff]);
        HostLook {
            has_node: true,
            node_ready: self.exists() && !shows(&[Ailment::Dead, Ailment::KubeletDown]),
            labelled: self.phase == Phase::Joined,
            api_server_ready: (self.uses_external_etcd || (etcd_ready && self.votes()))
                && !self.has(Ailment::ApiServerDown),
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
            _ if !self.takes_tunnels() => Answer::Unreachable,
            _ if self.has(Ailment::EtcdDown) => Answer::Silent,
            Member::None | Member::Unstarted => Answer::Silent,
            Member::Learner => Answer::Learner,
            Member::Voter if self.has(Ailment::CutOff) => Answer::NoQuorum,
            Member::Voter if self.has(Ailment::Lagging) => Answer::Lagging,
            Member::Voter => Answer::Quorate,
        }
    }
}
