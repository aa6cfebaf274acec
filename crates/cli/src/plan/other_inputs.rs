//! The objects of a file that are not control planes, but whose change could replace a Machine all the same: a ClusterClass, its
//! templates, a Cluster's topology, a QuorateUpgrade and so on.
//!
//! `plan` does not work out what such a change does. It only finds out whether there is one, and then never exits with 0.

use std::fmt;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use quorate_api::names;
use quorate_api::provider::Provider;
use quorate_controller::inspect::Document;
use quorate_controller::{Key, Resource};
use quorate_manifest::Object;
use quorate_transport::Call;
use serde::Serialize;
use serde_json::Value;

use super::{AT_A_TIME, edit};
use crate::file::File;
use crate::find;
use crate::flags::Site;

/// The groups of Cluster API whose objects never make or remove a Machine.
const HARMLESS_GROUPS: [&str; 3] = ["addons.cluster.x-k8s.io", "ipam.cluster.x-k8s.io", "clusterctl.cluster.x-k8s.io"];
/// The kinds that can make or remove Machines as soon as they are created.
const ACTIVE_KINDS: [&str; 7] = [
    "QuorateUpgrade",
    "MachineDeployment",
    "MachinePool",
    "MachineSet",
    "Machine",
    "MachineHealthCheck",
    "ExtensionConfig",
];

/// An object whose effect on Machines is not known.
#[derive(Serialize)]
pub struct Unevaluated {
    /// `FILE:LINE`
    location: String,
    kind: String,
    name: String,
    message: String,
}

impl fmt::Display for Unevaluated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} {}: {}", self.location, self.kind, self.name, self.message)
    }
}

/// Returns how many such objects the files have, and those of them that may replace a Machine.
pub async fn examine(site: &Site, files: &[File]) -> (usize, Vec<Unevaluated>) {
    let all = files.iter().flat_map(|file| file.manifest.objects().into_iter().map(move |object| (file, object)));
    let relevant: Vec<_> = all.filter(|(_, object)| is_relevant(object)).collect();
    let examine_one = async |(file, object): &(&File, Object)| {
        let message = match effect(site, file, object).await {
            Ok(effect) => format!("{}, so Machines may come or go", effect?),
            Err(error) => {
                format!("it could not be compared with the stored object, so Machines may come or go: {error:#}")
            }
        };
        let [kind, name] = ["kind", "metadata.name"].map(|path| object.text(path).unwrap_or_default().to_owned());
        Some(Unevaluated { location: format!("{}:{}", file.name(), object.line()), kind, name, message })
    };
    let found = futures::stream::iter(&relevant).map(examine_one).buffered(AT_A_TIME).collect::<Vec<_>>().await;
    (relevant.len(), found.into_iter().flatten().collect())
}

fn is_relevant(object: &Object) -> bool {
    let group = object.text("apiVersion").and_then(|it| it.split_once('/')).map_or("", |(group, _)| group);
    let is_cluster_api = group.ends_with(names::CLUSTER_GROUP) && !HARMLESS_GROUPS.contains(&group);
    is_cluster_api && object.text("kind").and_then(Provider::of_kind).is_none()
}

/// What applying the object would do, if that could replace a Machine.
async fn effect(site: &Site, file: &File, object: &Object<'_>) -> Result<Option<&'static str>> {
    let [api_version, kind, name] =
        ["apiVersion", "kind", "metadata.name"].map(|path| object.text(path).unwrap_or_default());
    let namespace =
        object.text("metadata.namespace").or(site.namespace.as_deref()).unwrap_or(site.client.default_namespace());
    let key = Key::new(namespace, name);
    // Only a topology replaces Machines when the content of a template changes.
    if kind.ends_with("Template") && !is_used_by_a_class(site, &key, kind).await? {
        return Ok(None);
    }
    let Some((call, stored)) = stored(site, api_version, kind, &key).await? else {
        let is_active = ACTIVE_KINDS.contains(&kind)
            || kind.ends_with("Template")
            || object.text("spec.topology.version").is_some();
        return Ok(is_active.then_some("it is new"));
    };
    let written = object.value().map_err(|fault| file.error(&fault))?;
    let applied: Value = edit::apply(call, written, &stored).with("dryRun", "All").send(&site.client).await?;
    // A label can bring a Cluster under a QuorateUpgrade, and an annotation can lift a pause.
    let compared = |object: &Value| {
        let mut annotations =
            object.pointer("/metadata/annotations").and_then(Value::as_object).cloned().unwrap_or_default();
        annotations.remove(names::annotation::LAST_APPLIED);
        (object.get("spec").cloned(), object.pointer("/metadata/labels").cloned(), annotations)
    };
    Ok((compared(&applied) != compared(&stored)).then_some("it would change"))
}

/// The request for the object at the file's own API version, and the object. `None` if it does not exist.
async fn stored(site: &Site, api_version: &str, kind: &str, key: &Key) -> Result<Option<(Call, Value)>> {
    let (group, version) = api_version.split_once('/').context("apiVersion has no group")?;
    let served = Call::to("/apis").at(group).at(version).find::<APIResourceList>(&site.client).await?;
    let mut resources = served.into_iter().flat_map(|list| list.resources);
    let Some(served) = resources.find(|it| it.kind == kind && !it.name.contains('/')) else {
        anyhow::bail!("the management cluster does not serve {kind} at {api_version}");
    };
    let resource = Resource::new(api_version, kind, &served.name);
    let call = if served.namespaced { resource.object(key) } else { resource.across(None).at(&key.name) };
    let found = call.clone().find::<Document>(&site.client).await?;
    Ok(found.map(|document| document.into_json(kind)).transpose()?.map(|json| (call, json)))
}

/// A ClusterClass and its templates are always in one namespace.
async fn is_used_by_a_class(site: &Site, template: &Key, kind: &str) -> Result<bool> {
    fn refers_to(value: &Value, kind: &str, name: &str) -> bool {
        match value {
            Value::Object(fields) => {
                let is_it =
                    fields.get("kind").is_some_and(|it| it == kind) && fields.get("name").is_some_and(|it| it == name);
                is_it || fields.values().any(|field| refers_to(field, kind, name))
            }
            Value::Array(items) => items.iter().any(|item| refers_to(item, kind, name)),
            _ => false,
        }
    }
    let classes = Resource::new(names::CLUSTER_API_VERSION, "ClusterClass", "clusterclasses");
    for class in find::items::<Document>(&site.client, &classes, Some(&template.namespace)).await? {
        if class.into_json("ClusterClass")?.get("spec").is_some_and(|spec| refers_to(spec, kind, &template.name)) {
            return Ok(true);
        }
    }
    Ok(false)
}
