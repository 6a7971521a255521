//! How background threads reach an event loop: they leave a note and ring once for the whole batch.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};

use napi::bindgen_prelude::{External, Function, Unknown};
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi::{Env, Status};
use napi_derive::napi;

use crate::events::{self, Event};
use crate::operation::Operation;
use crate::thread::{self, Id};

/// Weak: it keeps the event loop alive only when told to.
type Bell = ThreadsafeFunction<(), Unknown<'static>, (), Status, false, true>;

#[derive(Default)]
struct Notes {
    /// None once the environment is ending, after which Node frees the function.
    bell: Option<Bell>,
    has_rung: bool,
    woken: Vec<Id>,
    events: Vec<Event>,
}

pub struct Mailbox(Mutex<Notes>);

impl Mailbox {
    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn leave(&self, write: impl FnOnce(&mut Notes)) {
        let mut notes = self.notes();
        write(&mut notes);
        if let (false, Some(bell)) = (std::mem::replace(&mut notes.has_rung, true), &notes.bell) {
            bell.call((), ThreadsafeFunctionCallMode::NonBlocking);
        }
    }

    pub fn post(&self, event: Event) {
        self.leave(|notes| notes.events.push(event));
    }
}

struct OperationWaker(Arc<Mailbox>, Id);

impl Wake for OperationWaker {
    fn wake(self: Arc<Self>) {
        self.0.leave(|notes| notes.woken.push(self.1));
    }
}

/// One per loaded copy of the package. A thread has several when a test runner resets its modules.
///
/// A handle and not a class: napi's checks on a method's `this` cost more than any of these calls.
type Inbox = External<Arc<Mailbox>>;

#[napi(catch_unwind)]
pub fn open_inbox(env: Env, on_ring: Function<(), Unknown<'static>>) -> napi::Result<Inbox> {
    let bell = on_ring.build_threadsafe_function().weak::<true>().build()?;
    let mailbox = Arc::new(Mailbox(Mutex::new(Notes { bell: Some(bell), ..Notes::default() })));
    // Hooks run in reverse order, so this one precedes the hook with which Node frees the bell.
    env.add_env_cleanup_hook(mailbox.clone(), |mailbox| {
        events::leave(&mailbox);
        *mailbox.notes() = Notes::default();
        drop(std::panic::catch_unwind(thread::end));
    })?;
    events::join(mailbox.clone());
    Ok(External::new(mailbox))
}

/// Polls a pending operation, which rings `inbox` when it is worth polling again.
#[napi(catch_unwind)]
pub fn poll(inbox: &Inbox, id: i64) -> napi::Result<Operation> {
    Operation::resume(id, &Waker::from(Arc::new(OperationWaker(Arc::clone(inbox), id))))
}

#[napi(catch_unwind)]
pub fn take_woken(inbox: &Inbox) -> Vec<i64> {
    let mut notes = inbox.notes();
    notes.has_rung = false;
    std::mem::take(&mut notes.woken)
}

#[napi(catch_unwind)]
pub fn take_events(inbox: &Inbox) -> Option<Vec<Event>> {
    Some(std::mem::take(&mut inbox.notes().events)).filter(|events| !events.is_empty())
}

/// Whether to get every event, rather than warnings alone.
#[napi(catch_unwind)]
pub fn listen(inbox: &Inbox, listens: bool) {
    events::listen(inbox, listens);
}

#[napi(catch_unwind)]
#[allow(deprecated, reason = "napi has no other way to change this after creation")]
pub fn keep_alive(env: Env, inbox: &Inbox, alive: bool) -> napi::Result<()> {
    match &mut inbox.notes().bell {
        Some(bell) if alive => bell.refer(&env),
        Some(bell) => bell.unref(&env),
        None => Ok(()),
    }
}
