//! The MachineDeployment controller. It owns its Machines itself, with no set between.

mod plan;
mod status;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use self::plan::{Group, HASH_LABEL, Step};
use super::{adopt, hold_if_paused};
use crate::cache::{Cache, Edit};
use crate::object::{CLUSTER_NAME_LABEL, controller_reference, merge, owner_reference, plain_condition};
use crate::programs::parse_version;
use crate::reconcile::Reconciler;
use crate::{Kind, Object, Objects};

const FINALIZER: &str = "cluster.x-k8s.io/machinedeployment";
const NAME_LABEL: &str = "cluster.x-k8s.io/deployment-name";

pub(super) struct Deployments;

impl Reconciler for Deployments {
    const KIND: Kind = Kind::MACHINE_DEPLOYMENT;

    async fn reconcile(&self, cache: &Cache, mut edit: Edit<'_>) -> Result<()> {
        let deployment = edit.object.clone();
        let Some(cluster) = cache.cluster_of(&deployment) else { return Ok(()) };
        if hold_if_paused(&mut edit, &cluster).await? {
            return Ok(());
        }
        if !deployment.is_deleting() {
            edit.set_finalizer(FINALIZER, true).await?;
            adopt(&mut edit, owner_reference(Kind::CLUSTER, &cluster), &Value::Null, cluster.name()).await?;
        }
        let group = Group::new(&deployment, cache.machines_of(&cluster));
        let obstacle = preflight(cache, &deployment, &cluster).err();
        let (fields, conditions) = status::of(&group, obstacle.as_deref());
        edit.report(fields, conditions).await?;
        for machine in &group.machines {
            let up_to_date = plain_condition("UpToDate", group.is_current(machine), "UpToDate");
            cache.edit(Kind::MACHINE, machine.clone()).report(json!({}), vec![up_to_date]).await?;
        }

        let Some(step) = group.next_step(obstacle.is_none()) else { return Ok(()) };
        // The cache may not show the last step yet.
        let live = Objects::namespaced(&cache.client, Kind::MACHINE, deployment.namespace()).list().await?;
        if Group::new(&deployment, live.into_iter().map(Arc::new).collect()).next_step(obstacle.is_none()).as_ref()
            != Some(&step)
        {
            return Ok(());
        }
        match step {
            Step::Create => create_machine(cache, &group).await,
            Step::Delete(name) => {
                Objects::namespaced(&cache.client, Kind::MACHINE, deployment.namespace()).delete(&name).await
            }
            Step::Finish => edit.set_finalizer(FINALIZER, false).await,
        }
    }
}

/// Why no worker may be created or remediated now.
fn preflight(cache: &Cache, deployment: &Value, cluster: &Value) -> Result<(), String> {
    if cluster.is_deleting() {
        return Err("The Cluster is being deleted".into());
    }
    let control_plane = cache.follow(Kind::CONTROL_PLANE, cluster, &cluster["spec"]["controlPlaneRef"]);
    let control_plane = control_plane.ok_or("The control plane does not exist")?;
    let failed = |state: &str, check: &str| {
        let (kind, namespace, name) = (Kind::CONTROL_PLANE.name, control_plane.namespace(), control_plane.name());
        Err(format!("{kind} {namespace}/{name} {state} ({check:?} preflight check failed)"))
    };
    let version = |it: &Value| parse_version(it["version"].text());
    let minor = |it: &Value| version(it).map(|[major, minor, _]| (major, minor));
    let (running, worker) = (control_plane["status"]["versions"].items(), &deployment["spec"]["template"]["spec"]);
    if running.is_empty() {
        failed("is provisioning", "ControlPlaneIsStable")
    } else if running.iter().any(|it| version(it) < version(&control_plane["spec"])) {
        failed("is upgrading", "ControlPlaneIsStable")
    } else if minor(worker) != minor(&control_plane["spec"]) {
        failed("has another minor version", "KubeadmVersionSkew")
    } else {
        Ok(())
    }
}

async fn create_machine(cache: &Cache, group: &Group<'_>) -> Result<()> {
    let (deployment, template) = (group.deployment, &group.deployment["spec"]["template"]);
    let set = format!("{}-{}", deployment.name(), group.hash);
    let name = format!("{set}-{:05x}", RandomState::new().hash_one(()) >> 44);
    let labels = json!({
        CLUSTER_NAME_LABEL: deployment["spec"]["clusterName"],
        NAME_LABEL: deployment.name(),
        "cluster.x-k8s.io/set-name": set,
        HASH_LABEL: group.hash,
    });
    let object = |blueprint: &Value, owner: Value| {
        let mut object = json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": {}});
        merge(&mut object, blueprint);
        merge(&mut object["metadata"], &json!({"labels": labels}));
        object
    };
    let mut machine = object(template, controller_reference(Kind::MACHINE_DEPLOYMENT, deployment));
    let mut objects = Vec::new();
    for (field, template_kind, kind) in [
        ("/spec/infrastructureRef", Kind::LAB_MACHINE_TEMPLATE, Kind::LAB_MACHINE),
        ("/spec/bootstrap/configRef", Kind::KUBEADM_CONFIG_TEMPLATE, Kind::KUBEADM_CONFIG),
    ] {
        let reference = machine.pointer_mut(field).with_context(|| format!("spec.template lacks {field}"))?;
        let source = cache.follow(template_kind, deployment, reference);
        let source = source.with_context(|| format!("there is no {} {}", template_kind.name, reference["name"]))?;
        merge(reference, &json!({"kind": kind.name, "name": name}));
        objects
            .push((kind, object(&source["spec"]["template"], owner_reference(Kind::MACHINE_DEPLOYMENT, deployment))));
    }
    for (kind, object) in objects.into_iter().chain([(Kind::MACHINE, machine)]) {
        Objects::namespaced(&cache.client, kind, deployment.namespace()).create(object).await?;
    }
    Ok(())
}
