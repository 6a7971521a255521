//! The record of who holds a lock, for stores that have room for one. Its JSON form is stored data.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use once_cell::race::OnceBox;
use serde::{Deserialize, Serialize};

use super::{Holder, Request};
use crate::base::Status;
use crate::runtime::Process;

/// How every record begins, which tells it from other programs' data.
pub(crate) const RECORD_START: &str = "{\"crosslock\":";

/// How the record of a reader, or of all a lock's readers, ends.
pub(crate) const SHARED_END: &str = "\"shared\":true}";

/// Every release ignores the fields that it does not know.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HolderRecord {
    /// The format's version. With 0 it stands for another library's holder, and is never stored.
    pub(crate) crosslock: u32,
    /// Unique to one acquisition.
    pub(crate) token: String,
    pub(crate) name: String,
    pub(crate) host: String,
    pub(crate) pid: u32,
    /// The holder's wall clock, for people to read. Nothing is decided by it.
    pub(crate) since_ms: u64,
    pub(crate) ttl_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) metadata: Option<String>,
    /// Whom a lease belongs to. An ordinary hold has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) owner: Option<String>,
    /// Where one record stands for all who share a lock, these are they, and `ttl_ms` is the longest time left.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) shares: Vec<Share>,
    /// On the stores that compare and swap, it tells a renewal from a late copy of the first write.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) renewed: bool,
    /// It stays the last field: see [`SHARED_END`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) shared: bool,
}

/// A reader, or a writer that waits for the readers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Share {
    /// Without the name. A waiting writer's is not `shared`.
    pub holder: HolderRecord,
    /// As of the write of the whole record.
    pub left_ms: u64,
    /// Changes with each renewal.
    pub revision: u64,
}

impl HolderRecord {
    pub(crate) fn new(request: &Request) -> HolderRecord {
        HolderRecord {
            crosslock: 1,
            token: unique_token(),
            name: request.name.to_string(),
            host: host_name().into(),
            pid: Process::running().map_or_else(std::process::id, |process| process.id),
            since_ms: unix_time().as_millis() as u64,
            ttl_ms: request.ttl.as_millis() as u64,
            metadata: request.metadata.as_deref().map(String::from),
            owner: request.owner.clone(),
            shares: Vec::new(),
            renewed: false,
            shared: request.is_shared,
        }
    }

    /// A copy dated now, so that `since` leaves out the time spent waiting.
    pub(crate) fn dated_now(&self) -> HolderRecord {
        HolderRecord { since_ms: unix_time().as_millis() as u64, ..self.clone() }
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("strings and integers always serialise")
    }

    pub(crate) fn from_json(json: &[u8]) -> Option<HolderRecord> {
        serde_json::from_slice(json).ok()
    }

    pub(crate) fn into_holder(self, key: impl Into<String>) -> Holder {
        let (id, key, name) = (self.owner.unwrap_or(self.token), key.into(), Some(self.name));
        if self.crosslock == 0 {
            return Holder { id, key, name, ..Holder::default() };
        }
        Holder {
            id,
            key,
            name,
            host: Some(self.host),
            pid: Some(self.pid),
            since: UNIX_EPOCH.checked_add(Duration::from_millis(self.since_ms)),
            metadata: self.metadata,
            status: Status { is_shared: self.shared, ..Status::default() },
        }
    }
}

/// A random UUID, straight from the system: a generator in memory would repeat itself after a fork.
pub(crate) fn unique_token() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system provides random bytes");
    uuid::Builder::from_random_bytes(bytes).into_uuid().to_string()
}

pub(crate) fn host_name() -> &'static str {
    static NAME: OnceBox<String> = OnceBox::new();
    NAME.get_or_init(|| Box::new(hostname::get().unwrap_or_default().to_string_lossy().into_owned()))
}

pub(crate) fn unix_time() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}
