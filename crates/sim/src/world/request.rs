//! The controller's requests, and how the API servers and etcd answer them.

use std::rc::Rc;

use quorate_api::kubeadm::Form;

use super::{Age, Config, Host, Life, Machine, Mark, Member, Phase, Reconcile, Record, Revision, SlotIndex, World};

/// One request of the controller, to the management cluster, the workload cluster or etcd.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    CreateAuthority(u8),
    CreateKubeconfig,
    CreateInfra {
        at: SlotIndex,
        template: u8,
    },
    CreateConfig {
        at: SlotIndex,
        form: Form,
    },
    CreateMachine {
        at: SlotIndex,
        version: u8,
        zone: u8,
    },
    DeleteInfra(SlotIndex),
    DeleteConfig(SlotIndex),
    DeleteMachine(SlotIndex),
    Adopt(SlotIndex),
    ClearMark(SlotIndex),
    RecordExpiry(SlotIndex),
    /// Removes our pre-terminate hook. With `if_unchanged` it carries the Machine's resource version.
    Release {
        at: SlotIndex,
        if_unchanged: bool,
    },
    /// Writes `status.remediations`.
    Record(Vec<Record>),
    /// Writes the journal, and creates the revisions that are new to it.
    RecordRevisions(Vec<Revision>),
    /// Writes `status.failedDomains`.
    RecordZone(u8),
    /// Writes the status. `names_used` is how far that moves the seed along the chain of names.
    Publish {
        initialized: bool,
        highest_served: Option<u8>,
        names_used: u8,
    },
    DropFinalizer,
    SetConfigVersion(u8),
    MoveLeader {
        from: SlotIndex,
        to: SlotIndex,
    },
    /// The probe before a change to etcd. It succeeds if the member list is as expected and every member in `asked`
    /// answers. Each field is a set of slots, a bit for each.
    Confirm {
        voters: u16,
        learners: u16,
        asked: u16,
    },
    /// The probe before a release with external etcd. It succeeds if the API server of any slot in `asked` answers.
    ConfirmApiServer {
        asked: u16,
    },
    RemoveMember {
        at: SlotIndex,
        via: SlotIndex,
    },
    /// Succeeds if the member of `via` no longer lists the member of `at`.
    ConfirmGone {
        at: SlotIndex,
        via: SlotIndex,
    },
}

/// The requests of one step. Those from `next` on have yet to arrive.
#[derive(Clone, Debug, Hash)]
pub struct InFlight {
    pub requests: Rc<[Request]>,
    pub next: u8,
    /// The requests whose object has changed since it was read, a bit for each.
    pub stale: u16,
    /// replicas + maxSurge, as it was read.
    pub max_machines: u8,
    /// Its controller has gone.
    pub is_late: bool,
    /// Whether the API server answered the observation behind this step.
    pub cluster_answered: bool,
    pub cluster_was_in_use: bool,
    /// A member or an API server has failed since that observation.
    pub failed_since_observation: bool,
    /// A member or an API server has failed since the latest probe, or since the observation if there
    /// was none.
    pub failed_since_probe: bool,
}

impl InFlight {
    pub fn rest(&self) -> &[Request] {
        &self.requests[usize::from(self.next)..]
    }

    pub fn next_is_stale(&self) -> bool {
        self.stale >> self.next & 1 == 1
    }
}

impl Request {
    pub fn writes(&self) -> bool {
        !matches!(self, Request::Confirm { .. } | Request::ConfirmApiServer { .. } | Request::ConfirmGone { .. })
    }

    /// Whether the step goes on if it fails.
    pub fn may_fail(&self) -> bool {
        matches!(self, Request::MoveLeader { .. } | Request::RecordZone(_) | Request::RecordRevisions(_))
    }

