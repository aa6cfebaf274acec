//! `quorate rollout`

mod follow;
mod history;
mod order;
mod template;
mod undo;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::StreamExt;
use jiff::Timestamp;
use quorate_api::provider::Provider;
use quorate_controller::{Key, Resource};
use serde::de::IgnoredAny;
use serde_json::json;

use self::order::Order;
use crate::find::{self, Found};
use crate::flags::{Flags, Site};
use crate::output;
use crate::page::{Page, Tone};
use crate::values::{duration, object_name};

const EXAMPLES: &str = "\
Examples:
  quorate rollout pause demo          start no replacement, but keep remediating
  quorate rollout status demo         follow it to its end
  quorate rollout history demo        what changed, and which Machines came and went?
  quorate rollout undo demo           go back to the last spec that was fully rolled out
  quorate rollout hurry -A --for 2h   lift every rollout gate, for an urgent fix";
/// Our field manager. Flux reverts fields that a manager named kubectl has set, but leaves other managers' alone.
const MANAGER: &str = "quorate-rollout";
const AT_A_TIME: usize = 8;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Finish the replacement under way and start no other. Remediation continues
    Pause(Choice),
    /// Undo a pause
    Resume(Choice),
    /// Replace every Machine
    Restart {
        /// A Cluster, or its control plane
        #[arg(value_parser = object_name)]
        name: String,
    },
    /// Lift the rollout gates for a while. The quorum and preflight checks still apply
    Hurry {
        #[command(flatten)]
        choice: Choice,
        /// For how long, up to 24h
        #[arg(long = "for", value_name = "TIME", value_parser = duration, required_unless_present = "cancel")]
        length: Option<Duration>,
        /// End a hurry now
        #[arg(long, conflicts_with = "length")]
        cancel: bool,
    },
    /// Follow a rollout, and exit with 0 once it has ended or 2 if it is paused or stalled
    Status(follow::Options),
    /// Show the revisions of the spec, and each Machine that came or went, with the reason
    History {
        /// A Cluster, or its control plane
        #[arg(value_parser = object_name)]
        name: String,
    },
    /// Put the spec back to an earlier revision
    Undo(undo::Options),
}

#[derive(clap::Args)]
struct Choice {
    /// A Cluster, or its control plane. With -A and no name, all of them
    #[arg(value_parser = object_name)]
    name: Option<String>,
}

pub async fn run(Options { command, flags }: Options) -> Result<ExitCode> {
    let now = Timestamp::from_second(Timestamp::now().as_second())?;
    let (name, order) = match command {
        Command::Status(options) => return follow::run(&options, &flags).await,
        Command::History { name } => return history::run(&name, &flags).await,
        Command::Undo(options) => return Box::pin(undo::run(&options, &flags)).await,
        Command::Pause(choice) => (choice.name, Order::Pause),
        Command::Resume(choice) => (choice.name, Order::Resume),
        Command::Restart { name } => (Some(name), Order::Restart),
        Command::Hurry { choice, length: Some(length), .. } => (choice.name, Order::Hurry(now.checked_add(length)?)),
        Command::Hurry { choice, length: None, .. } => (choice.name, Order::EndHurry),
    };
    ensure!(name.is_some() || flags.all_namespaces, "name a cluster, or add -A for all of them");
    let site = flags.connect()?;
    let all = chosen(&site, name.as_deref(), order).await?;
    let (site, total) = (&site, all.len());
    let outcomes = futures::stream::iter(all).map(|found| async move { give(site, &found?, order, now).await });
    let outcomes = outcomes.buffered(AT_A_TIME);

    let (mut page, mut items, mut failed) = (Page::new(), Vec::new(), 0);
    for outcome in outcomes.collect::<Vec<_>>().await {
        match outcome {
            Ok((key, notes)) => {
                page.line(Tone::Plain, format!("{key}: {order}"));
                page.items("Note: ", &notes);
                items.push(
                    json!({"namespace": key.namespace, "name": key.name, "message": order.to_string(), "notes": notes}),
                );
            }
            Err(error) if total == 1 => return Err(error),
            Err(error) => {
                failed += 1;
                output::tell(&format!("error: {error:#}"));
            }
        }
    }
    flags.output.print(&json!({"items": items}), || page.finish())?;
    ensure!(failed == 0, "{failed} of {total} control planes were not changed");
    Ok(ExitCode::SUCCESS)
}

/// The control planes to change. One that cannot be read becomes an error in the list, so that the others are still
/// changed.
async fn chosen(site: &Site, name: Option<&str>, order: Order) -> Result<Vec<Result<Found>>> {
    let provider = Provider::Quorate;
    let Some(name) = name else {
        let all = find::each(&site.client, &Resource::of(provider), None).await?;
        ensure!(!all.is_empty(), "there is no {provider} in any namespace: check --context");
        return Ok(all.into_iter().map(|json| Ok(Found { provider, json: json? })).collect());
    };
    let found = find::control_plane(site, name).await?;
    let is_possible = found.provider == provider || order == Order::Restart;
    ensure!(is_possible, "{name} has a {}, which has no rollout gates: see `quorate adopt`", found.provider);
    Ok(vec![Ok(found)])
}

/// Patches one control plane. Returns its key, and notes for the user on the effect.
async fn give(site: &Site, found: &Found, order: Order, now: Timestamp) -> Result<(Key, Vec<String>)> {
    let control_plane = found.view()?;
    let key = Key::of(&control_plane.metadata);
    let call = Resource::of(found.provider).object(&key).merge(&order.patch(now)).with("fieldValidation", "Strict");
    let sent = call.with("fieldManager", MANAGER).metadata_only().send::<IgnoredAny>(&site.client).await;
    sent.map_err(|error| anyhow::anyhow!("{key}: {error}"))?;
    Ok((key, order.notes(found, &control_plane, now)))
}
