//! The folder's fence counter: the name of the only file in `.fence`.
//!
//! A rename succeeds for one of any number of rivals and needs no lock, so a frozen process holds nobody up.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::{folders, os};
use crate::stores::common::fence_after;

pub(super) const FOLDER: &str = ".fence";
/// Each failed round means that a rival drew a number. After this many the engine decides whether to go on.
const ROUNDS: usize = 100;

pub(super) fn draw(locks: &Path, above: u64) -> io::Result<u64> {
    let folder = locks.join(FOLDER);
    for _ in 0..ROUNDS {
        let Some(last) = read(&folder)? else {
            folders::create(locks, &folder, "0").and_then(|()| os::sync_folder(locks))?;
            continue;
        };
        // Following the clock keeps tokens rising even when the folder is wiped, as /run is at boot.
        let next = fence_after(last.max(above));
        match fs::rename(folder.join(last.to_string()), folder.join(next.to_string())) {
            Err(taken) if taken.kind() == ErrorKind::NotFound => {}
            renamed => return renamed.and_then(|()| os::sync_folder(&folder)).map(|()| next),
        }
    }
    Err(io::Error::new(ErrorKind::Interrupted, "the counter is contended, or this folder holds other files"))
}

fn read(folder: &Path) -> io::Result<Option<u64>> {
    match fs::symlink_metadata(folder) {
        Err(missing) if missing.kind() == ErrorKind::NotFound => return Ok(None),
        Ok(found) if !found.is_dir() => return Err(io::Error::other("this is not a folder")),
        found => found?,
    };
    let numbers =
        fs::read_dir(folder)?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(numbers.filter(|number| *number < i64::MAX as u64).max())
}
