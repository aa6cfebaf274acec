//! `quorate etcd snapshot`: streams a member's database to a file that etcd's own tools can restore.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use jiff::Timestamp;
use quorate_api::text;
use quorate_backup::Checksum;
use quorate_workload_cluster::Snapshot;
use serde_json::json;

use super::Target;
use crate::flags::Site;
use crate::output::Format;
use crate::page::{Page, Tone};
use crate::saved_file::SavedFile;

pub(super) async fn run(site: &Site, name: &str, path: Option<PathBuf>, format: Format) -> Result<()> {
    let path = path.unwrap_or_else(|| format!("{name}-{}.db", Timestamp::now().strftime("%Y%m%dT%H%M%SZ")).into());
    let shown = path.display().to_string();
    let mut file = SavedFile::begin(&path).with_context(|| format!("{shown} cannot be written"))?;
    let (target, unsaved) = (Target::find(site, name).await?, || format!("nothing was saved to {shown}"));
    let (_, node) = target.maintenance().member_to_ask().with_context(unsaved)?;
    let mut member = target.inspector.etcd_maintenance(node).await?;
    let revision = member.catch_up().await.with_context(unsaved)?;
    let (size, hash) = copy(member.snapshot().await.with_context(unsaved)?, &mut file).await.with_context(unsaved)?;
    file.finish().with_context(unsaved)?;

    let mut page = Page::new();
    page.line(Tone::Good, format!("Saved {shown}: {}, checked against its hash.", text::bytes(size)));
    page.line(
        Tone::Plain,
        format!("It is from {node}, at revision {revision} or later, and holds the cluster's Secrets."),
    );
    let report =
        json!({"file": shown, "member": node, "revision": revision, "sizeBytes": size, "databaseSha256": hash});
    format.print(&report, || page.finish()).map(drop)
}

/// Writes the snapshot to `file` and verifies it. Returns its size and its SHA-256.
async fn copy(mut snapshot: Snapshot, file: &mut impl Write) -> Result<(u64, String)> {
    let (mut checksum, mut meter, mut size) = (Checksum::default(), Meter::default(), 0);
    while let Some((piece, remaining)) = snapshot.next().await? {
        file.write_all(&piece)?;
        checksum.take(&piece);
        size += piece.len() as u64;
        meter.show(size, size.saturating_add(remaining));
    }
    checksum.check().context("what arrived does not match its hash: try again")
}

/// On standard error: one line that is redrawn on a terminal, and elsewhere a line for each quarter.
#[derive(Default)]
struct Meter {
    shown: Option<u64>,
}

impl Meter {
    fn show(&mut self, done: u64, total: u64) {
        let (percent, mut stream) = (done.saturating_mul(100) / total.max(1), std::io::stderr());
        let (mark, start, end) = if stream.is_terminal() { (percent, "\r", "") } else { (percent / 25, "", "\n") };
        if self.shown.replace(mark) != Some(mark) {
            let _ = write!(stream, "{start}{percent:3}% of {}{end}", text::bytes(total));
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.shown.is_some() && std::io::stderr().is_terminal() {
            let _ = writeln!(std::io::stderr());
        }
    }
}
