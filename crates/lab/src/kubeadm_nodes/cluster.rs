//! The LabCluster controller: a load balancer and three failure domains.

use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::Rack;
use crate::address::port;
use crate::cache::{Cache, Edit};
use crate::infrastructure::failure_domains;
use crate::object::plain_condition;
use crate::reconcile::Reconciler;
use crate::{Kind, Object};

pub(super) struct LabClusters(pub Arc<Rack>);

impl Reconciler for LabClusters {
    const KIND: Kind = Kind::LAB_CLUSTER;

    async fn reconcile(&self, cache: &Cache, mut edit: Edit<'_>) -> Result<()> {
        if cache.owner(Kind::CLUSTER, &edit.object).is_none() {
            return Ok(());
        }
        let host = self.0.load_balancer(edit.object.uid())?.address.ip;
        edit.patch(json!({"spec": {"controlPlaneEndpoint": {"host": host, "port": port::API_SERVER}}})).await?;

        let mut fields = json!({"initialization": {"provisioned": true}});
        // Written once, so that a user can take zones away or add some.
        if edit.object["status"]["failureDomains"].is_null() {
            fields["failureDomains"] = failure_domains();
        }
        edit.report(fields, vec![plain_condition("Ready", true, "Ready")]).await
    }

    async fn forget(&self, lab_cluster: &Value) {
        self.0.remove_load_balancer(lab_cluster.uid());
    }
}
