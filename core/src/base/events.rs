//! Logging, the four events of a lock's life, and that of a store's error. Their target, `event` values and field names are public.

use std::time::Duration;

/// Logs at one of `tracing`'s levels. The subscriber is the user's code, and its panic must not stop ours halfway.
macro_rules! log {
    ($level:ident, $($fields:tt)+) => {
        drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            tracing::$level!(target: "crosslock", $($fields)+)
        })))
    };
}
pub(crate) use log;

macro_rules! emit {
    ($level:ident, $event:literal, $store:expr, $name:expr, $field:ident = $time:expr, $($message:tt)+) => {
        log!(
            $level,
            event = $event,
            lock = $name,
            store = $store,
            $field = $time.as_secs_f64(),
            $($message)+
        )
    };
}

pub(crate) fn acquired(store: &str, name: &str, waited: Duration) {
    emit!(
        debug,
        "acquired",
        store,
        name,
        waited_seconds = waited,
        "acquired lock {name:?} after {waited:.1?}"
    );
}

pub(crate) fn timed_out(store: &str, name: &str, waited: Duration) {
    emit!(
        debug,
        "timed_out",
        store,
        name,
        waited_seconds = waited,
        "lock {name:?} was still taken after {waited:.1?}"
    );
}

pub(crate) fn released(store: &str, name: &str, held: Duration) {
    emit!(debug, "released", store, name, held_seconds = held, "released lock {name:?} after {held:.1?}");
}

pub(crate) fn lost(store: &str, name: &str, held: Duration, reason: impl std::fmt::Display) {
    emit!(warn, "lost", store, name, held_seconds = held, "lost lock {name:?} after {held:.1?}: {reason}");
}

pub(crate) fn store_error(store: &str, name: Option<&str>, error: &super::Error) {
    log!(debug, event = "store_error", lock = name, store = store, "{error}");
}
