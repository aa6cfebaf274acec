//! The read, observe and assess of a reconcile, for the commands. It changes nothing.

use std::sync::Arc;

use quorate_api::cluster_api::GroupKind;
use quorate_api::control_plane::ControlPlane;
use quorate_api::health::Health;
use quorate_api::provider::Provider;
use quorate_api::validation::Streak;
use quorate_reconciler::{Findings, Objects, scope_for_forecast};
use quorate_transport::{CallError, Gate};
use quorate_workload_cluster::{EtcdError, EtcdMaintenance, Observation, assess};

pub use crate::management::{Document, Malformed, Stored};
use crate::management::{Key, Management, ReadError, Resource, Source};
pub use crate::reconcile::refusal;
use crate::reconcile::{Access, DryRuns, gather};
use crate::validation;

/// For one control plane. It keeps its connection from one observation to the next.
pub struct Inspector {
    management: Arc<Management>,
    access: Access,
    dry_runs: DryRuns,
}

/// One observation of a workload cluster, and its assessment.
pub struct Inspection {
    pub observation: Observation,
    pub health: Health,
}

impl Inspector {
    pub fn new(client: kube::Client) -> Inspector {
        Inspector { management: Management::unwatched(client), access: Access::default(), dry_runs: DryRuns::default() }
    }

    /// What a reconcile would read if `control_plane` were stored so, with its dry run. `provider` is the kind that the
    /// Cluster knows it as. The Secrets come with [`Self::observe`].
    pub async fn read(&mut self, control_plane: ControlPlane, provider: Provider) -> Result<Objects, ReadError> {
        let objects = gather(&self.management, Arc::new(control_plane), Source::Live).await?;
        let dry_run = self.dry_runs.verdict(&self.management, &objects.control_plane).await;
        Ok(Objects { provider, dry_run, ..objects })
    }

    /// Adds the Secrets, and observes the workload cluster. An error is about the Secrets.
    pub async fn observe(&mut self, objects: &mut Objects) -> Result<Inspection, ReadError> {
        if let Some(cluster) = objects.cluster.as_ref().map(|cluster| Key::of(&cluster.metadata)) {
            objects.secrets =
                self.access.refresh(&self.management, &Gate::open(), &objects.control_plane, &cluster).await?;
        }
        Ok(match self.access.connection() {
            Some(connection) => Inspection::of(objects, connection.observe(&scope_for_forecast(objects)).await),
            None => Inspection::none(objects, "there is no usable kubeconfig"),
        })
    }

    /// What validation finds now. `None` if the spec asks for none, or `inspection` did not reach the cluster.
    pub async fn validate(&self, objects: &Objects, inspection: &Inspection) -> Option<Findings> {
        if inspection.failure().is_some() {
            return None;
        }
        let control_plane = &objects.control_plane;
        let (connection, settings) = (self.access.connection()?, control_plane.spec.rollout.validation.as_ref()?);
        let cluster = Key::new(&control_plane.metadata.namespace, control_plane.cluster_name().unwrap_or_default());
        let inventory = validation::inventory(&self.management.client, &cluster, control_plane.spec.replicas()).await;
        let failures = validation::failures(&mut connection.watch_for_validation(), inventory.as_ref(), settings).await;
        Some(Findings { failures, streak: Streak::default() })
    }

    /// The maintenance of the etcd member on this Node, which must have answered the last observation.
    pub async fn etcd_maintenance(&self, node: &str) -> Result<EtcdMaintenance, EtcdError> {
        self.access.connection().ok_or(EtcdError::Changed)?.etcd_maintenance(node).await
    }

    /// Where an infrastructure provider's kind is served. `None` if it is not installed.
    pub async fn resource(&self, kind: &GroupKind) -> Result<Option<Resource>, CallError> {
        Ok(self.management.infra_kind(kind).await?.map(|found| found.resource.clone()))
    }
}

impl Inspection {
    fn of(objects: &Objects, observation: Observation) -> Inspection {
        Inspection { health: assess(&objects.expected(), &observation), observation }
    }

    /// For when no observation is made.
    pub fn none(objects: &Objects, cause: &str) -> Inspection {
        Inspection::of(objects, Observation::not_made(cause))
    }

    /// Why the workload cluster was not seen.
    pub fn failure(&self) -> Option<&str> {
        if let Observation::Failed { cause, .. } = &self.observation { Some(cause) } else { None }
    }
}
