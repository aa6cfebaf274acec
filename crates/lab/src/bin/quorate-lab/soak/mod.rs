//! `hack/soak`: runs the controller under faults, records a history of what happens, and judges that history.

mod chaos;
mod cut_points;
mod cuts;
mod history;
mod inventory;
mod judge;
mod leak_scanner;
mod policy;
mod scan;
mod schedule;
mod trial;

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// How long the faults go on. With 0, the cluster meets only the admission policy
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(0..=1440))]
    minutes: u32,
    /// Chooses the faults and the edits
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    files: Files,
}

#[derive(clap::Args)]
struct Files {
    /// Record the history in this file
    #[arg(long, value_name = "FILE", default_value = "history.jsonl")]
    history: PathBuf,
    /// Keep the logs in this folder
    #[arg(long)]
    dir: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Cut the controller off at each write of a creation, an upgrade, a remediation and a deletion
    #[command(override_usage = "hack/soak cuts [OPTIONS]")]
    Cuts {
        /// Stop after this many runs with cuts, even if some writes have not been cut. Events need three
        #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
        most_runs: u8,
        #[command(flatten)]
        files: Files,
    },
    /// Judge a saved history again
    #[command(override_usage = "hack/soak judge <FILE>")]
    Judge { file: PathBuf },
}

pub async fn run(Args { command, minutes, seed, files }: Args) -> Result<()> {
    let history = match command {
        None => chaos::run(minutes, seed, &files).await.map(|()| files.history)?,
        Some(Command::Cuts { most_runs, files }) => {
            cuts::run(most_runs.into(), &files).await.map(|()| files.history)?
        }
        Some(Command::Judge { file }) => file,
    };
    print_verdicts(&history)
}

fn print_verdicts(file: &Path) -> Result<()> {
    let (verdicts, mut out) = (judge::judge(&history::read(file)?), stdout());
    writeln!(out, "\n{}", file.display())?;
    verdicts.iter().try_for_each(|verdict| write!(out, "{verdict}"))?;
    let failed: Vec<_> = verdicts.iter().filter(|it| !it.failures.is_empty()).map(|it| it.subject).collect();
    ensure!(failed.is_empty(), "the history fails on: {}", failed.join(", "));
    Ok(())
}
