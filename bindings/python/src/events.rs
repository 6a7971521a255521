//! Keeps the core's `tracing` events until a Python thread takes them for `logging`.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwapOption;
use pyo3::prelude::*;
use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Level, Metadata, Subscriber, span};

use crate::bell::{Bell, locked};

/// Replaced in a forked child, where the parent's mutex may be locked for good.
static QUEUE: ArcSwapOption<Queue> = ArcSwapOption::const_empty();
static WANTS_DEBUG: AtomicBool = AtomicBool::new(false);

struct Queue {
    records: Mutex<VecDeque<Record>>,
    bell: Bell,
    key: u64,
}

/// The `logging` level, the message and the fields.
#[derive(IntoPyObject)]
struct Record(u8, String, Vec<(&'static str, FieldValue)>);

#[derive(IntoPyObject)]
enum FieldValue {
    Text(String),
    Number(f64),
}

impl Visit for Record {
    fn record_f64(&mut self, field: &Field, value: f64) {
        self.2.push((field.name(), FieldValue::Number(value)));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.2.push((field.name(), FieldValue::Text(value.into())));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        match field.name() {
            "message" => self.1 = format!("{value:?}"),
            _ => self.record_str(field, &format!("{value:?}")),
        }
    }
}

struct Collector;

impl Subscriber for Collector {
    /// The drivers' own events are left out: nothing has checked them for secrets.
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        let is_ours = metadata.is_event() && metadata.target() == "crosslock";
        if is_ours { Interest::sometimes() } else { Interest::never() }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "crosslock"
            && (*metadata.level() <= Level::INFO || WANTS_DEBUG.load(Ordering::Relaxed))
    }

    fn event(&self, event: &tracing::Event<'_>) {
        let Some(queue) = &*QUEUE.load() else { return };
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ => 10,
        };
        let mut record = Record(level, String::new(), Vec::new());
        event.record(&mut record);
        locked(&queue.records).push_back(record);
        // Debug events end a call, and are taken by the thread that made it.
        if level > 10 {
            queue.bell.ring(queue.key);
        }
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

/// From now on, `bell` is rung with `key` for each event that may have no caller to take it.
#[pyfunction]
fn collect_events(bell: &Bell, key: u64) {
    // This library has its own copy of `tracing`, so the default is no other's. A forked child inherits it.
    drop(tracing::subscriber::set_global_default(Collector));
    QUEUE.store(Some(Arc::new(Queue { records: Mutex::default(), bell: bell.clone(), key })));
}

#[pyfunction]
fn forget_events() {
    std::mem::forget(QUEUE.swap(None));
}

#[pyfunction]
fn want_debug_events(wanted: bool) {
    WANTS_DEBUG.store(wanted, Ordering::Relaxed);
}

#[pyfunction]
fn next_event() -> Option<Record> {
    locked(&QUEUE.load().as_ref()?.records).pop_front()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(collect_events, module)?)?;
    module.add_function(wrap_pyfunction!(forget_events, module)?)?;
    module.add_function(wrap_pyfunction!(want_debug_events, module)?)?;
    module.add_function(wrap_pyfunction!(next_event, module)?)
}
