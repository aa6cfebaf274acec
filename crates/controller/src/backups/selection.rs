//! Which Clusters a policy backs up.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use quorate_api::backup::BackupPolicy;
use quorate_api::cluster_api::Cluster;
use quorate_api::control_plane::LabelSelector;
use quorate_api::meta::MetaOnly;
use quorate_api::provider::Provider;
use quorate_backup::Recipients;
use quorate_transport::{CallError, List};
use tokio::time::Instant;

use crate::management::{Key, Management, Resource};

/// Namespaces are not watched, so a new one, or a new label on one, is noticed within this time.
const NAMESPACES_LIFETIME: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Selection {
    /// Those that `namespaceSelector` matched, and when.
    namespaces: Option<(Instant, BTreeSet<String>)>,
}

impl Selection {
    /// What is wrong with the policy, if anything, and its Clusters in order of name.
    pub(super) async fn clusters(
        &mut self,
        management: &Management,
        policy: &BackupPolicy,
    ) -> (Option<String>, Vec<Arc<Cluster>>) {
        let mut fault = Recipients::parse(&policy.spec.age_recipients).err().map(|error| error.to_string());
        let own_namespace = management.shard.own_namespace();
        let namespaces = match &policy.spec.namespace_selector {
            None => BTreeSet::from([policy.metadata.namespace.clone()]),
            Some(_) if policy.metadata.namespace != own_namespace => {
                return (
                    Some(format!(
                        "spec.namespaceSelector is allowed only in Quorate's own namespace, {own_namespace}: remove it"
                    )),
                    Vec::new(),
                );
            }
            Some(selector) => self.namespaces(management, selector).await.unwrap_or_else(|error| {
                fault = Some(format!("Namespaces cannot be listed: {error}"));
                // Its clusters keep their entries meanwhile.
                policy.status.clusters.iter().map(|entry| entry.namespace.clone()).collect()
            }),
        };
        let is_selected = |cluster: &Arc<Cluster>| {
            let has_known_kind =
                cluster.spec.control_plane_ref.as_ref().is_some_and(|named| Provider::of_kind(&named.kind).is_some());
            has_known_kind
                && !cluster.metadata.is_deleting()
                && namespaces.contains(&cluster.metadata.namespace)
                && policy.spec.cluster_selector.matches(&cluster.metadata.labels)
        };
        let mut clusters: Vec<Arc<Cluster>> =
            management.clusters.cache.all().into_iter().flatten().filter(is_selected).collect();
        clusters.sort_by_cached_key(|cluster| Key::of(&cluster.metadata));
        (fault.or_else(|| shares_a_folder(management, policy, &clusters)), clusters)
    }

    async fn namespaces(
        &mut self,
        management: &Management,
        selector: &LabelSelector,
    ) -> Result<BTreeSet<String>, CallError> {
        if let Some((_, names)) = self.namespaces.as_ref().filter(|(listed, _)| listed.elapsed() < NAMESPACES_LIFETIME)
        {
            return Ok(names.clone());
        }
        let all = Resource::namespaces()
            .across(None)
            .metadata_list()
            .send::<List<MetaOnly>>(&management.client)
            .await?
            .into_items();
        let names =
            all.into_iter().filter(|it| selector.matches(&it.metadata.labels)).map(|it| it.metadata.name).collect();
        Ok(self.namespaces.insert((Instant::now(), names)).1.clone())
    }
}

/// Two policies that put one cluster into one folder would each delete what the other's retention keeps. The newer one gives way.
fn shares_a_folder(management: &Management, policy: &BackupPolicy, clusters: &[Arc<Cluster>]) -> Option<String> {
    let folder = |it: &BackupPolicy| {
        let s3 = &it.spec.s3;
        [s3.endpoint.trim_end_matches('/'), &s3.bucket, s3.prefix.trim_matches('/')].map(str::to_owned)
    };
    let age = |it: &BackupPolicy| (it.metadata.creation_timestamp, Key::of(&it.metadata));
    let mut older = management
        .backup_policies
        .cache
        .all()
        .into_iter()
        .flatten()
        .filter(|it| age(it) < age(policy) && folder(it) == folder(policy));
    older.find_map(|other| {
        let shared = clusters.iter().find(|cluster| other.covers(&cluster.metadata, management.shard.own_namespace()))?;
        let (other, cluster) = (Key::of(&other.metadata), Key::of(&shared.metadata));
        Some(format!("QuorateBackupPolicy {other} already backs {cluster} up to this bucket and prefix: set another spec.s3.prefix"))
    })
}
