//! What becomes of a write.

use super::Watch;
use crate::fleet::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    Version,
    Hook,
    /// Its finalizer too.
    UpgradeStatus,
    /// Its status, and the creation and deletion of its Machines.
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
    /// How many such writes it lets by first.
    pub spares: u8,
    pub mishap: Mishap,
    /// For how long the process stays down after a crash, or the watch stalls with a reply.
    pub ticks: u8,
}

/// The caller cannot tell whether the write has committed.
pub struct Failed;

impl World {
    /// `commit` is the API server's part, and says whether the write's preconditions held.
    pub(super) fn send(
        &mut self,
        (aim, watch): (Aim, Option<Watch>),
        commit: impl FnOnce(&mut World) -> bool,
    ) -> Result<(), Failed> {
        self.process.as_ref().ok_or(Failed)?;
        self.writes += 1;
        let struck = self.faults.iter().position(|fault| fault.aim == aim && fault.spares == 0);
        let struck = struck.map(|position| self.faults.remove(position));
        for fault in self.faults.iter_mut().filter(|fault| fault.aim == aim) {
            fault.spares = fault.spares.saturating_sub(1);
        }
        let Some(Fault { mishap, ticks, .. }) = struck else { return commit(self).then_some(()).ok_or(Failed) };
        match mishap {
            Mishap::Refused => self.say(|| format!("A write is refused ({aim:?})")),
            Mishap::NoReply => {
                // What loses a reply often holds up the watch as well.
                if let Some(watch) = watch.filter(|_| ticks > 0) {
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
