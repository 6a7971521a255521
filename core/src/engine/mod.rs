//! Everything between a caller and a store: queueing, acquiring, renewing and releasing, with every retry and
//! deadline. It knows no particular store.
//!
//! A hold has no task while it rests. The [`Schedule`] says when its renewal is due.

mod acquire;
mod attempt;
mod fairness;
mod fence;
mod hold;
mod long_call;
mod queue;
mod renewals;
mod resting;
mod retry;
mod schedule;
mod sweep;
mod validity;
mod waiting;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};

pub(crate) use self::acquire::{Wait, acquire};
pub(crate) use self::attempt::release_claim;
use self::fairness::Fairness;
pub(crate) use self::hold::Hold;
use self::queue::Queue;
use self::resting::Resters;
pub(crate) use self::retry::{Retry, retrying};
use self::schedule::Schedule;
pub(crate) use self::validity::Loss;
use self::waiting::MOST_ACTIVE;
use crate::base::{Error, Moment, Result, locked, until, within};
use crate::config::RELEASE_WAIT;
use crate::runtime::{Process, with_room};
use crate::store::{Request, Store, Target, Timing};

/// How far grants can overshoot `max_held` for the moment before they are given back.
const ATTEMPTS_AT_ONCE: usize = 128;
/// With TLS, a login and the checks of the server.
const ROUND_TRIPS_TO_CONNECT: u32 = 12;

/// The part of a client that lives in one process.
pub(crate) struct Engine {
    pub process: &'static Process,
    pub schedule: &'static Schedule,
    pub target: Arc<Target>,
    pub store: Arc<dyn Store>,
    pub timing: Timing,
    pub queue: Arc<Queue>,
    fairness: Fairness,
    /// How many names it waits for.
    waiting: AtomicUsize,
    /// Limits its places in the store's lines.
    places: Arc<Semaphore>,
    resters: Mutex<Resters>,
    /// The holds whose renewal is about to start.
    due_renewals: Mutex<Vec<Arc<Hold>>>,
    pub held: AtomicUsize,
    /// Those of them that are not instance ids, and so will end by themselves.
    blocks: AtomicUsize,
    next_sweep: Mutex<Moment>,
    /// It has written a trial mark.
    pub can_mark: AtomicBool,
    /// Limits the attempts under way, where there is a `max_held`.
    attempts: Option<Arc<Semaphore>>,
    /// How long connecting to the store takes, going by its quickest answer.
    connecting_takes: Mutex<Option<Duration>>,
    closed: AtomicBool,
    closing: Notify,
}

impl Engine {
    pub fn new(process: &'static Process, target: Arc<Target>) -> Engine {
        let _context = process.runtime.enter();
        let store = with_room(&target.open);
        Engine {
            process,
            schedule: Schedule::of(process),
            timing: store.timing(),
            store,
            queue: Arc::default(),
            fairness: Fairness::default(),
            waiting: AtomicUsize::new(0),
            places: Arc::new(Semaphore::new(MOST_ACTIVE)),
            resters: Mutex::default(),
            due_renewals: Mutex::default(),
            held: AtomicUsize::new(0),
            blocks: AtomicUsize::new(0),
            next_sweep: Mutex::new(Moment::now()),
            can_mark: AtomicBool::new(false),
            attempts: target.settings.max_held.map(|_| Arc::new(Semaphore::new(ATTEMPTS_AT_ONCE))),
            target,
            connecting_takes: Mutex::default(),
            closed: AtomicBool::new(false),
            closing: Notify::new(),
        }
    }

    pub fn connect_timeout(&self) -> Duration {
        self.target.settings.connect_timeout
    }

    /// How long this store may take to answer and still be healthy. Any request may have to connect first.
    pub fn slow_reply(&self) -> Duration {
        self.timing.slow_reply + locked(&self.connecting_takes).unwrap_or_default()
    }

    fn answered_in(&self, time: Duration) {
        let mut estimate = locked(&self.connecting_takes);
        // The first answer included connecting.
        *estimate = Some(estimate.map_or(time, |known| known.min(time * ROUND_TRIPS_TO_CONNECT)));
    }

    /// `name` as the store sees it.
    pub fn prefixed(&self, name: &Arc<str>) -> Arc<str> {
        match self.target.settings.lock_prefix.as_str() {
            "" => name.clone(),
            prefix => format!("{prefix}{name}").into(),
        }
    }

    pub fn request(&self, name: &Arc<str>, ttl: Option<Duration>) -> Request {
        let ttl = self.store.ttl_in_force(ttl.unwrap_or(self.target.settings.ttl));
        Request { name: self.prefixed(name), ttl, ..Request::default() }
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }

    /// Runs the future that `work` makes in the background, until it ends, is dropped or the client closes.
    pub fn run<T, W, F>(self: &Arc<Self>, work: W) -> impl Future<Output = Result<T>> + Send + use<T, W, F>
    where
        T: Send + 'static,
        W: FnOnce(Arc<Engine>) -> F + Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let engine = self.clone();
        self.process.run(async move {
            tokio::select! {
                biased;
                () = engine.closing() => Err(Error::closed()),
                result = work(engine.clone()) => result,
            }
        })
    }

    /// Resolves once the client has begun to close.
    pub async fn closing(&self) {
        until(&self.closing, || self.is_closed().then_some(())).await;
    }

    /// Fails the waiters, ends the holds that are left at `deadline`, and disconnects once the store has heard of it.
    pub async fn close(self: Arc<Self>, deadline: Moment) {
        self.closed.store(true, Ordering::SeqCst);
        self.closing.notify_waiters();
        while self.blocks.load(Ordering::Relaxed) > 0 && !deadline.has_passed() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let holds = self.schedule.holds();
        holds.iter().filter(|hold| Arc::ptr_eq(&hold.engine, &self)).for_each(|hold| hold.lose(Loss::Closed));
        drop(holds);
        let deadline = Moment::now() + RELEASE_WAIT;
        while (!self.queue.is_empty() || self.places.available_permits() < MOST_ACTIVE)
            && !deadline.has_passed()
        {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        within(deadline, self.store.close()).await;
    }
}

/// How many locks this process holds now, on all stores. A lost one no longer counts.
pub fn locks_held() -> usize {
    Process::running().map_or(0, |process| Schedule::of(process).delivered.load(Ordering::Relaxed))
}
