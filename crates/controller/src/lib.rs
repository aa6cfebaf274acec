//! Runs the reconciler against a management cluster: watches, reads, executes and publishes. It decides nothing.

pub mod endpoints;
mod management;
mod pass;
mod run;

pub use run::run;
