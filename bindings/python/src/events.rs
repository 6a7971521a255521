//! Keeps the core's log records until a Python thread takes them for `logging`.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use arc_swap::ArcSwapOption;
use crosslock::internal::{Level, LogRecord, locked, log_all_levels, set_log_handler};
use pyo3::prelude::*;

use crate::wake_queue::WakeQueue;

/// Replaced in a forked child, where the parent's mutex may be locked for good.
static QUEUE: ArcSwapOption<Queue> = ArcSwapOption::const_empty();

struct Queue {
    records: Mutex<VecDeque<(Level, LogRecord)>>,
    waker: Waker,
}

/// Becomes a dict.
#[derive(IntoPyObject)]
struct Fields {
    event: Option<String>,
    lock: Option<String>,
    store: Option<String>,
    waited_seconds: Option<f64>,
    held_seconds: Option<f64>,
}

/// From now on, `key` is pushed for each event that may have no caller to take it.
#[pyfunction]
fn collect_events(wake_queue: &WakeQueue, key: i64) {
    QUEUE.store(Some(Arc::new(Queue { records: Mutex::default(), waker: wake_queue.inner.waker(key) })));
    set_log_handler(Level::INFO, |level, record| {
        let Some(queue) = &*QUEUE.load() else { return };
        locked(&queue.records).push_back((level, record));
        // Debug events end a call, and are taken by the thread that made it.
        if level <= Level::INFO {
            queue.waker.wake_by_ref();
        }
    });
}

#[pyfunction]
fn forget_events() {
    std::mem::forget(QUEUE.swap(None));
}

#[pyfunction]
fn want_debug_events(wanted: bool) {
    log_all_levels(wanted);
}

/// The `logging` level, the message and the fields.
#[pyfunction]
fn next_event() -> Option<(u8, String, Fields)> {
    let (level, record) = locked(&QUEUE.load().as_ref()?.records).pop_front()?;
    let LogRecord { message, event, lock, store, waited_seconds, held_seconds } = record;
    let level = match level {
        Level::ERROR => 40,
        Level::WARN => 30,
        Level::INFO => 20,
        _ => 10,
    };
    Some((level, message, Fields { event, lock, store, waited_seconds, held_seconds }))
}

#[pyfunction]
fn locks_held() -> usize {
    crosslock::locks_held()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(collect_events, module)?)?;
    module.add_function(wrap_pyfunction!(forget_events, module)?)?;
    module.add_function(wrap_pyfunction!(want_debug_events, module)?)?;
    module.add_function(wrap_pyfunction!(locks_held, module)?)?;
    module.add_function(wrap_pyfunction!(next_event, module)?)
}
