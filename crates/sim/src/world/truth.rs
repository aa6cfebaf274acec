//! What is so, whatever anyone has seen of it. None of this comes from the reconciler.

use quorate_api::etcd::Alarm;

use super::{ALL_AUTHORITIES, Age, Ailment, Host, Machine, Mark, Member, Phase, Slot, World};

impl Host {
    pub fn has(&self, ailment: Ailment) -> bool {
        self.ailments & ailment as u8 != 0
    }

    pub fn exists(&self) -> bool {
        !matches!(self.phase, Phase::Unborn | Phase::Off)
    }

    pub fn runs(&self) -> bool {
        self.exists() && !self.has(Ailment::Dead)
    }

    pub fn votes(&self) -> bool {
        self.member == Member::Voter
    }

    pub fn learns(&self) -> bool {
        matches!(self.member, Member::Unstarted | Member::Learner)
    }

    pub fn reaches_peers(&self) -> bool {
        self.runs() && !self.has(Ailment::CutOff) && !self.has(Ailment::EtcdDown)
    }

    /// Whether its member helps to commit an entry.
    pub fn acknowledges(&self) -> bool {
        self.votes() && self.reaches_peers()
    }

    /// Whether kubeadm has given its API server an etcd to use: the host's own voter, or external etcd.
    pub fn has_storage(&self) -> bool {
        self.votes() || self.uses_external_etcd
    }

    /// Whether its API server serves requests, given that etcd as a whole works.
    pub fn serves_api(&self) -> bool {
        let reaches_etcd = if self.uses_external_etcd { self.runs() } else { self.acknowledges() };
        reaches_etcd && !self.has(Ailment::ApiServerDown)
    }

    /// Whether the join is past the point at which its Machine could be withdrawn as one that never joined.
    pub fn has_joined(&self) -> bool {
        self.votes() || (self.uses_external_etcd && self.phase == Phase::Joined)
    }

    /// Whether a port-forward gets as far as its host.
    pub fn takes_tunnels(&self) -> bool {
        self.runs() && self.has_node && self.has_pods && !self.has(Ailment::KubeletDown)
    }

    /// Whether a probe can show that its member works.
    pub fn can_vouch(&self) -> bool {
        self.acknowledges() && self.takes_tunnels() && !self.has(Ailment::Lagging)
    }
}

impl Machine {
    pub fn is_deleting(&self) -> bool {
        self.deleted != Age::Never
    }

    pub fn is_marked(&self) -> bool {
        matches!(self.mark, Mark::Unhealthy | Mark::Annotated)
    }
}

impl Slot {
    pub fn stays(&self) -> bool {
        self.machine.is_some_and(|machine| !machine.is_deleting())
    }

    pub fn leaves(&self) -> bool {
        self.machine.is_some_and(|machine| machine.is_deleting())
    }

    pub fn is_marked(&self) -> bool {
        self.machine.is_some_and(|machine| machine.is_marked())
    }

    pub fn is_healthy(&self) -> bool {
        let host = &self.host;
        let works = if host.uses_external_etcd { host.takes_tunnels() } else { host.can_vouch() };
        works && host.ailments == 0
    }

    /// Whether its health conditions may be True, which is what rule 3 asks for. With stacked etcd a probe of the member
    /// finds a failed host at once. With external etcd they rest on the Node and its pods, which show a failure later.
    pub fn reports_healthy(&self) -> bool {
        let host = &self.host;
        self.is_healthy() || (host.uses_external_etcd && host.has_node && !host.noticed)
    }

    pub fn has_leftovers(&self) -> bool {
        self.machine.is_none() && (self.infra.is_some() || self.config.is_some())
    }
}

impl World {
    pub fn hosts(&self) -> impl Iterator<Item = &Host> + Clone {
        self.slots.iter().map(|slot| &slot.host)
    }

    pub fn machines(&self) -> impl Iterator<Item = &Machine> + Clone {
        self.slots.iter().filter_map(|slot| slot.machine.as_ref())
    }

    pub fn voters(&self) -> usize {
        self.hosts().filter(|host| host.votes()).count()
    }

    /// More voters are up than down.
    pub fn has_quorum(&self) -> bool {
        let voters = self.hosts().filter(|host| host.votes());
        voters.map(|host| if host.reaches_peers() { 1 } else { -1 }).sum::<i32>() > 0
    }

    /// It would have quorum if every failure healed.
    pub fn can_regain_quorum(&self) -> bool {
        self.hosts().filter(|host| host.votes() && host.exists()).count() * 2 > self.voters()
    }

    pub fn api_works(&self) -> bool {
        self.hosts().any(Host::serves_api) && self.etcd_works() && self.workload.alarm != Some(Alarm::Corrupt)
    }

    pub fn etcd_works(&self) -> bool {
        self.books.spec.external_etcd || self.has_quorum()
    }

    pub fn api_takes_writes(&self) -> bool {
        self.workload.alarm.is_none() && self.api_works()
    }

    /// From the management cluster.
    pub fn is_reachable(&self) -> bool {
        self.books.kubeconfig && self.api_works()
    }

    pub fn has_all_secrets(&self) -> bool {
        self.books.authorities == ALL_AUTHORITIES && self.books.kubeconfig
    }

    pub fn is_outdated(&self, slot: &Slot) -> bool {
        let spec = &self.books.spec;
        slot.machine.is_some_and(|machine| {
            machine.version != spec.version
                || machine.expires
                || slot.infra.is_some_and(|template| template != spec.template)
        })
    }

    pub fn most_machines(&self) -> u8 {
        self.books.spec.replicas + self.books.spec.surge
    }
}
