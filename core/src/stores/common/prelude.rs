//! The names that nearly every file of a store needs: the traits to implement, and the types in their methods.

pub(crate) use std::sync::Arc;
pub(crate) use std::time::Duration;

pub(crate) use async_trait::async_trait;

pub(crate) use crate::base::{Error, Moment, Result, locked, log, sleep_until, within};
pub(crate) use crate::config::{Host, Settings, StoreUrl};
pub(crate) use crate::store::{
    Claim, Finding, Holder, HolderRecord, Inspect, Key, LateGrant, Line, LossNotifier, Marks, Opener,
    Released, Request, Store, Timing,
};
