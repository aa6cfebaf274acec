//! The names of a world's Machines, Nodes and members during one reconcile. They follow from the slots' indexes.

use std::rc::Rc;

use arrayvec::ArrayVec;
use quorate_api::etcd::MemberId;

use crate::world::{Label, SLOTS, SlotIndex, World};

const FIRST_MEMBER: u64 = 0x00fe_ed00;

/// One step of the chain that the shipped code derives names from.
pub struct Link {
    pub seed: String,
    pub name: String,
}

pub struct Names {
    pub machines: ArrayVec<Rc<str>, SLOTS>,
    pub chain: Rc<[Link]>,
    /// The first name of the chain, where no seed is stored.
    pub unseeded: Option<String>,
}

pub fn machine(at: SlotIndex) -> String {
    format!("machine-{at:x}")
}

pub fn node(at: SlotIndex) -> String {
    ["node-", digit(at)].concat()
}

pub fn address(at: SlotIndex) -> String {
    ["fd00::", digit(at)].concat()
}

fn digit(at: SlotIndex) -> &'static str {
    ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "a", "b", "c", "d", "e", "f"][usize::from(at)]
}

pub fn member(at: SlotIndex) -> MemberId {
    MemberId(FIRST_MEMBER + u64::from(at))
}

pub fn slot_of_member(id: MemberId) -> SlotIndex {
    SlotIndex::try_from(id.0 - FIRST_MEMBER).expect("a member that was listed")
}

pub fn slot_of_node(name: &str) -> SlotIndex {
    SlotIndex::from_str_radix(name.trim_start_matches("node-"), 16).expect("a Node that was seen")
}

impl Names {
    pub fn slot_of(&self, name: &str) -> Option<SlotIndex> {
        (0..).zip(&self.machines).find_map(|(at, own)| (**own == *name).then_some(at))
    }

    pub fn link_of(&self, name: &str) -> Option<u8> {
        match &self.unseeded {
            Some(first) => (first == name).then_some(0),
            None => (0..).zip(self.chain.iter()).find_map(|(position, link)| (link.name == name).then_some(position)),
        }
    }

    /// `text` with each slot's label in place of its names.
    pub fn with_labels(&self, text: &str, world: &World) -> String {
        let known = world.indexed_slots().fold(text.to_owned(), |text, (at, slot)| {
            let label = slot.label.to_string();
            let text = text.replace(&format!("{} ({})", node(at), member(at)), &label);
            [&*self.machines[usize::from(at)], &node(at), &member(at).to_string()]
                .into_iter()
                .fold(text, |text, name| text.replace(name, &label))
        });
        let next = Label(world.last_label.0 + 1).to_string();
        let unused = self.chain.iter().map(|link| &link.name).chain(&self.unseeded);
        unused.fold(known, |text, name| text.replace(name, &next))
    }
}
