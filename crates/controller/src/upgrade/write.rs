//! What a QuorateUpgrade writes to a cluster: versions, and hooks.

use quorate_api::meta::{Meta, MetaOnly};
use quorate_api::names::{self, annotation, label};
use quorate_api::validation::Scope;
use quorate_reconciler::upgrade::{Change, Subject, gate};
use quorate_transport::{CallError, List};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::management::{Key, Management, Resource};

/// The reply goes into the cache, where the old version would look as if someone had set it back.
pub(super) async fn version(management: &Management, subject: &Subject, change: &Change) -> Result<(), CallError> {
    let control_plane = subject.control_plane.as_ref().map(|it| it.metadata.name.as_str()).unwrap_or_default();
    let (resource, name, spec, template) = match &change.scope {
        Scope::Cluster => (Resource::clusters(), subject.name(), "/spec/topology", ""),
        Scope::ControlPlane => (Resource::control_planes(), control_plane, "/spec", "/machineTemplate/spec"),
        Scope::MachineDeployment(name) => (Resource::machine_deployments(), name.as_str(), "/spec/template/spec", ""),
        Scope::MachinePool(name) => (Resource::machine_pools(), name.as_str(), "/spec/template/spec", ""),
    };
    let mut operations = vec![
        json!({"op": "test", "path": format!("{spec}/version"), "value": change.from}),
        json!({"op": "replace", "path": format!("{spec}/version"), "value": change.to.to_string()}),
    ];
    let path = format!("{spec}{template}/infrastructureRef/name");
    operations.extend(change.template.as_ref().map(|new| json!({"op": "replace", "path": path, "value": new.name})));
    let call = resource.object(&Key::new(&subject.cluster.metadata.namespace, name)).json_patch(&operations.into());
    let reply: Value = call.send(&management.client).await?;
    match change.scope {
        Scope::Cluster => management.clusters.absorb_merged(&reply, |_, _| false),
        Scope::ControlPlane => management.control_planes.absorb_merged(&reply, |_, _| false),
        _ => management.worker_kind(&resource.0.kind).await?.into_iter().for_each(|groups| groups.absorb(&reply)),
    }
    Ok(())
}

/// `None` releases the hook. The label finds it again, whatever becomes of its cluster or of our status.
pub(super) async fn hook(management: &Management, machine: &Meta, upgrade: Option<&Meta>) -> Result<(), CallError> {
    let owner = upgrade.map(|upgrade| names::label_value(&upgrade.name));
    let metadata = json!({"uid": machine.uid, "labels": {label::UPGRADE: owner}, "annotations": {annotation::PRE_DRAIN_HOOK: upgrade.map(|it| &it.name)}});
    let call = Resource::machines().object(&Key::of(machine)).merge(&json!({"metadata": metadata}));
    call.find::<IgnoredAny>(&management.client).await.map(drop)
}

/// Releases the upgrade's hooks, but for those in these MachineDeployments.
pub(super) async fn sweep(management: &Management, upgrade: &Meta, served: &[String]) -> Result<(), CallError> {
    let selector = format!("{}={}", label::UPGRADE, names::label_value(&upgrade.name));
    let call = Resource::machines().within(&upgrade.namespace).with("labelSelector", &selector).metadata_list();
    for machine in call.send::<List<MetaOnly>>(&management.client).await?.into_items() {
        if !gate::is_served(&machine.metadata, served) {
            hook(management, &machine.metadata, None).await?;
        }
    }
    Ok(())
}
