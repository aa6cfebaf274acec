//! Passes a running cluster from one kind of control plane, the source, to the other, its successor. Pure.
//!
//! [`MigrationState::tasks`] derives what is left to do from the objects alone, so a hand-over can stop after any write and go
//! on later, or be turned round. At no moment is a Machine or a Secret without an owner that exists.

mod checks;
mod field_owners;
mod gitops;
mod migration;
mod successor;
mod task;
#[cfg(test)]
mod tests;

pub use checks::Findings;
pub use gitops::Syncer;
pub use migration::{MigrationState, Stored};
pub use successor::recast;
pub use task::{Change, Request, Task};

/// The field manager of every write.
pub const MANAGER: &str = "quorate-handover";