    /// Whether the change from `before` to `after` makes the resource version in this request stale. Assumes that both
    /// worlds have the same slots.
    fn is_made_stale(&self, before: &World, after: &World) -> bool {
        let machine = |at| before.slot(at).machine != after.slot(at).machine;
        match *self {
            Request::DeleteMachine(at) | Request::Adopt(at) | Request::ClearMark(at) => machine(at),
            Request::Release { at, if_unchanged } => if_unchanged && machine(at),
            // Cluster API makes a new Machine the owner of its InfraMachine and KubeadmConfig, which changes both.
            Request::DeleteInfra(at) => before.slot(at).infra != after.slot(at).infra || machine(at),
            Request::DeleteConfig(at) => before.slot(at).config != after.slot(at).config || machine(at),
            Request::Record(_) | Request::RecordZone(_) | Request::Publish { .. } | Request::DropFinalizer => {
                before.management.spec != after.management.spec
                    || before.management.status.written != after.management.status.written
                    || {
                        let (old, new) = (&before.management.status, &after.management.status);
                        (old.initialized, old.highest_served) != (new.initialized, new.highest_served)
                            || old.records.len() != new.records.len()
                    }
            }
            Request::RecordRevisions(_) => before.management.revisions != after.management.revisions,
            Request::SetConfigVersion(_) => before.workload.config_version != after.workload.config_version,
            _ => false,
        }
    }
}

impl World {
    pub fn in_flight_mut(&mut self) -> impl Iterator<Item = &mut InFlight> {
        let own = if let Reconcile::Writing(in_flight) = &mut self.reconcile { Some(in_flight) } else { None };
        own.into_iter().chain(&mut self.late)
    }

    pub fn is_in_flight(&self) -> bool {
        self.late.is_some() || !matches!(self.reconcile, Reconcile::Idle)
    }

    /// Marks the requests in flight whose objects have changed since `before`.
    pub fn mark_stale_requests(&mut self, before: &World) {
        let newly_stale = |in_flight: &InFlight| {
            let rest = (in_flight.next..).zip(in_flight.rest());
            rest.filter(|(_, request)| request.is_made_stale(before, self)).fold(0, |set, (index, _)| set | 1 << index)
        };
        // Requests that this very move has started were decided on its outcome, so they are not stale.
        let own = match (&before.reconcile, &self.reconcile) {
            (Reconcile::Writing(_), Reconcile::Writing(in_flight)) => newly_stale(in_flight),
            _ => 0,
        };
        let late = match (&before.late, &self.late) {
            (Some(_), Some(in_flight)) => newly_stale(in_flight),
            _ => 0,
        };
        if let Reconcile::Writing(in_flight) = &mut self.reconcile {
            in_flight.stale |= own;
        }
        self.late.iter_mut().for_each(|in_flight| in_flight.stale |= late);
    }

    pub fn member_set(&self, is_in: fn(&Host) -> bool) -> u16 {
        self.indexed_slots().filter(|(_, slot)| is_in(&slot.host)).fold(0, |set, (at, _)| set | 1 << at)
    }

    /// Whether a request that is not stale succeeds.
    pub fn accepts(&self, request: &Request) -> bool {
        let answers = |at: SlotIndex| {
            let host = &self.slot(at).host;
            self.is_reachable() && host.acknowledges() && host.accepts_port_forward()
        };
        match *request {
            Request::CreateAuthority(bit) => self.management.authorities & bit == 0,
            Request::CreateKubeconfig => !self.management.kubeconfig && self.management.authorities & 1 == 1,
            Request::CreateInfra { at, .. } => self.slot(at).infra.is_none(),
            Request::CreateConfig { at, .. } => self.slot(at).config.is_none(),
            Request::CreateMachine { at, .. } => self.slot(at).machine.is_none(),
            Request::DeleteInfra(at) => self.slot(at).infra.is_some(),
            Request::DeleteConfig(at) | Request::RecordExpiry(at) => self.slot(at).config.is_some(),
            Request::DeleteMachine(at) | Request::Adopt(at) | Request::ClearMark(at) | Request::Release { at, .. } => {
                self.slot(at).machine.is_some()
            }
            Request::Record(_)
            | Request::RecordZone(_)
            | Request::Publish { .. }
            | Request::DropFinalizer
            | Request::RecordRevisions(_) => self.management.spec.life != Life::Gone,
            Request::SetConfigVersion(_) => self.api_takes_writes(),
            Request::MoveLeader { from, to } => {
                answers(from) && self.slot(from).host.leads && self.slot(to).host.acknowledges()
            }
            Request::Confirm { voters, learners, asked } => {
                self.workload.alarm.is_none()
                    && (self.member_set(Host::is_voter), self.member_set(Host::is_learner)) == (voters, learners)
                    && self.indexed_slots().all(|(at, _)| asked >> at & 1 == 0 || answers(at))
            }
            Request::ConfirmApiServer { asked } => {
                let answering = self.member_set(|host| host.serves_api() && host.accepts_port_forward());
                self.is_reachable() && asked & answering != 0
            }
            Request::RemoveMember { at, via } => {
                self.slot(via).host.acknowledges() && self.has_quorum() && self.etcd_allows_removal(at)
            }
            Request::ConfirmGone { at, via } => answers(via) && self.slot(at).host.member == Member::None,
        }
    }

