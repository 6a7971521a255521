//! Defaults, limits, and the options that every store takes.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::store_url::StoreUrl;

const DEFAULT_TTL: Duration = Duration::from_secs(30);
const MIN_TTL: Duration = Duration::from_secs(1);
/// Well inside what every store can count in 32-bit milliseconds.
const MAX_TTL: Duration = Duration::from_secs(7 * 24 * 3600);
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a release, a close or an exit waits for the store.
pub(crate) const RELEASE_WAIT: Duration = Duration::from_secs(2);
pub(crate) const MAX_NAME_BYTES: usize = 1024;
const MAX_PREFIX_BYTES: usize = 256;
const MAX_METADATA_BYTES: usize = 4096;

/// The options that mean the same on every store.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub lock_prefix: String,
    pub ttl: Duration,
    pub connect_timeout: Duration,
    pub max_held: Option<usize>,
    /// Accept a set-up that cannot exclude.
    pub allow_unsafe: bool,
    /// Create missing tables, containers, folders and parent nodes.
    pub create: bool,
}

impl Settings {
    pub fn take_from(url: &mut StoreUrl) -> Result<Settings> {
        let settings = Settings {
            lock_prefix: url.take("lock_prefix").unwrap_or_default(),
            ttl: url.take_duration("ttl")?.unwrap_or(DEFAULT_TTL),
            connect_timeout: url.take_duration("connect_timeout")?.unwrap_or(DEFAULT_CONNECT_TIMEOUT),
            max_held: url.take_count("max_held", 1)?,
            allow_unsafe: url.take_flag("allow_unsafe")?.unwrap_or(false),
            create: url.take_flag("create")?.unwrap_or(true),
        };
        check_text("lock_prefix", &settings.lock_prefix, MAX_PREFIX_BYTES)?;
        check_ttl(settings.ttl)?;
        check_positive("connect_timeout", settings.connect_timeout)?;
        Ok(settings)
    }
}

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

/// A duration from a number of seconds. Infinity, and anything too large to count, is for ever.
pub fn duration_from_seconds(what: &str, seconds: f64) -> Result<Duration> {
    if seconds.is_nan() || seconds < 0.0 {
        let problem = if seconds.is_nan() { "must be a number, not NaN" } else { "cannot be negative" };
        return Err(Error::config(format!("{what} {problem}")));
    }
    Ok(Duration::try_from_secs_f64(seconds.abs()).unwrap_or(Duration::MAX))
}

/// A duration as people type it: `5` or `0.5` (seconds), `500ms`, `30s`, `1m 30s`.
pub fn parse_duration(what: &str, text: &str) -> Result<Duration> {
    match text.trim().parse::<f64>() {
        Ok(seconds) => duration_from_seconds(what, seconds),
        Err(_) => humantime::parse_duration(text.trim()).map_err(|_| {
            Error::config(format!("{what} must be a duration such as 5, 0.5, 30s or 500ms, not {text:?}"))
        }),
    }
}
