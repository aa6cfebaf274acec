//! The controller's requests, and how the API servers and etcd answer them.

use std::rc::Rc;

use quorate_api::kubeadm::Form;

use super::{Age, At, Config, Host, Life, Machine, Mark, Member, Pass, Phase, Record, World};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    CreateAuthority(u8),
    CreateKubeconfig,
    CreateInfra {
        at: At,
        template: u8,
    },
    CreateConfig {
        at: At,
        form: Form,
    },
    CreateMachine {
        at: At,
        version: u8,
        zone: u8,
    },
    DeleteInfra(At),
    DeleteConfig(At),
    DeleteMachine(At),
    Adopt(At),
    ClearMark(At),
    RecordExpiry(At),
    Release {
        at: At,
        if_unchanged: bool,
    },
    Record(Vec<Record>),
    RecordZone(u8),
    /// `passed` is how many names the seed moves on.
    Publish {
        initialized: bool,
        highest_served: Option<u8>,
        passed: u8,
    },
    DropFinalizer,
    SetConfigVersion(u8),
    MoveLeader {
        from: At,
        to: At,
    },
    /// Sets of slots, a bit for each.
    Confirm {
        voters: u16,
        learners: u16,
        asked: u16,
    },
    RemoveMember {
        at: At,
        via: At,
    },
    ConfirmGone {
        at: At,
        via: At,
    },
}

/// The requests of one step that have yet to arrive.
#[derive(Clone, Debug, Hash)]
pub struct Flight {
    pub requests: Rc<[Request]>,
    pub next: u8,
    /// The requests whose object has changed since it was read, a bit for each.
    pub stale: u16,
    /// replicas + maxSurge, as it was read.
    pub most_machines: u8,
    pub is_late: bool,
    pub cluster_answered: bool,
    pub cluster_was_in_use: bool,
    pub struck_since_look: bool,
    pub struck_since_probe: bool,
}

impl Flight {
    pub fn rest(&self) -> &[Request] {
        &self.requests[usize::from(self.next)..]
    }

    pub fn next_is_stale(&self) -> bool {
        self.stale >> self.next & 1 == 1
    }
}

impl Request {
    pub fn writes(&self) -> bool {
        !matches!(self, Request::Confirm { .. } | Request::ConfirmGone { .. })
    }

    /// Whether the step goes on if it fails.
    pub fn may_fail(&self) -> bool {
        matches!(self, Request::MoveLeader { .. } | Request::RecordZone(_))
    }

    /// Whether the resource version that it carries has been overtaken between two worlds with the same slots.
    fn is_overtaken(&self, before: &World, after: &World) -> bool {
        let machine = |at| before.slot(at).machine != after.slot(at).machine;
        match *self {
            Request::DeleteMachine(at) | Request::Adopt(at) | Request::ClearMark(at) => machine(at),
            Request::Release { at, if_unchanged } => if_unchanged && machine(at),
            // Cluster API makes a new Machine the owner of its parts.
            Request::DeleteInfra(at) => before.slot(at).infra != after.slot(at).infra || machine(at),
            Request::DeleteConfig(at) => before.slot(at).config != after.slot(at).config || machine(at),
            Request::Record(_) | Request::RecordZone(_) | Request::Publish { .. } | Request::DropFinalizer => {
                before.books.spec != after.books.spec || before.books.status.written != after.books.status.written || {
                    let (old, new) = (&before.books.status, &after.books.status);
                    (old.initialized, old.highest_served) != (new.initialized, new.highest_served)
                        || old.records.len() != new.records.len()
                }
            }
            Request::SetConfigVersion(_) => before.workload.config_version != after.workload.config_version,
            _ => false,
        }
    }
}

impl World {
    pub fn flights(&mut self) -> impl Iterator<Item = &mut Flight> {
        let own = if let Pass::Writing(flight) = &mut self.pass { Some(flight) } else { None };
        own.into_iter().chain(&mut self.late)
    }

    pub fn is_in_flight(&self) -> bool {
        self.late.is_some() || !matches!(self.pass, Pass::Idle)
    }

    /// Marks the requests in flight whose objects have changed since `before`.
    pub fn overtake_flights(&mut self, before: &World) {
        let overtaken = |flight: &Flight| {
            let rest = (flight.next..).zip(flight.rest());
            rest.filter(|(_, request)| request.is_overtaken(before, self)).fold(0, |set, (index, _)| set | 1 << index)
        };
        // A flight that this move has launched has read what this move wrote.
        let own = match (&before.pass, &self.pass) {
            (Pass::Writing(_), Pass::Writing(flight)) => overtaken(flight),
            _ => 0,
        };
        let late = self.late.as_ref().filter(|_| before.late.is_some()).map_or(0, overtaken);
        if let Pass::Writing(flight) = &mut self.pass {
            flight.stale |= own;
        }
        self.late.iter_mut().for_each(|flight| flight.stale |= late);
    }

    pub fn member_set(&self, is_in: fn(&Host) -> bool) -> u16 {
        self.places().filter(|(_, slot)| is_in(&slot.host)).fold(0, |set, (at, _)| set | 1 << at)
    }

