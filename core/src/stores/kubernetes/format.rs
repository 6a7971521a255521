//! What is stored: the names of leases, and their fields. Both are frozen.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::stores::cas::{Record, RecordKey};
use crate::stores::common::prelude::*;

const ANNOTATION: &str = "crosslock/record";
const LABEL: &str = "crosslock/kind";
/// Selects the leases that are locks, whoever wrote them.
pub(super) const LOCKS: &str = "crosslock/kind notin (mark,fence)";
pub(super) const OURS: &str = "crosslock/kind in (lock,mark)";
const LONGEST_NAME: usize = 253;
const LONGEST_STEM: usize = 60;
const HASH_DIGITS: usize = 64;

pub(super) fn name_of(key: &RecordKey) -> String {
    // No name has a NUL, so the three kinds never hash the same text.
    let (readable, hashed) = match key {
        RecordKey::Lock(name) if is_kept_as_it_is(name) => return name.to_string(),
        RecordKey::Lock(name) => (name.to_string(), name.to_string()),
        RecordKey::Mark(name) => (format!("once-{name}"), format!("\0once:{name}")),
        RecordKey::Fence => ("crosslock-fence".into(), "\0fence".into()),
    };
    let words = readable.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut stem = words.collect::<Vec<_>>().join("-").to_ascii_lowercase();
    stem.truncate(LONGEST_STEM);
    format!("{}-{}", if stem.is_empty() { "lock" } else { &stem }, hex::encode(Sha256::digest(hashed)))
}

fn is_kept_as_it_is(name: &str) -> bool {
    let is_hash = |end: &str| end.len() == HASH_DIGITS && end.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.len() <= LONGEST_NAME
        && name.split('.').all(is_label)
        && !name.rsplit_once('-').is_some_and(|(_, end)| is_hash(end))
}

pub(super) fn is_label(text: &str) -> bool {
    !text.is_empty()
        && text.trim_matches('-') == text
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// Without the `uid`, an update would create a deleted lease again.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Version {
    uid: String,
    pub resource_version: String,
}

pub(super) struct Lease(pub Value);

impl Lease {
    pub fn new(key: &RecordKey, record: &Record, replaces: Option<&Version>) -> Lease {
        let (kind, spec) = match record {
            Record::Holder(holder) => {
                let time = |time| humantime::format_rfc3339_micros(time).to_string();
                let spec = json!({
                    "holderIdentity": identity_of(holder),
                    // client-go sees a renewal only if it falls in another second than the last.
                    "leaseDurationSeconds": holder.ttl_ms.div_ceil(1000) + 1,
                    "acquireTime": time(UNIX_EPOCH + Duration::from_millis(holder.since_ms)),
                    "renewTime": time(SystemTime::now().max(UNIX_EPOCH)),
                });
                ("lock", spec)
            }
            Record::Mark { .. } => ("mark", json!({})),
            Record::Counter { .. } => ("fence", json!({})),
        };
        let mut metadata = replaces.map_or(json!({}), |version| json!(version));
        metadata["name"] = name_of(key).into();
        metadata["labels"] = json!({ LABEL: kind });
        metadata["annotations"] = json!({ ANNOTATION: record.to_json() });
        Lease(
            json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec }),
        )
    }

    fn text(&self, pointer: &str) -> &str {
        self.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    pub fn version(&self) -> Version {
        Version {
            uid: self.text("/metadata/uid").into(),
            resource_version: self.text("/metadata/resourceVersion").into(),
        }
    }

    /// The Unix time of its last change, by the server's clock. `renewTime` is by the writer's.
    pub fn written(&self) -> Option<Duration> {
        let managers = self.0["metadata"]["managedFields"].as_array()?;
        let times =
            managers.iter().filter_map(|manager| humantime::parse_rfc3339(manager["time"].as_str()?).ok());
        times.max()?.duration_since(UNIX_EPOCH).ok()
    }

    /// client-go keeps the annotation when it takes a lease over, so that counts only if it names the holder.
    pub fn into_record(self) -> Record {
        let identity = self.text("/spec/holderIdentity");
        let record = self.0["metadata"]["annotations"][ANNOTATION].as_str().and_then(Record::from_json);
        let record = record.filter(|record| match record {
            Record::Holder(holder) => identity_of(holder) == identity,
            _ => identity.is_empty(),
        });
        record.unwrap_or_else(|| {
            let seconds = self.0["spec"]["leaseDurationSeconds"].as_u64().filter(|_| !identity.is_empty());
            Record::foreign(self.name(), identity, Duration::from_secs(seconds.unwrap_or(0)))
        })
    }
}

fn identity_of(holder: &HolderRecord) -> String {
    format!("{}_{}", holder.host, holder.token)
}

#[test]
fn only_names_that_kubernetes_refuses_or_that_look_hashed_are_hashed() {
    let lock = |name: &str| name_of(&RecordKey::Lock(name.into()));
    for name in ["kube-scheduler", "a.b-c.0", "7", &"x".repeat(253), &"0".repeat(64)] {
        assert_eq!(lock(name), name);
    }
    assert_eq!(
        lock("Invoice:42"),
        "invoice-42-cfa6e3fc95e884360cc656eb2987dea493ece51da6f7a8ba479cf75fa9825fc1"
    );
    for name in ["A", "a_b", "a..b", "-a", "a-", "a.-b", "é", &"x".repeat(254), &"x-".repeat(512), &lock("A")]
    {
        let hashed = lock(name);
        assert!(hashed != name && hashed.len() <= 125 && is_label(&hashed), "{name}: {hashed}");
    }
    assert_eq!(
        name_of(&RecordKey::Mark("a".into())),
        "once-a-60b12ac649961c0ea996771e7f5f32bea541c26635e372b86f1bd7897901159c"
    );
    assert_eq!(
        name_of(&RecordKey::Fence),
        "crosslock-fence-a3a3439e11de0b0b76920369bb306aeb6bae709cc3a3c5158af5b29b1fb8f150"
    );
}
