//! Reads a control plane's journal and revisions from their Secrets.

use std::sync::Arc;

use quorate_api::meta::Meta;
use quorate_reconciler::history::{self, JOURNAL_KEY, Journal, REVISION_KEY, Revision};
use quorate_reconciler::{Fallback, History, Objects, Template};

use super::DryRuns;
use super::read::find_template;
use super::stored_secret::StoredSecret;
use crate::management::{Key, Management, ReadError, Source};

/// Keeps the journal until its Secret changes, and the one revision that Machines were last built from in place of the spec.
#[derive(Default)]
pub(crate) struct HistoryReader {
    journal: Option<(Meta, Arc<Journal>)>,
    /// With its id.
    revision: Option<(String, Arc<Revision>)>,
    dry_runs: DryRuns,
}

impl HistoryReader {
    pub(crate) async fn read(
        &mut self,
        management: &Management,
        objects: &Objects,
        cluster: &Key,
        source: Source,
    ) -> Result<History, ReadError> {
        let secrets = management.secrets.of_cluster(cluster, source).await?;
        let name = history::journal_secret_name(&cluster.name);
        let listed = secrets.iter().find(|secret| secret.metadata.name == name);
        // A journal whose labels were removed is not listed, so one that seems to be missing is asked for by name.
        if listed.is_none_or(|it| {
            self.journal.as_ref().is_none_or(|(known, _)| known.resource_version != it.metadata.resource_version)
        }) {
            let stored =
                StoredSecret::named(management, &Key::new(&cluster.namespace, &name)).await.map_err(secret_error)?;
            self.journal = stored.map(|stored| (stored.identity(), Arc::new(parse_journal(&stored))));
        }
        let (journal_secret, journal) = self.journal.clone().unzip();
        let journal = journal.unwrap_or_default();
        let mut former_templates = Vec::new();
        for template in objects.former_templates(&journal) {
            let (kind, key) = (template.group_kind(), Key::new(&cluster.namespace, &template.name));
            match find_template(management, &kind, &key, Source::Cache).await {
                Ok(Template::Found(found)) => former_templates
                    .extend(management.template_version(&kind).map(|version| (template, found, version))),
                Ok(_) => {}
                // Its Machines then go without a revision for now, which must hold up nothing else.
                Err(error) => tracing::warn!("A former machine template is left out of the history: {error}"),
            }
        }
        let revisions =
            secrets.iter().map(|it| &it.metadata).filter(|it| history::revision_id(&cluster.name, &it.name).is_some());
        Ok(History {
            journal,
            journal_secret,
            revision_secrets: revisions.cloned().collect(),
            template_version: management
                .template_version(&objects.control_plane.spec.infrastructure_ref().group_kind()),
            former_templates,
            fallback: None,
        })
    }

    /// Meets [`Need::Revision`](quorate_reconciler::Need::Revision). If the revision cannot be read, the fallback says why.
    pub(crate) async fn load_fallback(&mut self, management: &Management, objects: &mut Objects, number: u32) {
        let fallback = match self.revision(management, objects, number).await {
            Ok(revision) => self.try_out(management, objects, number, &revision).await,
            Err(cause) => Fallback::unreadable(number, cause),
        };
        if let Some(history) = &mut objects.history {
            history.fallback = Some(fallback);
        }
    }

    /// The content of a revision that the journal in `objects` lists. The error is for people.
    pub(crate) async fn revision(
        &mut self,
        management: &Management,
        objects: &Objects,
        number: u32,
    ) -> Result<Arc<Revision>, String> {
        let entry = objects.history.as_ref().and_then(|history| history.journal.revision(number));
        let id = &entry.ok_or("the journal does not list it")?.id;
        if let Some((_, revision)) = self.revision.as_ref().filter(|(known, _)| known == id) {
            return Ok(revision.clone());
        }
        let control_plane = &objects.control_plane;
        let name = history::revision_secret_name(control_plane.cluster_name().unwrap_or_default(), id);
        let stored = StoredSecret::named(management, &Key::new(&control_plane.metadata.namespace, &name)).await;
        let stored = stored.map_err(|cause| secret_error(cause).to_string())?;
        let text = stored.ok_or_else(|| format!("Secret {name} does not exist"))?.text(REVISION_KEY);
        let revision = Arc::new(Revision::decode(id, &text)?);
        self.revision = Some((id.clone(), revision.clone()));
        Ok(revision)
    }

    async fn try_out(
        &mut self,
        management: &Management,
        objects: &Objects,
        number: u32,
        revision: &Revision,
    ) -> Fallback {
        // The executor can create only an InfraMachine of a kind that has been looked up.
        let kind = revision.spec.infrastructure_ref.group_kind().instance();
        match management.infra_kind(&kind).await {
            Ok(Some(_)) => {}
            Ok(None) => return Fallback::unreadable(number, format!("the kind {kind} is not installed")),
            Err(cause) => return Fallback::unreadable(number, format!("the kind {kind} cannot be looked up: {cause}")),
        }
        let control_plane = objects.with_revision(revision);
        let dry_run = self.dry_runs.verdict(management, &control_plane).await;
        Fallback::new(number, revision, control_plane, dry_run)
    }
}

fn secret_error(cause: quorate_transport::CallError) -> ReadError {
    ReadError::Call { kind: "A Secret".to_owned(), cause }
}

/// A journal that someone has damaged must not stop the control plane. It counts as empty, and is written anew from the Machines.
fn parse_journal(stored: &StoredSecret) -> Journal {
    serde_json::from_str(&stored.text(JOURNAL_KEY)).unwrap_or_else(|error| {
        let (name, line, column) = (stored.identity().name, error.line(), error.column());
        tracing::warn!(
            "The history in Secret {name} is malformed at line {line}, column {column}, and is started afresh"
        );
        Journal::default()
    })
}
