//! The seed's script with its settings, as it goes into user data.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use quorate_reconciler::restore::ScriptSettings;

use super::{CODE, Copy, REPORT, SNAPSHOT};
use crate::checksum::sha256;
use crate::{Archive, Error};

const SEED: &str = include_str!("seed.sh");
const FROM_SURVIVOR: &str = include_str!("from-survivor.sh");
const FROM_BUCKET: &str = include_str!("from-bucket.sh");
const LOADER: &str = include_str!("loader.sh");
/// Bare metal can take hours to boot.
const URL_LIFETIME: Duration = Duration::from_hours(12);

/// The script as base64 of gzip, since cloud-init would read plain text as a Jinja template.
///
/// Some clouds allow only 16 KB of user data, and the cluster's CAs take 12 of those. So with a `copy`, most of the script is stored
/// beside it in `archive`, and no key is in that part. The seed also reports a failure there.
pub async fn script(
    restore: &str,
    settings: &ScriptSettings,
    archive: Option<&Archive>,
    copy: Option<&Copy>,
) -> Result<String, Error> {
    let url_to_write = |archive: &Archive| archive.bucket.url_to_write(&archive.staged(restore, REPORT), URL_LIFETIME);
    // The host does not know the bucket's private CA. That is safe: the copy is encrypted, and each download's hash is checked.
    let tls = if archive.is_some_and(|archive| archive.bucket.has_private_ca) { "--insecure" } else { "" };
    let mut variables = vec![
        ("config", settings.config_path.to_owned()),
        ("socket", settings.containerd_socket.clone()),
        ("report_url", archive.map(url_to_write).unwrap_or_default()),
        ("tls", tls.to_owned()),
    ];
    let Some((archive, copy)) = archive.zip(copy) else {
        let endpoints = settings.survivor.iter().map(|address| format!("https://{}", SocketAddr::new(*address, 2379)));
        variables.extend([
            ("pki", settings.certificates_dir.clone()),
            ("survivor", endpoints.collect::<Vec<_>>().join(" ")),
        ]);
        return pack(&variables, &[FROM_SURVIVOR, SEED].concat());
    };
    let code = [FROM_BUCKET, SEED].concat();
    let url_to_read = |file| archive.bucket.url_to_read(&archive.staged(restore, file), URL_LIFETIME);
    variables.extend([
        ("url", url_to_read(SNAPSHOT)),
        ("first_revision", settings.first_revision.to_string()),
        ("key", copy.key.clone()),
        ("sha256", copy.sha256.clone()),
        ("code_url", url_to_read(CODE)),
        ("code_sha256", sha256(code.as_bytes())),
    ]);
    archive.bucket.put(&archive.staged(restore, CODE), code.into_bytes()).await?;
    pack(&variables, LOADER)
}

fn pack(variables: &[(&str, String)], code: &str) -> Result<String, Error> {
    let mut compressed = GzEncoder::new(Vec::new(), Compression::best());
    for (name, value) in variables {
        writeln!(compressed, "{name}='{}'", value.replace('\'', r"'\''"))?;
    }
    for line in code.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        writeln!(compressed, "{line}")?;
    }
    Ok(BASE64_STANDARD.encode(compressed.finish()?))
}
