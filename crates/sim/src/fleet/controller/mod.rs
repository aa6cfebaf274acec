//! The controller's process. It makes the reads and writes of `crates/controller` in the same order, and keeps the
//! same memory, but decides nothing.

mod caches;
mod control_plane;
mod faults;
mod sabotage;
mod upgrade;

use std::collections::BTreeSet;

pub use self::caches::{Caches, Watch};
pub use self::faults::{Aim, Fault, Mishap};
pub use self::sabotage::Sabotage;
use super::world::{Actors, MAX_CLUSTERS, World};

/// All that a crash loses.
#[derive(Default)]
pub struct Process {
    upgrade: upgrade::Memory,
    control_planes: [control_plane::Memory; MAX_CLUSTERS],
    /// The UIDs that have been given a rollout slot in the budget.
    granted: BTreeSet<String>,
}

impl World {
    pub fn crash(&mut self, ticks: u8) {
        self.say(|| "The controller stops".to_owned());
        (self.process, self.ticks_down) = (None, ticks);
    }

    pub fn run_controller(&mut self, actors: Actors) {
        if self.process.is_none() {
            if self.ticks_down > 0 {
                return self.ticks_down -= 1;
            }
            self.say(|| "The controller starts".to_owned());
            self.process = Some(Process::default());
            self.catch_up();
            self.note_start();
        }
        // The real process is moved out while it runs. A crash during a reconcile clears this placeholder.
        let mut process = self.process.replace(Process::default()).unwrap();
        // Each control plane has its own task, so none is always first.
        let first = usize::try_from(self.now).unwrap_or_default();
        if actors.control_planes {
            for index in (0..MAX_CLUSTERS).map(|step| (first + step) % MAX_CLUSTERS) {
                self.reconcile_control_plane(index, &mut process.control_planes[index], &mut process.granted);
            }
        }
        if actors.upgrade && self.process.is_some() {
            self.reconcile_upgrade(&mut process.upgrade);
        }
        self.process = self.process.take().map(|_| process);
        self.age_caches();
    }
}
