//! Finding holders, and breaking their locks.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::os::LockFile;
use super::{FileStore, format, io_error};
use crate::store::report_progress;
use crate::stores::common::prelude::*;

/// How often, and for how long, to wait for a new holder to write its record. On a full disk it never does.
const WAIT_FOR_RECORD: (usize, Duration) = (8, Duration::from_millis(5));
const FILES_PER_CALL: usize = 64;

fn holders_of(path: &Path) -> Result<Vec<Holder>> {
    let mut found = LockFile::read_records(path);
    for _ in 0..WAIT_FOR_RECORD.0 {
        if matches!(found.as_deref(), Ok([record]) if record.is_empty()) {
            std::thread::sleep(WAIT_FOR_RECORD.1);
            found = LockFile::read_records(path);
        }
    }
    let key = &*path.file_name().unwrap_or_default().to_string_lossy();
    let holder = |record: Vec<u8>| match HolderRecord::from_json(&record) {
        Some(record) => record.into_holder(key),
        None => Holder { id: "unknown".into(), key: key.into(), ..Holder::default() },
    };
    Ok(unless_missing(path, found)?.into_iter().flatten().map(holder).collect())
}

fn lock_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let entry = entry?;
        let is_file = entry.file_type().is_ok_and(|kind| kind.is_file());
        if is_file && entry.file_name().to_string_lossy().ends_with(format::SUFFIX) {
            files.push(entry.path());
        }
    }
    Ok(files)
}

fn unless_missing<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(missing) if missing.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(|cause| io_error(path, cause)),
    }
}

#[async_trait]
impl Inspect for FileStore {
    async fn holder(&self, name: &str) -> Result<Option<Holder>> {
        Ok(self.holders_of(name).await?.into_iter().next())
    }

    async fn holders_of(&self, name: &str) -> Result<Vec<Holder>> {
        let path = self.folder.lock_path(name);
        self.chores.run(move || holders_of(&path)).await
    }

    async fn are_taken(&self, names: &[Arc<str>]) -> Result<Vec<bool>> {
        let paths: Vec<_> = names.iter().map(|name| self.folder.lock_path(name)).collect();
        self.chores.run(move || Ok(paths.iter().map(|path| LockFile::has_writer(path)).collect())).await
    }

    async fn holders(&self, _prefix: &str) -> Result<Vec<Holder>> {
        let folder = self.folder.path.clone();
        let files = self.chores.run(move || unless_missing(&folder, lock_files(&folder))).await?;
        let mut holders = Vec::new();
        for some in files.unwrap_or_default().chunks(FILES_PER_CALL).map(Vec::from) {
            report_progress();
            let read = move || some.iter().map(|path| holders_of(path)).collect();
            holders.extend(self.chores.run::<Vec<_>>(read).await?.into_iter().flatten());
        }
        Ok(holders)
    }

    /// The kernel's lock cannot be taken away, but its file can: the holder then sees that it has lost.
    async fn force_release(&self, name: &str, holder: &Holder, whole_connection: bool) -> Result<bool> {
        if holder.pid.is_none() {
            return Err(Error::unsupported(
                "its holder is unknown and would not notice the loss; end that process",
            ));
        }
        let (path, id) = (self.folder.lock_path(name), holder.id.clone());
        let is_meant =
            move |record: &Vec<u8>| HolderRecord::from_json(record).is_some_and(|record| record.token == id);
        let remove = move || {
            let mut others = 0;
            let may_go = |records: &[Vec<u8>]| {
                let is_held = records.iter().any(is_meant);
                others = if is_held && !whole_connection { records.len() - 1 } else { 0 };
                is_held && others == 0
            };
            let is_removed = unless_missing(&path, LockFile::remove_if(&path, may_go))? == Some(true);
            if others > 0 {
                return Err(Error::refused(format!(
                    "breaking it removes its file, which has {others} other reader(s); ask for the whole \
                     connection to break them all"
                )));
            }
            Ok(is_removed)
        };
        self.chores.run(remove).await
    }
}
