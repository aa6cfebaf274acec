//! Decides what a control plane needs next. Pure: no client, no clock, no randomness.
//!
//! [`Situation::new`] takes the management cluster's [`Objects`], the workload cluster's health and the time.
//! [`Situation::plan`] then gives one [`Step`] or a typed [`Wait`], and [`Situation::publication`] the status.
//! Nothing is remembered between calls: all progress is read from the objects.

mod addons;
mod bootstrap;
mod brakes;
pub mod budget;
pub mod care;
pub mod desired;
mod empty_fields;
mod forecast;
mod kubeadm_config;
mod naming;
mod objects;
mod outdated;
mod placement;
mod plan;
mod polling;
mod preflight;
pub mod quorum;
mod situation;
mod spec_check;
mod status;
mod step;
mod stuck;
#[cfg(test)]
mod tests;
pub mod upgrade;
mod wait;
mod write;

pub use brakes::{Admission, Brakes, Findings, WORKER_NOTICE, may_start, windows};
pub use forecast::{Forecast, Foreseen, Obstacle};
pub use naming::next_machine_name;
pub use objects::{DryRun, Objects, Refusal, Secret, SecretKind, Template, Workers};
pub use outdated::Difference;
pub use plan::Plan;
pub use polling::{is_passing_stage, seems_at_rest};
pub use situation::Situation;
pub use status::{Figures, Publication};
pub use step::{Action, Kind, RemovalCause, Step, Target, Write};
pub use wait::{Wait, WaitReason};
