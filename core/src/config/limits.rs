//! The limits on names, metadata and durations.

use std::time::Duration;

use crate::base::{Error, Result};

const MIN_TTL: Duration = Duration::from_secs(1);
/// Well inside what every store can count in 32-bit milliseconds.
const MAX_TTL: Duration = Duration::from_secs(7 * 24 * 3600);
/// Cassandra 4 refuses an expiry after January 2038.
const MAX_WITHIN: Duration = Duration::from_secs(5 * 366 * 24 * 3600);
/// How long a release, a close or an exit waits for the store.
pub(crate) const RELEASE_WAIT: Duration = Duration::from_secs(2);
pub(crate) const MAX_NAME_BYTES: usize = 1024;
const MAX_METADATA_BYTES: usize = 4096;

pub(crate) fn check_name(name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(Error::config("a lock name cannot be empty"));
    }
    check_text("a lock name", name, MAX_NAME_BYTES)
}

pub(crate) fn check_metadata(metadata: &str) -> Result<()> {
    check_length("metadata", metadata, MAX_METADATA_BYTES)
}

pub(crate) fn check_text(what: &str, text: &str, max_bytes: usize) -> Result<()> {
    if text.contains('\0') {
        return Err(Error::config(format!("{what} cannot contain a NUL character")));
    }
    check_length(what, text, max_bytes)
}

fn check_length(what: &str, text: &str, max_bytes: usize) -> Result<()> {
    match text.len() {
        bytes if bytes > max_bytes => {
            Err(Error::config(format!("{what} can be up to {max_bytes} bytes of UTF-8, not {bytes}")))
        }
        _ => Ok(()),
    }
}

pub(crate) fn check_ttl(ttl: Duration) -> Result<()> {
    if (MIN_TTL..=MAX_TTL).contains(&ttl) {
        return Ok(());
    }
    Err(Error::config(format!("ttl must be from 1 second to 7 days, not {ttl:?}")))
}

pub(crate) fn check_positive(what: &str, duration: Duration) -> Result<()> {
    if duration.is_zero() { Err(Error::config(format!("{what} must be more than zero"))) } else { Ok(()) }
}

pub(crate) fn check_within(within: Duration) -> Result<()> {
    if within > MAX_WITHIN {
        return Err(Error::config("within can be up to 5 years"));
    }
    check_positive("within", within)
}
