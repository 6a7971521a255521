//! The readers' records in a shared lock file. The layout is stored data.
//!
//! Each reader has a numbered slot, and two locks on bytes of the file, which end with it: one takes the slot, and the
//! other says that its record is written. Only Linux keeps such locks apart from `flock`, so elsewhere readers are unknown.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::format::MAX_RECORD_BYTES;
use crate::store::RECORD_START;

/// Writes `record` into the first free slot. It is only for people to read, so a failure does not stop the lock.
pub(super) fn write(file: &File, was_empty: bool, record: String) {
    let try_slot =
        |slot| lock_byte(file, 2 * slot + 1, true).map(|is_ours| is_ours.then_some(slot)).transpose();
    let Some(Ok(slot)) = (0..).find_map(try_slot) else { return };
    if was_empty && slot > 0 {
        // The reader before us may die before it has made the file look like a lock.
        drop(file.write_all_at(RECORD_START.as_bytes(), 0));
    }
    if file.write_all_at((record + "\n").as_bytes(), slot * MAX_RECORD_BYTES).is_ok() {
        drop(lock_byte(file, 2 * slot + 2, true));
    }
}

/// Whether another open file than this one has a slot.
pub(super) fn has_readers(file: &File) -> bool {
    is_locked(file, 1, 0)
}

/// The record of each live reader.
pub(super) fn read_all(file: &File) -> io::Result<Vec<Vec<u8>>> {
    let read = |slot| {
        let mut content = vec![0; MAX_RECORD_BYTES as usize];
        let length = file.read_at(&mut content, slot * MAX_RECORD_BYTES)?;
        Ok(content[..length].split(|byte| *byte == b'\n').next().unwrap_or_default().to_vec())
    };
    let slots = if has_readers(file) { file.metadata()?.len().div_ceil(MAX_RECORD_BYTES) } else { 0 };
    (0..slots).filter(|slot| is_locked(file, 2 * slot + 2, 1)).map(read).collect()
}

/// Gives up all the bytes that this open file has locked. Closing is not enough while a child shares it.
pub(super) fn unlock_all(file: &File) {
    drop(control(file, Request::Unlock, 0, 0));
}

/// Takes or gives up one byte. False if someone else has it.
pub(super) fn lock_byte(file: &File, byte: u64, is_wanted: bool) -> io::Result<bool> {
    match control(file, if is_wanted { Request::Lock } else { Request::Unlock }, byte, 1) {
        Err(taken) if taken.kind() == io::ErrorKind::WouldBlock => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

fn is_locked(file: &File, start: u64, length: u64) -> bool {
    control(file, Request::Look, start, length).unwrap_or(false)
}

#[derive(PartialEq)]
enum Request {
    Lock,
    Unlock,
    Look,
}

/// A `length` of zero has no end. A look gives whether it found a lock.
#[cfg(target_os = "linux")]
fn control(file: &File, request: Request, start: u64, length: u64) -> io::Result<bool> {
    let command = if request == Request::Look { libc::F_OFD_GETLK } else { libc::F_OFD_SETLK };
    let l_type = if request == Request::Unlock { libc::F_UNLCK } else { libc::F_WRLCK } as _;
    // SAFETY: zeros are a valid `flock`, and the call touches nothing but that.
    let (status, range) = unsafe {
        let mut range = libc::flock { l_type, l_start: start as _, l_len: length as _, ..std::mem::zeroed() };
        (libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(file), command, &mut range), range)
    };
    if status == 0 { Ok(i32::from(range.l_type) != libc::F_UNLCK) } else { Err(io::Error::last_os_error()) }
}

#[cfg(not(target_os = "linux"))]
fn control(_: &File, _: Request, _: u64, _: u64) -> io::Result<bool> {
    Err(io::ErrorKind::Unsupported.into())
}
