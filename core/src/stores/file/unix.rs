//! Lock files on Linux and macOS, by `flock`.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File, Metadata, OpenOptions, Permissions, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::descriptors::CloseOnFork;
use super::format::{MAX_RECORD_BYTES, require_lock_content};
use super::{Rival, slots};
use crate::base::{Error, Result};
use crate::store::{Released, SHARED_END, unique_token};

/// Each failed round means that a rival took the lock and released it meanwhile, so it was busy.
const ROUNDS: usize = 16;

/// A locked file.
pub(super) struct LockFile {
    file: CloseOnFork,
    identity: (u64, u64),
}

impl LockFile {
    /// Locks the file at `path` in `folder` and writes the record into it.
    pub fn try_take(
        folder: &Path,
        path: &Path,
        record: impl FnOnce() -> String,
    ) -> io::Result<Result<LockFile, Rival>> {
        let mut rival = Rival::Writer;
        for _ in 0..ROUNDS {
            let Some(file) = open_or_create(folder, path)? else { continue };
            match file.try_lock() {
                Err(TryLockError::WouldBlock) if slots::has_readers(&file) => return Ok(Err(Rival::Readers)),
                // Any other shared lock is mostly someone looking whether the file is held.
                Err(TryLockError::WouldBlock) if file.try_lock_shared().is_ok() => {
                    rival = Rival::Readers;
                    drop(file);
                    std::thread::sleep(Duration::from_millis(1));
                    continue;
                }
                Err(TryLockError::WouldBlock) => return Ok(Err(Rival::Writer)),
                locked => locked?,
            }
            let found = file.metadata()?;
            let lock = LockFile { file, identity: (found.dev(), found.ino()) };
            // Its last holder's record is still in it, and so whoever breaks that hold could take us for it.
            let has_content = found.len() > 0;
            if has_content && !reserve(&lock.file, true) {
                return Ok(Err(Rival::Writer));
            }
            // Its last holder may have removed it between our opening and locking.
            if !lock.is_at(path) {
                continue;
            }
            if !found.is_file() {
                return Err(io::Error::other("this is not a regular file"));
            }
            if has_content {
                require_lock_content(&lock.file)?;
            }
            // With a second name, the file is someone else's too.
            if found.nlink() <= 1 {
                if has_content {
                    lock.file.set_len(0)?;
                }
                // The record is only for people to read, so a full disk does not stop the lock.
                drop(lock.file.write_all_at(record().as_bytes(), 0));
            }
            if has_content {
                reserve(&lock.file, false);
            }
            return Ok(Ok(lock));
        }
        Ok(Err(rival))
    }

    /// [`LockFile::try_take`] for a reader.
    pub fn try_share(
        folder: &Path,
        path: &Path,
        record: impl FnOnce() -> String,
    ) -> io::Result<Result<LockFile, Rival>> {
        let mut is_readers_doing = true;
        for _ in 0..ROUNDS {
            let Some(file) = open_or_create(folder, path)? else { continue };
            match file.try_lock_shared() {
                Err(TryLockError::WouldBlock) if has_writers_record(&file)? => return Ok(Err(Rival::Writer)),
                // A reader has the file to itself for an instant, when it makes it or removes it.
                Err(TryLockError::WouldBlock) => {
                    is_readers_doing = slots::has_readers(&file);
                    drop(file);
                    std::thread::sleep(Duration::from_millis(1));
                    continue;
                }
                locked => locked?,
            }
            let found = file.metadata()?;
            let lock = LockFile { file, identity: (found.dev(), found.ino()) };
            if !lock.is_at(path) {
                continue;
            } else if !found.is_file() {
                return Err(io::Error::other("this is not a regular file"));
            } else if found.len() > 0 {
                require_lock_content(&lock.file)?;
            }
            if found.nlink() <= 1 {
                slots::write(&lock.file, found.len() == 0, record());
            }
            return Ok(Ok(lock));
        }
        let cause = "its readers keep removing it, or one is stuck doing so";
        if is_readers_doing {
            Err(io::Error::new(ErrorKind::Interrupted, cause))
        } else {
            Ok(Err(Rival::Writer))
        }
    }

