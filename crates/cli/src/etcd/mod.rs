//! `quorate etcd`

mod defrag;
mod saved_file;
mod snapshot;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use quorate_controller::Key;
use quorate_controller::inspect::{Inspection, Inspector};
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

/// A cluster, as it was last seen.
struct Patient {
    key: Key,
    inspector: Inspector,
    objects: Objects,
    inspection: Inspection,
}

impl Patient {
    async fn find(site: &Site, name: &str) -> Result<Patient> {
        let (found, mut inspector) = (find::control_plane(site, name).await?, Inspector::new(site.client.clone()));
        let mut objects = inspector.read(found.view()?, found.provider).await?;
        let inspection = inspector.observe(&mut objects).await?;
        Ok(Patient { key: Key::of(&objects.control_plane.metadata), inspector, objects, inspection })
    }

    async fn look_again(&mut self) -> Result<()> {
        self.inspection = self.inspector.observe(&mut self.objects).await?;
        Ok(())
    }

    fn situation(&self) -> Situation<'_> {
        Situation::new(&self.objects, &self.inspection.health, Timestamp::now())
    }
}

pub async fn run(Options { command, flags }: Options) -> Result<ExitCode> {
    let (site, format) = (flags.connect()?, flags.output);
    match command {
        Command::Status(Named { name }) => status::run(&Patient::find(&site, &name).await?, format)?,
        Command::Snapshot { named, file } => Box::pin(snapshot::run(&site, &named.name, file, format)).await?,
        Command::Defrag { named, options } => {
            defrag::run(Patient::find(&site, &named.name).await?, &options, format).await?
        }
        Command::Disarm(Named { name }) => disarm(Patient::find(&site, &name).await?, format).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn disarm(mut patient: Patient, format: Format) -> Result<()> {
    let key = patient.key.clone();
    let was_raised = patient.situation().may_disarm().with_context(|| format!("{key} is not disarmed"))?;
    if was_raised {
        let (_, node) = patient.situation().member_to_ask()?;
        patient.inspector.etcd_maintenance(node).await?.disarm_no_space().await?;
        patient.look_again().await?;
        ensure!(
            patient.inspection.health.etcd_alarm.is_none(),
            "{key} has raised an alarm again: `quorate etcd status` shows which member is full"
        );
    }
    let outcome = if was_raised { "NOSPACE is cleared" } else { "no alarm stands" };
    format.print(&json!({"disarmed": was_raised}), || format!("{key}: {outcome}\n")).map(drop)
}
