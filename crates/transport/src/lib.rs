//! How Quorate talks to any Kubernetes API server, management or workload.
//!
//! Every call has a deadline, none is repeated behind the caller's back, and no reply is ever logged.

mod call;
mod client;
mod gate;
mod renewing;

pub use call::{Call, CallError, List};
pub use client::{ClientError, Server, client};
pub use gate::Gate;
