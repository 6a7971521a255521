//! What is stored: a document's fields, which are frozen.

use mongodb::bson::{Bson, Document, doc};

use crate::stores::cas::{Record, RecordKey, Stored};
use crate::stores::common::error::not_a_lock;
use crate::stores::common::prelude::*;

/// Holds the record as JSON.
const RECORD: &str = "crosslock";

/// Only a lock's is text, so no name can meet the others.
pub(super) fn id_of(key: &RecordKey) -> Bson {
    match key {
        RecordKey::Lock(name) => (**name).into(),
        RecordKey::Mark(name) => doc! { "once": &**name }.into(),
        RecordKey::Fence => doc! { "counter": "fence" }.into(),
    }
}

/// The fields to set in an update pipeline, and the version that results.
pub(super) fn write(key: &RecordKey, record: &Record) -> (Document, Document) {
    let json = record.to_json();
    // In a pipeline, text that begins with `$` would name a field.
    let mut fields = doc! { RECORD: { "$literal": &json } };
    let mut version = doc! { "_id": id_of(key), RECORD: json };
    if let Some(lasts) = record.lasts() {
        fields.insert("expiresAt", doc! { "$add": ["$$NOW", lasts.as_millis() as i64] });
    }
    if let Record::Holder(HolderRecord { token, .. }) = record {
        let since = doc! { "$cond": [{ "$eq": ["$lockId", { "$literal": token }] }, "$acquiredAt", "$$NOW"] };
        fields
            .extend(doc! { "lockId": { "$literal": token }, "acquiredAt": { "$ifNull": [since, "$$NOW"] } });
        version.insert("lockId", token);
    }
    (fields, version)
}

/// An update that changes no document that exists. A refused insert would do too, but its message cuts a long name
/// within a character, and the driver cannot read that.
pub(super) fn creation(key: &RecordKey, fields: Document) -> Document {
    let is_new = doc! { "$eq": [{ "$size": { "$objectToArray": "$$ROOT" } }, 1] };
    let document = doc! { "$cond": [is_new, { "$mergeObjects": ["$$ROOT", fields] }, "$$ROOT"] };
    doc! { "q": { "_id": id_of(key) }, "u": [{ "$replaceWith": document }], "upsert": true }
}

/// What a read asks for.
pub(super) fn fields() -> Document {
    doc! { RECORD: 1, "lockId": 1, "expiresAt": 1, "now": "$$NOW" }
}

pub(super) fn expired() -> Document {
    doc! { RECORD: { "$exists": true }, "expiresAt": { "$exists": true }, "$expr": { "$lte": ["$expiresAt", "$$NOW"] } }
}

/// .NET leaves the record in place when it takes a lock over, so that counts only if it names the holder.
pub(super) fn stored(document: &Document) -> Result<Stored<Document>> {
    let time = |field| document.get_datetime(field).ok().map(|time| time.timestamp_millis());
    let left =
        time("expiresAt").zip(time("now")).map(|(end, now)| end.saturating_sub(now).max(0).unsigned_abs());
    let (left, holder_id) = (left.map(Duration::from_millis), document.get_str("lockId").ok());
    let version = |fields: [&str; 3]| {
        fields.iter().filter_map(|field| Some((field.to_string(), document.get(field)?.clone()))).collect()
    };
    let record = document.get_str(RECORD).ok().and_then(Record::from_json).filter(|record| match record {
        Record::Holder(holder) => holder_id == Some(&holder.token),
        _ => true,
    });
    match (record, document.get_str("_id"), holder_id.zip(left)) {
        (Some(record), ..) => {
            let age = record.lasts().zip(left).map(|(lasts, left)| lasts.saturating_sub(left));
            Ok(Stored::new(record, version(["_id", RECORD, "lockId"]), age.unwrap_or_default()))
        }
        (None, Ok(name), Some((id, left))) => Ok(Stored::new(
            Record::foreign(name, id, left),
            version(["_id", "lockId", "expiresAt"]),
            Duration::ZERO,
        )),
        (_, name, _) => Err(not_a_lock("document", name.unwrap_or("of a mark or the counter"))),
    }
}
