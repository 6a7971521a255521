//! How background threads reach an event loop: the core's wake queue, with a JavaScript callback as its notifier.

use std::sync::{Arc, Mutex};

use crosslock::internal::{Notifier, WakeQueue, locked};
use napi::bindgen_prelude::{Function, Unknown};
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi::{Env, Status};
use napi_derive::napi;

use crate::events::{self, Event};
use crate::operation::Operation;
use crate::thread::{self, Id};

/// The key that announces events. No operation has it.
const EVENTS: Id = 0;

/// Weak: it keeps the event loop alive only when told to.
struct Callback(ThreadsafeFunction<(), Unknown<'static>, (), Status, false, true>);

impl Notifier for Callback {
    fn notify(&self) {
        self.0.call((), ThreadsafeFunctionCallMode::NonBlocking);
    }
}

/// One per loaded copy of the package. A thread has several when a test runner resets its modules.
pub struct EventLoop {
    wake_queue: Arc<WakeQueue<Callback>>,
    events: Mutex<Vec<Event>>,
}

impl EventLoop {
    pub fn send(&self, event: Event) {
        locked(&self.events).push(event);
        self.wake_queue.push(EVENTS);
    }
}

/// JavaScript has only a number: napi's checks on a class or an external cost more than any of these calls.
fn with<T>(event_loop: Id, work: impl FnOnce(&Arc<EventLoop>) -> T) -> napi::Result<T> {
    thread::with(|state| state.event_loops.get(&event_loop).map(work)).ok_or_else(thread::already_gone)
}

#[napi(catch_unwind)]
pub fn attach_event_loop(env: Env, on_wake: Function<(), Unknown<'static>>) -> napi::Result<i64> {
    let callback = Callback(on_wake.build_threadsafe_function().weak::<true>().build()?);
    let event_loop =
        Arc::new(EventLoop { wake_queue: WakeQueue::new(Some(callback)), events: Mutex::default() });
    let id = thread::new_id();
    // Hooks run in reverse order, so this one precedes the hook with which Node frees the callback.
    env.add_env_cleanup_hook(event_loop.clone(), move |event_loop| {
        events::unsubscribe(&event_loop);
        event_loop.wake_queue.with_notifier(|callback| *callback = None);
        drop(std::panic::catch_unwind(thread::end));
        drop(thread::with(|state| state.event_loops.remove(&id)));
    })?;
    events::subscribe(event_loop.clone());
    thread::with(|state| state.event_loops.insert(id, event_loop));
    Ok(id)
}

/// Polls a pending operation, which wakes `event_loop` when it is worth polling again.
#[napi(catch_unwind)]
pub fn poll(event_loop: i64, id: i64) -> napi::Result<Operation> {
    Operation::resume(id, &with(event_loop, |it| it.wake_queue.waker(id))?)
}

#[napi(catch_unwind)]
pub fn take_woken(event_loop: i64) -> napi::Result<Vec<i64>> {
    Ok(with(event_loop, |it| it.wake_queue.take())??)
}

#[napi(catch_unwind)]
pub fn take_events(event_loop: i64) -> Option<Vec<Event>> {
    with(event_loop, |it| std::mem::take(&mut *locked(&it.events))).ok().filter(|events| !events.is_empty())
}

/// Whether to get every event, rather than warnings alone.
#[napi(catch_unwind)]
pub fn want_all_events(event_loop: i64, is_wanted: bool) -> napi::Result<()> {
    with(event_loop, |it| events::want_all(it, is_wanted))
}

#[napi(catch_unwind)]
#[allow(deprecated, reason = "napi has no other way to change this after creation")]
pub fn keep_alive(env: Env, event_loop: i64, alive: bool) -> napi::Result<()> {
    with(event_loop, Arc::clone)?.wake_queue.with_notifier(|callback| match callback {
        Some(Callback(function)) if alive => function.refer(&env),
        Some(Callback(function)) => function.unref(&env),
        None => Ok(()),
    })
}
