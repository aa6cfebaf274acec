//! The `quorate` command.

mod controller;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A Cluster API control-plane provider that never loses etcd quorum.
#[derive(Parser)]
#[command(name = "quorate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Reconcile the QuorateControlPlanes of a management cluster
    Controller(controller::Options),
    /// Print the CustomResourceDefinitions
    Crds,
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Controller(options) => controller::run(options),
        Command::Crds => print_crds(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", quorate_api::text::printable(&format!("{error:#}"), 2000));
            ExitCode::FAILURE
        }
    }
}

fn print_crds() -> anyhow::Result<()> {
    let yaml = quorate_api::text::yaml(&quorate_api::control_plane::crd()).map_err(anyhow::Error::msg)?;
    match std::io::stdout().write_all(yaml.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
