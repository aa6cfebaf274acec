//! Puts a revision's machine template back, for `quorate rollout undo`.

use anyhow::{Context, Result};
use quorate_api::cluster_api::TemplateMeta;
use quorate_controller::inspect::Inspector;
use quorate_controller::{Key, Resource};
use quorate_reconciler::history::Revision;
use quorate_reconciler::{Objects, Template, undo};
use serde::de::IgnoredAny;
use serde_json::{Map, json};

use super::MANAGER;
use crate::flags::Site;

#[derive(Clone, Copy)]
pub(super) enum TemplateRepair {
    /// It has been deleted.
    Create,
    /// Its content has been edited.
    Reset,
}

impl TemplateRepair {
    /// `after` are the objects as they will be read once the spec has been set to `revision`.
    pub(super) async fn needed(inspector: &Inspector, after: &Objects, revision: &Revision) -> Result<Option<Self>> {
        if after.template == Template::Missing {
            return Ok(Some(TemplateRepair::Create));
        }
        let served = inspector.resource(&revision.spec.infrastructure_ref.group_kind()).await?;
        let is_edited = undo::is_template_edited(after, revision, served.as_ref().map(|it| it.0.version.as_str()));
        Ok(is_edited.then_some(TemplateRepair::Reset))
    }

    pub(super) fn describe(self, name: &str, is_dry_run: bool) -> String {
        let verb = if is_dry_run { "would be" } else { "is" };
        match self {
            TemplateRepair::Create => {
                format!("The machine template {name} was deleted, and {verb} created again from the revision.")
            }
            TemplateRepair::Reset => format!(
                "The machine template {name} was edited, and {verb} reset, also for any other cluster that uses it. Machines that \
                 were built from the edit stay: `quorate rollout restart` replaces them."
            ),
        }
    }

    pub(super) async fn send(
        self,
        site: &Site,
        inspector: &Inspector,
        key: &Key,
        revision: &Revision,
        is_dry_run: bool,
    ) -> Result<()> {
        let (reference, stored) = (&revision.spec.infrastructure_ref, &revision.template);
        let kind = reference.group_kind();
        let Resource(served) =
            inspector.resource(&kind).await?.with_context(|| format!("the kind {kind} is not installed"))?;
        let api_version = format!("{}/{}", reference.api_group, stored.version.as_ref().unwrap_or(&served.version));
        let mut body = Map::from_iter(stored.spec.clone().map(|spec| ("spec".to_owned(), spec)));
        if stored.metadata != TemplateMeta::default() {
            body.insert("metadata".to_owned(), json!(stored.metadata));
        }
        let templates = Resource::new(&api_version, &served.kind, &served.plural).within(&key.namespace);
        let call = match self {
            TemplateRepair::Create => templates.create(&json!({
                "apiVersion": api_version, "kind": reference.kind, "metadata": {"name": reference.name}, "spec": {"template": body},
            })),
            TemplateRepair::Reset => {
                templates.at(&reference.name).json_patch(&json!([{"op": "add", "path": "/spec/template", "value": body}]))
            }
        };
        let call = if is_dry_run { call.with("dryRun", "All") } else { call };
        let sent = call.with("fieldManager", MANAGER).send::<IgnoredAny>(&site.client).await;
        let advice = match self {
            TemplateRepair::Create => "cannot be created again",
            TemplateRepair::Reset => "cannot be reset. If it is immutable, delete it, and run this again",
        };
        sent.map(drop).with_context(|| format!("{} {} {advice}", reference.kind, reference.name))
    }
}
