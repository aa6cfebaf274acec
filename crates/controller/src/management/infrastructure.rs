//! Infrastructure providers' kinds, which are known only once a control plane names them.
//!
//! A label on each CRD declares the API versions that keep Cluster API's contract, and a provider's upgrade changes
//! it. We may get CRDs but not watch them, so the label is read again: on request, and now and then while in use.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use parking_lot::Mutex;
use quorate_api::cluster_api::GroupKind;
use quorate_api::meta::MetaOnly;
use quorate_transport::{Call, CallError};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::cache::View;
use super::resource::Resource;
use super::watched::Watched;

/// The contracts that we can work with, newest first.
const CONTRACT_LABELS: [&str; 2] = ["cluster.x-k8s.io/v1beta2", "cluster.x-k8s.io/v1beta1"];

/// This bounds how long the watch of a version that is no longer served goes on failing. Creates do not rely on it.
const RECHECK_PERIOD: Duration = Duration::from_mins(5);

struct Running<V> {
    watched: Arc<Watched<V>>,
    /// The version that its CRD declared when the watch began.
    declared: Option<String>,
    next_check: Instant,
    _watch: Option<AbortOnDropHandle<()>>,
}

/// The kinds that have been found.
pub(crate) struct Kinds<V> {
    found: Mutex<HashMap<GroupKind, Running<V>>>,
    /// The versions given to [`Kinds::switch_to`], which win over the declared ones.
    chosen: Mutex<HashMap<GroupKind, String>>,
    /// Whether a kind is watched once it has been found. If not, every read of it is live.
    follows: bool,
}

impl<V: View> Kinds<V> {
    pub(crate) fn new(follows: bool) -> Self {
        Kinds { found: Mutex::default(), chosen: Mutex::default(), follows }
    }

    pub(crate) fn known(&self, kind: &GroupKind) -> Option<Arc<Watched<V>>> {
        self.found.lock().get(kind).map(|running| running.watched.clone())
    }

    /// Starts to watch a kind that is new to us, or whose version has changed. `None` if it is not installed.
    pub(crate) async fn watch(
        &self,
        client: &kube::Client,
        kind: &GroupKind,
        new: impl FnOnce(Resource) -> Watched<V>,
    ) -> Result<Option<Arc<Watched<V>>>, CallError> {
        if self.claim_periodic_check(kind)
            && let Err(error) = self.recheck(client, kind).await
        {
            tracing::warn!("The CRD of {kind} cannot be read, so its API version stays as it was: {error}");
        }
        if let Some(watched) = self.known(kind) {
            return Ok(Some(watched));
        }
        let Some((served, plural)) = discover(client, kind).await? else { return Ok(None) };
        let declared = declared_version(client, &kind.group, &plural).await?;
        let version = self.chosen.lock().get(kind).or(declared.as_ref()).cloned().unwrap_or(served);
        let mut kinds = self.found.lock();
        let running = kinds.entry(kind.clone()).or_insert_with(|| {
            let watched = Arc::new(new(Resource::new(&format!("{}/{version}", kind.group), &kind.kind, &plural)));
            let own = watched.clone();
            let follow = || AbortOnDropHandle::new(tokio::spawn(async move { own.watch().await }));
            Running {
                watched,
                declared,
                next_check: Instant::now() + RECHECK_PERIOD,
                _watch: self.follows.then(follow),
            }
        });
        Ok(Some(running.watched.clone()))
    }

    /// True for one caller in each [`RECHECK_PERIOD`], however many control planes use the kind.
    fn claim_periodic_check(&self, kind: &GroupKind) -> bool {
        let (mut kinds, now) = (self.found.lock(), Instant::now());
        let Some(due) = kinds.get_mut(kind).filter(|running| running.next_check <= now) else { return false };
        due.next_check = now + RECHECK_PERIOD;
        true
    }

    /// Reads a known kind's CRD, and forgets the kind if the CRD now declares another version.
    pub(crate) async fn recheck(&self, client: &kube::Client, kind: &GroupKind) -> Result<(), CallError> {
        let Some(watched) = self.known(kind) else { return Ok(()) };
        let declared = declared_version(client, &kind.group, &watched.resource.0.plural).await?;
        let has_changed = self.found.lock().get(kind).is_some_and(|running| running.declared != declared);
        if has_changed {
            tracing::info!("The CRD of {kind} now declares {}", declared.as_deref().unwrap_or("no version"));
            self.forget(kind);
        }
        Ok(())
    }

    /// Makes the next [`Kinds::watch`] use `version`, whatever the kind's own CRD declares. Returns false, and changes
    /// nothing, if the kind is not served at that version.
    pub(crate) async fn switch_to(
        &self,
        client: &kube::Client,
        kind: &GroupKind,
        version: &str,
    ) -> Result<bool, CallError> {
        if plural_at(client, kind, version).await?.is_none() {
            return Ok(false);
        }
        self.chosen.lock().insert(kind.clone(), version.to_owned());
        self.found.lock().retain(|known, running| known != kind || running.watched.resource.0.version == version);
        Ok(true)
    }

    /// Ends the kind's watch, so that the next [`Kinds::watch`] finds its version afresh.
    pub(crate) fn forget(&self, kind: &GroupKind) {
        self.chosen.lock().remove(kind);
        self.found.lock().remove(kind);
    }
}

/// The API server's preferred version of the kind, and its plural. `None` if it is not installed.
async fn discover(client: &kube::Client, kind: &GroupKind) -> Result<Option<(String, String)>, CallError> {
    let Some(group) = Call::to("/apis").at(&kind.group).find::<APIGroup>(client).await? else { return Ok(None) };
    for served in group.versions {
        if let Some(plural) = plural_at(client, kind, &served.version).await? {
            return Ok(Some((served.version, plural)));
        }
    }
    Ok(None)
}

/// `None` if the kind is not served at this version.
async fn plural_at(client: &kube::Client, kind: &GroupKind, version: &str) -> Result<Option<String>, CallError> {
    let listed = Call::to("/apis").at(&kind.group).at(version).find::<APIResourceList>(client).await?;
    let mut resources = listed.into_iter().flat_map(|list| list.resources);
    Ok(resources.find(|found| found.kind == kind.kind && !found.name.contains('/')).map(|found| found.name))
}

/// `None` if there is no such CRD, or it declares no contract that we know.
async fn declared_version(client: &kube::Client, group: &str, plural: &str) -> Result<Option<String>, CallError> {
    let call = Call::to("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").at(&format!("{plural}.{group}"));
    let crd = call.metadata_only().find::<MetaOnly>(client).await?;
    Ok(crd.and_then(|crd| newest_declared(&crd.metadata.labels).map(str::to_owned)))
}

/// The newest version under the newest contract. A label's value is a list such as `v1beta1_v1beta2`.
fn newest_declared(labels: &BTreeMap<String, String>) -> Option<&str> {
    let mut lists = CONTRACT_LABELS.iter().filter_map(|contract| labels.get(*contract));
    let versions = lists.find(|list| !list.is_empty())?.split('_');
    versions.max_by_key(|version| kube::core::Version::parse(version).priority())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_contract_that_lists_a_version_decides() {
        for (lists, expected) in
            [(["v1_v2beta1_v1beta3", "v3"], Some("v1")), (["", "v1alpha4_v1beta1"], Some("v1beta1")), (["", ""], None)]
        {
            let labels = CONTRACT_LABELS.into_iter().zip(lists).map(|(key, list)| (key.into(), list.into())).collect();
            assert_eq!(newest_declared(&labels), expected);
        }
    }
}
