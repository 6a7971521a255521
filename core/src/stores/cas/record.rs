//! What a [`Backend`](super::Backend) keeps. The JSON form of a record is stored data.

use serde::{Deserialize, Serialize};

use crate::store::unique_token;
use crate::stores::common::prelude::*;

/// Where a record is kept. Different keys are different places.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum RecordKey {
    /// The lock with this name, which is any text of up to 1,300 bytes without NUL.
    Lock(Arc<str>),
    /// The mark by which `once` knows that the work with this name is done.
    Mark(Arc<str>),
    /// The one counter of fencing tokens.
    Fence,
}

/// A lock's holders, a mark or the fence counter. A store keeps it without looking inside.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Record {
    #[doc(hidden)]
    Holder(HolderRecord),
    /// It lasts for `lasts_ms` from its write.
    #[doc(hidden)]
    Mark { mark: String, lasts_ms: u64 },
    #[doc(hidden)]
    Counter { fence: u64 },
}

impl Record {
    /// The text to store. No two calls give the same text, so it can serve as the record's version.
    pub fn to_json(&self) -> String {
        #[derive(Serialize)]
        struct Write<'a> {
            #[serde(flatten)]
            record: &'a Record,
            nonce: String,
        }
        let write = Write { record: self, nonce: unique_token() };
        serde_json::to_string(&write).expect("strings and integers always serialise")
    }

    /// `None` if [`Record::to_json`] did not make `json`.
    pub fn from_json(json: impl AsRef<[u8]>) -> Option<Record> {
        serde_json::from_slice(json.as_ref()).ok()
    }

    /// How long after its write the server may delete it. The fence counter must stay for ever.
    pub fn lasts(&self) -> Option<Duration> {
        match self {
            Record::Holder(HolderRecord { ttl_ms: ms, .. }) | Record::Mark { lasts_ms: ms, .. } => {
                Some(Duration::from_millis(*ms))
            }
            Record::Counter { .. } => None,
        }
    }

    pub(crate) fn mark(name: &str, lasts: Duration) -> Record {
        Record::Mark { mark: name.into(), lasts_ms: lasts.as_nanos().div_ceil(1_000_000) as u64 }
    }

    /// Stands for what another library has written. With no `ttl`, that means that the lock is free.
    pub(crate) fn foreign(name: &str, id: &str, ttl: Duration) -> Record {
        let request = Request { name: name.into(), ttl, ..Request::default() };
        Record::Holder(HolderRecord { crosslock: 0, token: id.into(), ..HolderRecord::new(&request) })
    }

    pub(crate) fn is_foreign(&self) -> bool {
        matches!(self, Record::Holder(HolderRecord { crosslock: 0, .. }))
    }

    pub(crate) fn key(&self) -> RecordKey {
        match self {
            Record::Holder(holder) => RecordKey::Lock(holder.name.as_str().into()),
            Record::Mark { mark, .. } => RecordKey::Mark(mark.as_str().into()),
            Record::Counter { .. } => RecordKey::Fence,
        }
    }

    /// The acquisitions that it shows as holding the lock.
    pub(crate) fn tokens(&self) -> impl Iterator<Item = &str> {
        let record = if let Record::Holder(record) = self { Some(record) } else { None };
        let readers = record.into_iter().flat_map(|record| &record.shares).map(|share| &share.holder);
        record.into_iter().chain(readers.filter(|holder| holder.shared)).map(|holder| &*holder.token)
    }
}

/// A record as it was read.
#[derive(Debug, Clone)]
pub struct Stored<V> {
    pub(crate) record: Record,
    pub(crate) version: V,
    /// `None` where the server itself removes the record when it runs out.
    pub(crate) age: Option<Duration>,
    /// The lock is free, but another client is first in its line.
    pub(crate) is_reserved: bool,
}

impl<V> Stored<V> {
    /// `age` is the time since the record was written, by the server's clock. It may be too low, which delays a
    /// take-over from a dead holder. If it is ever too high, a lock can have two holders.
    pub fn new(record: Record, version: V, age: Duration) -> Stored<V> {
        Stored { record, version, age: Some(age), is_reserved: false }
    }

    /// Its holder, unless that has run out. A lease runs out even on a store whose holds do not.
    pub(crate) fn live_holder(&self, timing: &Timing) -> Option<&HolderRecord> {
        let Record::Holder(holder) = &self.record else { return None };
        let expires = timing.expires || holder.owner.is_some();
        (!expires || self.age.unwrap_or_default() < Duration::from_millis(holder.ttl_ms)).then_some(holder)
    }

    /// It is never too low. `None` if it has no end.
    pub(crate) fn time_left(&self) -> Option<Duration> {
        Some(self.record.lasts()?.saturating_sub(self.age.unwrap_or_default()))
    }

    pub(crate) fn has_run_out(&self, timing: &Timing) -> bool {
        match self.record {
            Record::Holder(_) => self.live_holder(timing).is_none(),
            _ => self.age.zip(self.record.lasts()).is_some_and(|(age, lasts)| age >= lasts),
        }
    }
}

#[test]
fn each_kind_of_record_has_its_frozen_form() {
    let holder = r#"{"crosslock":1,"token":"t","name":"n","host":"h","pid":1,"since_ms":2,"ttl_ms":3,"#;
    for (start, key, lasts) in [
        (holder, RecordKey::Lock("n".into()), Some(3)),
        (r#"{"mark":"n","lasts_ms":5,"#, RecordKey::Mark("n".into()), Some(5)),
        (r#"{"fence":9223372036854775807,"#, RecordKey::Fence, None),
    ] {
        let record = Record::from_json(format!(r#"{start}"nonce":"x"}}"#)).unwrap();
        assert_eq!((record.key(), record.lasts()), (key, lasts.map(Duration::from_millis)));
        assert!(record.to_json().starts_with(&format!(r#"{start}"nonce":""#)));
        assert_ne!(record.to_json(), record.to_json());
    }
    assert!(["", "{}", "7", r#"{"fence":-1}"#].iter().all(|json| Record::from_json(json).is_none()));
}
