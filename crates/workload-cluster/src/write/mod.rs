//! Every request that changes a workload cluster, and the checks that go with an etcd membership change.
//!
//! A write is sent once, and is never hedged or retried here. After a timeout it may still take effect.

pub(crate) mod etcd_maintenance;
pub(crate) mod etcd_membership;
pub(crate) mod kubernetes;
