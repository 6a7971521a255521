//! One acquisition, which holds the lock for as long as it has the file open.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, mpsc};

use super::os::LockFile;
use super::{FileStore, Rival, waiting};
use crate::runtime::is_driving;
use crate::store::Probe;
use crate::stores::common::prelude::*;

/// A waiter's first polls come at every tick of the timer, which is a millisecond. Most waits end within these.
const QUICK_POLLS: u8 = 32;
/// A folder that answered this recently is called on the caller's thread, which makes a run of locks fast.
const JUST_NOW: Duration = Duration::from_millis(10);
/// A renewal is overdue after this long, or after a third of `ttl`.
const OVERDUE: Duration = Duration::from_millis(1200);
/// How long one look at a hold may wait for the folder. Further looks do not wait until it has answered.
const LONGEST_LOOK: Duration = Duration::from_millis(500);

pub(super) struct FileClaim {
    lock: Arc<Lock>,
    /// Each call that is left with the worker has a clone, and no later one may overtake it.
    queued: Arc<()>,
    quick_polls: u8,
}

/// The part of a claim that the worker shares. Its methods call the folder, and so may block.
struct Lock {
    store: Arc<FileStore>,
    path: PathBuf,
    request: Request,
    /// The file while it is held, and else what its release found.
    file: Mutex<Result<LockFile, Released>>,
    /// When the file was last seen in its place, while it is held.
    seen: Mutex<Option<Moment>>,
    /// It is a writer that keeps later readers out.
    is_announced: AtomicBool,
}

impl Lock {
    fn take(&self) -> Result<Option<Moment>> {
        let (mut file, folder, began) = (locked(&self.file), &self.store.folder, Moment::now());
        if file.is_err() {
            let record = || HolderRecord::new(&self.request).to_json();
            let take = || match self.request.is_shared {
                true if waiting::is_awaited(&self.path) => Ok(Err(Rival::Writer)),
                true => LockFile::try_share(&folder.path, &self.path, record),
                false => LockFile::try_take(&folder.path, &self.path, record),
            };
            let taken = folder.creating_if_missing(&self.path, take)?;
            if taken.is_ok() {
                self.withdraw();
            } else if self.request.will_wait && matches!(taken, Err(Rival::Readers))
                || self.is_announced.load(Relaxed)
            {
                self.is_announced.store(true, Relaxed);
                waiting::announce(&folder.path, &self.path);
            }
            *file = taken.map_err(|_| Released::NotHeld);
            *locked(&self.seen) = file.is_ok().then_some(began);
        }
        Ok(file.is_ok().then_some(began))
    }

    fn withdraw(&self) {
        if self.is_announced.swap(false, Relaxed) {
            waiting::withdraw(&self.path);
        }
    }

    fn confirm(&self) -> Result<Option<Moment>> {
        let (file, began) = (locked(&self.file), Moment::now());
        let is_in_place = file.as_ref().is_ok_and(|file| file.is_at(&self.path));
        Ok(is_in_place.then(|| *locked(&self.seen).insert(began)))
    }

    fn give_back(&self) -> Result<Released> {
        let mut file = locked(&self.file);
        *locked(&self.seen) = None;
        self.withdraw();
        let released = match std::mem::replace(&mut *file, Err(Released::NotHeld)) {
            Ok(held) if self.request.is_shared => held.leave(&self.path),
            Ok(held) => held.release(&self.path),
            Err(earlier) => earlier,
        };
        *file = Err(released);
        Ok(released)
    }

    fn call<T>(&self, method: fn(&Lock) -> T) -> T {
        let answer = method(self);
        *locked(&self.store.answered) = Some(Moment::now());
        self.store.is_silent.store(false, Relaxed);
        answer
    }
}

/// A frozen holder keeps its lock unless that is broken, and only the folder can tell which happened.
impl Probe for Lock {
    fn finds_loss(self: Arc<Self>) -> bool {
        let is_overdue =
            locked(&self.seen).is_some_and(|seen| seen.elapsed() > OVERDUE.min(self.request.ttl / 3));
        if !is_overdue || is_driving() || self.store.is_silent.load(Relaxed) {
            return false;
        }
        let ((reply, answer), store) = (mpsc::channel(), self.store.clone());
        drop(store.locking.start(move || drop(reply.send(self.call(Lock::confirm)))));
        let answer = answer.recv_timeout(LONGEST_LOOK).inspect_err(|_| store.is_silent.store(true, Relaxed));
        matches!(answer, Ok(Ok(None)))
    }
}

impl FileClaim {
    pub fn new(store: Arc<FileStore>, request: &Request) -> FileClaim {
        let (path, file) = (store.folder.lock_path(&request.name), Mutex::new(Err(Released::NotHeld)));
        let lock = Lock {
            store,
            path,
            request: request.clone(),
            file,
            seen: Mutex::default(),
            is_announced: false.into(),
        };
        FileClaim { lock: Arc::new(lock), queued: Arc::default(), quick_polls: QUICK_POLLS }
    }

    fn is_idle(&mut self) -> bool {
        Arc::get_mut(&mut self.queued).is_some()
    }

    /// Never on the thread that drives the runtime, which renews the locks of every store and raises their alarms.
    async fn call<T: Send + 'static>(&mut self, method: fn(&Lock) -> Result<T>) -> Result<T> {
        let has_just_answered = locked(&self.lock.store.answered).is_some_and(|at| at.elapsed() < JUST_NOW);
        if has_just_answered && self.is_idle() && !is_driving() {
            return self.lock.call(method);
        }
        let (lock, queued) = (self.lock.clone(), self.queued.clone());
        let job = move || {
            let _queued = queued;
            lock.call(method)
        };
        self.lock.store.locking.run(job).await
    }
}

#[async_trait]
impl Claim for FileClaim {
    async fn acquire(&mut self) -> Result<Option<Moment>> {
        self.call(Lock::take).await
    }

    async fn wait(&mut self, _limit: Duration) {
        let Some(left) = self.quick_polls.checked_sub(1) else { return std::future::pending().await };
        self.quick_polls = left;
        tokio::time::sleep(Duration::from_nanos(1)).await;
    }

    fn can_rest(&self) -> bool {
        !self.lock.is_announced.load(Relaxed)
    }

    fn probe(&self) -> Option<Arc<dyn Probe>> {
        Some(self.lock.clone())
    }

    async fn renew(&mut self) -> Result<Option<Moment>> {
        self.call(Lock::confirm).await
    }

    async fn release(&mut self) -> Result<Released> {
        if self.is_idle() && locked(&self.lock.seen).is_none() && !self.lock.is_announced.load(Relaxed) {
            return self.lock.give_back();
        }
        self.call(Lock::give_back).await
    }
}
