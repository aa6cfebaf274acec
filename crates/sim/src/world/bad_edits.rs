//! The state and the edits that matter only in a run about bad edits. Such a run also keeps revisions, which the others leave
//! out to save states.
//!
//! It starts on Kubernetes 1.33 with etcd 3.5.21, so that the first upgrade would move etcd to 3.6 too early. Hosts of the
//! second machine template have a broken static pod.

use super::{Edit, Event, Slot, World};

/// The position in [`VERSIONS`](super::VERSIONS) at which such a run starts. Every later version comes with etcd 3.6.
pub const LAST_WITH_OLD_ETCD: u8 = 1;
pub const BROKEN_TEMPLATE: u8 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct BadEdits {
    pub mistake: Option<Mistake>,
    pub is_rollout_paused: bool,
    /// The user has set the annotation that lets etcd move to 3.6.
    pub allows_new_etcd: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mistake {
    Typo,
    MissingTemplate,
}

/// An entry of the journal. The model keeps no entries for Machines: each is taken to be on record if its revision is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Revision {
    pub version: u8,
    pub template: u8,
    pub gave_healthy_machine: bool,
    /// It is the last that was fully rolled out.
    pub is_rolled_out: bool,
}

impl World {
    pub(super) fn offer_bad_edits(&self, offer: &mut impl FnMut(Edit)) {
        let Some(bad_edits) = self.management.spec.bad_edits else { return };
        if bad_edits.mistake.is_none() {
            offer(Edit::Mistake(Mistake::Typo));
            offer(Edit::Mistake(Mistake::MissingTemplate));
        }
        if !bad_edits.is_rollout_paused {
            offer(Edit::StopRollout);
        }
    }

    /// What the user may do about a bad edit, or never.
    pub(super) fn bad_edit_events(&self, offer: &mut impl FnMut(Event, bool)) {
        let Some(bad_edits) = self.management.spec.bad_edits else { return };
        let events = [
            (bad_edits.mistake.is_some(), Event::FixSpec),
            (bad_edits.is_rollout_paused, Event::ResumeRollout),
            (self.moves_etcd_too_early(), Event::AllowEtcd),
        ];
        events.into_iter().filter(|(is_possible, _)| *is_possible).for_each(|(_, event)| offer(event, false));
    }

    pub(super) fn bad_edits(&mut self) -> &mut BadEdits {
        self.management.spec.bad_edits.as_mut().expect("the move was offered, so the run has bad edits")
    }

    pub fn has_mistake(&self) -> bool {
        self.management.spec.bad_edits.is_some_and(|it| it.mistake.is_some())
    }

    pub fn is_rollout_stopped(&self) -> bool {
        self.management.spec.bad_edits.is_some_and(|it| it.is_rollout_paused)
    }

    /// Whether a Machine of the spec would be the first with etcd 3.6, and the user has not allowed that.
    pub fn moves_etcd_too_early(&self) -> bool {
        let spec = &self.management.spec;
        let mut members =
            self.slots.iter().filter(|slot| slot.host.passes_probe()).filter_map(|slot| slot.machine).peekable();
        spec.bad_edits.is_some_and(|it| !it.allows_new_etcd)
            && spec.version > LAST_WITH_OLD_ETCD
            && members.peek().is_some()
            && members.all(|machine| machine.version <= LAST_WITH_OLD_ETCD)
    }

    /// Whether a revision has given a healthy Machine, and its version is at least that of every Machine that has existed.
    pub fn has_revision_to_fall_back_on(&self) -> bool {
        let newest = self.machines().map(|machine| machine.version).chain(self.management.status.highest_served).max();
        let oldest = self.machines().map(|machine| machine.version).min();
        let fits = |version: u8| Some(version) >= newest && oldest.is_none_or(|oldest| version <= oldest + 1);
        self.management.status.initialized
            && self.management.revisions.iter().any(|revision| revision.gave_healthy_machine && fits(revision.version))
    }

    pub fn is_of_the_spec(&self, slot: &Slot) -> bool {
        slot.machine.is_some() && !self.is_outdated(slot)
    }
}