    /// etcd's own check before a removal, which is the same in 3.4 and 3.6. It counts the peers that it believes to be
    /// connected, and that belief lags behind a failure.
    fn etcd_allows_removal(&self, at: SlotIndex) -> bool {
        let seems_up = |host: &Host| host.is_voter() && (host.reaches_peers() || (host.exists() && !host.noticed));
        let others_up = self.indexed_slots().filter(|(other, slot)| *other != at && seems_up(&slot.host)).count();
        !seems_up(&self.slot(at).host) || others_up * 2 >= self.voters()
    }

    /// Applies a request. Assumes that [`World::accepts`] it.
    pub fn commit(&mut self, request: &Request) {
        match *request {
            Request::CreateAuthority(bit) => self.management.authorities |= bit,
            Request::CreateKubeconfig => self.management.kubeconfig = true,
            Request::CreateInfra { at, template } => self.slot_mut(at).infra = Some(template),
            Request::CreateConfig { at, form } => {
                // Only the first Machine's recorded expiry affects a decision, so the others start with theirs.
                let (has_expiry, has_new_default) = (form == Form::Join, self.management.new_default);
                self.slot_mut(at).config =
                    Some(Config { form, has_expiry, has_new_default, lacks_join_section: false });
            }
            Request::CreateMachine { at, version, zone } => self.create_machine(at, version, zone),
            Request::DeleteInfra(at) => self.slot_mut(at).infra = None,
            Request::DeleteConfig(at) => self.slot_mut(at).config = None,
            Request::DeleteMachine(at) if self.slot(at).stays() => self.machine(at).deleted = Age::Fresh,
            Request::Adopt(at) => self.machine(at).has_stale_owner = false,
            Request::ClearMark(at) => self.machine(at).mark = Mark::None,
            Request::RecordExpiry(at) => self.slot_mut(at).config.iter_mut().for_each(|it| it.has_expiry = true),
            Request::Release { at, .. } => {
                self.machine(at).released = true;
                self.host(at).booted_after_deadline &= self.machine(at).reported == Age::Never;
            }
            Request::Record(ref records) => self.management.status.records.clone_from(records),
            Request::RecordRevisions(ref revisions) => self.management.revisions.clone_from(revisions),
            Request::RecordZone(zone) => self.management.status.failed_zone = Some(zone),
            Request::Publish { initialized, highest_served, names_used } => {
                let status = &mut self.management.status;
                (status.written, status.initialized, status.highest_served) = (true, initialized, highest_served);
                self.workload.in_use |= initialized;
                self.advance_names(names_used);
            }
            Request::DropFinalizer => self.management.spec.life = Life::Gone,
            Request::SetConfigVersion(version) => self.workload.config_version = Some(version),
            Request::MoveLeader { to, .. } => self.elect(to),
            Request::RemoveMember { at, .. } => {
                let host = self.host(at);
                if std::mem::take(&mut host.member) != Member::None {
                    host.fail_kubeadm();
                }
            }
            Request::DeleteMachine(_)
            | Request::Confirm { .. }
            | Request::ConfirmApiServer { .. }
            | Request::ConfirmGone { .. } => {}
        }
    }

    pub(super) fn advance_names(&mut self, count: u8) {
        self.slots.iter_mut().for_each(|slot| slot.link = slot.link.and_then(|link| link.checked_sub(count)));
    }

    fn create_machine(&mut self, at: SlotIndex, version: u8, zone: u8) {
        let is_newer_than_status = self.management.status.written;
        let slot = self.slot_mut(at);
        slot.machine = Some(Machine { version, zone, created: Age::Fresh, is_newer_than_status, ..Machine::default() });
        if slot.host.phase == Phase::Off {
            slot.host.phase = Phase::NotBooted;
        }
        if !is_newer_than_status {
            // With no seed stored, the next name follows from the Machines that exist.
            self.slots.iter_mut().for_each(|slot| slot.link = None);
        }
    }
}
