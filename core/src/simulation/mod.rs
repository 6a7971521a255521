//! Runs the queue and the keeper on one thread with paused time, for tests.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

use crate::process::Process;

thread_local! {
    static ACTIVE: Cell<Option<(&'static Process, Instant)>> = const { Cell::new(None) };
}

pub(crate) fn process() -> Option<&'static Process> {
    ACTIVE.get().map(|(process, _)| process)
}

pub(crate) fn elapsed() -> Option<Duration> {
    ACTIVE.get().map(|(_, start)| start.elapsed())
}

/// Settings for a property test that runs the same cases every time.
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
