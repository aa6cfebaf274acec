//! Follows a restore until it has ended, or needs a person.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use quorate_api::restore::{self, Milestone, Restore, Stage};
use quorate_api::text;
use quorate_controller::backups::open_archive;
use quorate_controller::inspect::{Inspector, Stored};
use quorate_controller::{Key, Resource};
use serde_json::json;

use super::preview::Preview;
use crate::backup::read_policy;
use crate::flags::Site;
use crate::output::{self, Format};
use crate::page::{Page, Tone};

const POLL: Duration = Duration::from_millis(250);
const HINT_AFTER: Duration = Duration::from_secs(15);

pub(super) async fn run(
    site: &Site,
    inspector: &Inspector,
    key: &Key,
    format: Format,
    preview: Option<&Preview>,
) -> Result<ExitCode> {
    let say = |text: String| if format == Format::Text { format.print(&(), || text).map(drop) } else { Ok(()) };
    say(preview.map(|preview| preview.render(true)).unwrap_or_default())?;
    let (started, mut shown) = (Instant::now(), Vec::<String>::new());
    let restore = loop {
        let (restore, news) = match read(site, key).await {
            Ok(restore) => {
                let restore = restore.with_context(|| format!("QuorateRestore {key} has been deleted"))?;
                let news = news(&restore, started.elapsed());
                (Some(restore), news)
            }
            // The restore goes on without this command.
            Err(error) => (None, vec![format!("QuorateRestore {key} cannot be read: {error}")]),
        };
        for line in news.into_iter().filter(|line| !shown.contains(line)).collect::<Vec<_>>() {
            let (mut page, seconds) = (Page::new(), started.elapsed().as_secs());
            page.item(&format!("{:2}:{:02}  ", seconds / 60, seconds % 60), Tone::Plain, &line);
            say(page.finish())?;
            shown.push(line);
        }
        let is_over = |it: &Restore| {
            it.status.observed_generation == Some(it.metadata.generation) && it.status.stage() >= Some(Stage::Complete)
        };
        if let Some(restore) = restore.filter(is_over) {
            break restore;
        }
        tokio::time::sleep(POLL).await;
    };

    let status = &restore.status;
    format.print(&json!({"name": key.name, "plan": preview, "status": status}), || afterwards(&restore))?;
    if status.stage() == Some(Stage::SeedFailed) {
        match seed_output(site, inspector, &restore).await {
            Ok(lines) => lines.iter().for_each(|line| output::tell(&format!("seed: {line}"))),
            Err(error) => output::tell(&format!("The seed's report cannot be read: {error:#}")),
        }
    }
    if status.stage() != Some(Stage::Complete) {
        bail!("QuorateRestore {key}: {}", status.message());
    }
    Ok(ExitCode::SUCCESS)
}

async fn read(site: &Site, key: &Key) -> Result<Option<Restore>> {
    let stored = Resource::restores().object(key).find::<Stored>(&site.client).await?;
    Ok(stored.map(|stored| stored.view(restore::KIND)).transpose()?)
}

/// All that there is to tell by now, in order. The caller leaves out what it has told.
fn news(restore: &Restore, elapsed: Duration) -> Vec<String> {
    let status = &restore.status;
    let milestones =
        [Milestone::SourceVerified, Milestone::Serving].into_iter().filter_map(|it| status.conditions.get(it.as_str()));
    let mut lines: Vec<String> = milestones.map(|condition| condition.message.clone()).collect();
    match status.stage() {
        Some(stage) if stage < Stage::Complete => lines.push(status.message().to_owned()),
        None if elapsed > HINT_AFTER => {
            lines.push("No controller has seen the restore yet: check that Quorate runs".to_owned())
        }
        _ => {}
    }
    lines
}

fn afterwards(restore: &Restore) -> String {
    let (mut page, status) = (Page::new(), &restore.status);
    if status.stage() == Some(Stage::Complete) {
        page.line(Tone::Good, format!("{}.", status.message()));
    }
    page.items(
        "Note: ",
        status.safety_backup.iter().map(|id| format!("The state before the rollback is in backup {id}.")),
    );
    let reports = [
        (
            &status.unknown_workers,
            "The restored data has no Node for these workers. Restart their kubelet, or delete their Machine",
        ),
        (&status.nodes_without_machine, "These Nodes have no Machine. Delete each once you know that its host is gone"),
    ];
    for (names, advice) in reports.into_iter().filter(|(names, _)| !names.is_empty()) {
        page.item("Note: ", Tone::Busy, format!("{advice}: {}.", text::list(names, ", ")));
    }
    page.finish()
}

async fn seed_output(site: &Site, inspector: &Inspector, restore: &Restore) -> Result<Vec<String>> {
    let Some(named) = &restore.spec.policy else { return Ok(Vec::new()) };
    let policy = read_policy(site, &Key::new(&named.namespace, &named.name)).await?;
    let cluster = Key::new(&restore.metadata.namespace, &restore.spec.cluster_name);
    let archive = open_archive(inspector, &policy, &cluster).await.map_err(|cause| anyhow!(cause))?;
    Ok(archive.seed_report(&restore.metadata.name).await?.map(|report| report.output).unwrap_or_default())
}
