//! The lab's infrastructure provider: LabCluster and LabMachine.

mod cluster;
mod datacenter;
mod load_balancer;
mod machine;

use std::sync::Arc;

use serde_json::Value;

pub(crate) use self::cluster::failure_domains;
pub(crate) use self::datacenter::{ClusterId, Datacenter, SwitchOff};
use crate::cache::Cache;
use crate::{Object, reconcile};

/// What the datacenter knows a LabCluster or LabMachine by. Its UID would not survive `clusterctl move`.
fn id_of(object: &Value) -> String {
    format!("{}/{}", object.namespace(), object.name())
}

pub(crate) fn start(cache: &Arc<Cache>, datacenter: &Arc<Datacenter>) {
    reconcile::spawn(cache, cluster::LabClusters { datacenter: datacenter.clone() });
    reconcile::spawn(cache, machine::LabMachines::new(datacenter.clone()));
}
