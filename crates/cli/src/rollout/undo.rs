//! `quorate rollout undo`

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use quorate_api::control_plane::ControlPlane;
use quorate_api::text;
use quorate_controller::inspect::{Inspection, Inspector, refusal};
use quorate_controller::{Key, Resource};
use quorate_reconciler::history::{Revision, Source};
use quorate_reconciler::{Objects, Situation, Template, may_start, undo};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::MANAGER;
use super::history::Past;
use crate::find::{Found, Reverter};
use crate::flags::{Flags, Site};
use crate::page::{Page, Tone};
use crate::plan;
use crate::values::object_name;

#[derive(clap::Args)]
pub(super) struct Options {
    /// A Cluster, or its control plane
    #[arg(value_parser = object_name)]
    name: String,
    /// A number from `rollout history` [default: the last revision that was fully rolled out, other than the present spec]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    to_revision: Option<u32>,
    /// Change nothing, and show what Quorate would then do
    #[arg(long)]
    dry_run: bool,
}

pub(super) async fn run(options: &Options, flags: &Flags) -> Result<ExitCode> {
    let site = flags.connect()?;
    let mut inspector = Inspector::new(site.client.clone());
    let mut past = Past::read(&site, &options.name, &mut inspector).await?;
    inspector.try_spec(&mut past.objects).await;
    let key = Key::of(&past.objects.control_plane.metadata);
    // The workload cluster is not observed: it may be down, and the stored status says which versions have served.
    let unobserved = Inspection::none(&past.objects, "it was not observed");
    let situation = Situation::new(&past.objects, &unobserved.health, Timestamp::now());
    let (number, revision) = undo::target(&situation, &past.journal, &past.readable, options.to_revision)
        .map_err(|why| anyhow!("{key}: {why}"))?;
    let differences = undo::differences(&Source::of(&past.objects.control_plane.spec), &revision.spec);
    let differences: Vec<String> = differences.iter().map(ToString::to_string).collect();
    let reverter = past.found.reverter();
    if matches!(reverter, Some(Reverter::Topology)) && !options.dry_run {
        bail!(
            "{key}: the Cluster's topology would revert this at once. Hold the rollout with `quorate rollout pause`, and edit \
             the ClusterClass or the Cluster's spec.topology to make these changes: {}",
            text::list(&differences, "; ")
        );
    }

    let outcome = set_spec(&site, &past, &revision.spec, true).await?;
    let mut after = inspector.read(outcome.clone(), past.found.provider).await?;
    let lacks_template = after.template == Template::Missing;
    let mut notes = notes(&past, &after, revision, reverter.as_ref());
    if lacks_template {
        after.template = Template::Found(Arc::new(revision.template.to_template()));
        let name = &revision.spec.infrastructure_ref.name;
        notes.insert(
            0,
            format!("The machine template {name} no longer existed, and is created again from the revision."),
        );
    }
    if let Some(fault) = Situation::new(&after, &unobserved.health, Timestamp::now()).spec_fault() {
        notes.push(format!("The spec is still not valid: {}.", fault.message));
    }
    let plan = if options.dry_run {
        Some(plan::of_objects(&mut inspector, &plan::Edit::none(&past.found)?, after).await?)
    } else {
        None
    };
    if !options.dry_run {
        if lacks_template {
            create_template(&site, &inspector, &key, revision).await?;
        }
        set_spec(&site, &past, &revision.spec, false).await?;
    }

    let data = json!({
        "namespace": key.namespace, "name": key.name, "revision": number, "dryRun": options.dry_run,
        "differences": differences, "notes": notes, "plan": plan,
    });
    flags.output.print(&data, || {
        let mut page = Page::new();
        let verb = if options.dry_run { "would be set to" } else { "is set to" };
        page.line(Tone::Strong, format!("{key}: the spec {verb} revision {number}"));
        page.items("  ", &differences);
        page.items("Note: ", &notes);
        page.finish() + &plan.as_ref().map(|plan| format!("\n{}", plan.render(Page::new()))).unwrap_or_default()
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Returns the control plane as it is then stored. Fails if its spec has been edited since it was read.
async fn set_spec(site: &Site, past: &Past, source: &Source, is_dry_run: bool) -> Result<ControlPlane> {
    let (own, provider) = (&past.objects.control_plane.metadata, past.found.provider);
    let set = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
    let operations = json!([
        {"op": "test", "path": "/metadata/generation", "value": own.generation},
        set("/spec/version", json!(source.version)),
        set("/spec/machineTemplate/spec/infrastructureRef", json!(source.infrastructure_ref)),
        set("/spec/kubeadmConfigSpec", json!(source.kubeadm_config_spec)),
    ]);
    let key = Key::of(own);
    let call = Resource::of(provider).object(&key).json_patch(&operations).with("fieldManager", MANAGER);
    let reply = if is_dry_run { call.with("dryRun", "All") } else { call }.send(&site.client).await;
    let json = reply.map_err(|error| match refusal(&error) {
        // The API server gives no detail of a JSON Patch whose test has failed.
        Some(refusal) if refusal.causes.is_empty() && error.code() == Some(422) => {
            anyhow!("{key} was edited just now: run this again")
        }
        Some(refusal) => anyhow!("{key}: the API server refuses that revision: {}", refusal.by_field()),
        None => anyhow!("{key}: {error}"),
    })?;
    Found { provider, json }.view()
}

async fn create_template(site: &Site, inspector: &Inspector, key: &Key, revision: &Revision) -> Result<()> {
    let (reference, stored) = (&revision.spec.infrastructure_ref, &revision.template);
    let kind = reference.group_kind();
    let Resource(served) =
        inspector.resource(&kind).await?.with_context(|| format!("the kind {kind} is not installed"))?;
    let api_version = format!("{}/{}", reference.api_group, stored.version.as_ref().unwrap_or(&served.version));
    let mut body = serde_json::Map::from_iter(stored.spec.clone().map(|spec| ("spec".to_owned(), spec)));
    if stored.metadata != quorate_api::cluster_api::TemplateMeta::default() {
        body.insert("metadata".to_owned(), json!(stored.metadata));
    }
    let object = json!({
        "apiVersion": api_version, "kind": reference.kind, "metadata": {"name": reference.name}, "spec": {"template": body},
    });
    let call = Resource::new(&api_version, &served.kind, &served.plural).within(&key.namespace).create(&object);
    let created = call.with("fieldManager", MANAGER).send::<IgnoredAny>(&site.client).await;
    created.map(drop).with_context(|| format!("{} {} cannot be created again", reference.kind, reference.name))
}

/// `after` are the objects as they will be read once the spec has been set.
fn notes(past: &Past, after: &Objects, revision: &Revision, reverter: Option<&Reverter>) -> Vec<String> {
    let is_edited = matches!(&after.template, Template::Found(now) if now.spec.template.spec != revision.template.spec);
    let name = &revision.spec.infrastructure_ref.name;
    let notes = [
        reverter.map(|reverter| match reverter {
            Reverter::Topology => {
                format!("{reverter} would revert this: edit the ClusterClass or spec.topology instead.")
            }
            Reverter::GitOps(syncer) => {
                format!(
                    "{syncer} will revert this: make the same change at its source, or {}.",
                    syncer.how_to_suspend()
                )
            }
        }),
        is_edited.then(|| {
            format!("The machine template {name} has changed since, and new Machines get its present content.")
        }),
        may_start(&past.objects.control_plane, Timestamp::now()).err().map(|wait| format!("{wait}.")),
    ];
    notes.into_iter().flatten().collect()
}
