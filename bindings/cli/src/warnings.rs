//! Prints the core's warnings on standard error.

use std::fmt::Debug;

use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::output::complain;

/// The Python and Node packages set their own subscribers only at a first lock, which the command never asks of them.
pub fn print_from_now_on() {
    drop(tracing::subscriber::set_global_default(Printer));
}

struct Printer;

impl Subscriber for Printer {
    /// Nothing has checked the drivers' events for secrets. A loss, which has an `event` field, is `run`'s to report.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
            && metadata.target() == "crosslock"
            && *metadata.level() <= Level::WARN
            && metadata.fields().field("event").is_none()
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                complain(&format!("{value:?}"));
            }
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