    /// [`LockFile::release`] for a reader. Only the last can have the file to itself, and so remove it.
    pub fn leave(self, path: &Path) -> Released {
        if !self.is_at(path) {
            return Released::NotHeld;
        }
        // On Linux the attempt gives up the shared lock even if it fails, so of two who leave together one succeeds.
        if self.file.try_lock().is_ok() {
            self.release(path);
        }
        Released::Freed
    }

    /// Whether `path` still names this file. If not, others lock a different one.
    pub fn is_at(&self, path: &Path) -> bool {
        fs::symlink_metadata(path).is_ok_and(|found| (found.dev(), found.ino()) == self.identity)
    }

    /// Removes the file while it is still locked, unless someone is doing so to break the lock, and unlocks it.
    pub fn release(self, path: &Path) -> Released {
        let may_remove = reserve(&self.file, true);
        if !self.is_at(path) {
            return Released::NotHeld;
        }
        // In a sticky folder only the file's owner may remove it. It then stays, empty.
        if may_remove && fs::remove_file(path).is_err() {
            drop(self.file.set_len(0));
        }
        Released::Freed
    }

    /// False if in doubt.
    pub fn has_writer(path: &Path) -> bool {
        let file = CloseOnFork::open(&options(false), path);
        file.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// The writer's record, or those of the readers.
    pub fn read_records(path: &Path) -> io::Result<Vec<Vec<u8>>> {
        let file = CloseOnFork::open(&options(false), path).map_err(name_symlink)?;
        records_in(&file)
    }

    /// Removes the file at `path` if `is_meant` accepts its holders' records.
    pub fn remove_if(path: &Path, is_meant: impl FnOnce(&[Vec<u8>]) -> bool) -> io::Result<bool> {
        let file = CloseOnFork::open(&options(true), path).map_err(name_symlink)?;
        let found = file.metadata()?;
        let seen = LockFile { file, identity: (found.dev(), found.ino()) };
        if !reserve(&seen.file, true) {
            let cause =
                "its holder is stuck taking or releasing it, or this is a network folder; end that process";
            return Err(io::Error::new(ErrorKind::Interrupted, cause));
        }
        let removes = is_meant(&records_in(&seen.file)?) && seen.is_at(path);
        if removes { fs::remove_file(path).map(|()| true) } else { Ok(false) }
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        slots::unlock_all(&self.file);
    }
}

fn first_line(file: &File) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    BufReader::new(file.take(MAX_RECORD_BYTES)).read_until(b'\n', &mut line)?;
    Ok(line)
}

fn has_writers_record(file: &File) -> io::Result<bool> {
    first_line(file).map(|line| !line.is_empty() && !line.trim_ascii_end().ends_with(SHARED_END.as_bytes()))
}

