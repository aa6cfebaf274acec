//! `quorate backup`

mod create;
mod list;
mod vault;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use quorate_api::text;
use quorate_backup::{Archive, Manifest};
use serde_json::json;

pub use self::vault::{Choice, PolicyFlag, Vault, read_identities, read_policy};
use crate::flags::Flags;
use crate::output::Format;
use crate::page::{Page, Tone};
use crate::saved_file::SavedFile;
use crate::values::object_name;

const EXAMPLES: &str = "\
Examples:
  quorate backup create demo
  quorate backup list demo
  quorate backup verify demo --identity age.key            could the newest be restored?
  quorate backup get demo --identity age.key --file demo.db";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    policy: PolicyFlag,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Have the controller take a backup now, and wait until it is stored
    Create(Named),
    /// List the backups in the bucket
    List(Named),
    /// Download a backup, and check it against its hashes
    Verify {
        #[command(flatten)]
        one: One,
        /// An age key file, or - for standard input. With it, the backup is decrypted and checked throughout
        #[arg(short, long, value_name = "FILE")]
        identity: Option<PathBuf>,
    },
    /// Save a backup's snapshot, decrypted, as a file that etcdutl can restore
    Get {
        #[command(flatten)]
        one: One,
        /// An age key file, or - for standard input
        #[arg(short, long, value_name = "FILE")]
        identity: PathBuf,
        /// Where to save it [default: NAME-ID.db]
        #[arg(long, value_name = "FILE")]
        file: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
struct Named {
    /// A Cluster, or its control plane
    #[arg(value_parser = object_name)]
    name: String,
}

#[derive(clap::Args)]
struct One {
    #[command(flatten)]
    named: Named,
    /// An id from `backup list`
    #[arg(default_value = "latest")]
    id: Choice,
}

pub async fn run(Options { command, policy, flags }: Options) -> Result<ExitCode> {
    let (site, format) = (flags.connect()?, flags.output);
    let (Command::Create(named)
    | Command::List(named)
    | Command::Verify { one: One { named, .. }, .. }
    | Command::Get { one: One { named, .. }, .. }) = &command;
    let inspector = policy.inspector(&site);
    let vault = Box::pin(Vault::find(&site, &named.name, &policy, &inspector)).await?;
    match &command {
        Command::Create(_) => create::run(&site, &vault, format).await?,
        Command::List(_) => Box::pin(list::run(&vault, &vault.open(&inspector).await?, format)).await?,
        Command::Verify { one, identity } => {
            Box::pin(verify(&vault, &vault.open(&inspector).await?, &one.id, identity.as_deref(), format)).await?
        }
        Command::Get { one, identity, file } => {
            Box::pin(get(&vault, &vault.open(&inspector).await?, &one.id, identity, file.clone(), format)).await?
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Such as `3h 12m`.
pub fn age(time: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(time).as_secs().max(0);
    match (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60) {
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, minutes) => format!("{minutes}m"),
        (0, hours, minutes) => format!("{hours}h {minutes}m"),
        (days, hours, _) => format!("{days}d {hours}h"),
    }
}

fn describe(manifest: &Manifest) -> String {
    format!(
        "{} of {}, at revision {} or later",
        text::bytes(manifest.size_bytes),
        manifest.kubernetes_version,
        manifest.revision
    )
}

async fn verify(
    vault: &Vault,
    archive: &Archive,
    choice: &Choice,
    identity: Option<&Path>,
    format: Format,
) -> Result<()> {
    let (identities, id) = (identity.map(read_identities).transpose()?, vault.resolve(archive, choice).await?);
    let manifest = archive.manifest(&id).await?;
    let finding = if let Some(identities) = identities {
        archive.open(&id, &identities).await?;
        archive.extract(&manifest, identities, std::io::sink()).await?;
        "opens with this key, and is whole"
    } else {
        archive.check_stored(&manifest).await?;
        "is as it was stored. Add --identity to check that your key opens it"
    };
    let mut page = Page::new();
    page.line(Tone::Good, format!("Backup {id} ({}) {finding}.", describe(&manifest)));
    format.print(&json!({"backup": manifest, "decrypted": identity.is_some()}), || page.finish()).map(drop)
}

async fn get(
    vault: &Vault,
    archive: &Archive,
    choice: &Choice,
    identity: &Path,
    path: Option<PathBuf>,
    format: Format,
) -> Result<()> {
    let (identities, id) = (read_identities(identity)?, vault.resolve(archive, choice).await?);
    let path = path.unwrap_or_else(|| format!("{}-{id}.db", vault.cluster.name).into());
    let shown = path.display().to_string();
    ensure!(!path.exists(), "{shown} exists: remove it, or give another --file");
    let file = SavedFile::begin(&path).with_context(|| format!("{shown} cannot be written"))?;
    let unsaved = || format!("nothing was saved to {shown}");
    let (manifest, _) = archive.open(&id, &identities).await.with_context(unsaved)?;
    archive.extract(&manifest, identities, file).await.with_context(unsaved)?.finish().with_context(unsaved)?;
    let mut page = Page::new();
    page.line(Tone::Good, format!("Saved {shown}: {}. It holds the cluster's Secrets.", describe(&manifest)));
    format.print(&json!({"backup": manifest, "file": shown}), || page.finish()).map(drop)
}
