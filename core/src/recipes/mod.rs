//! What is built on the lock. The engine knows of none of it.

pub(crate) mod election;
pub(crate) mod leases;
pub(crate) mod lock_all;
pub(crate) mod once;
pub(crate) mod slots;
#[cfg(feature = "postgres")]
pub(crate) mod transaction_lock;
#[cfg(feature = "zookeeper")]
pub(crate) mod zookeeper;
