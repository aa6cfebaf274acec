//! `hack/lab up`.

use std::path::PathBuf;

use anyhow::Result;
use quorate_lab::network::{self, relay};
use quorate_lab::{Controller, ControllerOptions, Lab, Nodes, Options};
use tokio::sync::watch;

use crate::link::Links;
use crate::{control, isolation};

#[derive(clap::Args)]
#[allow(clippy::struct_excessive_bools, reason = "each is a flag")]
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
    /// Run Cluster API's programs from this folder in place of the stand-in
    #[arg(long, value_name = "BIN_DIR")]
    cluster_api: Option<PathBuf>,
    /// Run KubeadmControlPlane's controller too
    #[arg(long)]
    kcp: bool,
    /// An etcd program to run in place of the pinned one
    #[arg(long, value_name = "PATH")]
    etcd: Option<PathBuf>,
    /// Run an S3 server, write DIR/age.key, and back up every cluster in the namespace default
    #[arg(long)]
    backups: bool,
    /// This is the process in the private network
    #[arg(long, hide = true)]
    inside: bool,
}

pub async fn run(Args { dir, no_controller, nodes, cluster_api, kcp, etcd, backups, inside }: Args) -> Result<()> {
    let options = Options { dir: Some(dir.clone()), etcd, cluster_api, kcp, nodes, ..Options::default() };
    options.check()?;
    if nodes == Nodes::Kubeadm {
        quorate_lab::prepare_kubeadm_nodes()?;
    }
    let program = (!no_controller).then(|| ControllerOptions::default().find_program()).transpose()?;
    if inside {
        tokio::select! {
            biased;
            ended = isolation::outside_has_ended() => ended,
            result = serve(options, program, backups, true) => result,
        }
    } else if options.cluster_api.is_some() && !network::is_private() {
        isolation::run_inside(&dir).await
    } else {
        serve(options, program, backups, false).await
    }
}

async fn serve(options: Options, program: Option<PathBuf>, backups: bool, inside: bool) -> Result<()> {
    let nodes = options.nodes;
    let lab = Lab::start(options).await?;
    let bucket = if backups { Some(lab.start_bucket(&[]).await?) } else { None };
    if let Some(bucket) = &bucket {
        bucket.apply_policy(&lab).await?;
        eprintln!("Backups go to http://{}, and {} opens them.", bucket.socket(), bucket.identity().display());
    }
    let options = ControllerOptions { program, ..ControllerOptions::default() };
    let controller = match options.program {
        Some(_) => Some(lab.start_controller(options.clone()).await?),
        None => None,
    };
    let listener = control::listen(lab.dir())?;
    let relay =
        if inside { Some(relay::Inside::start(&lab, bucket.as_ref(), isolation::way_out()?).await?) } else { None };
    eprintln!("The lab is up. Ctrl-C stops it.\n  export KUBECONFIG={}", lab.publish_kubeconfig()?.display());

    let links = Links::default();
    let rerouted = links.controller_kubeconfig.subscribe();
    let controller_news = async {
        if let Some(controller) = controller { follow(&lab, controller, options, rerouted).await } else { Ok(()) }
    };
    let relaying = async { if let Some(relay) = relay { relay.serve().await.map(drop) } else { Ok(()) } };
    tokio::try_join!(control::serve(&lab, nodes, &links, listener), controller_news, relaying).map(drop)
}

/// Reports on the controller, and restarts it when it is given another kubeconfig.
async fn follow(
    lab: &Lab,
    mut controller: Controller,
    options: ControllerOptions,
    mut rerouted: watch::Receiver<Option<PathBuf>>,
) -> Result<()> {
    let log = lab.dir().join("controller.log");
    loop {
        eprintln!("The controller is process {}, and logs to {}", controller.pid(), log.display());
        eprintln!("It serves https://{}/metrics", controller.metrics_addr());
        tokio::select! {
            status = controller.exited() => {
                eprintln!("The controller has ended ({status}). The lab goes on without it.");
                return Ok(());
            }
            changed = rerouted.changed() => changed?,
        }
        eprintln!("Restarting the controller, so that it uses the link to the management cluster.");
        controller.kill().await;
        let kubeconfig = rerouted.borrow_and_update().clone();
        controller = lab.spawn_controller(ControllerOptions { kubeconfig, ..options.clone() })?;
    }
}
