//! Renewing many holds with one request.

use async_trait::async_trait;

use super::Claim;
use crate::base::{Moment, Result};

/// A batch. It keeps no claim, so a release may overtake it, and it must then change nothing.
#[async_trait]
pub(crate) trait Renewals: Send {
    /// False if this claim has to be renewed alone.
    fn add(&mut self, claim: &dyn Claim) -> bool;

    /// Gives the time of sending, and for each claim that was added whether it is renewed.
    /// Any other is then renewed alone, which finds out why.
    async fn send(self: Box<Self>) -> Result<(Moment, Vec<bool>)>;
}
