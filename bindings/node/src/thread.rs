//! What one JavaScript thread owns, and giving it back when that thread ends.
//!
//! JavaScript knows holds and operations by number only, so garbage collection cannot release a lock.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::Arc;

use crosslock::internal::Guard;
use napi_derive::napi;

use crate::election::Candidacy;
use crate::event_loop::EventLoop;
use crate::operation::Work;

/// Counted from 1.
pub type Id = i64;

pub struct ThreadState {
    last_id: Id,
    pub event_loops: BTreeMap<Id, Arc<EventLoop>>,
    pub operations: BTreeMap<Id, Work>,
    pub guards: BTreeMap<Id, Rc<Guard>>,
    pub elections: BTreeMap<Id, Rc<Candidacy>>,
    /// The test kit's servers and proxies.
    pub fixtures: BTreeMap<Id, Rc<dyn Any>>,
}

thread_local! {
    /// Has no destructor, so that it is still there when the process's exit handlers run.
    static STATE: ManuallyDrop<RefCell<ThreadState>> = const {
        ManuallyDrop::new(RefCell::new(ThreadState {
            last_id: 0,
            event_loops: BTreeMap::new(),
            operations: BTreeMap::new(),
            guards: BTreeMap::new(),
            elections: BTreeMap::new(),
            fixtures: BTreeMap::new(),
        }))
    };
}

pub fn with<T>(work: impl FnOnce(&mut ThreadState) -> T) -> T {
    STATE.with(|state| work(&mut state.borrow_mut()))
}

pub fn next_id() -> Id {
    release_at_process_exit();
    new_id()
}

/// [`next_id`] for what holds no lock, and so need not start the core.
pub fn new_id() -> Id {
    with(|state| {
        state.last_id += 1;
        state.last_id
    })
}

pub fn already_gone() -> napi::Error {
    napi::Error::from_reason("crosslock has given back this thread's locks, because it is ending")
}

/// Starts the release of everything that this thread holds or waits for.
fn release_all() {
    // Waiters go first, or they would be granted what the guards release.
    drop(with(|state| std::mem::take(&mut state.operations)));
    drop(with(|state| std::mem::take(&mut state.elections)));
    drop(with(|state| std::mem::take(&mut state.guards)));
}

fn stop_fixtures() {
    drop(with(|state| std::mem::take(&mut state.fixtures)));
}

/// For a thread that ends. It waits for no store: the releases go on in the background, and at the end of the
/// process the core waits for them.
pub fn end() {
    release_all();
    stop_fixtures();
}

/// Releases this thread's locks and waits for the stores, without the event loop.
#[napi(catch_unwind)]
pub fn exit() {
    release_all();
    crosslock::internal::finish_releases();
    stop_fixtures();
}

/// `process.exit()` and uncaught errors skip the main thread's clean-up hooks. Unlike an `exit` listener, a C
/// exit handler runs when nothing can still be working under a lock: after the program's own listeners, its
/// workers and the file operations of libuv's pool.
fn release_at_process_exit() {
    #[cfg(unix)]
    {
        static REGISTERED: std::sync::Once = std::sync::Once::new();

        extern "C" fn at_exit() {
            drop(std::panic::catch_unwind(exit));
        }

        REGISTERED.call_once(|| {
            // Handlers run in reverse order, and this one must come before the core's spends the time allowed.
            drop(crosslock::internal::runtime());
            // SAFETY: the handler does not unwind, and napi keeps an addon with a thread-safe function loaded.
            unsafe { libc::atexit(at_exit) };
        });
    }
}
