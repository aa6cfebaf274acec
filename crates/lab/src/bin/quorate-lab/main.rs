//! The program behind `hack/lab`, `hack/demo`, `hack/bench` and `hack/soak`.

#![allow(clippy::indexing_slicing, reason = "reading a missing JSON field gives null; it does not panic")]

mod bench;
mod control;
mod demo;
mod isolation;
mod link;
mod progress;
mod soak;
mod up;

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use quorate_lab::{ClusterManifest, Etcdctl, Fault, Nodes, WorkerGroup, network};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::control::Request;

/// Real Kubernetes control planes on this machine, for trying Quorate out
#[derive(Parser)]
#[command(bin_name = "hack/lab")]
enum Command {
    /// Run a management cluster, with Quorate, until SIGINT or SIGTERM
    Up(up::Args),
    /// Print a cluster's manifests
    Cluster {
        /// The name of the Cluster and of its control plane
        name: String,
        /// How many control-plane machines
        #[arg(long, default_value_t = 3)]
        replicas: u32,
        /// The Kubernetes version
        #[arg(long, default_value = "v1.34.3")]
        version: String,
        /// What a machine is made of
        #[arg(long, default_value = "process")]
        nodes: Nodes,
        /// Use a KubeadmControlPlane in place of a QuorateControlPlane
        #[arg(long)]
        kcp: bool,
        /// Add a MachineDeployment NAME-GROUP for each group, as in a=2,b=1
        #[arg(long, value_name = "GROUP=COUNT", value_delimiter = ',')]
        workers: Vec<WorkerGroup>,
        /// Print a ClusterClass, and a Cluster with a topology
        #[arg(long)]
        cluster_class: bool,
    },
    /// Inject a fault into a machine, or clear it
    Fault {
        /// The folder of a running lab
        #[arg(long)]
        dir: PathBuf,
        /// A Machine's name, or `next` for the next one to boot
        machine: String,
        kind: Fault,
        /// Undo the fault
        #[arg(long)]
        clear: bool,
    },
    /// Slow down or break the link between Quorate and a cluster, and show what has crossed it
    Link {
        /// The folder of a running lab
        #[arg(long)]
        dir: PathBuf,
        #[command(flatten)]
        settings: link::Settings,
    },
    /// Run etcdctl against a Machine's member
    Etcdctl {
        /// The folder of a running lab
        #[arg(long)]
        dir: PathBuf,
        /// A Machine's name
        machine: String,
        /// What to pass to etcdctl
        #[arg(last = true, required = true)]
        args: Vec<String>,
    },
    /// Upgrade a three-machine control plane while a client writes to it
    #[command(hide = true, override_usage = "hack/demo [OPTIONS]")]
    Demo {
        /// Keep the logs in this folder
        #[arg(long)]
        dir: Option<PathBuf>,
        /// In place of the upgrade, lose two of the three hosts and restore the cluster
        #[arg(long)]
        restore: bool,
    },
    /// Measure the controller from outside
    #[command(hide = true, subcommand, override_usage = "hack/bench <COMMAND>")]
    Bench(bench::Bench),
    /// Keep a cluster upgrading and scaling under random faults, record what happens, and judge it
    #[command(hide = true, override_usage = "hack/soak [OPTIONS]\n       hack/soak <COMMAND>")]
    Soak(soak::Args),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let command = Command::parse();
    let filter = EnvFilter::try_from_env("QUORATE_LAB_LOG").unwrap_or_else(|_| EnvFilter::new("off"));
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();

    // A signal is how `up` is meant to end; for the others it means that they did not finish.
    let interrupted = if matches!(command, Command::Up(_)) { ExitCode::SUCCESS } else { ExitCode::from(130) };
    let result = tokio::select! {
        biased;
        result = stop_signal() => result.map(|()| interrupted),
        result = Box::pin(run(command)) => result.map(|()| ExitCode::SUCCESS),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn run(command: Command) -> Result<()> {
    match command {
        Command::Up(args) => up::run(args).await,
        Command::Cluster { name, replicas, version, nodes, kcp, workers, cluster_class } => {
            let manifest = ClusterManifest::new(&name, replicas, &version)?.with_nodes(nodes).with_workers(workers)?;
            let manifest = if kcp { manifest.with_kcp()? } else { manifest };
            let manifest = if cluster_class { manifest.with_cluster_class() } else { manifest };
            Ok(write!(std::io::stdout(), "{manifest}")?)
        }
        Command::Fault { dir, machine, kind, clear } => {
            control::ask(&dir, &Request::Fault { machine, kind, clear }).await
        }
        Command::Link { dir, settings } => {
            let description: String = control::ask(&dir, &Request::Link(settings)).await?;
            Ok(writeln!(std::io::stdout(), "{description}")?)
        }
        Command::Etcdctl { dir, machine, args } => {
            let (lab, etcdctl): (u32, Etcdctl) = control::ask(&dir, &Request::Etcdctl { machine }).await?;
            Err(network::beside(lab, etcdctl.command())?.args(args).exec()).context("starting etcdctl")
        }
        Command::Demo { dir, restore } => demo::run(dir, restore).await,
        Command::Bench(bench) => bench::run(bench).await,
        Command::Soak(args) => Box::pin(soak::run(args)).await,
    }
}

async fn stop_signal() -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_command_is_well_formed() {
        <super::Command as clap::CommandFactory>::command().debug_assert();
    }
}
