//! How a waiting writer keeps later readers out: by an empty file beside the lock's, which it keeps touching.
//!
//! Only fairness rests on it, so nothing here can fail.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::os;

/// How long a writer that has died or frozen keeps readers out.
const LASTS: Duration = Duration::from_secs(1);

/// No lock file ends like this.
fn beside(lock: &Path) -> PathBuf {
    lock.with_added_extension("wait")
}

pub(super) fn announce(folder: &Path, lock: &Path) {
    drop(os::touch(folder, &beside(lock)));
}

/// Any other writer that waits announces itself again at its next attempt.
pub(super) fn withdraw(lock: &Path) {
    let path = beside(lock);
    if fs::symlink_metadata(&path).is_ok_and(|found| found.len() == 0) {
        drop(fs::remove_file(path));
    }
}

pub(super) fn is_awaited(lock: &Path) -> bool {
    let Ok(touched) = fs::symlink_metadata(beside(lock)).and_then(|found| found.modified()) else {
        return false;
    };
    let is_recent = touched.elapsed().unwrap_or_else(|ahead| ahead.duration()) < LASTS;
    if !is_recent {
        withdraw(lock);
    }
    is_recent
}
