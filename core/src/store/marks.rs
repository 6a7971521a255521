//! The durable marks by which `once` knows that its work is done.

use std::time::Duration;

use async_trait::async_trait;

use crate::base::Result;

/// A mark runs out by the store's clock, needs no process to stay alive, and is in no lock's way.
#[async_trait]
pub(crate) trait Marks: Sync {
    /// It sees every mark whose writing has finished.
    async fn is_marked(&self, name: &str) -> Result<bool>;

    /// Writes a mark that ends no sooner than `lasts` from now, nor than the one that is there.
    /// A holder that has lost its lock may write after its successor.
    async fn mark(&self, name: &str, lasts: Duration) -> Result<()>;

    async fn unmark(&self, name: &str) -> Result<()>;

    /// Removes marks that have run out, where the server does not. It must never hit a mark that is written meanwhile.
    async fn sweep_marks(&self) -> Result<()> {
        Ok(())
    }
}
