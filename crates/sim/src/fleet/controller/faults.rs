//! Faults that can hit the controller's writes.

use super::Watch;
use crate::fleet::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    Version,
    Hook,
    /// The QuorateUpgrade's status or finalizer.
    UpgradeStatus,
    /// A control plane's status, or the creation or deletion of one of its Machines.
    ControlPlane,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    Refused,
    /// It commits, and the caller sees a timeout.
    NoReply,
    CrashBefore,
    CrashAfter,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub aim: Aim,
    /// How many matching writes succeed before the fault hits one.
    pub writes_to_skip: u8,
    pub mishap: Mishap,
    /// For how long the process stays down after a crash, or the watch stalls with a reply.
    pub ticks: u8,
}

/// The caller cannot tell whether the write has committed.
pub struct Failed;

impl World {
    /// Sends a write. `commit` plays the API server, and returns whether the write's preconditions held.
    pub(super) fn send(
        &mut self,
        (aim, watch): (Aim, Option<Watch>),
        commit: impl FnOnce(&mut World) -> bool,
    ) -> Result<(), Failed> {
        self.process.as_ref().ok_or(Failed)?;
        self.writes += 1;
        let struck = self.faults.iter().position(|fault| fault.aim == aim && fault.writes_to_skip == 0);
        let struck = struck.map(|position| self.faults.remove(position));
        for fault in self.faults.iter_mut().filter(|fault| fault.aim == aim) {
            fault.writes_to_skip = fault.writes_to_skip.saturating_sub(1);
        }
        let Some(Fault { mishap, ticks, .. }) = struck else { return commit(self).then_some(()).ok_or(Failed) };
        match mishap {
            Mishap::Refused => self.say(|| format!("A write is refused ({aim:?})")),
            Mishap::NoReply => {
                // A network fault that loses a reply often stalls the watch too.
                if ticks > 0
                    && let Some(watch) = watch
                {
                    self.stall(watch, ticks);
                }
                commit(self);
                self.say(|| format!("The reply to a write is lost ({aim:?})"));
            }
            Mishap::CrashBefore => self.crash(ticks),
            Mishap::CrashAfter => {
                commit(self);
                self.crash(ticks);
            }
        }
        Err(Failed)
    }
}
