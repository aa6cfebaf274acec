//! `quorate backup list`

use anyhow::Result;
use futures::StreamExt;
use quorate_api::text;
use quorate_backup::{Archive, Error};
use serde_json::json;

use super::{Vault, age};
use crate::output::Format;
use crate::page::{Page, Tone, cell};

const AT_A_TIME: usize = 8;

pub(super) async fn run(vault: &Vault, archive: &Archive, format: Format) -> Result<()> {
    let listing = archive.list().await?;
    let manifests = futures::stream::iter(&listing.backups)
        .map(|id| archive.manifest(id))
        .buffered(AT_A_TIME)
        .collect::<Vec<_>>()
        .await;
    let (mut rows, mut items) = (Vec::new(), Vec::new());
    for (id, manifest) in listing.backups.iter().zip(manifests) {
        let is_earlier = vault.lineage().is_some_and(|lineage| lineage != id.lineage);
        let (manifest, fault) = match manifest {
            Ok(manifest) => (Some(manifest), None),
            Err(error @ (Error::Unreachable { .. } | Error::Refused { .. })) => return Err(error.into()),
            Err(fault) => (None, Some(fault.to_string())),
        };
        let note = fault.as_deref().or(is_earlier.then_some("of an earlier cluster of this name"));
        rows.push(vec![
            cell(Some(id)),
            cell(Some(age(id.time))),
            cell(manifest.as_ref().map(|it| &it.kubernetes_version)),
            cell(manifest.as_ref().map(|it| it.revision)),
            cell(manifest.as_ref().map(|it| text::bytes(it.stored_bytes))),
            Tone::Busy.cell(note.unwrap_or_default()),
        ]);
        items.push(json!({"id": id.to_string(), "time": id.time, "ofEarlierCluster": is_earlier, "manifest": manifest, "fault": fault}));
    }
    let mut page = Page::new();
    if rows.is_empty() {
        page.line(Tone::Busy, format!("The bucket has no backup of {}.", vault.cluster));
    } else {
        page.table(&["ID", "AGE", "VERSION", "REVISION", "STORED", ""], rows, &[]);
    }
    format.print(&json!({"items": items}), || page.finish()).map(drop)
}
