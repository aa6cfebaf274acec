//! The snapshot of a restore from a backup or a file: it is opened, verified, and staged for the seed.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow, bail, ensure};
use quorate_api::backup::BackupId;
use quorate_backup::staging::Source;
use quorate_backup::{Archive, Contents, Identities, Manifest};
use quorate_controller::Key;
use quorate_controller::inspect::Inspector;
use quorate_controller::restore::Examiner;
use quorate_reconciler::SecretKind;

use super::Options;
use crate::backup::{Vault, read_identities};

pub(super) struct Snapshot {
    archive: Archive,
    pub(super) contents: Contents,
    origin: Origin,
}

enum Origin {
    Backup {
        id: BackupId,
        manifest: Box<Manifest>,
        identities: Identities,
    },
    /// `ca_line` is a line of the cluster CA's certificate.
    File {
        file: File,
        name: String,
        ca_line: Vec<u8>,
    },
}

impl Snapshot {
    /// Reads what comes with the snapshot, and tells `examiner` of it.
    pub(super) async fn open(
        options: &Options,
        vault: &Vault,
        inspector: &mut Inspector,
        examiner: &mut Examiner,
    ) -> Result<Snapshot> {
        let archive = vault.open(inspector).await?;
        let (contents, origin) = match (&options.from_backup, &options.identity, &options.from_file) {
            (Some(choice), Some(identity), _) => {
                let (identities, id) = (read_identities(identity)?, vault.resolve(&archive, choice).await?);
                let (manifest, contents) = archive.open(&id, &identities).await?;
                if let Some(own) = vault.lineage().filter(|own| *own != id.lineage)
                    && !options.rollback
                {
                    bail!(
                        "backup {id} is of an earlier cluster of this name, and this one's ids have {own}. To restore it all the same, add --rollback"
                    );
                }
                (contents, Origin::Backup { id, manifest: Box::new(manifest), identities })
            }
            (.., Some(path)) => Box::pin(of_file(path, vault, inspector, examiner)).await?,
            _ => bail!("give --from-backup with --identity, or --from-file"),
        };
        examiner.compare_with(inspector, &contents).await.map_err(|cause| anyhow!(cause))?;
        Ok(Snapshot { archive, contents, origin })
    }

    /// `None` for a file.
    pub(super) fn id(&self) -> Option<&BackupId> {
        if let Origin::Backup { id, .. } = &self.origin { Some(id) } else { None }
    }

    /// Reads and verifies all of the snapshot. If a `restore` is named, a copy is stored for its seed meanwhile.
    pub(super) async fn stage(self, restore: Option<&str>, warnings: &mut Vec<String>) -> Result<Source> {
        let Snapshot { archive, contents, origin } = self;
        let (file, name, ca_line) = match origin {
            Origin::Backup { manifest, identities, .. } => {
                return Ok(Source { copy: archive.stage_backup(&manifest, identities, restore).await?, contents });
            }
            Origin::File { file, name, ca_line } => (file, name, ca_line),
        };
        // Every namespace has the ConfigMap kube-root-ca.crt, so a snapshot of this cluster holds its CA, unless that is encrypted.
        let has_ca = Arc::new(AtomicBool::new(false));
        let input = Searching { input: file, needle: ca_line, window: Vec::new(), is_found: has_ca.clone() };
        let copy = archive.stage_file(input, name.clone(), restore).await?;
        if !has_ca.load(Ordering::Relaxed) {
            let flags = contents.build.kubeadm_config_spec.at(&["clusterConfiguration", "apiServer", "extraArgs"]);
            if !flags.is_some_and(|flags| flags.to_string().contains("encryption-provider-config")) {
                if let Some(restore) = restore {
                    archive.unstage(restore).await?;
                }
                bail!("{name} does not hold this cluster's CA certificate, so it is another cluster's snapshot");
            }
            warnings.push(format!(
                "The cluster encrypts its data at rest, so nothing shows that {name} is a snapshot of this cluster"
            ));
        }
        Ok(Source { copy, contents })
    }
}

/// A file says nothing of the Machines that wrote it. The newest Machine's programs can open any older data.
async fn of_file(
    path: &Path,
    vault: &Vault,
    inspector: &mut Inspector,
    examiner: &Examiner,
) -> Result<(Contents, Origin)> {
    let name = path.display().to_string();
    let file = File::open(path).with_context(|| format!("--from-file {name}"))?;
    ensure!(!file.metadata()?.is_dir(), "--from-file {name}: name a snapshot file, not a folder");
    let key = Key::new(&vault.cluster.namespace, &SecretKind::Ca.name(&vault.cluster.name));
    let ca = inspector.secret(&key).await?.and_then(|mut secret| secret.data.remove("tls.crt"));
    let ca = ca.with_context(|| {
        format!("Secret {key} does not exist, and a snapshot file has no CAs: restore that Secret, or use a backup")
    })?;
    // The end of a certificate is its signature, which no other has.
    let ca_line = ca.0.split(u8::is_ascii_whitespace).rfind(|line| line.len() >= 60).unwrap_or(&ca.0).to_vec();
    let build = inspector.build_of(&examiner.objects, examiner.objects.newest_joined_machine()).await?;
    Ok((
        Contents { manifest: None, build, cluster_configuration: None, secrets: [].into() },
        Origin::File { file, name, ca_line },
    ))
}

/// Notes whether `needle` occurs in what is read from it.
struct Searching<R> {
    input: R,
    needle: Vec<u8>,
    /// The last bytes read, since an occurrence may span two reads.
    window: Vec<u8>,
    is_found: Arc<AtomicBool>,
}

impl<R: Read> Read for Searching<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.window.extend_from_slice(buffer.get(..count).unwrap_or_default());
        self.is_found.fetch_or(memchr::memmem::find(&self.window, &self.needle).is_some(), Ordering::Relaxed);
        self.window.drain(..self.window.len().saturating_sub(self.needle.len()));
        Ok(count)
    }
}
