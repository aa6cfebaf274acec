//! Finds a cluster's policy, opens its bucket, and reads an age key.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use quorate_api::backup::{BackupId, BackupPolicy, ClusterBackups};
use quorate_api::cluster_api::Cluster;
use quorate_api::text;
use quorate_backup::{Archive, Identities};
use quorate_controller::backups::open_archive;
use quorate_controller::inspect::{Inspector, Stored};
use quorate_controller::startup::EtcdTimeouts;
use quorate_controller::{Key, Resource};
use quorate_transport::Gate;

use crate::find;
use crate::flags::Site;
use crate::values::{namespace, object_name};

const LONGEST_KEY_FILE: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct PolicyFlag {
    /// The QuorateBackupPolicy, if several select the cluster or the Cluster is gone
    #[arg(global = true, long, value_name = "[NAMESPACE/]NAME", value_parser = policy_name)]
    policy: Option<(Option<String>, String)>,
}

fn policy_name(text: &str) -> Result<(Option<String>, String), &'static str> {
    match text.split_once('/') {
        Some((own_namespace, name)) => Ok((Some(namespace(own_namespace)?), object_name(name)?)),
        None => Ok((None, object_name(text)?)),
    }
}

impl PolicyFlag {
    /// A policy that is named with its namespace is trusted to be Quorate's own, wherever that runs.
    pub fn inspector(&self, site: &Site) -> Inspector {
        let own_namespace = self.policy.as_ref().and_then(|(namespace, _)| namespace.clone());
        Inspector::with(site.client.clone(), own_namespace, Gate::open(), EtcdTimeouts::default())
    }

    /// The one of a cluster's policies to use. `None` if it has none, and the flag names none.
    pub fn choose(&self, cluster: &Key, covering: &[Arc<BackupPolicy>]) -> Result<Option<Arc<BackupPolicy>>> {
        let is_named = |policy: &&Arc<BackupPolicy>| {
            let own = &policy.metadata;
            self.policy.as_ref().is_none_or(|(namespace, name)| {
                *name == own.name && namespace.as_ref().is_none_or(|it| *it == own.namespace)
            })
        };
        match (covering.iter().filter(is_named).collect::<Vec<_>>().as_slice(), &self.policy) {
            ([policy], _) => Ok(Some(Arc::clone(policy))),
            ([], None) => Ok(None),
            ([], Some((_, name))) => bail!("--policy: there is no QuorateBackupPolicy {name} that selects {cluster}"),
            (several, _) => {
                let names = text::list(several.iter().map(|policy| Key::of(&policy.metadata)), " or ");
                bail!("{cluster} has several backup policies: choose {names} with --policy")
            }
        }
    }
}

/// A cluster, and one policy's backups of it.
pub struct Vault {
    pub cluster: Key,
    pub policy: Arc<BackupPolicy>,
    /// `None` until the controller has reported on the cluster, and if the Cluster is gone.
    pub entry: Option<ClusterBackups>,
}

impl Vault {
    pub fn of(cluster: &Cluster, policy: Option<Arc<BackupPolicy>>) -> Result<Vault> {
        let key = Key::of(&cluster.metadata);
        let policy = policy.with_context(|| {
            format!("no QuorateBackupPolicy that you may read selects {key}: create one, or name it with --policy")
        })?;
        Ok(Vault { cluster: key, entry: policy.entry(&cluster.metadata).cloned(), policy })
    }

    pub async fn find(site: &Site, name: &str, flag: &PolicyFlag, inspector: &Inspector) -> Result<Vault> {
        let key = match (find::cluster(site, name).await, &flag.policy, &site.namespace) {
            (Ok(key), ..) => key,
            // Backups outlive their Cluster.
            (Err(_), Some((own_namespace, policy)), Some(namespace)) => {
                let policy = read_policy(site, &Key::new(own_namespace.as_ref().unwrap_or(namespace), policy)).await?;
                return Ok(Vault { cluster: Key::new(namespace, name), policy: Arc::new(policy), entry: None });
            }
            (Err(error), ..) => bail!("{error:#} (for the backups of a Cluster that is gone, give --policy)"),
        };
        let cluster: Cluster = Resource::clusters().object(&key).send::<Stored>(&site.client).await?.view("Cluster")?;
        Vault::of(&cluster, flag.choose(&key, &inspector.backup_policies(&cluster).await?)?)
    }

    pub async fn open(&self, inspector: &Inspector) -> Result<Archive> {
        let opened = open_archive(inspector, &self.policy, &self.cluster).await;
        opened.map_err(|cause| anyhow!("QuorateBackupPolicy {}: {cause}", Key::of(&self.policy.metadata)))
    }

    pub fn lineage(&self) -> Option<&str> {
        self.entry.as_ref()?.lineage.as_deref()
    }

    /// `latest` never means a backup of an earlier cluster of the same name, unless that is the only cluster that the bucket knows.
    pub async fn resolve(&self, archive: &Archive, choice: &Choice) -> Result<BackupId> {
        if let Choice::Id(id) = choice {
            return Ok(id.clone());
        }
        let (listing, cluster) = (archive.list().await?, &self.cluster);
        let lineages: BTreeSet<&str> = listing.backups.iter().map(|id| id.lineage.as_str()).collect();
        match listing.latest(self.lineage()) {
            Some(id) if self.lineage().is_some() || lineages.len() == 1 => Ok(id.clone()),
            _ if lineages.is_empty() => bail!("the bucket has no backup of {cluster}"),
            _ => bail!(
                "{cluster} has been made more than once, so `latest` is unclear: give an id from `quorate backup list`"
            ),
        }
    }
}

pub async fn read_policy(site: &Site, key: &Key) -> Result<BackupPolicy> {
    let stored = Resource::backup_policies().object(key).find::<Stored>(&site.client).await?;
    Ok(stored.with_context(|| format!("there is no QuorateBackupPolicy {key}"))?.view("QuorateBackupPolicy")?)
}

#[derive(Clone)]
pub enum Choice {
    Latest,
    Id(BackupId),
}

impl FromStr for Choice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Choice, Self::Err> {
        if text == "latest" { Ok(Choice::Latest) } else { text.parse().map(Choice::Id) }
    }
}

/// `-` is standard input, so that a key can come from a password manager without touching the disk.
pub fn read_identities(path: &Path) -> Result<Identities> {
    let (mut bytes, flag) = (Vec::new(), format!("--identity {}", path.display()));
    let mut fill = |source: &mut dyn Read| source.take(LONGEST_KEY_FILE).read_to_end(&mut bytes);
    let read = if path == Path::new("-") {
        fill(&mut std::io::stdin())
    } else {
        std::fs::File::open(path).and_then(|mut file| fill(&mut file))
    };
    read.with_context(|| flag.clone())?;
    Identities::parse(&encoding_rs::UTF_8.decode(&bytes).0).map_err(|cause| anyhow!("{flag}: {cause}"))
}
