//! Replaces several files: all of them, or none.
//!
//! Whatever can run out of space or be forbidden happens first, on temporary files beside the real ones. Then each is
//! renamed into place, so a reader sees the old file or the new, never a part. If a rename fails, those before it are
//! undone from copies that were made in the first stage.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr};
use rustix::io::Errno;
use tempfile::TempPath;

/// Linux's limit on an extended attribute, and on the list of their names.
const XATTR_BYTES: usize = 64 << 10;

/// Keeps each file's owner, group, mode and extended attributes. A symbolic link stays, and its target is replaced.
pub(super) fn replace_all<'a>(files: impl Iterator<Item = (&'a Path, Vec<u8>)>) -> Result<(), Vec<Error>> {
    let (mut staged, mut errors) = (Vec::new(), Vec::new());
    for (path, content) in files {
        match Staged::new(path, &content) {
            Ok(file) => staged.push(file),
            Err(error) => {
                errors.push(error.context(format!("no file was changed, since {} cannot be written", path.display())))
            }
        }
    }
    if errors.is_empty() { commit(staged) } else { Err(errors) }
}

/// Dropping it removes both temporary files.
struct Staged {
    path: PathBuf,
    new: TempPath,
    old: TempPath,
}

impl Staged {
    fn new(path: &Path, content: &[u8]) -> Result<Staged> {
        let metadata = path.metadata()?;
        ensure!(metadata.is_file(), "it is not a regular file: leave out --in-place");
        // A rename needs no right to the file itself, and root may open any file, so both are checked.
        ensure!(!metadata.permissions().readonly(), "it is read-only: make it writable, or leave out --in-place");
        let path = path.canonicalize()?;
        let (mut original, mut old) = (File::options().read(true).write(true).open(&path)?, Vec::new());
        original.read_to_end(&mut old)?;
        Ok(Staged { new: sibling(&path, &original, content)?, old: sibling(&path, &original, &old)?, path })
    }
}

/// A temporary file in the folder of `path`, which differs from `original` only in its content.
fn sibling(path: &Path, original: &File, content: &[u8]) -> Result<TempPath> {
    let folder = path.parent().unwrap_or(path);
    let made = tempfile::Builder::new().prefix(".quorate-").tempfile_in(folder);
    let (mut file, name) = made.context("its folder takes no new file")?.into_parts();
    file.write_all(content)?;
    let (wanted, own) = (original.metadata()?, file.metadata()?);
    if (own.uid(), own.gid()) != (wanted.uid(), wanted.gid()) {
        fchown(&file, Some(wanted.uid()), Some(wanted.gid()))
            .context("its owner and group cannot be kept: run the command as its owner, or leave out --in-place")?;
    }
    copy_attributes(original, &file).context("its extended attributes cannot be kept")?;
    // Last, since a change of owner clears the set-user-ID and set-group-ID bits.
    file.set_permissions(wanted.permissions())?;
    file.sync_all()?;
    Ok(name)
}

/// An access control list is one of these. Without it, the same mode would give other people access.
fn copy_attributes(from: &File, to: &File) -> Result<(), Errno> {
    let read = |file: &File, name: &[u8]| {
        let mut value = vec![0; XATTR_BYTES];
        let length = fgetxattr(file, name, &mut value[..])?;
        value.truncate(length);
        Ok::<_, Errno>(value)
    };
    let mut names = vec![0_u8; XATTR_BYTES];
    match flistxattr(from, &mut names[..]) {
        Err(Errno::NOTSUP) => return Ok(()),
        length => names.truncate(length?),
    }
    for name in names.split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        let value = read(from, name)?;
        // Setting a security label may be forbidden, even to the one that a new file gets anyway.
        if read(to, name).as_ref() != Ok(&value) {
            fsetxattr(to, name, &value, XattrFlags::empty())?;
        }
    }
    Ok(())
}

