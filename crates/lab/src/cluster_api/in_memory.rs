//! Gives each cluster of the in-memory backend three failure domains, for which its spec has no field.

use anyhow::Result;
use serde_json::json;

use crate::cache::{Cache, Edit};
use crate::infrastructure::failure_domains;
use crate::reconcile::Reconciler;
use crate::{Kind, Object};

pub(crate) struct DevClusters;

impl Reconciler for DevClusters {
    const KIND: Kind = Kind::DEV_CLUSTER;

    async fn reconcile(&self, _: &Cache, mut edit: Edit<'_>) -> Result<()> {
        if edit.object["status"]["failureDomains"].is_null() && !edit.object.is_deleting() {
            edit.report(json!({"failureDomains": failure_domains()}), Vec::new()).await?;
        }
        Ok(())
    }
}
