//! What is stored: the names of blobs, and a lock's body. Both are frozen.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::stores::common::error::not_a_lock;
use crate::stores::common::prelude::*;

/// How the names that crosslock makes up begin.
pub(super) const RESERVED: &str = "crosslock~";
pub(super) const FENCE_BLOB: &str = "crosslock~fence";
pub(super) const MARKS: &str = "crosslock~once-";
const MOST_UTF16_UNITS: usize = 1024;
const MOST_SEGMENTS: usize = 254;
const RECORD_FIELD: &str = "crosslock";

pub(super) fn blob_of(directory: &str, name: &str) -> String {
    let path = format!("{directory}{name}");
    if is_kept_as_it_is(&path) { path } else { format!("{RESERVED}{}", hex::encode(Sha256::digest(path))) }
}

/// The blob of a mark of `once`, which holds how many milliseconds the mark lasts from its write.
pub(super) fn mark_of(directory: &str, name: &str) -> String {
    format!("{MARKS}{}", hex::encode(Sha256::digest(format!("{directory}{name}"))))
}

/// The service turns `\` into `/`, resolves `.` and `..`, and drops a segment's last dots. SDKs trim slashes.
fn is_kept_as_it_is(path: &str) -> bool {
    path.chars().all(is_allowed)
        && path.encode_utf16().count() <= MOST_UTF16_UNITS
        && path.split('/').count() <= MOST_SEGMENTS
        && !path.split('/').any(|segment| segment.ends_with('.'))
        && !path.starts_with('/')
        && !path.ends_with('/')
        && !path.starts_with(RESERVED)
}

/// Printable ASCII, and what RFC 3987 allows in a path.
pub(super) fn is_allowed(character: char) -> bool {
    match u32::from(character) {
        0x20..=0x7e => character != '\\',
        0xa0..=0xd7ff | 0xf900..=0xfdcf | 0xfdf0..=0xffef => true,
        code @ (0x1_0000..=0xd_ffff | 0xe_1000..=0xe_ffff) => code & 0xffff < 0xfffe,
        _ => false,
    }
}

/// DistributedLocks' four fields. Nothing is decided by them: only the lease excludes.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Body {
    offset: Option<String>,
    /// It may be null, but not missing.
    #[serde(deserialize_with = "Option::deserialize")]
    key: Option<String>,
    epoch: i64,
    token: Option<String>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl Body {
    pub fn new(name: &str) -> Body {
        Body { offset: None, key: Some(name.into()), epoch: 0, token: None, others: Map::new() }
    }

    pub fn parse(blob: &str, content: &[u8]) -> Result<Body> {
        let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
        serde_json::from_slice(content).map_err(|_| {
            not_a_lock("blob", blob).reworded(|cause| format!("{cause}, or a container of its own"))
        })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("parsed JSON always serialises")
    }

    pub fn taken_by(mut self, record: &HolderRecord) -> Body {
        self.epoch = self.epoch.saturating_add(1);
        self.token = Some(record.token.clone());
        self.others.insert(RECORD_FIELD.into(), serde_json::to_value(record).unwrap_or_default());
        self
    }

    pub fn released(mut self) -> Body {
        self.token = Some(String::new());
        self.others.remove(RECORD_FIELD);
        self
    }

    /// The id of the last lease that was written down, which may be long over.
    pub fn lease(&self) -> Option<&str> {
        self.token.as_deref().filter(|token| token.len() == 36 && uuid::Uuid::try_parse(token).is_ok())
    }

    pub fn record(&self) -> Option<HolderRecord> {
        let record = HolderRecord::deserialize(self.others.get(RECORD_FIELD)?).ok();
        record.filter(|record| self.lease() == Some(&record.token))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_the_service_would_change_or_refuse_are_hashed() {
        for name in ["Order-7", "a/b c", "https://x/?y#z", ".hidden", "%2F", "é🔒", &"é".repeat(1024)] {
            assert_eq!(blob_of("", name), name);
        }
        assert_eq!(blob_of("jobs/", "Order-7"), "jobs/Order-7");
        assert_eq!(
            blob_of("", "."),
            "crosslock~cdb4ee2aea69cc6a83331bbe96dc2caa9a299d21329efb0336fc02a82e1839a8"
        );
        let (long, deep) = ("x".repeat(1025), "x/".repeat(254) + "x");
        for name in ["./a", "a/../b", "a./b", "/a", "a/", "a\\b", "a\n", "\u{e000}", FENCE_BLOB, &long, &deep]
        {
            assert_eq!(blob_of("", name).strip_prefix(RESERVED).map(str::len), Some(64), "{name:?}");
        }
        assert_eq!(blob_of("jobs/", "a."), blob_of("", "jobs/a."));
    }

    #[test]
    fn a_body_needs_a_key_and_an_epoch() {
        assert_eq!(
            Body::new("Order-7").to_bytes(),
            br#"{"Offset":null,"Key":"Order-7","Epoch":0,"Token":null}"#
        );
        assert!(Body::parse("a", br#"{"Key":null,"Epoch":-1}"#).is_ok());
        for content in ["", "{}", r#"{"Epoch":1}"#, r#"{"Key":"a"}"#, r#"[null,"a",0,null]"#] {
            assert!(Body::parse("a", content.as_bytes()).is_err(), "{content}");
        }
    }
}
