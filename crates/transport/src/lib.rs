//! How Quorate talks to any Kubernetes API server, management or workload.
//!
//! Every call has a deadline, no write is ever repeated behind the caller's back, no reply is ever logged, and
//! the refusal of a write never holds a secret value of the object.

mod call;
mod client;
mod error;
mod gate;
pub mod identity;
pub mod kubeconfig;
mod latency;
mod limits;
mod list;
mod proxied;
mod proxy;
mod redact;
mod renewing;
mod reply;
mod sockets;
mod throttle;

pub use call::Call;
pub use client::{Server, client};
pub use error::{CallError, ClientError};
pub use gate::Gate;
pub use limits::Limits;
pub use list::List;
pub use reply::Reply;
pub use throttle::until_admitted;
