//! The store kit: the plumbing that stores share, so that each store has only what is particular to its server.
//!
//! Every store uses the same file names, and leaves out those it does not need:
//!
//! | File | Job |
//! |---|---|
//! | `mod.rs` | Implements [`Store`](crate::store::Store) |
//! | `options.rs` | Reads the URL |
//! | `format.rs` | The stored bytes, which never change |
//! | `connect.rs`, `connection.rs` | Opening a connection, and sending requests on it |
//! | `claim.rs` | Acquiring, renewing and releasing one lock |
//! | `fence.rs` | Fencing tokens |
//! | `holders.rs` | Implements [`Inspect`](crate::store::Inspect): finding holders, and breaking their locks |
//! | `check.rs` | What is refused on connect, and what `crosslock doctor` reports |
//! | `error.rs` | Turns the driver's errors into ours, and so says which can be retried |

pub(crate) mod check;
pub(crate) mod error;
pub(crate) mod hedging;
#[cfg(feature = "_http")]
pub(crate) mod http;
pub(crate) mod options;
pub(crate) mod prelude;
pub(crate) mod reconnect;
pub(crate) mod tls;

use self::prelude::*;
use crate::store::unix_time;

/// The fencing token after `last`. It never falls behind the clock's microseconds, so tokens keep rising even if
/// their counter is deleted.
pub(crate) fn fence_after(last: u64) -> u64 {
    (last + 1).max(unix_time().as_micros() as u64)
}

/// The shortest multiple of `step` that is no shorter than `duration`.
pub(crate) fn round_up(duration: Duration, step: Duration) -> Duration {
    step.saturating_mul(duration.as_nanos().div_ceil(step.as_nanos()).try_into().unwrap_or(u32::MAX))
}

/// Runs work that may wait for the disk on a thread of its own.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::refused)?
}
