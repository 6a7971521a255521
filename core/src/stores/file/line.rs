//! The line for a lock: a folder beside its file, with an empty file for each waiter, named by its time of arrival.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::folders::{add_file, entries};
use super::{FileStore, io_error};
use crate::store::{unique_token, unix_time};
use crate::stores::common::prelude::*;

/// An older ticket is taken for a dead waiter's. A live one puts its own back.
const SWEPT_AFTER: Duration = Duration::from_secs(600);

pub(super) struct FileLine {
    store: Arc<FileStore>,
    ticket: PathBuf,
}

impl FileLine {
    pub fn new(store: Arc<FileStore>, name: &str) -> FileLine {
        let folder = store.folder.lock_path(name).with_added_extension("line");
        FileLine { ticket: ticket_at(&folder, unix_time()), store }
    }

    /// `act` gets the folder of the locks, that of the line, and the ticket.
    async fn run<T: Send + 'static>(
        &self,
        act: impl FnOnce(&Path, &Path, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (store, ticket) = (self.store.clone(), self.ticket.clone());
        let job = move || {
            act(&store.folder.path, ticket.parent().unwrap_or(&ticket), &ticket)
                .map_err(|cause| io_error(&ticket, cause))
        };
        self.store.locking.run(job).await
    }
}

fn ticket_at(line: &Path, time: Duration) -> PathBuf {
    line.join(format!("{:020}-{}", time.as_micros(), unique_token()))
}

/// Removes the old tickets of every line, since nobody may ever wait for a dead waiter's name again.
fn sweep(locks: &Path) -> io::Result<()> {
    for line in
        entries(locks)?.iter().filter(|path| path.as_os_str().as_encoded_bytes().ends_with(b".lock.line"))
    {
        let oldest_kept = ticket_at(line, unix_time().saturating_sub(SWEPT_AFTER));
        earlier(&oldest_kept, entries(line).unwrap_or_default())
            .for_each(|ticket| drop(fs::remove_file(ticket)));
        drop(fs::remove_dir(line));
    }
    Ok(())
}

/// Nothing else is removed, in case the folder is somebody's own.
fn is_ticket(path: &Path, like: &Path) -> bool {
    let start = path.file_name().and_then(|name| name.as_encoded_bytes().get(..20));
    path.as_os_str().len() == like.as_os_str().len()
        && start.is_some_and(|start| start.iter().all(u8::is_ascii_digit))
}

fn earlier(ticket: &Path, all: Vec<PathBuf>) -> impl Iterator<Item = PathBuf> {
    all.into_iter().filter(move |other| other.as_os_str() < ticket.as_os_str() && is_ticket(other, ticket))
}

#[async_trait]
impl Line for FileLine {
    async fn ahead(&mut self) -> Result<usize> {
        let count = |locks: &Path, line: &Path, ticket: &Path| {
            let all = entries(line)?;
            if !all.iter().any(|other| other.as_os_str() == ticket.as_os_str()) {
                add_file(locks, ticket)?;
            }
            Ok(earlier(ticket, all).count())
        };
        self.run(count).await
    }

    fn pace(&self) -> Option<Duration> {
        Some(Duration::from_micros(700))
    }

    /// One that is removed by mistake comes back to the same place.
    async fn leave(&mut self, has_overtaken: bool) -> Result<()> {
        let remove = move |_: &Path, line: &Path, ticket: &Path| {
            let overtaken = earlier(ticket, if has_overtaken { entries(line)? } else { Vec::new() });
            overtaken.chain([ticket.into()]).for_each(|ticket| drop(fs::remove_file(ticket)));
            drop(fs::remove_dir(line));
            Ok(())
        };
        self.run(remove).await?;
        if locked(&self.store.lines_swept).is_some_and(|swept| swept.elapsed() < SWEPT_AFTER) {
            return Ok(());
        }
        *locked(&self.store.lines_swept) = Some(Moment::now());
        // The dot leads through a link to the folder.
        let locks = self.store.folder.path.join(".");
        self.store.chores.run(move || sweep(&locks).map_err(|cause| io_error(&locks, cause))).await
    }
}
