//! A Node or a pod with only the fields that matter, in the form that kube-runtime's watcher needs.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kube::core::{DynamicResourceScope, ObjectMeta, Resource};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

/// Kubernetes allows no longer name.
const LONGEST_NAME: usize = 253;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Object<Spec: Default, Status: Default> {
    #[serde(deserialize_with = "name_and_labels")]
    pub(super) metadata: ObjectMeta,
    #[serde(default)]
    pub(super) spec: Spec,
    #[serde(default)]
    pub(super) status: Status,
}

/// Skips the rest of the metadata, in which the managed fields alone are often half of the object.
fn name_and_labels<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Kept {
        name: String,
        namespace: Option<String>,
        resource_version: Option<String>,
        labels: Option<BTreeMap<String, String>>,
    }
    let Kept { name, namespace, resource_version, labels } = Kept::deserialize(deserializer)?;
    if name.len() > LONGEST_NAME {
        return Err(D::Error::custom("a name is too long"));
    }
    Ok(ObjectMeta { name: Some(name), namespace, resource_version, labels, ..ObjectMeta::default() })
}

impl<Spec: Default, Status: Default> Object<Spec, Status> {
    pub(super) fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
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
