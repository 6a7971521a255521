//! For testing code that takes locks: a rival, a lost lock, a throwaway server and a faulty network.
//!
//! ```
//! use crosslock::testing;
//!
//! let client = crosslock::connect("memory://testing-example")?;
//!
//! let rival = testing::hold(&client, "report")?;
//! assert!(client.lock("report").try_acquire_blocking()?.is_none());
//! rival.release_blocking()?;
//!
//! let held = client.lock("report").acquire_blocking()?;
//! testing::lose(&client, "report")?;
//! assert!(held.is_lost());
//! # Ok::<(), crosslock::Error>(())
//! ```

mod contract;
mod faults;
mod proxy;
mod server;

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

pub use contract::check_backend;
pub use proxy::Proxy;
pub use server::Server;

use crate::config::Settings;
use crate::runtime::block_on;
use crate::store::{Store, Target};
use crate::stores::cas::CasStore;
use crate::stores::memory::MemoryBackend;
use crate::{Client, Error, ForceRelease, Held, Result};

/// Takes `name` as another process would, so that `client` finds it busy until the guard is released.
///
/// # Errors
///
/// [`Error::Unsupported`] unless `client` is on `memory://`; [`Error::Timeout`] if the lock is already taken.
pub fn hold(client: &Client, name: &str) -> Result<Held> {
    let store = memory_store(client, name)?;
    let target = client.target();
    let rival = Client::new(Target {
        kind: target.kind,
        label: target.label.clone(),
        options: target.options.clone(),
        previous: None,
        secrets: target.secrets.clone(),
        settings: Settings { max_held: None, ..target.settings.clone() },
        open: Box::new(move || store.clone()),
    });
    rival.lock(name).timeout(Duration::ZERO).acquire_blocking()
}

/// Makes the holder of `name` lose it, at once.
///
/// # Errors
///
/// [`Error::Unsupported`] unless `client` is on `memory://`; [`Error::Config`] if nobody holds the lock.
pub fn lose(client: &Client, name: &str) -> Result<()> {
    memory_store(client, name)?;
    match block_on(client.force_release(name, ForceRelease::default()))? {
        Some(_) => Ok(()),
        None => Err(Error::config(format!("lock {name:?} cannot be lost: nobody holds it")).named(name)),
    }
}

/// Refuses every other store, so that a test can never break a real lock.
fn memory_store(client: &Client, name: &str) -> Result<Arc<dyn Store>> {
    let store = client.engine()?.store.clone();
    if (&*store as &dyn Any).is::<CasStore<MemoryBackend>>() {
        return Ok(store);
    }
    Err(Error::unsupported(format!("`hold` and `lose` work only on memory://, not on {client}")).named(name))
}
