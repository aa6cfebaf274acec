//! `quorate etcd`

mod defrag;
mod snapshot;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use quorate_controller::Key;
use quorate_controller::inspect::{Inspection, Inspector};
use quorate_reconciler::maintenance::Maintenance;
use quorate_reconciler::{Objects, Situation};
use serde_json::json;

use crate::find;
use crate::flags::{Flags, Site};
use crate::output::Format;
use crate::values::object_name;

const EXAMPLES: &str = "\
Examples:
  quorate etcd status demo
  quorate etcd snapshot demo demo.db
  quorate etcd defrag demo --compact && quorate etcd disarm demo    after NOSPACE";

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
    /// Show each member's role and size, and any alarm
    Status(Named),
    /// Save a snapshot, and check it against its hash
    Snapshot {
        #[command(flatten)]
        named: Named,
        /// Where to save it [default: NAME-TIME.db]
        file: Option<PathBuf>,
    },
    /// Defragment one member at a time, the leader last
    Defrag {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        options: defrag::Options,
    },
    /// Clear the alarm NOSPACE, once there is room
    Disarm(Named),
}

#[derive(clap::Args)]
struct Named {
    /// A Cluster, or its control plane
    #[arg(value_parser = object_name)]
    name: String,
}

/// The cluster whose etcd is to be maintained, as it was last observed.
struct Target {
    key: Key,
    inspector: Inspector,
    objects: Objects,
    inspection: Inspection,
}

impl Target {
    async fn find(site: &Site, name: &str) -> Result<Target> {
        let (found, mut inspector) = (find::control_plane(site, name).await?, Inspector::new(site.client.clone()));
        let mut objects = inspector.read(found.view()?, found.provider).await?;
        let inspection = inspector.observe(&mut objects).await?;
        Ok(Target { key: Key::of(&objects.control_plane.metadata), inspector, objects, inspection })
    }

    async fn observe_again(&mut self) -> Result<()> {
        self.inspection = self.inspector.observe(&mut self.objects).await?;
        Ok(())
    }

    fn maintenance(&self) -> Maintenance<'_> {
        Maintenance(self.situation())
    }

    fn situation(&self) -> Situation<'_> {
        Situation::new(&self.objects, &self.inspection.health, Timestamp::now())
    }
}

pub async fn run(Options { command, flags }: Options) -> Result<ExitCode> {
    let (site, format) = (flags.connect()?, flags.output);
    match command {
        Command::Status(Named { name }) => status::run(&Target::find(&site, &name).await?, format)?,
        Command::Snapshot { named, file } => Box::pin(snapshot::run(&site, &named.name, file, format)).await?,
        Command::Defrag { named, options } => {
            Box::pin(defrag::run(Target::find(&site, &named.name).await?, &options, format)).await?
        }
        Command::Disarm(Named { name }) => disarm(Target::find(&site, &name).await?, format).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn disarm(mut target: Target, format: Format) -> Result<()> {
    let key = target.key.clone();
    let was_raised = target.maintenance().may_disarm().with_context(|| format!("{key} is not disarmed"))?;
    if was_raised {
        let (_, node) = target.maintenance().member_to_ask()?;
        target.inspector.etcd_maintenance(node).await?.disarm_no_space().await?;
        target.observe_again().await?;
        ensure!(
            target.inspection.health.etcd_alarm.is_none(),
            "{key} has raised an alarm again: `quorate etcd status` shows which member is full"
        );
    }
    let outcome = if was_raised { "NOSPACE is cleared" } else { "no alarm is active" };
    format.print(&json!({"disarmed": was_raised}), || format!("{key}: {outcome}\n")).map(drop)
}
