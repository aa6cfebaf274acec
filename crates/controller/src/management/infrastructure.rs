//! Infrastructure providers' kinds, which are known only once a control plane names them.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use parking_lot::Mutex;
use quorate_api::cluster_api::GroupKind;
use quorate_api::meta::MetaOnly;
use quorate_transport::{Call, CallError};
use tokio_util::task::AbortOnDropHandle;

use super::cache::View;
use super::resource::Resource;
use super::watched::Watched;

/// The contracts that we can work with, newest first.
const CONTRACT_LABELS: [&str; 2] = ["cluster.x-k8s.io/v1beta2", "cluster.x-k8s.io/v1beta1"];

struct Running<V> {
    watched: Arc<Watched<V>>,
    _watch: Option<AbortOnDropHandle<()>>,
}

/// The kinds that have been found.
pub(crate) struct Kinds<V> {
    found: Mutex<HashMap<GroupKind, Running<V>>>,
    /// Whether each is watched from then on.
    follows: bool,
}

impl<V: View> Kinds<V> {
    pub(crate) fn new(follows: bool) -> Self {
        Kinds { found: Mutex::default(), follows }
    }

    pub(crate) fn known(&self, kind: &GroupKind) -> Option<Arc<Watched<V>>> {
        self.found.lock().get(kind).map(|running| running.watched.clone())
    }

    /// Starts to watch a kind that is new to us. `None` if it is not installed.
    pub(crate) async fn watch(
        &self,
        client: &kube::Client,
        kind: &GroupKind,
        new: impl FnOnce(Resource) -> Watched<V>,
    ) -> Result<Option<Arc<Watched<V>>>, CallError> {
        if let Some(watched) = self.known(kind) {
            return Ok(Some(watched));
        }
        let Some(resource) = discover(client, kind).await? else { return Ok(None) };
        let mut kinds = self.found.lock();
        let running = kinds.entry(kind.clone()).or_insert_with(|| {
            let watched = Arc::new(new(resource));
            let own = watched.clone();
            let follow = || AbortOnDropHandle::new(tokio::spawn(async move { own.watch().await }));
            Running { watched, _watch: self.follows.then(follow) }
        });
        Ok(Some(running.watched.clone()))
    }

    /// For when a provider's upgrade has taken away the version that we watch.
    pub(crate) fn forget(&self, kind: &GroupKind) {
        self.found.lock().remove(kind);
    }
}

/// The kind's resource, at the newest version that its CRD declares to keep Cluster API's contract.
async fn discover(client: &kube::Client, kind: &GroupKind) -> Result<Option<Resource>, CallError> {
    let group = || Call::to("/apis").at(&kind.group);
    let Some(served) = group().find::<APIGroup>(client).await? else { return Ok(None) };
    for served in served.versions {
        let resources =
            group().at(&served.version).find::<APIResourceList>(client).await?.unwrap_or_default().resources;
        let Some(found) = resources.into_iter().find(|found| found.kind == kind.kind && !found.name.contains('/'))
        else {
            continue;
        };
        let crd = Call::to("/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
            .at(&format!("{}.{}", found.name, kind.group));
        let labels = crd.metadata_only().find::<MetaOnly>(client).await?.unwrap_or_default().metadata.labels;
        let declared = CONTRACT_LABELS.iter().find_map(|contract| labels.get(*contract));
        let newest = declared.and_then(|versions| {
            versions.split('_').max_by_key(|version| kube::core::Version::parse(version).priority())
        });
        let api_version = format!("{}/{}", kind.group, newest.unwrap_or(&served.version));
        return Ok(Some(Resource::new(&api_version, &kind.kind, &found.name)));
    }
    Ok(None)
}
