//! The part of the world that only `spec.rollout` makes matter: brakes, a static pod, certificates and the zones.

use super::{Age, At, Course, Edit, Fault, Member, Slot, World, ZONES, small};

/// A spec that has these also has a window, a soak, a required static pod, a progress deadline, `rebalance` and
/// `certificatesExpiryDays`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Brakes {
    pub hold: Option<Hold>,
    pub hurried: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hold {
    Paused,
    Closed,
}

impl World {
    pub(super) fn brake_faults(&self, offer: &mut impl FnMut(Fault)) {
        for (at, slot) in self.places().filter(|_| self.books.spec.brakes.is_some()) {
            let Some(machine) = slot.machine.filter(|_| slot.host.has_pods && slot.stays()) else { continue };
            let faults = [(!slot.host.pod_down, Fault::PodFails(at)), (!machine.expires, Fault::Expires(at))];
            faults.into_iter().filter(|(is_open, _)| *is_open).for_each(|(_, fault)| offer(fault));
        }
    }

    pub(super) fn brake_edits(&self, offer: &mut impl FnMut(Edit)) {
        let Some(brakes) = self.books.spec.brakes else { return };
        let edits = [
            (brakes.hold.is_none(), Edit::Hold(Hold::Paused)),
            (brakes.hold.is_none(), Edit::Hold(Hold::Closed)),
            (!brakes.hurried, Edit::Hurry),
            (!self.books.lacks_zone, Edit::DropZone),
        ];
        edits.into_iter().filter(|(is_open, _)| *is_open).for_each(|(_, edit)| offer(edit));
    }

    pub(super) fn brake_courses(&self, offer: &mut impl FnMut(Course, bool)) {
        let Some(brakes) = self.books.spec.brakes else { return };
        let courses = [
            (self.slots.iter().any(Slot::is_soaking), Course::Soak, true),
            (brakes.hold.is_some(), Course::Lift, false),
            (self.books.lacks_zone, Course::AddZone, false),
        ];
        courses.into_iter().filter(|(is_open, ..)| *is_open).for_each(|(_, course, bound)| offer(course, bound));
    }

    pub(super) fn brakes(&mut self) -> &mut Brakes {
        self.books.spec.brakes.as_mut().expect("the move was open, so there are brakes")
    }

    pub(super) fn soak(&mut self) {
        let soaking = self.slots.iter_mut().filter(|slot| slot.is_soaking());
        soaking.filter_map(|slot| slot.machine.as_mut()).for_each(|machine| machine.soaked = true);
    }

    pub(super) fn restart_soak(&mut self, at: At) {
        self.slot_mut(at).machine.iter_mut().for_each(|machine| machine.soaked = false);
    }

    pub fn listed_zones(&self) -> std::ops::Range<u8> {
        0..small(ZONES.len()) - u8::from(self.books.lacks_zone)
    }

    pub fn usable_zones(&self) -> impl Iterator<Item = u8> + Clone {
        self.listed_zones().filter(|zone| Some(*zone) != self.books.status.failed_zone)
    }

    /// Whether to move this Machine would make the spread more even.
    pub fn is_crowded(&self, slot: &Slot) -> bool {
        let Some(zone) = slot.machine.map(|it| it.zone).filter(|_| self.books.spec.brakes.is_some()) else {
            return false;
        };
        let current = self.slots.iter().filter(|it| it.stays() && !self.is_outdated(it)).filter_map(|it| it.machine);
        let count = |zone| current.clone().filter(|machine| machine.zone == zone).count();
        let gap = if self.listed_zones().contains(&zone) { 2 } else { 1 };
        slot.stays() && self.usable_zones().any(|other| count(other) + gap <= count(zone))
    }

    /// Whether no brake may hold anything.
    pub fn is_urgent(&self) -> bool {
        self.books.spec.brakes.is_some_and(|brakes| brakes.hurried)
            || self.counted().any(|it| it.machine.is_some_and(|it| it.expires))
    }

    /// The slots whose Machines count against the surge for certain.
    pub fn counted(&self) -> impl Iterator<Item = &Slot> + Clone {
        self.slots.iter().filter(|slot| slot.machine.is_some() && !slot.may_be_written_off())
    }
}

impl Slot {
    fn is_soaking(&self) -> bool {
        let is_due = self.machine.is_some_and(|machine| machine.has_node_ref && !machine.soaked);
        is_due && self.stays() && self.is_healthy() && !self.host.pod_down
    }

    /// Its deletion has taken long, and it has no vote that the controller could know of.
    pub fn may_be_written_off(&self) -> bool {
        let has_no_vote = self.host.member == Member::None || self.machine.is_some_and(|it| !it.has_node_ref);
        // With external etcd, nothing stops an API server before its host is switched off.
        let is_held_to_serve = self.host.uses_external_etcd && self.machine.is_some_and(|it| !it.released);
        has_no_vote
            && !is_held_to_serve
            && self.machine.is_some_and(|machine| machine.hangs || machine.deleted == Age::Old)
    }
}
