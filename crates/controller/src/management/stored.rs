//! An object as the API server sends it, without the bulk that no view reads.

use std::borrow::Cow;

use kube::api::ObjectMeta;
use kube::core::{ApiResource, DynamicResourceScope};
use quorate_api::meta::Meta;
use serde::Deserialize;
use serde_json::Value;

/// Most of an object is its managed fields, which are passed over as they are read. So is a Secret's data.
#[derive(Clone, Deserialize)]
pub(crate) struct Stored {
    #[serde(default)]
    pub(super) metadata: Meta,
    pub(super) spec: Option<Value>,
    pub(super) status: Option<Value>,
}

/// A [`Stored`] in the shape that kube's watcher needs, which reads nothing of it but the resource version.
#[derive(Clone, Deserialize)]
#[serde(from = "Stored")]
pub(super) struct Delivered<const METADATA_ONLY: bool> {
    version: ObjectMeta,
    pub(super) stored: Stored,
}

impl<const METADATA_ONLY: bool> From<Stored> for Delivered<METADATA_ONLY> {
    fn from(stored: Stored) -> Self {
        let resource_version = Some(stored.metadata.resource_version.clone());
        Delivered { version: ObjectMeta { resource_version, ..ObjectMeta::default() }, stored }
    }
}

/// A spec can hold secrets.
impl<const METADATA_ONLY: bool> std::fmt::Debug for Delivered<METADATA_ONLY> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.stored.metadata.name)
    }
}

impl<const METADATA_ONLY: bool> kube::Resource for Delivered<METADATA_ONLY> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn metadata_api() -> bool {
        METADATA_ONLY
    }

    fn meta(&self) -> &ObjectMeta {
        &self.version
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.version
    }
}
