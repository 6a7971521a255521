//! What parsing a URL gives.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Store;
use crate::base::{Error, events};
use crate::config::Settings;

/// Makes a store without any I/O, in the runtime's context: once per client, and again in a forked child.
pub(crate) type Opener = Box<dyn Fn() -> Arc<dyn Store> + Send + Sync>;

/// A parsed URL: all that is needed to reach a store, from any process.
pub(crate) struct Target {
    /// The store's Cargo feature.
    pub kind: &'static str,
    /// The URL without secrets.
    pub label: String,
    /// Those that say where at this address the locks are. They are never shown.
    pub options: BTreeMap<String, String>,
    /// The store that a fleet is moving from. [`Target::open`] then gives both as one.
    pub previous: Option<Arc<Target>>,
    pub secrets: Vec<String>,
    pub settings: Settings,
    pub open: Opener,
}

impl Target {
    /// Says what failed and where, and blanks out any secret that a driver or server repeated.
    /// Every error passes here once on its way to a caller or the log, so this also reports a store's.
    pub fn explain(&self, action: &str, name: Option<&str>, error: Error) -> Error {
        if matches!(error, Error::Lost { .. }) {
            return error;
        }
        let lock = name.map(|name| format!(" lock {name:?}")).unwrap_or_default();
        let error = error.reworded(|cause| {
            let cause =
                self.secrets.iter().fold(cause.to_owned(), |cause, secret| cause.replace(secret, "***"));
            format!("cannot {action}{lock} on {}: {cause}", self.label)
        });
        if matches!(error, Error::Store { .. }) && !error.is_closed() {
            events::store_error(&self.label, name, &error);
        }
        match name {
            Some(name) => error.named(name),
            None => error,
        }
    }
}
