//! Lock files on Windows, where the lock is being the file's only writer.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::windows::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Rival;
use super::format::{MAX_RECORD_BYTES, require_lock_content};
use crate::base::{Error, Result};
use crate::store::Released;

const FILE_SHARE_READ: u32 = 0x1;
const FILE_SHARE_WRITE: u32 = 0x2;
const FILE_FLAG_OPEN_REPARSE_POINT: u32 = 0x0020_0000;
const ERROR_ACCESS_DENIED: i32 = 5;
const ERROR_SHARING_VIOLATION: i32 = 32;
const ERROR_DELETE_PENDING: i32 = 303;
/// How often, and after what pause, a refused file is opened again.
const REOPENING: (u32, Duration) = (40, Duration::from_millis(5));

/// A file whose removal is pending is refused like one that this user may not open, but only for a moment.
fn open(options: &fs::OpenOptions, path: &Path) -> io::Result<File> {
    for _ in 0..REOPENING.0 {
        match options.open(path) {
            Err(refused)
                if matches!(refused.raw_os_error(), Some(ERROR_ACCESS_DENIED | ERROR_DELETE_PENDING)) =>
            {
                std::thread::sleep(REOPENING.1)
            }
            opened => return opened,
        }
    }
    options.open(path)
}

fn open_as_reader(path: &Path) -> io::Result<File> {
    open(
        File::options().read(true).share_mode(FILE_SHARE_READ).custom_flags(FILE_FLAG_OPEN_REPARSE_POINT),
        path,
    )
}

pub(super) fn touch(_folder: &Path, path: &Path) -> io::Result<()> {
    File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?
        .set_modified(std::time::SystemTime::now())
}

/// A file that others can read, but neither write to, rename nor remove.
pub(super) struct LockFile(File);

impl LockFile {
    pub fn try_take(
        _folder: &Path,
        path: &Path,
        record: impl FnOnce() -> String,
    ) -> io::Result<Result<LockFile, Rival>> {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        let mut file = match open(
            options.share_mode(FILE_SHARE_READ).custom_flags(FILE_FLAG_OPEN_REPARSE_POINT),
            path,
        ) {
            Err(taken) if taken.raw_os_error() == Some(ERROR_SHARING_VIOLATION) => {
                return Ok(Err(if open_as_reader(path).is_ok() { Rival::Readers } else { Rival::Writer }));
            }
            file => file?,
        };
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("a lock file must not be a link or a folder"));
        }
        require_lock_content(&file)?;
        file.set_len(0)?;
        file.rewind()?;
        // The record is only for people to read, so a full disk does not stop the lock.
        drop(file.write_all(record().as_bytes()));
        Ok(Ok(LockFile(file)))
    }

    /// A reader has the file open, and lets nobody write to it. So it leaves no record.
    pub fn try_share(
        folder: &Path,
        path: &Path,
        _: impl FnOnce() -> String,
    ) -> io::Result<Result<LockFile, Rival>> {
        loop {
            match open_as_reader(path) {
                Err(missing) if missing.kind() == io::ErrorKind::NotFound => {
                    drop(LockFile::try_take(folder, path, String::new)?)
                }
                Err(taken) if taken.raw_os_error() == Some(ERROR_SHARING_VIOLATION) => {
                    return Ok(Err(Rival::Writer));
                }
                file => {
                    return file.and_then(|file| require_lock_content(&file).map(|()| Ok(LockFile(file))));
                }
            }
        }
    }

    pub fn leave(self, path: &Path) -> Released {
        self.release(path)
    }

    /// Nobody can move the file while it is open.
    pub fn is_at(&self, _path: &Path) -> bool {
        true
    }

    pub fn release(self, path: &Path) -> Released {
        drop(self.0.set_len(0));
        drop(self);
        // This fails, as it should, if the next holder already has the file.
        drop(fs::remove_file(path));
        Released::Freed
    }

    pub fn has_writer(path: &Path) -> bool {
        open_as_reader(path).is_err_and(|held| held.raw_os_error() == Some(ERROR_SHARING_VIOLATION))
    }

    pub fn read_records(path: &Path) -> io::Result<Vec<Vec<u8>>> {
        let open = |sharing| open(File::options().read(true).share_mode(sharing), path);
        let mut content = Vec::new();
        open(FILE_SHARE_READ | FILE_SHARE_WRITE)?.take(MAX_RECORD_BYTES).read_to_end(&mut content)?;
        match open(FILE_SHARE_READ) {
            Err(held) if held.raw_os_error() == Some(ERROR_SHARING_VIOLATION) => Ok(vec![content]),
            free => free.map(|_| Vec::new()),
        }
    }

    pub fn remove_if(_path: &Path, _is_meant: impl FnOnce(&[Vec<u8>]) -> bool) -> io::Result<bool> {
        Err(io::Error::other("Windows cannot remove a file that is held; end its holder's process"))
    }
}

/// A new folder inherits its parent's access list.
pub(super) fn share_folder_like(_folder: &Path, _like: &Path) -> io::Result<()> {
    Ok(())
}

/// Windows has no call for this. After a power cut, tokens rise by following the clock.
pub(super) fn sync_folder(_folder: &Path) -> io::Result<()> {
    Ok(())
}

pub(super) fn user_folder() -> Result<PathBuf> {
    let home = std::env::home_dir()
        .ok_or_else(|| Error::config("local:// needs a home folder, and this user has none"))?;
    Ok(home.join(r"AppData\Local\crosslock"))
}
