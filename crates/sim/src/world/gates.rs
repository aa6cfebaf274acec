//! The state, faults and edits that matter only when `spec.rollout` sets rollout gates: a required static pod, expiring
//! certificates and the list of zones.

use super::{Age, Edit, Event, Fault, Machine, Member, Slot, SlotIndex, World, ZONES, small};

/// The rollout gates. A spec with `Some(Gates)` sets a window, a soak, a required static pod, a progress deadline,
/// `rebalance` and `certificatesExpiryDays`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Gates {
    pub hold: Option<Hold>,
    pub hurried: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hold {
    /// `spec.rollout.paused` is set.
    Paused,
    /// It is outside the rollout window.
    Closed,
}

impl World {
    pub(super) fn gate_faults(&self, offer: &mut impl FnMut(Fault)) {
        if self.management.spec.gates.is_none() {
            return;
        }
        for (at, slot) in self.indexed_slots().filter(|(_, slot)| slot.host.has_pods && slot.stays()) {
            let Some(machine) = slot.machine else { continue };
            let faults = [(!slot.host.pod_down, Fault::PodFails(at)), (!machine.expires, Fault::Expires(at))];
            faults.into_iter().filter(|(is_possible, _)| *is_possible).for_each(|(_, fault)| offer(fault));
        }
    }

    pub(super) fn gate_edits(&self, offer: &mut impl FnMut(Edit)) {
        let Some(gates) = self.management.spec.gates else { return };
        let edits = [
            (gates.hold.is_none(), Edit::Hold(Hold::Paused)),
            (gates.hold.is_none(), Edit::Hold(Hold::Closed)),
            (!gates.hurried, Edit::Hurry),
            (!self.management.lacks_zone, Edit::DropZone),
        ];
        edits.into_iter().filter(|(is_possible, _)| *is_possible).for_each(|(_, edit)| offer(edit));
    }

    pub(super) fn gate_events(&self, offer: &mut impl FnMut(Event, bool)) {
        let Some(gates) = self.management.spec.gates else { return };
        let events = [
            (self.slots.iter().any(Slot::is_soaking), Event::Soak, true),
            (gates.hold.is_some(), Event::OpenGate, false),
            (self.management.lacks_zone, Event::AddZone, false),
        ];
        events
            .into_iter()
            .filter(|(is_possible, ..)| *is_possible)
            .for_each(|(_, event, inevitable)| offer(event, inevitable));
    }

    pub(super) fn gates(&mut self) -> &mut Gates {
        self.management.spec.gates.as_mut().expect("the move was offered, so the spec has rollout gates")
    }

    pub(super) fn soak(&mut self) {
        let soaking = self.slots.iter_mut().filter(|slot| slot.is_soaking());
        soaking.filter_map(|slot| slot.machine.as_mut()).for_each(|machine| machine.soaked = true);
    }

    pub(super) fn restart_soak(&mut self, at: SlotIndex) {
        self.slot_mut(at).machine.iter_mut().for_each(|machine| machine.soaked = false);
    }

    pub fn listed_zones(&self) -> std::ops::Range<u8> {
        0..small(ZONES.len()) - u8::from(self.management.lacks_zone)
    }

    pub fn usable_zones(&self) -> impl Iterator<Item = u8> + Clone {
        self.listed_zones().filter(|zone| Some(*zone) != self.management.status.failed_zone)
    }

    /// Whether `rebalance` should replace this Machine, because another zone would make the spread more even.
    pub fn is_misplaced(&self, slot: &Slot) -> bool {
        let (Some(Machine { zone, .. }), Some(_)) = (slot.machine, self.management.spec.gates) else {
            return false;
        };
        let current = self.slots.iter().filter(|it| it.stays() && !self.is_outdated(it)).filter_map(|it| it.machine);
        let count = |zone| current.clone().filter(|machine| machine.zone == zone).count();
        let gap = if self.listed_zones().contains(&zone) { 2 } else { 1 };
        slot.stays() && self.usable_zones().any(|other| count(other) + gap <= count(zone))
    }

    /// Whether the rollout gates must be skipped: the user has asked to hurry, or a certificate is about to expire.
    pub fn is_urgent(&self) -> bool {
        self.management.spec.gates.is_some_and(|gates| gates.hurried)
            || self.counted().any(|it| it.machine.is_some_and(|it| it.expires))
    }

    /// The slots whose Machines certainly count towards replicas + maxSurge. One that is stuck deleting need not.
    pub fn counted(&self) -> impl Iterator<Item = &Slot> + Clone {
        self.slots.iter().filter(|slot| slot.machine.is_some() && !slot.may_be_stuck_deleting())
    }
}

impl Slot {
    fn is_soaking(&self) -> bool {
        let is_due = self.machine.is_some_and(|machine| machine.has_node_ref && !machine.soaked);
        is_due && self.stays() && self.is_healthy() && !self.host.pod_down
    }

    /// Whether the controller may treat it as stuck deleting, and stop counting it: its deletion has taken long, and it
    /// has no voter that the controller could tie to it.
    pub fn may_be_stuck_deleting(&self) -> bool {
        let has_no_vote = self.host.member == Member::None || self.machine.is_some_and(|it| !it.has_node_ref);
        // With external etcd, nothing stops an API server before its host is switched off.
        let is_held_to_serve = self.host.uses_external_etcd && self.machine.is_some_and(|it| !it.released);
        has_no_vote
            && !is_held_to_serve
            && self.machine.is_some_and(|machine| machine.hangs || machine.deleted == Age::Old)
    }
}
