//! The four events, as a `tracing` subscriber receives them.
#![cfg(feature = "memory")]

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber, span};

const PAUSE: Duration = Duration::from_millis(50);

/// Global, because a loss is noticed on the background thread.
static SEEN: Mutex<Vec<(Level, Fields)>> = Mutex::new(Vec::new());

#[derive(Default)]
struct Fields {
    text: BTreeMap<&'static str, String>,
    numbers: BTreeMap<&'static str, f64>,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.text.insert(field.name(), value.into());
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.numbers.insert(field.name(), value);
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}

struct Recorder;

impl Subscriber for Recorder {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "crosslock"
    }

    fn event(&self, event: &Event<'_>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        SEEN.lock().unwrap().push((*event.metadata().level(), fields));
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn each_event_arrives_once_with_the_name_the_store_and_the_time() -> crosslock::Result<()> {
    tracing::subscriber::set_global_default(Recorder).unwrap();
    let lock = crosslock::connect("memory://events?lock_prefix=app:")?.lock("job");

    let held = lock.acquire_blocking()?;
    assert!(lock.clone().timeout(PAUSE).acquire_blocking().is_err());
    held.release_blocking()?;
    let held = lock.max_hold(PAUSE).acquire_blocking()?;
    sleep(PAUSE * 2);
    assert!(held.release_blocking().is_err());

    let expected = [
        ("acquired", Level::DEBUG, "waited_seconds", Duration::ZERO),
        ("timed_out", Level::DEBUG, "waited_seconds", PAUSE),
        ("released", Level::DEBUG, "held_seconds", PAUSE),
        ("acquired", Level::DEBUG, "waited_seconds", Duration::ZERO),
        ("lost", Level::WARN, "held_seconds", PAUSE),
    ];
    // The background thread may have noticed the loss first, and still be reporting it.
    for _ in 0..200 {
        if SEEN.lock().unwrap().len() < expected.len() {
            sleep(PAUSE);
        }
    }
    let seen = SEEN.lock().unwrap();
    assert_eq!(seen.len(), expected.len());
    for ((level, fields), (event, expected_level, time, at_least)) in seen.iter().zip(expected) {
        assert_eq!((&*fields.text["event"], *level), (event, expected_level));
        assert_eq!((&*fields.text["lock"], &*fields.text["store"]), ("job", "memory://events"));
        assert!((at_least.as_secs_f64()..60.0).contains(&fields.numbers[time]), "{event}");
    }
    Ok(())
}
