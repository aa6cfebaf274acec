//! A model of the world, and checks of the shipped decision code against it. `docs/safety.md` is the guide.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    clippy::missing_panics_doc,
    reason = "not shipped: a fault in the model must stop the run"
)]
#![allow(clippy::struct_excessive_bools, reason = "a state is made of facts that vary apart")]

pub mod brain;
pub mod check;
pub mod fleet;
pub mod replay;
pub mod rules;
pub mod scenario;
pub mod shrink;
pub mod simulate;
pub mod step;
pub mod story;
mod words;
pub mod world;
