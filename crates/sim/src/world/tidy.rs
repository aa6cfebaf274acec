//! Brings a world into one form after each move, so that a state is met once.

use quorate_api::kubeadm::Form;

use super::{Age, At, Flight, Grain, Host, Life, Mark, Member, Phase, Request, SLOTS, Slot, World, small};

impl World {
    /// What follows at once from the last move.
    pub fn ripple(&mut self) {
        if self.grain == Grain::Coarse {
            self.take_small_steps();
            self.keep_records();
        } else if !self.hosts().any(|host| host.leads && host.acknowledges()) || !self.has_quorum() {
            let first = self.places().find(|(_, slot)| slot.host.acknowledges()).filter(|_| self.has_quorum());
            self.elect(first.map_or(At::MAX, |(at, _)| at));
        }
    }

    fn take_small_steps(&mut self) {
        for at in 0..small(self.slots.len()) {
            let host = &self.slot(at).host;
            if host.phase == Phase::Joining && !host.has_node && !host.is_shy && self.api_takes_writes() {
                self.host(at).has_node = true;
            }
            if let Some(machine) = self.slot(at).machine.filter(|_| self.books.cluster_has_status) {
                let mut machine = self.synced(self.slot(at), machine);
                machine.drained = machine.is_deleting();
                if machine.mark == Mark::Recovered {
                    machine.mark = Mark::None;
                }
                if self.slot(at).host.phase == Phase::Joined {
                    (machine.created, machine.reported) = (Age::Old, Age::Old);
                }
                *self.machine(at) = machine;
            }
        }
    }

    /// The seed moves on, and the first Machine's expiry is recorded, which makes it a Machine like the others.
    fn keep_records(&mut self) {
        if self.slots.iter().any(|slot| slot.link == Some(0) && slot.machine.is_some()) {
            self.pass_names(1);
        }
        if self.workload.in_use && self.machines().count() > 1 {
            let configs = self.slots.iter_mut().filter_map(|slot| slot.config.as_mut());
            configs.for_each(|config| (config.form, config.has_expiry) = (Form::Join, true));
        }
    }

    /// Forgets what can no longer matter.
    pub fn tidy(&mut self) {
        if self.late.as_ref().is_some_and(|late| self.is_spent(late)) || self.slots.len() >= SLOTS - 2 {
            self.late = None;
        }
        if self.books.spec.life == Life::Gone && self.late.is_none() {
            // The garbage collector takes what the control plane owned.
            self.slots.clear();
            self.books.status.records.clear();
        }
        let (initialized, counts_retries) = (self.books.status.initialized, self.books.spec.max_retry.is_some());
        for machine in self.slots.iter_mut().filter_map(|slot| slot.machine.as_mut()) {
            machine.watched &= !initialized;
        }
        let slots = &self.slots;
        self.books.status.records.retain(|record| {
            let made = record.replacement.map(|at| &slots[usize::from(at)]);
            made.is_none_or(|slot| if slot.machine.is_some() { counts_retries } else { slot.link.is_some() })
        });
        // Requests and looks go by position.
        if !self.is_in_flight() {
            self.drop_empty_slots();
        }
    }

    /// A late request is taken not to outlive an object that has been made since.
    fn is_spent(&self, late: &Flight) -> bool {
        late.next_is_stale()
            || match late.rest()[0] {
                Request::RemoveMember { at, .. } => self.slot(at).host.member == Member::None,
                Request::Release { at, .. } => self.slot(at).machine.is_none_or(|machine| machine.released),
                Request::MoveLeader { from, .. } => !self.slot(from).host.leads,
                Request::RecordExpiry(at) => self.slot(at).config.is_none_or(|config| config.has_expiry),
                Request::SetConfigVersion(_) => false,
                ref other => !self.accepts(other),
            }
    }

    fn drop_empty_slots(&mut self) {
        let is_empty = |Slot { infra, config, machine, host, .. }: &Slot| {
            let Host { member, has_node, .. } = *host;
            (infra, config, machine) == (&None, &None, &None) && !host.exists() && member == Member::None && !has_node
        };
        for at in (0..small(self.slots.len())).rev() {
            let records = &mut self.books.status.records;
            if is_empty(&self.slots[usize::from(at)]) && records.iter().all(|record| record.replacement != Some(at)) {
                self.slots.remove(usize::from(at));
                for record in records {
                    record.removed = record.removed.filter(|removed| *removed != at);
                    let places = record.removed.iter_mut().chain(&mut record.replacement);
                    places.filter(|place| **place > at).for_each(|place| *place -= 1);
                }
            }
        }
    }
}