    /// Whether a request that is not stale succeeds.
    pub fn accepts(&self, request: &Request) -> bool {
        let answers = |at: At| {
            let host = &self.slot(at).host;
            self.is_reachable() && host.acknowledges() && host.takes_tunnels()
        };
        match *request {
            Request::CreateAuthority(bit) => self.books.authorities & bit == 0,
            Request::CreateKubeconfig => !self.books.kubeconfig && self.books.authorities & 1 == 1,
            Request::CreateInfra { at, .. } => self.slot(at).infra.is_none(),
            Request::CreateConfig { at, .. } => self.slot(at).config.is_none(),
            Request::CreateMachine { at, .. } => self.slot(at).machine.is_none(),
            Request::DeleteInfra(at) => self.slot(at).infra.is_some(),
            Request::DeleteConfig(at) | Request::RecordExpiry(at) => self.slot(at).config.is_some(),
            Request::DeleteMachine(at) | Request::Adopt(at) | Request::ClearMark(at) | Request::Release { at, .. } => {
                self.slot(at).machine.is_some()
            }
            Request::Record(_) | Request::RecordZone(_) | Request::Publish { .. } | Request::DropFinalizer => {
                self.books.spec.life != Life::Gone
            }
            Request::SetConfigVersion(_) => self.api_takes_writes(),
            Request::MoveLeader { from, to } => {
                answers(from) && self.slot(from).host.leads && self.slot(to).host.acknowledges()
            }
            Request::Confirm { voters, learners, asked } => {
                self.workload.alarm.is_none()
                    && (self.member_set(Host::votes), self.member_set(Host::learns)) == (voters, learners)
                    && self.places().all(|(at, _)| asked >> at & 1 == 0 || answers(at))
            }
            Request::RemoveMember { at, via } => {
                self.slot(via).host.acknowledges() && self.has_quorum() && self.etcd_lets_go(at)
            }
            Request::ConfirmGone { at, via } => answers(via) && self.slot(at).host.member == Member::None,
        }
    }

    /// etcd's own guard, alike in 3.4 and 3.6. It goes by the connections that it believes to be up.
    fn etcd_lets_go(&self, at: At) -> bool {
        let seems_up = |host: &Host| host.votes() && (host.reaches_peers() || (host.exists() && !host.noticed));
        let others_up = self.places().filter(|(other, slot)| *other != at && seems_up(&slot.host)).count();
        !seems_up(&self.slot(at).host) || others_up * 2 >= self.voters()
    }

    pub fn commit(&mut self, request: &Request) {
        match *request {
            Request::CreateAuthority(bit) => self.books.authorities |= bit,
            Request::CreateKubeconfig => self.books.kubeconfig = true,
            Request::CreateInfra { at, template } => self.slot_mut(at).infra = Some(template),
            Request::CreateConfig { at, form } => {
                // Only the first Machine's expiry decides anything.
                let (has_expiry, has_new_default) = (form == Form::Join, self.books.new_default);
                self.slot_mut(at).config = Some(Config { form, has_expiry, has_new_default, is_bare: false });
            }
            Request::CreateMachine { at, version, zone } => self.create_machine(at, version, zone),
            Request::DeleteInfra(at) => self.slot_mut(at).infra = None,
            Request::DeleteConfig(at) => self.slot_mut(at).config = None,
            Request::DeleteMachine(at) if self.slot(at).stays() => self.machine(at).deleted = Age::Fresh,
            Request::Adopt(at) => self.machine(at).disowned = false,
            Request::ClearMark(at) => self.machine(at).mark = Mark::None,
            Request::RecordExpiry(at) => self.slot_mut(at).config.iter_mut().for_each(|it| it.has_expiry = true),
            Request::Release { at, .. } => {
                self.machine(at).released = true;
                self.host(at).came_late &= self.machine(at).reported == Age::Never;
            }
            Request::Record(ref records) => self.books.status.records.clone_from(records),
            Request::RecordZone(zone) => self.books.status.failed_zone = Some(zone),
            Request::Publish { initialized, highest_served, passed } => {
                let status = &mut self.books.status;
                (status.written, status.initialized, status.highest_served) = (true, initialized, highest_served);
                self.workload.in_use |= initialized;
                self.pass_names(passed);
            }
            Request::DropFinalizer => self.books.spec.life = Life::Gone,
            Request::SetConfigVersion(version) => self.workload.config_version = Some(version),
            Request::MoveLeader { to, .. } => self.elect(to),
            Request::RemoveMember { at, .. } => {
                let host = self.host(at);
                if std::mem::take(&mut host.member) != Member::None {
                    host.give_up();
                }
            }
            Request::DeleteMachine(_) | Request::Confirm { .. } | Request::ConfirmGone { .. } => {}
        }
    }

    pub(super) fn pass_names(&mut self, count: u8) {
        self.slots.iter_mut().for_each(|slot| slot.link = slot.link.and_then(|link| link.checked_sub(count)));
    }

    fn create_machine(&mut self, at: At, version: u8, zone: u8) {
        let watched = self.books.status.written;
        let slot = self.slot_mut(at);
        slot.machine = Some(Machine { version, zone, created: Age::Fresh, watched, ..Machine::default() });
        if slot.host.phase == Phase::Off {
            slot.host.phase = Phase::Unborn;
        }
        if !watched {
            // With no seed stored, the next name follows from the Machines that exist.
            self.slots.iter_mut().for_each(|slot| slot.link = None);
        }
    }
}
