//! The infrastructure provider whose machines are real kubeadm, kubelet and containerd in namespaces.
//!
//! The scripts in `hack/node` make a node. This module decides which nodes run, and balances their API servers.

mod cloud_init;
mod cluster;
mod load_balancer;
mod machine;
mod node;
mod rack;
pub(crate) mod settings;

use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

pub(crate) use self::load_balancer::forward_from_bridge;
pub(crate) use self::rack::Rack;
use crate::cache::Cache;
use crate::management::Host;
use crate::programs::repository;
use crate::reconcile;

pub(crate) fn start(cache: &Arc<Cache>, rack: &Arc<Rack>) {
    reconcile::spawn(cache, cluster::LabClusters(rack.clone()));
    reconcile::spawn(cache, machine::LabMachines::new(rack.clone()));
}

/// Checks that this host can run kubeadm nodes, and installs what they need. Call it before entering the lab's private
/// network, where nothing can be downloaded.
pub fn prepare_kubeadm_nodes() -> Result<()> {
    check(&Command::new(script("prepare")).output()?).context("--nodes kubeadm")
}

fn script(name: &str) -> PathBuf {
    repository().join("hack/node").join(name)
}

async fn run(host: &Host, command: Command) -> Result<()> {
    check(&host.processes.output(command, "").await?)
}

/// A script's last line says why it failed.
fn check(output: &Output) -> Result<()> {
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", stderr.lines().last().map_or(output.status.to_string(), String::from));
    Ok(())
}
