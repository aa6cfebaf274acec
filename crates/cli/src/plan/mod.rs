//! `quorate plan`

mod edit;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use quorate_api::condition::Status;
use quorate_api::provider::Provider;
use quorate_api::version::Version;
use quorate_controller::Key;
use quorate_controller::inspect::{Inspection, Inspector};
use quorate_reconciler::{Forecast, Input, Situation, Template};
use serde_json::json;

use self::edit::Edit;
use self::report::Report;
use crate::file::File;
use crate::flags::{Flags, Site};
use crate::page::Page;
use crate::values::object_name;

const EXAMPLES: &str = "\
It changes nothing. Exit status: 0 if no Machine would be created or deleted, 2 if some would, 1 on an error.

Examples:
  quorate plan demo                      what is still to come?
  quorate plan demo --version v1.34.3
  quorate plan -f cluster.yaml           what would `kubectl apply` set off?
  quorate plan -A                        is anything about to roll?";
const AT_A_TIME: usize = 8;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// A Cluster, or its control plane. With -f, the one to take from the file
    #[arg(value_parser = object_name, required_unless_present_any = ["files", "all_namespaces"])]
    name: Option<String>,
    /// A manifest with the edited control plane, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// As if spec.version were this
    #[arg(long, value_name = "VERSION")]
    version: Option<Version>,
    /// As if spec.replicas were this
    #[arg(long, value_name = "COUNT", allow_negative_numbers = true)]
    replicas: Option<u32>,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(options: Options) -> Result<ExitCode> {
    let files: Vec<File> = options.files.iter().map(|path| File::read(path)).collect::<Result<_>>()?;
    let site = options.flags.connect()?;
    let (edits, unreadable) = edit::gather(&options, &site, &files).await?;
    let plans = futures::stream::iter(&edits).map(|edit| plan(&site, edit, &files)).buffered(AT_A_TIME);
    let reports: Vec<Report> = plans.try_collect().await?;

    let changes_machines = reports.iter().any(|report| report.changes_machines);
    options.flags.output.print(&json!({"changesMachines": changes_machines, "plans": reports}), || {
        let pages = reports.iter().map(|report| report.render(Page::new()));
        pages.collect::<Vec<_>>().join("\n")
    })?;
    if !unreadable.is_empty() {
        bail!("this is not the plan of the whole fleet: {}", quorate_api::text::list(unreadable, "; "));
    }
    if let Some((report, wait)) = reports.iter().find_map(|it| Some((it, it.dead_end.as_ref()?))) {
        bail!("the plan for {}/{} cannot be finished: {}", report.namespace, report.name, wait.message);
    }
    if let Some((edit, report)) = edits.iter().zip(&reports).find(|(edit, _)| edit.changes_kind()) {
        let command = if edit.stored_kind() == Provider::Kubeadm { "adopt" } else { "release" };
        bail!(
            "{}/{} is a {}, and to prune that would delete its Machines: run `quorate {command}` before you apply the file",
            report.namespace,
            report.name,
            edit.stored_kind()
        );
    }
    Ok(if changes_machines { ExitCode::from(2) } else { ExitCode::SUCCESS })
}

async fn plan(site: &Site, edit: &Edit, files: &[File]) -> Result<Report> {
    let control_plane = edit.outcome(&site.client).await?;
    let key = Key::of(&control_plane.metadata);
    let mut inspector = Inspector::new(site.client.clone());
    let mut objects = inspector.read(control_plane, edit.stored_kind()).await?;
    if let Some(template) = edit::template(files, &objects)? {
        objects.template = Template::Found(Arc::new(template));
    }
    // Under a ClusterClass, the user edits the version in the Cluster's topology, which hands it down. So that is part of the
    // edit too.
    if let Some(topology) = objects.cluster.as_mut().and_then(|it| Arc::make_mut(it).spec.topology.as_mut())
        && edit.changes_version(&objects.control_plane)
    {
        topology.version.clone_from(&objects.control_plane.spec.version);
    }
    // A check on pull requests should need no right to the cluster's keys. Without them it plans from the objects alone.
    let observed = inspector.observe(&mut objects).await;
    let has_secrets = observed.is_ok();
    let inspection = observed.unwrap_or_else(|error| Inspection::none(&objects, &error.to_string()));
    let now = Timestamp::now();
    if let Some(fault) = Situation::new(&objects, &inspection.health, now).spec_fault() {
        let verb = if fault.status == Status::False { "is not valid" } else { "cannot be judged" };
        return Err(anyhow!("the spec of {key} {verb}: {}", fault.message));
    }
    let findings = inspector.validate(&objects, &inspection).await;
    let input = Input { validation: findings.as_ref(), ..Input::live(&objects, &inspection.health, now) };
    let forecast = if has_secrets { Forecast::of(&input) } else { Forecast::assuming_valid_secrets(&input) };
    Ok(Report::new(edit, &objects, &inspection, &forecast))
}
