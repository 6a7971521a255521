//! The private addon of the Node package. `node/src/native.ts` declares what it exports.
//!
//! A function that waits returns an [`operation::Operation`]; one that can only fail returns an
//! [`outcome::Outcome`]. Each is marked `catch_unwind`, so that no panic reaches Node.

pub mod client;
pub mod command;
pub mod election;
pub mod event_loop;
pub mod events;
pub mod guard;
pub mod inspect;
pub mod leases;
pub mod lock;
pub mod operation;
pub mod outcome;
pub mod testing;
pub mod thread;
pub mod transaction;
pub mod zookeeper;
