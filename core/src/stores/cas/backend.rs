//! The few requests that a store must be able to make.

use super::{Record, RecordKey, Stored};
use crate::stores::common::prelude::*;

/// A store that can *compare and swap*: replace a record on the condition that nobody has changed it.
///
/// Crosslock builds all else on that. It does the waiting, renewing and retrying, and sets every deadline. So each
/// method makes its request once, and keeps these rules:
///
/// - Requests for one key take effect one at a time, and each sees all that have been answered. An answered write
///   survives a restart or failover of the server.
/// - It runs on a Tokio runtime, and must not block.
/// - Its future may be dropped at any await, and the request may then still take effect.
/// - It fails with [`unreachable`](crate::backend::unreachable) if trying again can help, and else with
///   [`refused`](crate::backend::refused). It must not repeat a write by itself and then report a conflict.
#[async_trait]
#[allow(private_interfaces, reason = "the hidden methods are for the stores of this crate")]
pub trait Backend: Send + Sync + 'static {
    /// Names one write. It must never repeat for a key, even after a delete.
    type Version: Clone + PartialEq + Send + Sync + 'static;

    /// The longest pause between a waiter's looks at a lock.
    const POLL: Duration = Duration::from_millis(100);

    /// Reads a record, whether or not it has run out.
    async fn get(&self, key: &RecordKey) -> Result<Option<Stored<Self::Version>>>;

    /// Replaces `if_version`, or without one creates the record. `None`, with nothing changed, if the record has
    /// another version, is gone, or was to be created and exists.
    async fn put(
        &self,
        key: &RecordKey,
        record: Record,
        if_version: Option<Self::Version>,
    ) -> Result<Option<Self::Version>>;

    /// Deletes `if_version`. False, with nothing changed, if the record has another version or is gone.
    async fn delete(&self, key: &RecordKey, if_version: Self::Version) -> Result<bool>;

    /// The records of the locks whose names begin with `prefix`, and any others that are easier to leave in.
    /// Without it there is no `holders()`.
    async fn list(&self, _prefix: &str) -> Result<Vec<Stored<Self::Version>>> {
        Err(Error::unsupported("this store cannot list its locks"))
    }

    /// Some locks and marks that may have run out. Those that have are then deleted.
    /// The default suits a [`Backend::list`] that leaves the marks in.
    async fn sweepable(&self) -> Result<Vec<Stored<Self::Version>>> {
        self.list("").await
    }

    /// Resolves when the record is no longer at `version`, and never if that cannot be told. It spares waiters
    /// the rest of their pause.
    async fn changed(&self, _key: &RecordKey, _version: &Self::Version) {
        std::future::pending().await
    }

    /// Says that a request has had no answer for `silence`. Connections that are older may be dead, and later
    /// requests should use new ones.
    fn reconnect(&self, _silence: Duration) {}

    /// Closes the connections.
    fn close(&self) {}

    #[doc(hidden)]
    const GUARANTEES: &str = "";

    /// Whether an unanswered request is sent again beside the first.
    #[doc(hidden)]
    fn resends(&self) -> bool {
        true
    }

    #[doc(hidden)]
    fn timing(&self) -> Timing {
        Timing::polling(Self::POLL)
    }

    #[doc(hidden)]
    fn ttl_in_force(&self, ttl: Duration) -> Duration {
        ttl
    }

    /// As [`Holder::key`].
    #[doc(hidden)]
    fn key_of(&self, name: &str) -> String {
        name.into()
    }

    /// [`Backend::put`] of the record that is there already. It may keep the version.
    #[doc(hidden)]
    async fn renew(
        &self,
        key: &RecordKey,
        record: Record,
        version: Self::Version,
    ) -> Result<Option<Self::Version>> {
        self.put(key, record, Some(version)).await
    }

    /// For stores that can tell a holder between renewals that its `token` has left the record.
    #[doc(hidden)]
    fn on_loss(&self, _name: &Arc<str>, _token: &str, _notifier: LossNotifier) -> Option<Watching> {
        None
    }

    #[doc(hidden)]
    fn line(&self, _name: &str) -> Option<Box<dyn Line>> {
        None
    }

    #[doc(hidden)]
    async fn check(&self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }
}

/// The claim keeps it for as long as it wants to be told.
pub(crate) type Watching = Box<dyn Send>;

impl Timing {
    /// For a server whose waiters pause for `longest` at most.
    pub(crate) fn polling(longest: Duration) -> Timing {
        Timing {
            poll: (longest / 10, longest),
            hand_over: longest * 3 / 2,
            slow_reply: Duration::from_secs(2),
            ..Timing::default()
        }
    }

    /// For a server that wakes its waiters. They poll only to find that a holder has died.
    pub(crate) fn watching() -> Timing {
        let longest = Duration::from_millis(500);
        Timing { poll: (longest / 2, longest), hand_over: longest / 4, ..Timing::polling(longest) }
    }
}
