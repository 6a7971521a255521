//! For crosslock's own bindings and command. Nothing here is covered by any promise of compatibility.

mod guard;
mod log;
mod options;
mod wake_queue;

use std::time::Duration;

pub use guard::Guard;
pub use log::{LogRecord, log_all_levels, set_log_handler};
pub use options::{LockOptions, force_release_limits};
pub use tracing::Level;
pub use wake_queue::{Notifier, WakeQueue};

pub use crate::api::{
    Variables, check_store, chosen_client, connect_moving, default_client, default_client_given,
    force_release_key, force_release_shown, holder_of_key, holders_of, swap_configured,
};
pub use crate::base::{Status, locked, uptime};
pub use crate::config::{duration_from_seconds, parse_duration};
pub use crate::recipes::election::Terms;
pub use crate::recipes::lock_all::MAX_NAMES;
pub use crate::recipes::once::Run;
#[cfg(feature = "postgres")]
pub use crate::recipes::transaction_lock::TransactionSteps;
pub use crate::runtime::{Sleeper, block_on, finish_releases};
pub use crate::store::{Finding, Verdict};
use crate::{Error, Held, Lock, Result};

/// The name of the class that Python and Node have for this kind of error.
pub fn error_class(error: &Error) -> &'static str {
    match error {
        Error::Timeout { .. } => "LockTimeout",
        Error::Lost { .. } => "LockLost",
        Error::Store { .. } => "StoreError",
        Error::Config { .. } => "ConfigError",
        Error::Unsupported { .. } => "Unsupported",
        Error::LimitExceeded { .. } => "LimitExceeded",
    }
}

/// Checks a lock's name and options without acquiring it.
pub fn check_lock<G: Send + 'static>(lock: &Lock<G>) -> Result<()> {
    lock.check()
}

/// A hold's fencing token, or inside `Ok` the reason why this account, or this move, has none.
pub async fn fencing_token_if_allowed(held: &Held) -> Result<Result<u64>> {
    // Long enough for a connection that has just closed to stop counting against the account.
    match held.draw_token(Duration::from_millis(500)).await {
        Err(error) if error.is_denied() || matches!(error, Error::Unsupported { .. }) => Ok(Err(error)),
        drawn => drawn.map(Ok),
    }
}

/// How much longer a hold is valid if no further renewal succeeds.
pub fn remaining_validity(held: &Held) -> Duration {
    held.hold().and_then(|hold| hold.remaining()).unwrap_or_default()
}

/// This process's background runtime. Nothing that runs on it may block, or enter an interpreter.
pub fn runtime() -> Result<&'static tokio::runtime::Handle> {
    Ok(&crate::runtime::Process::current()?.runtime)
}

/// A store without its secrets, and the options in force that decide which locks it sees.
pub type StoreInUse = (String, Vec<(&'static str, String)>);

/// The client's store, and then the previous one if it has one.
pub fn stores_in_use(client: &crate::Client) -> Vec<StoreInUse> {
    let describe = |target: &crate::store::Target| {
        let prefix = Some(target.settings.lock_prefix.clone()).filter(|prefix| !prefix.is_empty());
        let options = prefix.map(|prefix| ("lock_prefix", prefix)).into_iter();
        (target.label.clone(), options.chain(target.settings.layout.clone()).collect())
    };
    [client.target()].into_iter().chain(client.target().previous.as_deref()).map(describe).collect()
}

pub fn status_of(holder: &crate::Holder) -> Status {
    holder.status
}

/// Checks a lock's name before anything copies it.
pub fn check_name(name: &str) -> Result<()> {
    crate::config::check_name(name)
}

/// Resolves after `pause`, by the clock and timers that the locks use.
pub async fn sleep(pause: Duration) -> Result<()> {
    let timer = crate::base::sleep_until(crate::base::Moment::now() + pause);
    crate::runtime::Process::current()?.run(futures_util::FutureExt::map(timer, Ok)).await
}

/// Equal for a client and its clones, and different from that of any other client that has a live hold.
pub fn client_id(client: &crate::Client) -> usize {
    std::ptr::from_ref(client.target()).addr()
}

/// Resolves once the election is over, whatever has closed it.
pub fn withdrawn(election: &crate::Election) -> impl Future<Output = ()> + Send + use<> {
    election.withdrawn()
}
