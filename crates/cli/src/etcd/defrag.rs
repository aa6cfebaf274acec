//! `quorate etcd defrag`: defragments one member at a time, and checks the health of all members before each.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use quorate_api::etcd::MemberId;
use quorate_api::text;
use serde_json::json;

use super::Target;
use crate::output::Format;
use crate::page::{Page, Tone};

/// How long to wait for a member to catch up after a compaction or a defragmentation.
const RECOVERY: Duration = Duration::from_mins(1);
const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// First drop the history of every key. Clients that watch from an old revision must then list again
    #[arg(long)]
    compact: bool,
    /// Continue even if etcd has no quorum while a member is being defragmented, as with one replica or a member down
    #[arg(long)]
    allow_downtime: bool,
}

pub(super) async fn run(mut target: Target, options: &Options, format: Format) -> Result<()> {
    let (key, mut done, mut results) = (target.key.clone(), Vec::new(), Vec::new());
    let stopped = |done: &[MemberId]| match done.len() {
        0 => format!("{key} is not defragmented"),
        count => format!("stopped after {}", text::count(count, "member")),
    };
    let mut next = next_member(&mut target, &done, options, Duration::ZERO).await.with_context(|| stopped(&done))?;
    if options.compact {
        compact(&mut target).await.with_context(|| stopped(&done))?;
        next = next_member(&mut target, &done, options, RECOVERY).await.with_context(|| stopped(&done))?;
    }
    while let Some((id, node)) = next {
        let size = |target: &Target| target.inspection.health.etcd_storage.get(&node).map(|storage| storage.size);
        let before = size(&target);
        target.inspector.etcd_maintenance(&node).await?.defragment().await.with_context(|| stopped(&done))?;
        done.push(id);
        target.observe_again().await?;
        let outcome = next_member(&mut target, &done, options, RECOVERY).await;
        let after = size(&target);
        results.push(json!({"name": node, "id": id.to_string(), "sizeBytesBefore": before, "sizeBytes": after}));
        if format == Format::Text {
            let [before, after] = [before, after].map(|size| size.map_or("?".to_owned(), text::bytes));
            let mut page = Page::new();
            page.line(Tone::Plain, format!("{node}: {before} -> {after}"));
            format.print(&(), || page.finish())?;
        }
        next = outcome.with_context(|| stopped(&done))?;
    }
    let alarm = target
        .inspection
        .health
        .etcd_alarm
        .map(|alarm| format!("{alarm} is still active: run `quorate etcd disarm`.\n"));
    format.print(&json!({"members": results}), || alarm.unwrap_or_default()).map(drop)
}

/// Sends the compaction to each working voter, because each frees its own space and answers only once it has.
async fn compact(target: &mut Target) -> Result<()> {
    let (_, first) = target.maintenance().member_to_ask()?;
    let revision = target.inspector.etcd_maintenance(first).await?.catch_up().await?;
    let working = target.maintenance().etcd_members()?.voters().filter(|voter| voter.working);
    for node in working.filter_map(|voter| voter.name.as_ref()) {
        target.inspector.etcd_maintenance(node).await?.compact(revision).await?;
    }
    target.observe_again().await
}

async fn next_member(
    target: &mut Target,
    done: &[MemberId],
    options: &Options,
    timeout: Duration,
) -> Result<Option<(MemberId, String)>> {
    let started = Instant::now();
    loop {
        match target.maintenance().next_to_defragment(done, options.allow_downtime) {
            Ok(next) => return Ok(next.map(|(member, node)| (member.id, node.to_owned()))),
            Err(objection) if started.elapsed() >= timeout => return Err(objection.into()),
            Err(_) => tokio::time::sleep(POLL).await,
        }
        target.observe_again().await?;
    }
}
