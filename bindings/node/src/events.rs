//! Sends the core's log records to the event loops that want them.

use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use crosslock::internal::{Level, LogRecord, locked, log_all_levels, set_log_handler};
use napi_derive::napi;

use crate::event_loop::EventLoop;

#[napi(object, object_from_js = false)]
#[derive(Clone)]
pub struct Event {
    pub message: String,
    /// Set for only one of its subscribers, so that a warning is printed once.
    pub warn: bool,
    pub event: Option<String>,
    pub name: Option<String>,
    pub store: Option<String>,
    pub waited_ms: Option<f64>,
    pub held_ms: Option<f64>,
}

struct Subscriber {
    event_loop: Arc<EventLoop>,
    thread: ThreadId,
    wants_all: bool,
}

static SUBSCRIBERS: Mutex<Vec<Subscriber>> = Mutex::new(Vec::new());

fn change_subscribers(change: impl FnOnce(&mut Vec<Subscriber>)) {
    let mut subscribers = locked(&SUBSCRIBERS);
    change(&mut subscribers);
    log_all_levels(subscribers.iter().any(|subscriber| subscriber.wants_all));
}

pub fn subscribe(event_loop: Arc<EventLoop>) {
    set_log_handler(Level::WARN, broadcast);
    change_subscribers(|all| {
        all.push(Subscriber { event_loop, thread: thread::current().id(), wants_all: false })
    });
}

pub fn unsubscribe(event_loop: &Arc<EventLoop>) {
    change_subscribers(|all| all.retain(|subscriber| !Arc::ptr_eq(&subscriber.event_loop, event_loop)));
}

pub fn want_all(event_loop: &Arc<EventLoop>, is_wanted: bool) {
    change_subscribers(|all| {
        if let Some(subscriber) = all.iter_mut().find(|each| Arc::ptr_eq(&each.event_loop, event_loop)) {
            subscriber.wants_all = is_wanted;
        }
    });
}

fn broadcast(level: Level, record: LogRecord) {
    let LogRecord { message, event, lock, store, waited_seconds, held_seconds } = record;
    let [waited_ms, held_ms] = [waited_seconds, held_seconds].map(|seconds| Some(seconds? * 1e3));
    let event = Event { message, warn: false, event, name: lock, store, waited_ms, held_ms };
    let (subscribers, here) = (locked(&SUBSCRIBERS), thread::current().id());
    // A warning is printed by the thread that caused it, or else by the longest-lived one.
    let printer =
        (level <= Level::WARN).then(|| subscribers.iter().rposition(|each| each.thread == here).unwrap_or(0));
    for (index, subscriber) in subscribers.iter().enumerate() {
        let warn = printer == Some(index);
        if warn || subscriber.wants_all || event.event.as_deref() == Some("lost") {
            subscriber.event_loop.send(Event { warn, ..event.clone() });
        }
    }
}

#[napi(catch_unwind)]
pub fn locks_held() -> f64 {
    crosslock::locks_held() as f64
}
