//! What one JavaScript thread owns, and giving it back when that thread ends.
//!
//! JavaScript knows holds and operations by number only, so garbage collection cannot release a lock.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;

use napi_derive::napi;

use crate::guard::Guard;
use crate::operation::Work;

pub type Id = i64;

pub struct Owned {
    last_id: Id,
    pub operations: BTreeMap<Id, Work>,
    pub guards: BTreeMap<Id, Guard>,
}

thread_local! {
    /// Has no destructor, so that it is still there when the process's exit handlers run.
    static OWNED: ManuallyDrop<RefCell<Owned>> = const {
        ManuallyDrop::new(RefCell::new(Owned { last_id: 0, operations: BTreeMap::new(), guards: BTreeMap::new() }))
    };
}

pub fn with<T>(work: impl FnOnce(&mut Owned) -> T) -> T {
    OWNED.with(|owned| work(&mut owned.borrow_mut()))
}

pub fn next_id() -> Id {
    with(|owned| {
        owned.last_id += 1;
        owned.last_id
    })
}

pub fn already_gone() -> napi::Error {
    napi::Error::from_reason("crosslock has given back this thread's locks, because it is ending")
}

/// Starts the release of everything that this thread holds or waits for.
pub fn release_all() {
    // Waiters go first, or they would be granted what the guards release.
    drop(with(|owned| std::mem::take(&mut owned.operations)));
    drop(with(|owned| std::mem::take(&mut owned.guards)));
}

/// Releases this thread's locks and waits for the stores, without the event loop.
#[napi(catch_unwind)]
pub fn exit() {
    release_all();
    crosslock::internal::finish_releases();
}

/// `process.exit()` and uncaught errors skip the main thread's clean-up hooks. Unlike an `exit` listener, a C
/// exit handler runs when nothing can still be working under a lock: after the program's own listeners, its
/// workers and the file operations of libuv's pool.
pub fn release_at_process_exit() {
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
