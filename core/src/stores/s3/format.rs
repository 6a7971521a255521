//! The names of objects, which are frozen. An object's body is its record as JSON.

use sha2::{Digest, Sha256};

use crate::stores::cas::RecordKey;

/// How the names that crosslock makes up begin.
const RESERVED: &str = "crosslock~";
const HASHED: &str = "crosslock~lock-";
/// A folder of their own keeps them out of a listing of the locks.
pub(super) const MARKS: &str = "crosslock~once/";
/// Servers that keep objects as files allow no more.
const LONGEST_PART: usize = 255;

pub(super) fn object_of(folder: &str, key: &RecordKey) -> String {
    let hash = |name: &str| hex::encode(Sha256::digest(name));
    match key {
        RecordKey::Lock(name) if is_plain(name) && !name.starts_with(RESERVED) => format!("{folder}{name}"),
        RecordKey::Lock(name) => format!("{folder}{HASHED}{}", hash(name)),
        RecordKey::Mark(name) => format!("{folder}{MARKS}{}", hash(name)),
        RecordKey::Fence => format!("{folder}{RESERVED}fence"),
    }
}

/// How the objects begin whose locks' names may begin with `prefix`.
pub(super) fn starts_of_locks(folder: &str, prefix: &str) -> Vec<String> {
    let plain = (prefix.len() <= LONGEST_PART && prefix.chars().all(is_allowed)).then_some(prefix);
    let hashed = (!prefix.is_empty()).then_some(HASHED);
    plain.into_iter().chain(hashed).map(|start| format!("{folder}{start}")).collect()
}

/// Whether every server takes `part` as it is, and lists it so. Some keep a folder for each slash for ever, and
/// have names of their own that begin with a dot.
pub(super) fn is_plain(part: &str) -> bool {
    (1..=LONGEST_PART).contains(&part.len())
        && part.chars().all(is_allowed)
        && !part.starts_with(['.', ' '])
        && !part.ends_with(' ')
}

/// Ranges, since what Unicode calls a letter changes with its versions.
fn is_allowed(character: char) -> bool {
    matches!(character, ' '..='~' | '\u{c0}'..='\u{1fff}' | '\u{3040}'..='\u{d7a3}')
        && !"/\\".contains(character)
}

#[test]
fn only_names_that_a_server_might_change_or_refuse_are_hashed() {
    let lock = |name: &str| object_of("jobs/", &RecordKey::Lock(name.into()));
    for name in ["Invoice:42", "a b+c", "%2F?#<&", "é日本", &"x".repeat(255)] {
        assert_eq!(lock(name), format!("jobs/{name}"));
    }
    assert_eq!(
        lock("a/b"),
        "jobs/crosslock~lock-c14cddc033f64b9dea80ea675cf280a015e672516090a5626781153dc68fea11"
    );
    for name in ["..", "a\\b", "a\n", " a", "a ", "\u{ffff}", "crosslock~fence", &"x".repeat(256)] {
        assert_eq!(lock(name).strip_prefix("jobs/crosslock~lock-").map(str::len), Some(64), "{name:?}");
    }
    assert_eq!(
        object_of("", &RecordKey::Mark("a/b".into())),
        "crosslock~once/c14cddc033f64b9dea80ea675cf280a015e672516090a5626781153dc68fea11"
    );
    assert_eq!(object_of("", &RecordKey::Fence), "crosslock~fence");
}
