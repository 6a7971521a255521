//! What every other layer uses: errors, time, events and small helpers.

mod clock;
mod error;
pub(crate) mod events;
mod holder;
mod sync;

#[cfg(test)]
pub(crate) use clock::simulate_time;
pub use clock::uptime;
pub(crate) use clock::{Moment, NOTICED_PAUSE, jittered, sleep_until, within, within_running};
pub use error::{Error, Result};
pub(crate) use events::log;
pub use holder::{Holder, Status};
pub use sync::locked;
pub(crate) use sync::until;

/// Settings for a property test that runs the same cases every time.
#[cfg(test)]
pub(crate) fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
