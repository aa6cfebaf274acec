//! The folder that holds a lab's files.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// Marks a folder as a lab's, and is locked while that lab runs.
const MARKER: &str = ".quorate-lab";
/// Of no use once the lab has stopped.
const STATE: [&str; 3] = ["kubeconfig", "controller.kubeconfig", "state"];
/// Kept until the next lab starts in the folder.
const LOGS: [&str; 4] = ["age.key", "audit.log", "controller.log", "logs"];

pub(crate) struct Folder {
    pub path: PathBuf,
    /// Whether a temporary folder outlasts the lab even without a panic.
    pub keep: AtomicBool,
    temporary: Option<TempDir>,
    _lock: File,
}

impl Folder {
    /// Takes a folder that is new, empty or an earlier lab's; without a path, a temporary one.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let (path, temporary) = if let Some(path) = path {
            (std::path::absolute(path).context("--dir: name a folder")?, None)
        } else {
            let temporary = TempDir::with_prefix("quorate-lab-")?;
            (temporary.path().to_owned(), Some(temporary))
        };
        let shown = path.display();
        fs::create_dir_all(&path).with_context(|| format!("--dir: cannot make the folder {shown}"))?;
        ensure!(
            path.join(MARKER).exists() || fs::read_dir(&path)?.next().is_none(),
            "--dir: {shown} holds files that are not a lab's; name a new or empty folder"
        );
        let lock = File::create(path.join(MARKER)).with_context(|| format!("--dir: cannot write in {shown}"))?;
        ensure!(lock.try_lock().is_ok(), "--dir: a lab is running in {shown}; stop it or name another folder");
        remove(&path, &STATE);
        remove(&path, &LOGS);
        fs::create_dir(path.join("logs"))?;
        Ok(Self { path, keep: false.into(), temporary, _lock: lock })
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        remove(&self.path, &STATE);
        if let Some(temporary) = self.temporary.take_if(|_| *self.keep.get_mut() || std::thread::panicking()) {
            eprintln!("The lab's logs are kept in {}", temporary.keep().display());
        }
    }
}

fn remove(folder: &Path, entries: &[&str]) {
    for path in entries.iter().map(|entry| folder.join(entry)) {
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).ok();
    }
}

/// Writes a file that only its owner can read, and that appears whole. Returns its path, for use in a flag.
pub(crate) fn write_private(folder: &Path, name: &str, content: &str) -> Result<String> {
    let (path, partial) = (folder.join(name), folder.join(format!(".{name}.partial")));
    fs::create_dir_all(folder)?;
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&partial)?
        .write_all(content.as_bytes())?;
    fs::rename(partial, &path)?;
    Ok(path.display().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_of_other_files_is_refused_and_left_alone() {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("kubeconfig"), "mine").unwrap();
        assert!(Folder::open(Some(folder.path())).is_err());
        assert_eq!(fs::read_to_string(folder.path().join("kubeconfig")).unwrap(), "mine");
    }

    #[test]
    fn a_folder_serves_one_lab_at_a_time() {
        let folder = TempDir::new().unwrap();
        let _first = Folder::open(Some(folder.path())).unwrap();
        assert!(Folder::open(Some(folder.path())).err().unwrap().to_string().contains("a lab is running"));
    }
}
