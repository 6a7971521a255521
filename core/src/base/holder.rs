//! What a store can tell about the holder of a lock.

use std::time::{Duration, SystemTime};

/// Who holds a lock, as far as the store knows. It may be out of date by the time it is read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// Tells this holder from others, for [`Client::force_release`](crate::Client::force_release).
    pub id: String,
    /// What the store calls the lock.
    pub key: String,
    /// The lock's name, without `lock_prefix`.
    pub name: Option<String>,
    /// The holder's machine.
    pub host: Option<String>,
    /// The holder's process id on that machine.
    pub pid: Option<u32>,
    /// When the holder took the lock.
    pub since: Option<SystemTime>,
    /// The holder's note.
    pub metadata: Option<String>,
    pub(crate) status: Status,
}

/// What `crosslock status` also shows, where the store knows it.
#[derive(Debug, Clone, Copy, Default, Eq)]
pub struct Status {
    /// Until the lock runs out, unless it is renewed. The greatest duration is never.
    pub time_left: Option<Duration>,
    /// How many connections or processes wait for the lock.
    pub waiters: Option<u32>,
    /// The holder is a reader: it has the lock shared.
    pub is_shared: bool,
}

/// It changes during one hold, so it does not tell holders apart.
impl PartialEq for Status {
    fn eq(&self, _: &Status) -> bool {
        true
    }
}

impl Holder {
    pub(crate) fn with_time_left(mut self, time_left: Option<Duration>) -> Holder {
        self.status.time_left = time_left;
        self
    }
}
