//! For adding a store of your own: implement [`Backend`], and [`connect`] to it.
//!
//! Locks, shared locks, semaphores, leases, fencing tokens, `once` and elections then work on it.
//! `crosslock::testing::check_backend`, under the Cargo feature `testing`, tests that it keeps the contract.

use std::fmt::Display;

pub use async_trait::async_trait;

use crate::api::Client;
use crate::base::{Error, Result};
use crate::stores::cas::CasStore;
pub use crate::stores::cas::{Backend, Record, RecordKey, Stored};
use crate::stores::custom_target;

/// Makes a client for the store that `open` gives. It calls that on first use, and again in a forked child.
/// `open` must do no I/O.
///
/// `url` names the store in errors and events. It takes the options of every store, as in `mystore://?ttl=10s`.
///
/// # Errors
///
/// [`Error::Config`] names what is wrong with the URL.
pub fn connect<B: Backend>(url: &str, open: impl Fn() -> B + Send + Sync + 'static) -> Result<Client> {
    custom_target(url, CasStore::opener(open)).map(Client::new)
}

/// A failure that may pass, such as a broken connection or an overloaded server. The request is made again.
pub fn unreachable(cause: impl Display) -> Error {
    Error::unreachable(cause)
}

/// A failure that needs a person, such as a wrong password. The caller gets it at once.
pub fn refused(cause: impl Display) -> Error {
    Error::refused(cause)
}
