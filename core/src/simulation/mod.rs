//! Runs the queue and the keeper on one thread with paused time, for tests.
//!
//! This reaches timings that no real server can be made to hit on demand. The stores are tested on real servers.

mod model;
mod properties;
mod scenarios;

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

use crate::process::Process;

thread_local! {
    static ACTIVE: Cell<Option<(&'static Process, Instant)>> = const { Cell::new(None) };
}

/// Runs `test` with this thread as the process's runtime, and the clock moving only when all tasks wait.
fn simulate<T>(test: impl AsyncFnOnce() -> T) -> T {
    fastrand::seed(1);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        ACTIVE.set(Some((Process::on(runtime.handle().clone()), Instant::now())));
        test().await
    })
}

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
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
