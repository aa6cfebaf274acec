//! What is true in a world, whatever the controller has observed. The rules judge by these functions, so none of them
//! may use the reconciler's code.

use quorate_api::etcd::Alarm;

use super::{ALL_AUTHORITIES, Age, Host, HostFault, Machine, Mark, Member, Phase, Slot, World};

impl Host {
    pub fn has(&self, fault: HostFault) -> bool {
        self.faults & fault as u8 != 0
    }

    pub fn exists(&self) -> bool {
        !matches!(self.phase, Phase::NotBooted | Phase::Off)
    }

    pub fn runs(&self) -> bool {
        self.exists() && !self.has(HostFault::Dead)
    }

    pub fn is_voter(&self) -> bool {
        self.member == Member::Voter
    }

    pub fn is_learner(&self) -> bool {
        matches!(self.member, Member::Unstarted | Member::Learner)
    }

    pub fn reaches_peers(&self) -> bool {
        self.runs() && !self.has(HostFault::CutOff) && !self.has(HostFault::EtcdDown)
    }

    /// Whether its member helps to commit an entry.
    pub fn acknowledges(&self) -> bool {
        self.is_voter() && self.reaches_peers()
    }

    /// Whether kubeadm has given its API server an etcd to use: the host's own voter, or external etcd.
    pub fn has_storage(&self) -> bool {
        self.is_voter() || self.uses_external_etcd
    }

    /// Whether its API server serves requests, given that etcd as a whole works.
    pub fn serves_api(&self) -> bool {
        let reaches_etcd = if self.uses_external_etcd { self.runs() } else { self.acknowledges() };
        reaches_etcd && !self.has(HostFault::ApiServerDown)
    }

    /// Whether the join is past the point at which its Machine could be withdrawn as one that never joined.
    pub fn has_joined(&self) -> bool {
        self.is_voter() || (self.uses_external_etcd && self.phase == Phase::Joined)
    }

    /// Whether a port-forward gets as far as its host.
    pub fn accepts_port_forward(&self) -> bool {
        self.runs() && self.has_node && self.has_pods && !self.has(HostFault::KubeletDown)
    }

    /// Whether a probe can show that its member works.
    pub fn passes_probe(&self) -> bool {
        self.acknowledges() && self.accepts_port_forward() && !self.has(HostFault::Lagging)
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
    /// It has a Machine that is not being deleted.
    pub fn stays(&self) -> bool {
        self.machine.is_some_and(|machine| !machine.is_deleting())
    }

    /// It has a Machine that is being deleted.
    pub fn leaves(&self) -> bool {
        self.machine.is_some_and(|machine| machine.is_deleting())
    }

    pub fn is_marked(&self) -> bool {
        self.machine.is_some_and(|machine| machine.is_marked())
    }

    /// Its host has no fault, and runs a voter or, with external etcd, an API server.
    pub fn is_healthy(&self) -> bool {
        let host = &self.host;
        let works = if host.uses_external_etcd { host.accepts_port_forward() } else { host.passes_probe() };
        works && host.faults == 0
    }

    /// Whether its health conditions may be True, which is what rule 3 asks for. With stacked etcd a probe of the
    /// member finds a failed host at once. With external etcd they come from the Node and its pods alone, which show a
    /// failure only later.
    pub fn reports_healthy(&self) -> bool {
        let host = &self.host;
        self.is_healthy() || (host.uses_external_etcd && host.has_node && !host.noticed)
    }

    /// It has an InfraMachine or a KubeadmConfig, but no Machine.
    pub fn has_orphaned_objects(&self) -> bool {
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
        self.hosts().filter(|host| host.is_voter()).count()
    }

    /// More voters are up than down.
    pub fn has_quorum(&self) -> bool {
        let voters = self.hosts().filter(|host| host.is_voter());
        voters.map(|host| if host.reaches_peers() { 1 } else { -1 }).sum::<i32>() > 0
    }

    /// Whether etcd would have quorum if every fault healed. A host that has been switched off does not heal.
    pub fn can_regain_quorum(&self) -> bool {
        self.hosts().filter(|host| host.is_voter() && host.exists()).count() * 2 > self.voters()
    }

    /// Whether at least one API server serves reads.
    pub fn api_works(&self) -> bool {
        self.hosts().any(Host::serves_api) && self.etcd_works() && self.workload.alarm != Some(Alarm::Corrupt)
    }

    pub fn etcd_works(&self) -> bool {
        self.management.spec.external_etcd || self.has_quorum()
    }

    pub fn api_takes_writes(&self) -> bool {
        self.workload.alarm.is_none() && self.api_works()
    }

    /// Whether the controller can reach the workload cluster's API.
    pub fn is_reachable(&self) -> bool {
        self.management.kubeconfig && self.api_works()
    }

    pub fn has_all_secrets(&self) -> bool {
        self.management.authorities == ALL_AUTHORITIES && self.management.kubeconfig
    }

    pub fn is_outdated(&self, slot: &Slot) -> bool {
        let spec = &self.management.spec;
        slot.machine.is_some_and(|machine| {
            machine.version != spec.version
                || machine.expires
                || slot.infra.is_some_and(|template| template != spec.template)
        })
    }

    pub fn max_machines(&self) -> u8 {
        self.management.spec.replicas + self.management.spec.surge
    }
}
