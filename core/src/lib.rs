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
//! `zookeeper`, `azure`, `redis`, `kubernetes`, `s3`, `etcd` and `mongodb`. [`backend`] is for adding your own.
//! Events go to [`tracing`] under the target `crosslock`.

#![warn(missing_docs)]
// The shared parts serve all stores, so a build that leaves stores out leaves some of them unused.
#![cfg_attr(
    not(feature = "default"),
    allow(dead_code, unused_imports, unused_mut, unused_variables, unreachable_code)
)]

// The layers, from the lowest. Each imports only from those before it, which `tests/layers.rs` enforces.
mod base;

mod config;

mod runtime;

mod store;

// Neither of these two imports the other.
mod engine;
mod stores;

mod api;

mod recipes;

pub mod backend;
#[doc(hidden)]
pub mod internal;
// These tests reach into the engine, so they are compiled as part of the crate.
#[cfg(test)]
#[path = "../tests/simulation/mod.rs"]
mod simulation;
#[cfg(feature = "testing")]
pub mod testing;

pub use api::{
    Client, ForceRelease, Held, Lock, configure, configure_with_previous, connect, connect_with_previous,
    force_release, holder, holders, lock,
};
pub use base::{Error, Result};
pub use engine::locks_held;
pub use recipes::election::{Candidate, Election, elect};
pub use recipes::leases::{Leases, leases};
pub use recipes::lock_all::{HeldAll, lock_all};
pub use recipes::once::{Once, clear_once, once};
pub use recipes::slots::{instance_id, semaphore};
#[cfg(feature = "postgres")]
pub use recipes::transaction_lock::{TransactionLock, transaction_lock};
#[cfg(feature = "zookeeper")]
pub use recipes::zookeeper::zookeeper;
pub use store::Holder;

/// Atomic changes to your own ZooKeeper nodes, which can require that a lock is still held.
///
/// ```no_run
/// # async fn example() -> crosslock::Result<()> {
/// let client = crosslock::connect("zookeeper://zk1,zk2,zk3/locks")?;
/// let held = client.lock("settings").await?;
/// client.zookeeper()?.transaction().require(&held).set("/settings/mode", "fast", None).commit().await?;
/// # Ok(())
/// # }
/// ```
///
/// Paths are the server's own: the base in the URL is not put in front of them.
#[cfg(feature = "zookeeper")]
pub mod zookeeper {
    pub use crate::recipes::zookeeper::{Create, Mode, Node, Transaction, ZooKeeper};
}
