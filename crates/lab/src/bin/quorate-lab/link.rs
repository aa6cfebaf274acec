//! `hack/lab link`: its flags, and the running lab's side of it.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quorate_lab::{Kind, Lab, Link, ManagementLink, Object, network};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

#[derive(clap::Args, Serialize, Deserialize)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Settings {
    /// The link to this workload cluster
    #[arg(long, value_name = "NAME", group = "target")]
    cluster: Option<String>,
    /// The link to the management cluster
    #[arg(long, group = "target")]
    management: bool,
    /// The round trip, in milliseconds
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(..=60_000))]
    round_trip: Option<u64>,
    /// The bandwidth in each direction, in kbit/s; 0 is unlimited
    #[arg(long, value_name = "KBITS")]
    bandwidth: Option<u64>,
    /// Lose traffic without telling either end
    #[arg(long, value_name = "KIND")]
    black_hole: Option<BlackHole>,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize)]
enum BlackHole {
    /// Nothing crosses until `off`, and then what was sent arrives
    Stall,
    /// The open connections stay dead for ever, and new ones work
    Forget,
    /// End a stall
    Off,
}

/// A lab's links. Each is made when it is first asked for, and lasts as long as the lab.
#[derive(Default)]
pub struct Links {
    management: Mutex<Option<ManagementLink>>,
    /// By the UID of the Cluster, since one that is created again has a new endpoint and a new Secret.
    clusters: Mutex<BTreeMap<String, Link>>,
    /// The kubeconfig that the controller must use, once there is a link to the management cluster.
    pub controller_kubeconfig: watch::Sender<Option<PathBuf>>,
}

impl Links {
    /// Changes what the settings name, and returns a description of the link.
    pub async fn apply(&self, lab: &Lab, settings: &Settings) -> Result<String> {
        ensure!(
            !network::is_private(),
            "a link needs the stand-in for Cluster API; start the lab without --cluster-api"
        );
        match &settings.cluster {
            Some(name) => self.apply_to_cluster(lab, name, settings).await.with_context(|| format!("--cluster {name}")),
            None => self.apply_to_management(lab, settings).await,
        }
    }

    async fn apply_to_cluster(&self, lab: &Lab, name: &str, settings: &Settings) -> Result<String> {
        let uid = lab.objects(Kind::CLUSTER).get(name).await?.uid().to_owned();
        let mut links = self.clusters.lock().await;
        if !links.contains_key(&uid) {
            links.insert(uid.clone(), lab.link_to_cluster(name).await?);
        }
        Ok(settings.apply(&links[&uid]))
    }

    async fn apply_to_management(&self, lab: &Lab, settings: &Settings) -> Result<String> {
        let mut slot = self.management.lock().await;
        let link = if let Some(link) = &*slot {
            link
        } else {
            let link = slot.insert(lab.link()?);
            self.controller_kubeconfig.send_replace(Some(link.kubeconfig.clone()));
            link
        };
        let (controller, admin) = (link.kubeconfig.display(), link.admin_kubeconfig.display());
        Ok(format!("{}\nFor a controller: {controller}\nFor the CLI:      {admin}", settings.apply(link)))
    }
}

impl Settings {
    fn apply(&self, link: &Link) -> String {
        let mut shape = link.shape();
        shape.round_trip = self.round_trip.map_or(shape.round_trip, Duration::from_millis);
        shape.kbits_per_second = self.bandwidth.map_or(shape.kbits_per_second, NonZeroU64::new);
        link.set_shape(shape);
        match self.black_hole {
            Some(BlackHole::Stall) => link.set_cut(true),
            Some(BlackHole::Forget) => link.forget_connections(),
            Some(BlackHole::Off) => link.set_cut(false),
            None => {}
        }
        let bandwidth = shape.kbits_per_second.map_or("unlimited".to_owned(), |it| format!("{it} kbit/s"));
        let (round_trip, stalled) = (shape.round_trip.as_millis(), if link.is_cut() { ", stalled" } else { "" });
        format!("Round trip {round_trip} ms, bandwidth {bandwidth}{stalled}\nSo far: {}", link.traffic())
    }
}
