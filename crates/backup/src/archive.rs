//! One cluster's backups in a bucket.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures::Stream;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use quorate_api::backup::{BackupId, Retention};
use quorate_api::text;
use quorate_reconciler::backups::retention;
use quorate_reconciler::restore::Build;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::bucket::Listed;
use crate::checksum::{Hashing, sha256};
use crate::{Bucket, Checksum, Error, Identities, Recipients, pipe};

const SNAPSHOT: &str = "snapshot.db.gz.age";
const CONTENTS: &str = "cluster.json.age";
const MANIFEST: &str = "manifest.json";
pub(crate) const RESTORES: &str = "restores";
const FORMAT: u32 = 1;
/// What a failed backup or an abandoned restore has left is deleted after this time, when nothing can be using it.
const ABANDONED_AFTER: SignedDuration = SignedDuration::from_hours(24);

/// What is known of a backup without its key. It is written last, so a backup without one is incomplete.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    pub format: u32,
    pub id: String,
    pub namespace: String,
    pub cluster: String,
    /// The snapshot holds at least this revision.
    pub revision: i64,
    pub kubernetes_version: String,
    pub etcd_version: String,
    /// Of the snapshot as etcd sent it.
    pub size_bytes: u64,
    /// The hash with which that snapshot ends.
    pub database_sha256: String,
    /// Of the snapshot's object.
    pub stored_bytes: u64,
    pub stored_sha256: String,
    /// Of the object that holds the [`Contents`]. It is empty in their own copy of the manifest.
    pub contents_sha256: String,
    pub recipients: Vec<String>,
}

/// What a restore needs besides the snapshot.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    /// A copy, which ties the three objects of a backup together. `None` for a snapshot that came from a file.
    pub manifest: Option<Manifest>,
    pub build: Build,
    pub cluster_configuration: Option<Map<String, Value>>,
    /// By name.
    pub secrets: BTreeMap<String, SavedSecret>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedSecret {
    #[serde(rename = "type")]
    pub kind: String,
    pub data: BTreeMap<String, ByteString>,
}

pub struct Archive {
    pub(crate) bucket: Bucket,
    namespace: String,
    cluster: String,
}

/// The objects of an archive at one moment.
pub struct Listing {
    /// The complete backups, oldest first.
    pub backups: Vec<BackupId>,
    objects: Vec<Listed>,
}

impl Listing {
    /// The newest complete backup of this lineage, or of any.
    pub fn latest(&self, lineage: Option<&str>) -> Option<&BackupId> {
        self.backups.iter().rfind(|id| lineage.is_none_or(|lineage| id.lineage == lineage))
    }
}

impl Archive {
    pub fn new(bucket: Bucket, namespace: &str, cluster: &str) -> Archive {
        Archive { bucket, namespace: namespace.to_owned(), cluster: cluster.to_owned() }
    }

    pub(crate) fn key(&self, rest: &str) -> String {
        format!("{}/{}/{rest}", self.namespace, self.cluster)
    }

