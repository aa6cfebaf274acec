//! Brings a world into a canonical form after each move, so that the checker does not visit equivalent states twice.

use quorate_api::kubeadm::Form;

use super::{Age, Granularity, Host, InFlight, Life, Mark, Member, Phase, Request, SLOTS, Slot, World, small};

impl World {
    /// Applies what the model takes to happen at once after a move: status updates in a coarse world, and an election
    /// in a fine one.
    pub fn apply_immediate_effects(&mut self) {
        if self.granularity == Granularity::Coarse {
            self.update_statuses();
            self.do_housekeeping();
        } else if !self.hosts().any(|host| host.leads && host.acknowledges()) || !self.has_quorum() {
            let candidate = self.indexed_slots().find(|(_, slot)| slot.host.acknowledges());
            match candidate {
                Some((at, _)) if self.has_quorum() => self.elect(at),
                _ => self.slots.iter_mut().for_each(|slot| slot.host.leads = false),
            }
        }
    }

    fn update_statuses(&mut self) {
        for at in 0..small(self.slots.len()) {
            let host = &self.slot(at).host;
            if host.phase == Phase::Joining && !host.has_node && !host.is_reported_late && self.api_takes_writes() {
                self.host(at).has_node = true;
            }
            if self.management.cluster_has_status
                && let Some(machine) = self.slot(at).machine
            {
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

    /// Does the controller's housekeeping at once: advances the name seed, and records the first Machine's expiry.
    /// After that the first Machine is like any other.
    fn do_housekeeping(&mut self) {
        if self.slots.iter().any(|slot| slot.link == Some(0) && slot.machine.is_some()) {
            self.advance_names(1);
        }
        if self.workload.in_use && self.machines().count() > 1 {
            let configs = self.slots.iter_mut().filter_map(|slot| slot.config.as_mut());
            configs.for_each(|config| (config.form, config.has_expiry) = (Form::Join, true));
        }
    }

    /// Drops whatever can no longer affect a decision or a rule.
    pub fn normalize(&mut self) {
        if self.late.as_ref().is_some_and(|late| self.has_no_effect_left(late)) || self.slots.len() >= SLOTS - 2 {
            self.late = None;
        }
        if self.management.spec.life == Life::Gone && self.late.is_none() {
            // The garbage collector takes what the control plane owned.
            self.slots.clear();
            self.management.status.records.clear();
        }
        let (initialized, counts_retries) =
            (self.management.status.initialized, self.management.spec.max_retry.is_some());
        for machine in self.slots.iter_mut().filter_map(|slot| slot.machine.as_mut()) {
            machine.is_newer_than_status &= !initialized;
        }
        let slots = &self.slots;
        self.management.status.records.retain(|record| {
            let made = record.replacement.map(|at| &slots[usize::from(at)]);
            made.is_none_or(|slot| if slot.machine.is_some() { counts_retries } else { slot.link.is_some() })
        });
        // Requests and observations refer to slots by index, so no slot may move while one is in flight.
        if !self.is_in_flight() {
            self.drop_empty_slots();
        }
    }

    /// Whether a late request would now fail or change nothing. The model then drops it, and so assumes that it does
    /// not stay in flight until an object of the same name has been created again.
    fn has_no_effect_left(&self, late: &InFlight) -> bool {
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
            let records = &mut self.management.status.records;
            if is_empty(&self.slots[usize::from(at)]) && records.iter().all(|record| record.replacement != Some(at)) {
                self.slots.remove(usize::from(at));
                for record in records {
                    record.removed = record.removed.filter(|removed| *removed != at);
                    let indexes = record.removed.iter_mut().chain(&mut record.replacement);
                    indexes.filter(|index| **index > at).for_each(|index| *index -= 1);
                }
            }
        }
    }
}
