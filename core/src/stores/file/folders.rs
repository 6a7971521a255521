//! The folders of empty files in which the fence counter, the marks and the lines are kept.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::os;
use crate::store::unique_token;

/// A link is not followed.
pub(super) fn is_folder(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.is_dir())
}

/// What is in `folder`, which may be missing.
pub(super) fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let listing = fs::symlink_metadata(folder).and_then(|found| match found.is_dir() {
        true => fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect(),
        false => Err(io::Error::other("this is not a folder")),
    });
    listing.or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(Vec::new()) } else { Err(cause) })
}

/// Makes `folder`, with one empty `file` and the permissions of `locks`, unless a rival is first. It appears whole.
pub(super) fn create(locks: &Path, folder: &Path, file: impl AsRef<OsStr>) -> io::Result<()> {
    let draft = locks.join(format!(".new-{}", unique_token()));
    fs::create_dir(&draft)?;
    let placed = fs::File::create_new(draft.join(file.as_ref()))
        .and_then(|_| os::share_folder_like(&draft, locks))
        .and_then(|()| fs::rename(&draft, folder));
    placed.or_else(|cause| {
        let has_rival = cause.kind() == ErrorKind::DirectoryNotEmpty || is_folder(folder);
        fs::remove_dir_all(&draft).and(if has_rival { Ok(()) } else { Err(cause) })
    })
}

/// Makes the empty file `path`, in a folder that others remove whenever it is empty.
pub(super) fn add_file(locks: &Path, path: &Path) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    loop {
        if !is_folder(folder) {
            create(locks, folder, name)?;
        }
        match fs::File::create_new(path) {
            Err(removed) if removed.kind() == ErrorKind::NotFound => {}
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(cause),
            _ => return Ok(()),
        }
    }
}
