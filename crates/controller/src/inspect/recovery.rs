//! The reads that backups, restores and defragmentation share.

use std::sync::Arc;

use quorate_api::backup::BackupPolicy;
use quorate_api::cluster_api::{Cluster, Machine};
use quorate_api::control_plane::ControlPlane;
use quorate_api::provider::Provider;
use quorate_backup::SavedSecret;
use quorate_reconciler::history::StoredTemplate;
use quorate_reconciler::restore::Build;
use quorate_reconciler::{Objects, Template};
use quorate_transport::Gate;
use quorate_workload_cluster::Connection;

use super::Inspector;
use crate::management::{Key, Management, ReadError, Resource, Source, Stored};
use crate::reconcile::find_template;

impl Inspector {
    pub(crate) fn management(&self) -> &Management {
        &self.management
    }

    pub(crate) fn gate(&self) -> &Gate {
        &self.gate
    }

    /// `None` until the Secrets have been read, and without a usable kubeconfig.
    pub(crate) fn connection(&self) -> Option<&Connection> {
        self.access.connection()
    }

    /// The objects of a Cluster's control plane, with the Secrets. `None` unless that is of one of our two kinds, exists, and
    /// has been tied to the Cluster.
    pub(crate) async fn read_cluster(&mut self, cluster: &Cluster) -> Result<Option<Objects>, ReadError> {
        let named = cluster.spec.control_plane_ref.as_ref();
        let Some((provider, name)) = named.and_then(|it| Some((Provider::of_kind(&it.kind)?, &it.name))) else {
            return Ok(None);
        };
        let call = Resource::of(provider).object(&Key::new(&cluster.metadata.namespace, name));
        let stored = call.find::<Stored>(&self.management.client).await;
        let Some(stored) = stored.map_err(|cause| ReadError::Call { kind: provider.kind().to_owned(), cause })? else {
            return Ok(None);
        };
        let control_plane: ControlPlane = stored.view(provider.kind()).map_err(Arc::new)?;
        let mut objects = Box::pin(self.read_objects(control_plane, provider)).await?;
        self.read_secrets(&mut objects).await?;
        Ok(objects.cluster.as_ref().is_some_and(|own| own.metadata.uid == cluster.metadata.uid).then_some(objects))
    }

    /// The policies that cover a Cluster, of those that the caller may read.
    pub async fn backup_policies(&self, cluster: &Cluster) -> Result<Vec<Arc<BackupPolicy>>, ReadError> {
        self.management.policies_of(cluster, Source::Live).await
    }

    /// `None` if it does not exist.
    pub async fn secret(&self, key: &Key) -> Result<Option<SavedSecret>, ReadError> {
        let found = Resource::secrets().object(key).find(&self.management.client).await;
        found.map_err(|cause| ReadError::Call { kind: format!("Secret {}", key.name), cause })
    }

    /// What a Machine was built from, or without a Machine what the spec asks for.
    pub async fn build_of(&mut self, objects: &Objects, machine: Option<&Machine>) -> Result<Build, ReadError> {
        let spec = &objects.control_plane.spec;
        // A seed's own config would restore an old snapshot again.
        let config = machine.filter(|it| !it.is_seed()).and_then(|it| objects.config_of(it)).map(|config| &config.spec);
        let infrastructure_ref =
            machine.and_then(|it| objects.template_of(it)).unwrap_or_else(|| spec.infrastructure_ref().clone());
        let (kind, key) = (
            infrastructure_ref.group_kind(),
            Key::new(&objects.control_plane.metadata.namespace, &infrastructure_ref.name),
        );
        let template = match Box::pin(find_template(&self.management, &kind, &key, Source::Live)).await? {
            Template::Found(found) => {
                Some(StoredTemplate::of(&found, self.management.template_version(&kind).as_deref()))
            }
            _ => Box::pin(self.template_in_history(objects, machine)).await?,
        };
        Ok(Build {
            version: machine.and_then(|it| it.spec.version.clone()).unwrap_or_else(|| spec.version.clone()),
            kubeadm_config_spec: config.unwrap_or(&spec.kubeadm_config_spec).clone(),
            infrastructure_ref,
            template,
        })
    }

    /// A topology deletes a machine template as soon as it has made the next, but a revision has its content.
    async fn template_in_history(
        &mut self,
        objects: &Objects,
        machine: Option<&Machine>,
    ) -> Result<Option<StoredTemplate>, ReadError> {
        let mut objects = objects.clone();
        self.read_history(&mut objects).await?;
        let journal = objects.history.as_ref().map(|history| history.journal.clone()).unwrap_or_default();
        let Some(entry) = machine.and_then(|it| journal.revision_of(it.name())) else { return Ok(None) };
        let revision = self.revision(&objects, entry.number).await;
        let revision =
            revision.inspect_err(|cause| tracing::warn!("Revision {} cannot be read: {cause}", entry.number));
        Ok(revision.ok().map(|revision| revision.template.clone()))
    }
}
