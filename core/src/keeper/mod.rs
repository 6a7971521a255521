//! Everything between a caller and a store: waiting, renewing and releasing, with every retry and deadline.
//!
//! A hold has no task while it rests. The [`Schedule`] starts one when a renewal is due.

mod acquire;
mod fence;
mod hold;
mod retry;
mod schedule;
mod stake;
mod streaks;
mod validity;

pub(crate) use acquire::acquire;
pub(crate) use hold::{Hold, Revoker};
pub(crate) use retry::{Retry, jittered, retrying};
pub(crate) use schedule::Schedule;
pub(crate) use streaks::Streaks;
pub(crate) use validity::Loss;