    /// The folder below the archive's own in which an object is, and the rest of its key.
    fn split<'k>(&self, key: &'k str) -> Option<(&'k str, &'k str)> {
        key.strip_prefix(&self.key(""))?.split_once('/')
    }

    pub async fn list(&self) -> Result<Listing, Error> {
        let objects = self.bucket.list(&self.key("")).await?;
        let mut files: BTreeMap<BackupId, usize> = BTreeMap::new();
        for (folder, file) in objects.iter().filter_map(|object| self.split(&object.key)) {
            if let (Ok(id), true) = (folder.parse(), [SNAPSHOT, CONTENTS, MANIFEST].contains(&file)) {
                *files.entry(id).or_default() += 1;
            }
        }
        Ok(Listing { backups: files.into_iter().filter(|(_, count)| *count == 3).map(|(id, _)| id).collect(), objects })
    }

    /// Streams a snapshot into a new backup. `manifest` has the revision and the versions, and is returned complete.
    pub async fn store(
        &self,
        id: &BackupId,
        manifest: Manifest,
        contents: Contents,
        recipients: Arc<Recipients>,
        snapshot: impl Stream<Item = Result<Vec<u8>, Error>>,
    ) -> Result<Manifest, Error> {
        let own = recipients.clone();
        let seal = move |input: &mut dyn Read, output: &mut dyn Write| {
            let mut compressed = GzEncoder::new(own.encrypt(Hashing::new(output))?, Compression::fast());
            let checked = copy_snapshot(input, &mut compressed, "what etcd sent")?;
            Ok((checked, compressed.finish()?.finish()?.finish()))
        };
        let key = |file: &str| self.key(&format!("{id}/{file}"));
        let ((size_bytes, database_sha256), (stored_bytes, stored_sha256)) =
            pipe::run(snapshot, seal, Some((&self.bucket, &key(SNAPSHOT)))).await?;
        let manifest = Manifest {
            format: FORMAT,
            id: id.to_string(),
            namespace: self.namespace.clone(),
            cluster: self.cluster.clone(),
            recipients: recipients.texts.clone(),
            size_bytes,
            database_sha256,
            stored_bytes,
            stored_sha256,
            ..manifest
        };
        let mut sealed = recipients.encrypt(Vec::new())?;
        serde_json::to_writer(&mut sealed, &Contents { manifest: Some(manifest.clone()), ..contents })
            .map_err(io::Error::from)?;
        let sealed = sealed.finish()?;
        let manifest = Manifest { contents_sha256: sha256(&sealed), ..manifest };
        self.bucket.put(&key(CONTENTS), sealed).await?;
        self.bucket.put(&key(MANIFEST), serde_json::to_vec_pretty(&manifest).map_err(io::Error::from)?).await?;
        Ok(manifest)
    }

    /// Deletes the backups of this lineage that `retention` no longer keeps, and what was abandoned.
    pub async fn prune(&self, lineage: &str, retention: Retention, now: Timestamp) -> Result<(), Error> {
        let listing = self.list().await?;
        let expired = retention::expired(&listing.backups, lineage, retention);
        let is_due = |object: &&Listed| {
            let Some((folder, _)) = self.split(&object.key) else { return false };
            let is_abandoned = object.modified.is_some_and(|time| now.duration_since(time) > ABANDONED_AFTER);
            match folder.parse::<BackupId>() {
                Ok(id) => {
                    expired.contains(&&id) || (is_abandoned && id.lineage == lineage && !listing.backups.contains(&id))
                }
                Err(_) => is_abandoned && folder == RESTORES,
            }
        };
        for object in listing.objects.iter().filter(is_due).collect::<Vec<_>>() {
            self.bucket.delete(&object.key).await?;
        }
        Ok(())
    }

    /// Fails unless the manifest is that of this backup of this cluster.
    pub async fn manifest(&self, id: &BackupId) -> Result<Manifest, Error> {
        let damaged = |cause: String| Error::Damaged { what: format!("{id}/{MANIFEST}"), cause };
        let manifest: Manifest = serde_json::from_slice(&self.read(&id.to_string(), MANIFEST).await?)
            .map_err(|error| damaged(error.to_string()))?;
        if manifest.format > FORMAT {
            return Err(Error::Io(format!(
                "backup {id} has format {}: read it with a newer release of Quorate",
                manifest.format
            )));
        }
        if (&manifest.namespace, &manifest.cluster) != (&self.namespace, &self.cluster) {
            return Err(Error::OtherCluster(text::printable(
                &format!("{}/{}", manifest.namespace, manifest.cluster),
                200,
            )));
        }
        if manifest.id != id.to_string() {
            return Err(damaged("it has another backup's id".to_owned()));
        }
        Ok(manifest)
    }

    async fn sealed_contents(&self, manifest: &Manifest) -> Result<bytes::Bytes, Error> {
        let sealed = self.read(&manifest.id, CONTENTS).await?;
        if sha256(&sealed) == manifest.contents_sha256 {
            return Ok(sealed);
        }
        Err(Error::Damaged {
            what: format!("{}/{CONTENTS}", manifest.id),
            cause: "it does not have the manifest's SHA-256".to_owned(),
        })
    }

    async fn read(&self, id: &str, file: &str) -> Result<bytes::Bytes, Error> {
        self.bucket.read(&self.key(&format!("{id}/{file}"))).await?.ok_or_else(|| Error::NoSuchBackup(id.to_owned()))
    }

    /// The manifest, and the Secrets and settings that were stored with the snapshot. Fails unless they belong together.
    pub async fn open(&self, id: &BackupId, identities: &Identities) -> Result<(Manifest, Contents), Error> {
        let manifest = self.manifest(id).await?;
        let (sealed, what) = (self.sealed_contents(&manifest).await?, format!("{id}/{CONTENTS}"));
        let damaged = |cause: &str| Error::Damaged { what: what.clone(), cause: cause.to_owned() };
        let mut text = Vec::new();
        identities
            .decrypt(&*sealed, &what, &manifest.recipients)?
            .read_to_end(&mut text)
            .map_err(|error| damaged(&error.to_string()))?;
        // The parser's message could quote a key.
        let contents: Contents =
            serde_json::from_slice(&text).map_err(|_| damaged("it is not in this release's format"))?;
        match &contents.manifest {
            Some(copy) if *copy == Manifest { contents_sha256: String::new(), ..manifest.clone() } => {
                Ok((manifest, contents))
            }
            Some(copy) if (&copy.namespace, &copy.cluster) != (&self.namespace, &self.cluster) => {
                Err(Error::OtherCluster(text::printable(&format!("{}/{}", copy.namespace, copy.cluster), 200)))
            }
            _ => Err(damaged("it does not match the manifest")),
        }
    }

    /// Downloads a backup's snapshot, and hands it to `work` as it is stored. See [`pipe::run`] for `destination`.
    pub(crate) async fn with_snapshot<T: Send + 'static>(
        &self,
        manifest: &Manifest,
        work: impl FnOnce(&mut dyn Read, &mut dyn Write) -> Result<T, Error> + Send + 'static,
        destination: Option<(&Bucket, &str)>,
    ) -> Result<T, Error> {
        let key = self.key(&format!("{}/{SNAPSHOT}", manifest.id));
        let source = self.bucket.download(&key).await?.ok_or_else(|| Error::NoSuchBackup(manifest.id.clone()))?;
        pipe::run(source, work, destination).await
    }

    /// Checks that a backup is still as it was stored. This needs no key, and cannot tell whether one would open it.
    pub async fn check_stored(&self, manifest: &Manifest) -> Result<(), Error> {
        self.sealed_contents(manifest).await?;
        let hash = |input: &mut dyn Read, _: &mut dyn Write| {
            let mut hashing = Hashing::new(io::sink());
            io::copy(input, &mut hashing)?;
            Ok(hashing.finish())
        };
        let (size, hash) = self.with_snapshot(manifest, hash, None).await?;
        let cause =
            format!("its {size} bytes do not have the SHA-256 of the {} that were stored", manifest.stored_bytes);
        if hash == manifest.stored_sha256 {
            Ok(())
        } else {
            Err(Error::Damaged { what: snapshot_name(manifest), cause })
        }
    }

    /// Writes a backup's snapshot, as etcd sent it, to `output`, and returns that. After an error, `output` must not be used.
    pub async fn extract<W: Write + Send + 'static>(
        &self,
        manifest: &Manifest,
        identities: Identities,
        mut output: W,
    ) -> Result<W, Error> {
        let expected = manifest.clone();
        let work = move |input: &mut dyn Read, _: &mut dyn Write| {
            unpack(identities.decrypt(input, &snapshot_name(&expected), &expected.recipients)?, &expected, &mut output)
                .map(|()| output)
        };
        self.with_snapshot(manifest, work, None).await
    }
}

