//! `hack/bench rollout`.

use std::collections::BTreeMap;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use quorate_lab::{ClusterManifest, ControllerOptions, Event, History, Kind, Lab, Options};
use serde_json::json;

use super::timeline::{Milestone, Timeline};
use super::{millis, summarize};

const NAME: &str = "bench";
const VERSIONS: [&str; 4] = ["v1.31.4", "v1.32.3", "v1.33.4", "v1.34.3"];
/// For this long after a member connects, etcd may call the cluster unhealthy and refuse a removal.
const ETCD_WINDOW: Duration = Duration::from_secs(5);
/// How far off the window's end may be, since the watcher only samples etcd.
const SAMPLING_ERROR: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Args {
    /// How many minor versions to climb, at three replacements each
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=3))]
    upgrades: u8,
    /// Keep the logs in this folder
    #[arg(long)]
    dir: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Create,
    Delete,
    Release,
    ReleaseOfLeader,
    ReleaseAfterWindow,
}

impl Step {
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Delete => "delete",
            Self::Release => "release",
            Self::ReleaseOfLeader => "release, with leadership transfer",
            Self::ReleaseAfterWindow => "release, held by the 5 s window",
        }
    }

    pub(super) fn waits_for_etcd(self) -> bool {
        matches!(self, Self::ReleaseOfLeader | Self::ReleaseAfterWindow)
    }
}

pub async fn run(Args { upgrades, dir }: Args) -> Result<()> {
    let (program, mut out) = (ControllerOptions::default().find_program()?, stdout());
    let versions = &VERSIONS[VERSIONS.len() - 1 - usize::from(upgrades)..];
    writeln!(out, "Controller: {}\nCreating three machines at {}", program.display(), versions[0])?;
    let lab = Lab::start(Options { dir, ..Options::default() }).await?;
    let options = ControllerOptions { program: Some(program), ..ControllerOptions::default() };
    let (_controller, watcher) = (lab.start_controller(options).await?, lab.watch(NAME).await?);
    lab.apply(&ClusterManifest::new(NAME, 3, versions[0])?.to_string()).await?;
    lab.wait_settled(NAME).await?;
    let timeline = Timeline::start(&lab, NAME).await?;

    let mut times = BTreeMap::<Step, Vec<Duration>>::new();
    for version in &versions[1..] {
        writeln!(out, "\nUpgrading to {version}")?;
        lab.objects(Kind::CONTROL_PLANE).patch(NAME, json!({"spec": {"version": version}})).await?;
        let edited = Instant::now();
        lab.wait_settled(NAME).await?;
        watcher.check().await?;
        for (step, machine, time) in measure(&timeline, &watcher.history(), edited)? {
            writeln!(out, "  {:34} {machine:12} {:>9}", step.label(), millis(time))?;
            times.entry(step).or_default().push(time);
        }
    }

    let (imposed, own): (Vec<_>, Vec<_>) = times.into_iter().partition(|(step, _)| step.waits_for_etcd());
    writeln!(out, "\n{:36} {:>5} {:>9} {:>9}", "From \"could act\" to \"acted\"", "steps", "median", "slowest")?;
    let all: Vec<_> = own.iter().flat_map(|(_, times)| times).copied().collect();
    for (step, times) in own {
        summarize(step.label(), &times)?;
    }
    summarize("all of these", &all)?;
    writeln!(out, "With a wait that etcd imposes{}", if imposed.is_empty() { ": none" } else { "" })?;
    imposed.into_iter().try_for_each(|(step, times)| summarize(step.label(), &times))
}

/// The steps of the upgrade that began at `edited`.
pub(super) fn measure(
    timeline: &Timeline,
    history: &History,
    edited: Instant,
) -> Result<Vec<(Step, String, Duration)>> {
    let (created, deleted) = (history.created(), history.deleted());
    ensure!(created.len() == deleted.len() + 3, "the upgrade did not replace Machines one for one:\n{history}");
    let (mut steps, mut could_create) = (Vec::new(), edited);
    for (&new, &old) in created[created.len() - 3..].iter().zip(&deleted[deleted.len() - 3..]) {
        let (deleting, released) = (timeline.when(old, Milestone::Deleting)?, timeline.when(old, Milestone::Released)?);
        let (at_hook, healthy) = (timeline.when(old, Milestone::AtHook)?, timeline.healthy(new)?);
        let window_end = history.events.iter().find(|(_, it)| *it == Event::MemberPromoted(new.into()));
        let window_end = window_end.map_or(edited, |(joined, _)| *joined + ETCD_WINDOW);
        let release = if at_hook + SAMPLING_ERROR * 2 < window_end && window_end < released + SAMPLING_ERROR {
            Step::ReleaseAfterWindow
        } else if leader_at(history, healthy) == Some(old) {
            Step::ReleaseOfLeader
        } else {
            Step::Release
        };
        steps.extend([
            (Step::Create, new.into(), timeline.when(new, Milestone::Created)? - could_create),
            (Step::Delete, old.into(), deleting - healthy),
            (release, old.into(), released - at_hook),
        ]);
        could_create = timeline.when(old, Milestone::Gone)?;
    }
    Ok(steps)
}

fn leader_at(history: &History, time: Instant) -> Option<&str> {
    history.events.iter().rev().find_map(|(at, event)| match event {
        Event::LeaderChanged(leader) if *at <= time => Some(leader.as_str()),
        _ => None,
    })
}