fn commit(staged: Vec<Staged>) -> Result<(), Vec<Error>> {
    let mut replaced: Vec<(PathBuf, TempPath)> = Vec::new();
    for Staged { path, new, old } in staged {
        if let Err(failure) = new.persist(&path) {
            let mut errors: Vec<Error> =
                replaced.into_iter().filter_map(|(path, old)| undo(&path, old).err()).collect();
            let outcome = if errors.is_empty() { "no file was changed, since " } else { "" };
            errors.insert(0, anyhow!("{outcome}{} cannot be replaced: {}", path.display(), failure.error));
            return Err(errors);
        }
        replaced.push((path, old));
    }
    Ok(())
}

fn undo(path: &Path, old: TempPath) -> Result<()> {
    let Err(failure) = old.persist(path) else { return Ok(()) };
    let copy = failure.path.keep()?;
    Err(anyhow!("{} stays converted ({}): its old content is in {}", path.display(), failure.error, copy.display()))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, chown, symlink};

    use super::*;

    fn folder_with(names: [&str; 2]) -> (tempfile::TempDir, [PathBuf; 2]) {
        let folder = tempfile::tempdir().unwrap();
        let paths = names.map(|name| folder.path().join(name));
        for path in &paths {
            fs::write(path, "old").unwrap();
        }
        (folder, paths)
    }

    fn replace(paths: &[PathBuf]) -> Result<(), Vec<Error>> {
        replace_all(paths.iter().map(|path| (path.as_path(), b"new".to_vec())))
    }

    #[test]
    fn owner_mode_attributes_and_links_stay() {
        let (folder, [plain, target]) = folder_with(["a", "b"]);
        let link = folder.path().join("link");
        symlink("b", &link).unwrap();
        if plain.metadata().unwrap().uid() == 0 {
            chown(&target, Some(1234), Some(5678)).unwrap();
        }
        fs::set_permissions(&target, Permissions::from_mode(0o2750)).unwrap();
        let set = rustix::fs::setxattr(&target, "user.note", b"kept", XattrFlags::empty());
        assert!(matches!(set, Ok(()) | Err(Errno::NOTSUP)), "{set:?}");
        let identity = || {
            let (metadata, mut note) = (target.metadata().unwrap(), [0_u8; 4]);
            let length = rustix::fs::getxattr(&target, "user.note", &mut note[..]);
            (metadata.uid(), metadata.gid(), metadata.mode(), length, note)
        };
        let before = identity();

        replace(&[plain.clone(), link.clone()]).unwrap();
        assert_eq!([&plain, &target].map(|path| fs::read_to_string(path).unwrap()), ["new", "new"]);
        assert_eq!((identity(), link.is_symlink(), folder.path().read_dir().unwrap().count()), (before, true, 3));
    }

    #[test]
    fn a_read_only_file_stops_all_of_them() {
        let (folder, paths) = folder_with(["a", "b"]);
        fs::set_permissions(&paths[1], Permissions::from_mode(0o444)).unwrap();
        let errors = replace(&paths).unwrap_err();
        assert!(format!("{:#}", errors[0]).contains("b cannot be written: it is read-only"), "{errors:?}");
        assert_eq!(paths.map(|path| fs::read_to_string(path).unwrap()), ["old", "old"]);
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }

    #[test]
    fn a_rename_that_fails_undoes_those_before_it() {
        let (folder, paths) = folder_with(["a", "b"]);
        let mode = paths[0].metadata().unwrap().mode();
        let staged = paths.iter().map(|path| Staged::new(path, b"new").unwrap()).collect();
        fs::remove_file(&paths[1]).unwrap();
        fs::create_dir(&paths[1]).unwrap();

        let errors = commit(staged).unwrap_err();
        assert!(errors.len() == 1 && errors[0].to_string().starts_with("no file was changed"), "{errors:?}");
        assert_eq!((fs::read_to_string(&paths[0]).unwrap(), paths[0].metadata().unwrap().mode()), ("old".into(), mode));
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }
}
