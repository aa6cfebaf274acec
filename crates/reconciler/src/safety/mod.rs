//! The rules that keep a cluster alive, whatever else a step is for.
//!
//! - [`quorum`] counts etcd's voters.
//! - [`late_requests`] repeats those counts for the case that a former leader's request is still in flight.
//! - [`removal`] says whether a Machine or a member may go, and gives the writes that remove a member.
//! - [`first_start`] says whether the cluster has ever run, so that it is never started twice.

pub(crate) mod first_start;
pub(crate) mod late_requests;
pub mod quorum;
pub(crate) mod removal;
pub(crate) mod static_pods;
