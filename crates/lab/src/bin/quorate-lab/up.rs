//! `hack/lab up`.

use std::path::PathBuf;

use anyhow::Result;
use quorate_lab::{ControllerOptions, Lab, Options};

use crate::control;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Nodes {
    /// Real etcd and Kubernetes processes under a stand-in kubelet
    Process,
}

#[derive(clap::Args)]
pub struct Args {
    /// Where the kubeconfig and the logs go: a new or empty folder, or an earlier lab's
    #[arg(long)]
    dir: PathBuf,
    /// Leave running Quorate to you, with DIR/controller.kubeconfig
    #[arg(long)]
    no_controller: bool,
    /// What a machine is made of
    #[arg(long, default_value = "process")]
    nodes: Nodes,
    /// An etcd program to run in place of the pinned one
    #[arg(long, value_name = "PATH")]
    etcd: Option<PathBuf>,
}

pub async fn run(Args { dir, no_controller, nodes: Nodes::Process, etcd }: Args) -> Result<()> {
    let program = (!no_controller).then(|| ControllerOptions::default().find_program()).transpose()?;
    let lab = Lab::start(Options { dir: Some(dir), etcd, ..Options::default() }).await?;
    let controller = match program {
        Some(_) => Some(lab.start_controller(ControllerOptions { program, ..ControllerOptions::default() }).await?),
        None => None,
    };
    let listener = control::listen(lab.dir())?;
    eprintln!("The lab is up. Ctrl-C stops it.\n  export KUBECONFIG={}", lab.publish_kubeconfig()?.display());

    let controller_news = async {
        if let Some(controller) = &controller {
            let log = lab.dir().join("controller.log");
            eprintln!("The controller is process {}, and logs to {}", controller.pid(), log.display());
            eprintln!("The controller has ended ({}). The lab goes on without it.", controller.exited().await);
        }
        Ok(())
    };
    tokio::try_join!(control::serve(&lab, listener), controller_news).map(drop)
}