pub(crate) fn snapshot_name(manifest: &Manifest) -> String {
    format!("{}/{SNAPSHOT}", manifest.id)
}

/// Decompresses a snapshot into `output`, and checks that it is the manifest's.
pub(crate) fn unpack(compressed: impl Read, manifest: &Manifest, output: &mut dyn Write) -> Result<(), Error> {
    let (what, mut plain) = (snapshot_name(manifest), GzDecoder::new(compressed));
    let (_, hash) = copy_snapshot(&mut plain, output, &what)?;
    let damaged = |cause: String| Error::Damaged { what: what.clone(), cause };
    // age checks the end of its stream only when that is read.
    io::copy(&mut plain.into_inner(), &mut io::sink()).map_err(|error| damaged(error.to_string()))?;
    if hash == manifest.database_sha256 {
        Ok(())
    } else {
        Err(damaged("it is another snapshot than the manifest's".to_owned()))
    }
}

/// Returns the snapshot's size and hash. `what` names it in an error.
pub(crate) fn copy_snapshot(input: &mut dyn Read, output: &mut dyn Write, what: &str) -> Result<(u64, String), Error> {
    let damaged = |cause: String| Error::Damaged { what: what.to_owned(), cause };
    let mut checksum = Checksum::default();
    let take = |piece: &[u8]| {
        checksum.take(piece);
        output.write_all(piece)
    };
    pipe::pump(input, |error| damaged(error.to_string()), take)?;
    checksum
        .check()
        .ok_or_else(|| damaged("it does not end with its own SHA-256, so it may be no etcd snapshot at all".to_owned()))
}
