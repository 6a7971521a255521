//! `file:///folder` and `local://`: an operating-system lock on one file per held name.
//!
//! The kernel frees a dead holder's lock, so nothing expires and nothing needs renewing.

mod check;
mod claim;
#[cfg(unix)]
mod descriptors;
mod fence;
mod folders;
mod format;
mod holders;
mod line;
mod marks;
mod options;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
#[cfg(unix)]
mod slots;
mod waiting;
mod worker;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use self::claim::FileClaim;
use self::line::FileLine;
use self::worker::Worker;
use crate::stores::common::prelude::*;

pub(super) fn configure(url: &mut StoreUrl, settings: &mut Settings) -> Result<Opener> {
    let folder = options::folder_of(url)?;
    // Messages then name the real folder, also for `local://`.
    (url.scheme, url.hosts) = ("file".into(), Vec::new());
    url.path = folder.to_string_lossy().into_owned();
    let create = settings.create;
    Ok(Box::new(move || {
        Arc::new(FileStore { folder: Folder { path: folder.clone(), create }, ..FileStore::default() })
    }))
}

#[derive(Default)]
struct FileStore {
    folder: Folder,
    /// Takes, confirms and releases locks.
    locking: Worker,
    /// For work that waits for the disk, or takes time by the size of the folder.
    chores: Worker,
    /// When the folder last answered a claim.
    answered: Mutex<Option<Moment>>,
    /// Since then, it has kept a look at a hold waiting.
    is_silent: AtomicBool,
    lines_swept: Mutex<Option<Moment>>,
}

#[derive(Default)]
struct Folder {
    path: PathBuf,
    create: bool,
}

impl Folder {
    fn lock_path(&self, name: &str) -> PathBuf {
        self.path.join(format::file_name(name))
    }

    /// Runs `act`, and again after making the folder if that is missing.
    fn creating_if_missing<T>(&self, path: &Path, act: impl Fn() -> io::Result<T>) -> Result<T> {
        match act() {
            Err(missing) if missing.kind() == ErrorKind::NotFound => {
                if !self.create {
                    let folder = &self.path;
                    return Err(Error::refused(format!(
                        "the folder {folder:?} does not exist and create=false; create it"
                    )));
                }
                fs::create_dir_all(&self.path).map_err(|cause| io_error(&self.path, cause))?;
                act()
            }
            result => result,
        }
        .map_err(|cause| io_error(path, cause))
    }
}

/// What an attempt found in its way.
#[derive(Clone, Copy, PartialEq)]
enum Rival {
    Writer,
    Readers,
}

fn io_error(path: &Path, cause: io::Error) -> Error {
    match cause.kind() {
        ErrorKind::Interrupted => Error::unreachable(format!("{path:?}: {cause}")),
        kind => Error::refused(format!("{path:?}: {cause}")).denied_if(kind == ErrorKind::PermissionDenied),
    }
}

#[async_trait]
impl Store for FileStore {
    fn timing(&self) -> Timing {
        Timing {
            expires: false,
            has_shares: true,
            renew_every: Duration::from_secs(1),
            poll: (Duration::from_millis(1), Duration::from_millis(20)),
            hand_over: Duration::from_millis(25),
            ..Timing::default()
        }
    }

    fn guarantees(&self) -> &'static str {
        "Locks exclude the processes of this machine that use this folder. A dead holder's lock is free at once; \
         a frozen holder keeps it."
    }

    fn claim(self: Arc<Self>, request: &Request) -> Box<dyn Claim> {
        Box::new(FileClaim::new(self, request))
    }

    fn line(self: Arc<Self>, name: &Arc<str>) -> Option<Box<dyn Line>> {
        Some(Box::new(FileLine::new(self, name)))
    }

    fn has_queue(&self) -> bool {
        true
    }

    async fn draw_fence(&self, above: u64) -> Result<u64> {
        let folder = self.folder.path.clone();
        self.chores
            .run(move || {
                fence::draw(&folder, above).map_err(|cause| io_error(&folder.join(fence::FOLDER), cause))
            })
            .await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        Ok(vec![check::folder(&self.folder.path)])
    }
}