fn records_in(file: &File) -> io::Result<Vec<Vec<u8>>> {
    let readers = slots::read_all(file)?;
    if !readers.is_empty() {
        return Ok(readers);
    }
    let record = first_line(file)?;
    match file.try_lock_shared() {
        Ok(()) => Ok(Vec::new()),
        Err(TryLockError::WouldBlock) => Ok(vec![record]),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

/// Takes or gives up the right to remove `file` or replace its record. False if someone else has it.
///
/// A removal goes by path, so without this it could hit the file of a holder who came after the check.
/// It is a lock on the first byte, where the system has such locks.
fn reserve(file: &File, is_wanted: bool) -> bool {
    slots::lock_byte(file, 0, is_wanted).unwrap_or(true)
}

/// Makes the file if need be, and sets its time to now.
pub(super) fn touch(folder: &Path, path: &Path) -> io::Result<()> {
    if let Some(file) = open_or_create(folder, path)? {
        // SAFETY: the descriptor is open. No times mean now, which any user who may write to the file may set.
        unsafe { libc::futimens(file.as_raw_fd(), std::ptr::null()) };
    }
    Ok(())
}

fn options(write: bool) -> OpenOptions {
    let mut options = File::options();
    // Without O_NONBLOCK, opening a named pipe would hang.
    options.read(true).write(write).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}

fn name_symlink(cause: io::Error) -> io::Error {
    match cause.raw_os_error() {
        Some(libc::ELOOP) => io::Error::other("a lock file must not be a symbolic link"),
        _ => cause,
    }
}

/// `None` if a rival created the file first.
fn open_or_create(folder: &Path, path: &Path) -> io::Result<Option<CloseOnFork>> {
    // O_CREAT on another user's file in a sticky folder is refused, even with the right to open it.
    match CloseOnFork::open(&options(true), path) {
        Err(missing) if missing.kind() == ErrorKind::NotFound => {}
        existing => return existing.map(Some).map_err(name_symlink),
    }
    let like = fs::metadata(folder)?;
    let created = match is_private(&like) {
        true => create(path, &like),
        // Where the folder has no hard links, another user may be refused for an instant.
        false => create_shared(folder, path, &like).or_else(|cause| match cause.kind() {
            ErrorKind::AlreadyExists => Err(cause),
            _ => create(path, &like),
        }),
    };
    match created {
        Err(rival) if rival.kind() == ErrorKind::AlreadyExists => Ok(None),
        created => created.map(Some),
    }
}

fn is_private(folder: &Metadata) -> bool {
    folder.mode() & 0o022 == 0 && folder.uid() == user_id()
}

fn create(path: &Path, like: &Metadata) -> io::Result<CloseOnFork> {
    let file = CloseOnFork::open(options(true).create_new(true).mode(like.mode() & 0o666), path)?;
    share_like(&file, like, 0o666);
    Ok(file)
}

/// Other users may lock here, so the file gets its permissions before it gets its name.
fn create_shared(folder: &Path, path: &Path, like: &Metadata) -> io::Result<CloseOnFork> {
    let draft = folder.join(format!(".new-{}", unique_token()));
    let named = create(&draft, like).and_then(|file| {
        file.try_lock()?;
        fs::hard_link(&draft, path).map(|()| file)
    });
    fs::remove_file(&draft).and(named)
}

/// Gives `file` the owner, group and permissions of `like`, as far as this user and the file system allow.
fn share_like(file: &File, like: &Metadata, mask: u32) {
    if !is_private(like) {
        drop(fchown(file, (user_id() == 0).then(|| like.uid()), Some(like.gid())));
    }
    // Looking costs less than a change, which the file system journals.
    if !file.metadata().is_ok_and(|found| found.mode() & 0o7777 == like.mode() & mask) {
        drop(file.set_permissions(Permissions::from_mode(like.mode() & mask)));
    }
}

/// Without the sticky bit, so that every user can advance the counter in it.
pub(super) fn share_folder_like(folder: &Path, like: &Path) -> io::Result<()> {
    share_like(&options(false).open(folder)?, &fs::metadata(like)?, 0o777);
    Ok(())
}

/// Some file systems cannot do this. After a power cut, their tokens rise by following the clock.
pub(super) fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder)?.sync_all() {
        Err(cannot) if matches!(cannot.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        synced => synced,
    }
}

fn user_id() -> u32 {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

/// From the user database, because `HOME` and `XDG_*` differ between a shell, cron and a service.
pub(super) fn user_folder() -> Result<PathBuf> {
    let mut entry = std::mem::MaybeUninit::<libc::passwd>::uninit();
    let mut text = vec![0; 16 * 1024];
    let mut found = std::ptr::null_mut();
    // SAFETY: every pointer is to a live buffer of the stated size. If `found` is set, it points to the filled
    // entry, whose strings are in `text` and end in NUL.
    let home = unsafe {
        libc::getpwuid_r(user_id(), entry.as_mut_ptr(), text.as_mut_ptr(), text.len(), &mut found);
        found.as_ref().filter(|entry| !entry.pw_dir.is_null()).map(|entry| CStr::from_ptr(entry.pw_dir))
    };
    let home =
        home.map(|home| Path::new(OsStr::from_bytes(home.to_bytes()))).filter(|home| home.is_absolute());
    home.map(|home| home.join(".local/state/crosslock")).ok_or_else(|| {
        Error::config(
            "local:// needs a home folder, and this user has none; set CROSSLOCK_URL=file:///path/to/folder",
        )
    })
}
