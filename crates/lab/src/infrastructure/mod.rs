//! The lab's infrastructure provider: LabCluster and LabMachine.

mod cluster;
mod datacenter;
mod load_balancer;
mod machine;

use std::sync::Arc;

pub(crate) use self::cluster::failure_domains;
pub(crate) use self::datacenter::{ClusterId, Datacenter, SwitchOff};
use crate::cache::Cache;
use crate::reconcile;

pub(crate) fn start(cache: &Arc<Cache>, datacenter: &Arc<Datacenter>) {
    reconcile::spawn(cache, cluster::LabClusters::new(datacenter.clone()));
    reconcile::spawn(cache, machine::LabMachines::new(datacenter.clone()));
}
