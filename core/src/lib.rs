//! One distributed lock for Rust, Python and Node, on the store you already run.
//!
//! ```
//! use std::time::Duration;
//!
//! # async fn work() {}
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> crosslock::Result<()> {
//! let client = crosslock::connect("memory://")?; // or postgres://app@db/app, redis://cache, ...
//! let held = client.lock("invoice:42").timeout(Duration::from_secs(5)).await?;
//! tokio::select! {
//!     () = work() => {}
//!     _ = held.wait_lost() => {}
//! }
//! held.release().await?; // fails if the lock was lost; dropping releases too
//! # Ok(())
//! # }
//! ```
//!
//! The futures work on any executor, because the work is done on a background thread that starts with the
//! first lock. Blocking code needs no executor:
//!
//! ```
//! # let client = crosslock::connect("memory://")?;
//! let held = client.lock("report").acquire_blocking()?;
//! assert!(client.lock("report").try_acquire_blocking()?.is_none());
//! held.release_blocking()?;
//! # Ok::<(), crosslock::Error>(())
//! ```
//!
//! A lock has at most one valid holder, and is not re-entrant. A hold that can no longer be vouched for is
//! *lost*, and says so: see [`Held`].
//!
//! Each store is a Cargo feature, all on by default: `file`, `memory`, `postgres`, `mysql`, `cassandra`,
//! `zookeeper`, `azure` and `redis`. Events go to [`tracing`] under the target `crosslock`.

#![warn(missing_docs)]
// The shared parts serve all stores, so a build that leaves stores out leaves some of them unused.
#![cfg_attr(
    not(all(
        feature = "file",
        feature = "memory",
        feature = "postgres",
        feature = "mysql",
        feature = "cassandra",
        feature = "zookeeper",
        feature = "azure",
        feature = "redis"
    )),
    allow(dead_code, unused_imports, unused_mut, unused_variables, unreachable_code)
)]

mod background;
mod blocking;
mod client;
mod clock;
mod config;
mod default_client;
mod engine;
mod error;
mod events;
mod exit;
mod held;
mod inspect;
#[doc(hidden)]
pub mod internal;
mod keeper;
mod lock;
mod process;
mod queue;
mod recipes;
#[cfg(test)]
mod simulation;
mod stamp;
mod store;
mod store_url;
mod stores;
mod sync;
mod task;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "zookeeper")]
pub mod zookeeper;

pub use client::{Client, connect};
#[cfg(feature = "zookeeper")]
pub use default_client::zookeeper;
pub use default_client::{configure, lock};
pub use error::{Error, Result};
pub use held::Held;
pub use inspect::{ForceRelease, Holder, force_release, holder, holders};
pub use lock::Lock;
pub use recipes::leases::{Leases, leases};
pub use recipes::lock_all::{HeldAll, lock_all};
pub use recipes::slots::{instance_id, semaphore};
#[cfg(feature = "postgres")]
pub use recipes::transaction_lock::{TransactionLock, transaction_lock};
