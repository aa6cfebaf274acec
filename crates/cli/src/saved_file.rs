//! A file with mode 0600 that gets its name only once it is complete, so that even SIGKILL leaves no incomplete file.

use std::fs::{File, Permissions};
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, linkat};

pub struct SavedFile {
    content: File,
    path: PathBuf,
    folder: PathBuf,
}

impl SavedFile {
    /// Creates the unnamed file. If `path` is a symbolic link, the link is kept and its target is replaced.
    pub fn begin(path: &Path) -> io::Result<SavedFile> {
        let is_other = path.metadata().is_ok_and(|it| !it.is_file()) || path.to_string_lossy().ends_with('/');
        if is_other || path == Path::new("-") {
            return Err(io::Error::other("name a plain file"));
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path).canonicalize()?;
        let content = tempfile::tempfile_in(&folder)?;
        content.set_permissions(Permissions::from_mode(0o600))?;
        Ok(SavedFile { content, path, folder })
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.content.sync_all()?;
        let own = format!("/proc/self/fd/{}", self.content.as_raw_fd());
        let link = |name: &Path| Ok(linkat(CWD, &own, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let named = if let Ok(linked) = tempfile::Builder::new().make_in(&self.folder, link) {
            linked.into_temp_path()
        } else {
            // Not every file system can give such a file a name.
            let mut copy = tempfile::NamedTempFile::new_in(&self.folder)?;
            self.content.rewind()?;
            io::copy(&mut self.content, &mut copy)?;
            copy.as_file().sync_all()?;
            copy.into_temp_path()
        };
        named.persist(&self.path)?;
        File::open(&self.folder)?.sync_all()
    }
}

impl Write for SavedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.content.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.content.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_shows_or_changes_until_it_is_finished() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.db");
        std::fs::write(&path, "old").unwrap();
        let state = || (folder.path().read_dir().unwrap().count(), std::fs::read_to_string(&path).unwrap());

        let mut file = SavedFile::begin(&path).unwrap();
        file.write_all(b"new").unwrap();
        assert_eq!(state(), (1, "old".to_owned()));
        file.finish().unwrap();
        assert_eq!((state(), path.metadata().unwrap().permissions().mode() & 0o777), ((1, "new".to_owned()), 0o600));
        for bad in [folder.path(), &folder.path().join("no/a.db"), &folder.path().join("no/"), Path::new("-")] {
            assert!(SavedFile::begin(bad).is_err(), "{}", bad.display());
        }
    }
}
