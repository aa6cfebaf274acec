//! Hands a snapshot to the seed, the Machine that restores it.
//!
//! The seed must get neither the age key nor the bucket's credentials, and has only curl, openssl and gzip. So `quorate restore`
//! stores a copy under a key that is made for this restore alone. The seed gets that key, the copy's SHA-256, and a signed URL.

mod script;

use std::io::{self, Read, Write};

use aws_lc_rs::cipher::{AES_256, EncryptionContext, StreamingEncryptingKey, UnboundCipherKey};
use aws_lc_rs::iv::FixedLength;
use flate2::Compression;
use flate2::write::GzEncoder;
use quorate_api::text;
use serde::{Deserialize, Serialize};

pub use self::script::script;
use crate::archive::{RESTORES, copy_snapshot, snapshot_name, unpack};
use crate::checksum::{Hashing, hex};
use crate::{Archive, Contents, Error, Identities, Manifest, pipe};

const SNAPSHOT: &str = "snapshot";
const REPORT: &str = "report";
const CODE: &str = "script";
/// The steps of the seed's script, by the names that it reports.
const STEPS: [(&str, &str); 10] = [
    ("config", "read kubeadm's config"),
    ("data", "use etcd's data directory, which already holds data"),
    ("image", "run etcd's image with ctr"),
    ("reach", "reach the survivor's etcd on port 2379"),
    ("save", "save the survivor's snapshot"),
    ("download", "download the snapshot"),
    ("verify", "verify the snapshot's SHA-256"),
    ("unpack", "unpack the snapshot"),
    ("restore", "restore the snapshot"),
    ("init", "run kubeadm init"),
];

/// What `quorate restore` tells the controller, in the restore's Secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Source {
    pub copy: Copy,
    pub contents: Contents,
}

impl Source {
    /// Its key in the Secret.
    pub const KEY: &str = "source.json";
}

/// A snapshot that has been compressed with gzip, and encrypted with AES-256-CTR from a counter of zero.
#[derive(Clone, Serialize, Deserialize)]
pub struct Copy {
    key: String,
    sha256: String,
    size: u64,
}

/// What a seed has said of its failure.
pub struct Report {
    /// What it failed to do.
    pub step: &'static str,
    /// The end of its tools' output, which can quote the kubeadm config. It is for the person who restores, and for no status.
    pub output: Vec<String>,
}

struct Encrypting<W> {
    cipher: StreamingEncryptingKey,
    key: [u8; 32],
    buffer: Vec<u8>,
    output: Hashing<W>,
}

impl<W: Write> Encrypting<W> {
    /// A new key encrypts one stream, so the counter may start at zero.
    fn new(output: W) -> io::Result<Encrypting<W>> {
        let mut key = [0; 32];
        aws_lc_rs::rand::fill(&mut key).map_err(io::Error::other)?;
        let unbound = UnboundCipherKey::new(&AES_256, &key).map_err(io::Error::other)?;
        let cipher =
            StreamingEncryptingKey::less_safe_ctr(unbound, EncryptionContext::Iv128(FixedLength::from([0; 16])));
        Ok(Encrypting {
            cipher: cipher.map_err(io::Error::other)?,
            key,
            buffer: Vec::new(),
            output: Hashing::new(output),
        })
    }

    /// Counter mode holds no bytes back, so there is nothing left to write.
    fn finish(self) -> Copy {
        let (size, sha256) = self.output.finish();
        Copy { key: hex(&self.key), sha256, size }
    }
}

impl<W: Write> Write for Encrypting<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.resize(bytes.len() + AES_256.block_len(), 0);
        let update = self.cipher.update(bytes, &mut self.buffer).map_err(io::Error::other)?;
        self.output.write_all(update.written()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

/// Writes all that is read from it to `copy` too.
struct Tee<'a, R, W> {
    input: R,
    copy: &'a mut W,
}

impl<R: Read, W: Write> Read for Tee<'_, R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.copy.write_all(buffer.get(..count).unwrap_or_default()).map(|()| count)
    }
}

impl Archive {
    fn staged(&self, restore: &str, file: &str) -> String {
        self.key(&format!("{RESTORES}/{restore}/{file}"))
    }

    /// Verifies a backup's snapshot, and stores a copy of it for the restore of this name. Without a name it only verifies.
    pub async fn stage_backup(
        &self,
        manifest: &Manifest,
        identities: Identities,
        restore: Option<&str>,
    ) -> Result<Copy, Error> {
        let expected = manifest.clone();
        let work = move |input: &mut dyn Read, output: &mut dyn Write| {
            let (input, mut copy) =
                (identities.decrypt(input, &snapshot_name(&expected), &expected.recipients)?, Encrypting::new(output)?);
            unpack(Tee { input, copy: &mut copy }, &expected, &mut io::sink())?;
            Ok(copy.finish())
        };
        let key = restore.map(|restore| self.staged(restore, SNAPSHOT));
        self.with_snapshot(manifest, work, key.as_deref().map(|key| (&self.bucket, key))).await
    }

    /// As [`Self::stage_backup`], for a file from `quorate etcd snapshot` or etcdctl. `what` names it in an error.
    pub async fn stage_file(
        &self,
        mut file: impl Read + Send + 'static,
        what: String,
        restore: Option<&str>,
    ) -> Result<Copy, Error> {
        let work = move |_: &mut dyn Read, output: &mut dyn Write| {
            let mut compressed = GzEncoder::new(Encrypting::new(output)?, Compression::fast());
            copy_snapshot(&mut file, &mut compressed, &what)?;
            Ok(compressed.finish()?.finish())
        };
        let key = restore.map(|restore| self.staged(restore, SNAPSHOT));
        pipe::run(futures::stream::empty(), work, key.as_deref().map(|key| (&self.bucket, key))).await
    }

    /// Fails unless the copy for this restore is in the bucket, whole.
    pub async fn check_staged(&self, restore: &str, copy: &Copy) -> Result<(), Error> {
        let key = self.staged(restore, SNAPSHOT);
        let is_there = self.bucket.list(&key).await?.iter().any(|object| object.key == key && object.size == copy.size);
        if is_there { Ok(()) } else { Err(Error::Io(format!("the bucket has no object {key} of {} bytes", copy.size))) }
    }

    /// `None` unless this restore's seed has failed.
    pub async fn seed_report(&self, restore: &str) -> Result<Option<Report>, Error> {
        let Some(bytes) = self.bucket.read(&self.staged(restore, REPORT)).await? else { return Ok(None) };
        let text = String::from_utf8_lossy(&bytes);
        let mut lines = text.lines().map(|line| text::printable(line, 300));
        let name = lines.next().unwrap_or_default();
        let step = STEPS.into_iter().find(|(known, _)| *known == name).map_or("run its script", |(_, words)| words);
        Ok(Some(Report { step, output: lines.take(100).collect() }))
    }

    pub async fn unstage(&self, restore: &str) -> Result<(), Error> {
        for file in [SNAPSHOT, CODE, REPORT] {
            self.bucket.delete(&self.staged(restore, file)).await?;
        }
        Ok(())
    }
}
