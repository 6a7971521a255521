//! What is stored: keys and their values. Both are frozen.

use serde::Deserialize;
use serde_json::{Value, json};

use super::gateway::{bytes, encode, number};
use crate::store::unique_token;
use crate::stores::cas::{Record, RecordKey};
use crate::stores::common::error::not_a_lock;
use crate::stores::common::prelude::*;

/// No escaped name begins so.
const RESERVED: &str = "%crosslock/";
/// How the value of a waiter's key begins. Any crosslock client may write its record over the oldest key, if that is one.
const WAITER: &str = "crosslock:waiter:";
/// A mark's field for the Unix time of its write, by the server's clock.
const WRITTEN: &str = "written";

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    #[serde(deserialize_with = "bytes")]
    pub key: Vec<u8>,
    #[serde(deserialize_with = "bytes")]
    pub value: Vec<u8>,
    #[serde(deserialize_with = "number")]
    pub create_revision: i64,
    #[serde(deserialize_with = "number")]
    pub mod_revision: i64,
    #[serde(deserialize_with = "number")]
    pub lease: i64,
}

impl Entry {
    /// As the condition of a transaction.
    pub fn is_unchanged(&self) -> Value {
        json!({ "key": encode(&self.key), "target": "MOD", "mod_revision": self.mod_revision })
    }
}

#[derive(Clone)]
pub(super) struct Layout {
    prefix: Arc<str>,
    /// The value of this client's waiters.
    pub waiter: Arc<str>,
}

impl Layout {
    pub fn new(prefix: &str) -> Layout {
        Layout { prefix: prefix.into(), waiter: format!("{WAITER}{}", unique_token()).into() }
    }

    /// How a lock's keys begin, or the whole key of any other record.
    pub fn start_of(&self, key: &RecordKey) -> String {
        match key {
            RecordKey::Lock(name) => format!("{}{}/", self.prefix, escaped(name)),
            RecordKey::Mark(name) => format!("{}{RESERVED}once:{}", self.prefix, escaped(name)),
            RecordKey::Fence => format!("{}{RESERVED}fence", self.prefix),
        }
    }

    pub fn new_key(&self, key: &RecordKey, lease: i64) -> String {
        let start = self.start_of(key);
        if matches!(key, RecordKey::Lock(_)) { format!("{start}{lease:x}") } else { start }
    }

    /// As a range.
    pub fn keys_of(&self, key: &RecordKey) -> Value {
        let start = self.start_of(key);
        if matches!(key, RecordKey::Lock(_)) {
            beginning_with(start)
        } else {
            json!({ "key": encode(start) })
        }
    }

    pub fn keys_of_locks(&self, prefix: &str) -> Value {
        beginning_with(format!("{}{}", self.prefix, escaped(prefix)))
    }

    /// As the condition of a transaction.
    pub fn is_empty(&self, key: &RecordKey) -> Value {
        let mut condition = self.keys_of(key);
        (condition["target"], condition["create_revision"]) = ("CREATE".into(), 0.into());
        condition
    }

    pub fn is_waiter(&self, entry: &Entry) -> bool {
        entry.value.starts_with(WAITER.as_bytes())
    }

    /// The lock that a listed key belongs to, if it has the form of one.
    pub fn lock_of(&self, entry: &Entry) -> Option<RecordKey> {
        let (name, id) = str::from_utf8(&entry.key).ok()?.strip_prefix(&*self.prefix)?.split_once('/')?;
        let unescaped = name.replace("%2F", "/").replace("%25", "%");
        let is_lock = entry.lease != 0 && u64::from_str_radix(id, 16).is_ok() && escaped(&unescaped) == name;
        is_lock.then(|| RecordKey::Lock(unescaped.into()))
    }

    /// With the time of a mark's write.
    pub fn read(&self, key: &RecordKey, entry: &Entry) -> Result<(Record, Option<Duration>)> {
        let place = String::from_utf8_lossy(&entry.key);
        match (key, Record::from_json(&entry.value).filter(|record| record.key() == *key)) {
            (RecordKey::Mark(_), Some(record)) => {
                let written =
                    serde_json::from_slice::<Value>(&entry.value).unwrap_or_default()[WRITTEN].as_u64();
                Ok((record, written.map(Duration::from_secs)))
            }
            (_, Some(record)) => Ok((record, None)),
            (RecordKey::Lock(name), None) if entry.lease != 0 => {
                let lasts =
                    if self.is_waiter(entry) { Duration::ZERO } else { Duration::from_millis(u64::MAX) };
                Ok((Record::foreign(name, &format!("{:x}", entry.lease), lasts), None))
            }
            _ => Err(not_a_lock("key", &place)),
        }
    }
}

/// `now` is the server's Unix time.
pub(super) fn value_of(record: &Record, now: Option<Duration>) -> String {
    let json = record.to_json();
    match (record, now) {
        (Record::Mark { .. }, Some(now)) => format!("{{\"{WRITTEN}\":{},{}", now.as_secs(), &json[1..]),
        _ => json,
    }
}

/// Holding `a/b` would block `a`.
fn escaped(name: &str) -> String {
    name.replace('%', "%25").replace('/', "%2F")
}

fn beginning_with(start: String) -> Value {
    let mut end = start.clone().into_bytes();
    // No byte of UTF-8 is 255. To etcd, a NUL at both ends means every key.
    let Some(last) = end.last_mut() else { return json!({ "key": encode([0]), "range_end": encode([0]) }) };
    *last += 1;
    json!({ "key": encode(start), "range_end": encode(end) })
}

#[test]
fn keys_have_their_frozen_form() {
    let (layout, lock) = (Layout::new("/locks/"), RecordKey::Lock("a/b%2F".into()));
    assert_eq!(layout.new_key(&lock, 255), "/locks/a%2Fb%252F/ff");
    assert_eq!(layout.new_key(&RecordKey::Mark("a/b".into()), 255), "/locks/%crosslock/once:a%2Fb");
    assert_eq!(layout.new_key(&RecordKey::Fence, 0), "/locks/%crosslock/fence");
    let lock_of = |key: &str| layout.lock_of(&Entry { key: key.into(), lease: 1, ..Entry::default() });
    assert_eq!(lock_of("/locks/a%2Fb%252F/ff"), Some(lock));
    assert!(["/locks/a/b/ff", "/locks/%crosslock/fe", "/locks/a"].iter().all(|key| lock_of(key).is_none()));
    assert!(
        value_of(&Record::mark("a", Duration::ZERO), Some(Duration::from_secs(7)))
            .starts_with(r#"{"written":7,"mark":"a","#)
    );
}
