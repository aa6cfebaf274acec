//! Looks at a workload cluster, and says how healthy its control plane is.
//!
//! [`Connection::observe`] does all the I/O and cannot fail: a failure is an [`Observation`] too.
//! [`assess`] is pure, and turns that into conditions and etcd's membership.

mod assess;
pub mod observation;
#[cfg(feature = "observe")]
mod observe;
pub mod validation;

pub use assess::assess;
pub use observation::Observation;
#[cfg(feature = "observe")]
pub use observe::{
    ConnectError, Connection, EtcdAccess, EtcdCredentials, EtcdCredentialsError, EtcdError, EtcdMaintenance,
    EtcdTimeouts, Snapshot, TimedObservation, ValidationWatch,
};
