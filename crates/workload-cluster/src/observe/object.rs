//! A Node or a pod with only the fields that matter, in the form that kube-runtime's watcher needs.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kube::core::{DynamicResourceScope, ObjectMeta, Resource};
use quorate_api::health::NodeOrigin;
use quorate_api::names::annotation;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

/// Kubernetes allows no longer name.
const LONGEST_NAME: usize = 253;
const ORIGIN: [&str; 4] =
    [annotation::CLUSTER_NAMESPACE, annotation::MACHINE, annotation::OWNER_KIND, annotation::OWNER_NAME];

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Object<Spec: Default, Status: Default> {
    #[serde(deserialize_with = "slim_metadata")]
    pub(super) metadata: ObjectMeta,
    #[serde(default)]
    pub(super) spec: Spec,
    #[serde(default)]
    pub(super) status: Status,
}

/// Keeps the identity, the labels and the annotations that name a Machine. The rest of the metadata is skipped: the
/// managed fields alone are often half of the object.
fn slim_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Kept {
        name: String,
        namespace: Option<String>,
        resource_version: Option<String>,
        uid: Option<String>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<BTreeMap<String, String>>,
    }
    let Kept { name, namespace, resource_version, uid, labels, mut annotations } = Kept::deserialize(deserializer)?;
    if let Some(annotations) = &mut annotations {
        annotations.retain(|key, value| ORIGIN.contains(&key.as_str()) && value.len() <= LONGEST_NAME);
    }
    if name.len() > LONGEST_NAME || uid.as_ref().is_some_and(|uid| uid.len() > LONGEST_NAME) {
        return Err(D::Error::custom("a name is too long"));
    }
    Ok(ObjectMeta { name: Some(name), namespace, resource_version, uid, labels, annotations, ..ObjectMeta::default() })
}

impl<Spec: Default, Status: Default> Object<Spec, Status> {
    pub(super) fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// For a Node: the Machine that Cluster API has tied it to, and that Machine's owner.
    pub(super) fn origin(&self) -> Option<NodeOrigin> {
        let annotations = self.metadata.annotations.as_ref()?;
        let [namespace, machine, owner_kind, owner_name] = ORIGIN.map(|key| annotations.get(key).cloned());
        let node_uid = self.metadata.uid.clone()?;
        Some(NodeOrigin {
            node_uid,
            namespace: namespace?,
            machine: machine?,
            owner_kind: owner_kind?,
            owner_name: owner_name?,
        })
    }

    pub(super) fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }
}

/// The watcher asks only for the path, which is the dynamic type here, and for the metadata.
impl<Spec: Default, Status: Default> Resource for Object<Spec, Status> {
    type DynamicType = &'static str;
    type Scope = DynamicResourceScope;

    fn url_path(path: &&'static str, _: Option<&str>) -> String {
        (*path).to_owned()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }

    fn kind<'a>(_: &'a &'static str) -> Cow<'a, str> {
        "Object".into()
    }

    fn group<'a>(_: &'a &'static str) -> Cow<'a, str> {
        "".into()
    }

    fn version<'a>(_: &'a &'static str) -> Cow<'a, str> {
        "v1".into()
    }

    fn plural<'a>(path: &'a &'static str) -> Cow<'a, str> {
        path.rsplit('/').next().unwrap_or_default().into()
    }
}
