//! Carries the core's `tracing` events to JavaScript. The addon has its own copy of `tracing`, so this
//! subscriber is invisible to the rest of the process.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::thread::{self, ThreadId};

use napi_derive::napi;
use tracing::field::{Field, Visit};
use tracing::subscriber::Interest;
use tracing::{Level, Metadata, Subscriber, span};

use crate::inbox::Mailbox;

#[napi(object, object_from_js = false)]
#[derive(Clone, Default)]
pub struct Event {
    pub message: String,
    /// Set for only one of its readers, so that a warning is printed once.
    pub warn: bool,
    pub event: Option<String>,
    pub name: Option<String>,
    pub store: Option<String>,
    pub waited_ms: Option<f64>,
    pub held_ms: Option<f64>,
}

struct Reader {
    mailbox: Arc<Mailbox>,
    thread: ThreadId,
    listens: bool,
}

static READERS: Mutex<Vec<Reader>> = Mutex::new(Vec::new());
static ANYONE_LISTENS: AtomicBool = AtomicBool::new(false);

fn readers() -> MutexGuard<'static, Vec<Reader>> {
    READERS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn change_readers(change: impl FnOnce(&mut Vec<Reader>)) {
    let mut readers = readers();
    change(&mut readers);
    ANYONE_LISTENS.store(readers.iter().any(|reader| reader.listens), Ordering::Relaxed);
}

pub fn join(mailbox: Arc<Mailbox>) {
    static SUBSCRIBED: Once = Once::new();
    SUBSCRIBED.call_once(|| drop(tracing::subscriber::set_global_default(Forwarder)));
    change_readers(|readers| {
        readers.push(Reader { mailbox, thread: thread::current().id(), listens: false })
    });
}

pub fn leave(mailbox: &Arc<Mailbox>) {
    change_readers(|readers| readers.retain(|reader| !Arc::ptr_eq(&reader.mailbox, mailbox)));
}

pub fn listen(mailbox: &Arc<Mailbox>, listens: bool) {
    change_readers(|readers| {
        if let Some(reader) = readers.iter_mut().find(|reader| Arc::ptr_eq(&reader.mailbox, mailbox)) {
            reader.listens = listens;
        }
    });
}

fn is_warning(metadata: &Metadata<'_>) -> bool {
    *metadata.level() <= Level::WARN
}

struct Forwarder;

impl Subscriber for Forwarder {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if metadata.is_event() && metadata.target() == "crosslock" {
            Interest::sometimes()
        } else {
            Interest::never()
        }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        (ANYONE_LISTENS.load(Ordering::Relaxed) || is_warning(metadata)) && metadata.target() == "crosslock"
    }

    fn event(&self, source: &tracing::Event<'_>) {
        let mut event = Event::default();
        source.record(&mut event);
        let (readers, here) = (readers(), thread::current().id());
        // A warning is printed by the thread that caused it, or else by the longest-lived one.
        let printer = is_warning(source.metadata())
            .then(|| readers.iter().rposition(|reader| reader.thread == here).unwrap_or(0));
        for (index, reader) in readers.iter().enumerate() {
            let warn = printer == Some(index);
            if warn || reader.listens || event.event.as_deref() == Some("lost") {
                reader.mailbox.post(Event { warn, ..event.clone() });
            }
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

impl Visit for Event {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "event" => self.event = Some(value.into()),
            "lock" => self.name = Some(value.into()),
            "store" => self.store = Some(value.into()),
            _ => {}
        }
    }

    fn record_f64(&mut self, field: &Field, seconds: f64) {
        match field.name() {
            "waited_seconds" => self.waited_ms = Some(seconds * 1e3),
            "held_seconds" => self.held_ms = Some(seconds * 1e3),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        if field.name() == "message" {
            self.message = format!("{value:?}");
        }
    }
}
