//! The LabCluster controller: a load balancer and three failure domains.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::load_balancer::LoadBalancer;
use super::{ClusterId, Datacenter};
use crate::address::port;
use crate::cache::{Cache, Edit};
use crate::object::plain_condition;
use crate::reconcile::Reconciler;
use crate::{Kind, Object};

pub(crate) fn failure_domains() -> Value {
    json!(["zone-a", "zone-b", "zone-c"].map(|zone| json!({"name": zone, "controlPlane": true})))
}

pub(super) struct LabClusters {
    datacenter: Arc<Datacenter>,
    /// By the UID of their LabCluster.
    load_balancers: Mutex<BTreeMap<String, LoadBalancer>>,
}

impl LabClusters {
    pub fn new(datacenter: Arc<Datacenter>) -> Self {
        Self { datacenter, load_balancers: Mutex::default() }
    }
}

impl Reconciler for LabClusters {
    const KIND: Kind = Kind::LAB_CLUSTER;

    async fn reconcile(&self, cache: &Cache, mut edit: Edit<'_>) -> Result<()> {
        let Some(cluster) = cache.owner(Kind::CLUSTER, &edit.object) else { return Ok(()) };
        let host = match self.load_balancers.lock().entry(edit.object.uid().into()) {
            Entry::Occupied(entry) => entry.get().address.ip,
            Entry::Vacant(entry) => {
                entry.insert(LoadBalancer::start(self.datacenter.clone(), ClusterId::of(&cluster))?).address.ip
            }
        };
        edit.patch(json!({"spec": {"controlPlaneEndpoint": {"host": host, "port": port::API_SERVER}}})).await?;

        let mut fields = json!({"initialization": {"provisioned": true}});
        // Written once, so that a user can take zones away or add some.
        if edit.object["status"]["failureDomains"].is_null() {
            fields["failureDomains"] = failure_domains();
        }
        edit.report(fields, vec![plain_condition("Ready", true, "Ready")]).await
    }

    async fn forget(&self, lab_cluster: &Value) {
        self.load_balancers.lock().remove(lab_cluster.uid());
    }
}
