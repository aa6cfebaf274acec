//! A line for each control plane, from its stored status: one request for each kind, however many there are.

use anyhow::Result;
use quorate_api::control_plane::QuorateControlPlaneStatus;
use quorate_api::meta::Object;
use quorate_api::provider::Provider;
use quorate_controller::inspect::Stored;
use quorate_controller::{Key, Resource};
use serde::{Deserialize, Serialize};

use super::state::{State, stored_spec_fault};
use crate::find;
use crate::flags::Site;
use crate::page::{Page, Tone, cell};

/// So little of the spec that a fault elsewhere in it does not hide the row.
#[derive(Default, Deserialize)]
struct Spec {
    version: Option<String>,
    replicas: Option<i64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    kind: &'static str,
    namespace: String,
    name: String,
    version: Option<String>,
    replicas: i64,
    ready_replicas: i32,
    up_to_date_replicas: i32,
    state: State,
}

impl Row {
    fn new(provider: Provider, stored: Stored) -> Row {
        let (Object { metadata, spec, status }, fault) =
            match stored.view::<Spec, QuorateControlPlaneStatus>(provider.kind()) {
                Ok(view) => (view, None),
                Err(malformed) => (malformed.without_spec(), Some(malformed.to_string())),
            };
        let (key, conditions) = (Key::of(&metadata), &status.conditions);
        let state = match fault {
            Some(fault) => State::unreadable(&key, &fault, conditions),
            None => State::stored(&key, provider, conditions, metadata.generation)
                .or_spec_fault(&key, stored_spec_fault(conditions)),
        };
        Row {
            kind: provider.kind(),
            state,
            namespace: metadata.namespace,
            name: metadata.name,
            version: spec.version,
            replicas: spec.replicas.unwrap_or(1),
            ready_replicas: status.ready_replicas.unwrap_or_default(),
            up_to_date_replicas: status.up_to_date_replicas.unwrap_or_default(),
        }
    }
}

pub async fn rows(site: &Site) -> Result<Vec<Row>> {
    let of = async |provider| {
        let all = find::items::<Stored>(&site.client, &Resource::of(provider), site.namespace.as_deref()).await?;
        anyhow::Ok(all.into_iter().map(move |stored| Row::new(provider, stored)))
    };
    let (ours, theirs) = tokio::try_join!(of(Provider::Quorate), of(Provider::Kubeadm))?;
    let mut rows: Vec<Row> = ours.chain(theirs).collect();
    rows.sort_by_cached_key(|row| (row.state.level, row.namespace.clone(), row.name.clone()));
    Ok(rows)
}

pub fn render(rows: &[Row], namespace: Option<&str>) -> String {
    let mut page = Page::new();
    if rows.is_empty() {
        let place = namespace.map(|name| format!(" in namespace {name}: try -A")).unwrap_or_default();
        page.line(Tone::Plain, format!("There is no control plane{place}"));
        return page.finish();
    }
    let line = |row: &Row| {
        vec![
            cell(Some(if namespace.is_some() { row.name.clone() } else { format!("{}/{}", row.namespace, row.name) })),
            cell(Some(if row.kind == Provider::Quorate.kind() { "Quorate" } else { "KCP" })),
            cell(row.version.as_ref()),
            cell(Some(format!("{}/{}", row.ready_replicas, row.replicas))),
            cell(Some(format!("{}/{}", row.up_to_date_replicas, row.replicas))),
            row.state.level.tone().cell(row.state.summary()),
        ]
    };
    page.table(&["NAME", "KIND", "VERSION", "READY", "UPDATED", "STATE"], rows.iter().map(line).collect(), &[0]);
    page.finish()
}
