//! The marks of `once`: in `.once`, a folder for each name, with an empty file named by the millisecond of its end.
//!
//! Since a mark is never changed, removing one that has run out cannot hit its successor.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use super::folders::{add_file, create, entries, is_folder};
use super::{FileStore, format, io_error, os};
use crate::store::{report_progress, unix_time};
use crate::stores::common::prelude::*;

const FOLDER: &str = ".once";
const SWEPT_PER_CALL: usize = 256;

fn now_ms() -> u64 {
    unix_time().as_millis() as u64
}

fn end_of(mark: &Path) -> Option<u64> {
    mark.file_name()?.to_str()?.parse().ok()
}

/// Removes the marks in `folder` that end by `time_ms`, and the folder if that leaves it empty.
fn remove(folder: &Path, time_ms: u64) -> io::Result<()> {
    for mark in entries(folder)?.iter().filter(|mark| end_of(mark).is_some_and(|end| end <= time_ms)) {
        fs::remove_file(mark).or_else(unless_gone)?;
    }
    drop(fs::remove_dir(folder));
    Ok(())
}

fn write(locks: &Path, folder: &Path, end_ms: u64) -> io::Result<()> {
    // The folder for all marks has a file of its own, so that it is never replaced.
    let all = locks.join(FOLDER);
    if !is_folder(&all) {
        create(locks, &all, ".keep").and_then(|()| os::sync_folder(locks))?;
    }
    add_file(locks, &folder.join(end_ms.to_string()))?;
    // A mark that lasts no time may be swept at once.
    os::sync_folder(folder).or_else(unless_gone).and_then(|()| os::sync_folder(&all))
}

fn unless_gone(cause: io::Error) -> io::Result<()> {
    if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) }
}

impl FileStore {
    async fn on_marks<T: Send + 'static>(
        &self,
        name: &str,
        act: impl FnOnce(&Path, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let locks = self.folder.path.clone();
        let folder = locks.join(FOLDER).join(format::file_name(name)).with_extension("once");
        self.chores.run(move || act(&locks, &folder).map_err(|cause| io_error(&folder, cause))).await
    }
}

#[async_trait]
impl Marks for FileStore {
    async fn is_marked(&self, name: &str) -> Result<bool> {
        self.on_marks(name, |_, folder| Ok(entries(folder)?.iter().any(|mark| end_of(mark) > Some(now_ms()))))
            .await
    }

    async fn mark(&self, name: &str, lasts: Duration) -> Result<()> {
        let end_ms = now_ms() + lasts.as_millis() as u64 + 1;
        self.on_marks(name, move |locks, folder| write(locks, folder, end_ms)).await
    }

    async fn unmark(&self, name: &str) -> Result<()> {
        self.on_marks(name, |_, folder| remove(folder, u64::MAX)).await
    }

    async fn sweep_marks(&self) -> Result<()> {
        let all = self.folder.path.join(FOLDER);
        let folders = self.chores.run(move || entries(&all).map_err(|cause| io_error(&all, cause))).await?;
        for some in folders.chunks(SWEPT_PER_CALL).map(Vec::from) {
            report_progress();
            // Whatever cannot be removed is not a mark, or is another user's.
            self.chores
                .run(move || Ok(some.iter().filter(|folder| remove(folder, now_ms()).is_ok()).count()))
                .await?;
        }
        Ok(())
    }
}
