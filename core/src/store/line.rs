//! The order of the processes that wait for one lock.

use std::time::Duration;

use async_trait::async_trait;

use crate::base::Result;

/// One waiter's place in a line that the store keeps beside the lock. Only the first in line asks for the lock.
///
/// The lock itself knows nothing of it, so a line that fails costs fairness and nothing else.
#[async_trait]
pub(crate) trait Line: Send {
    /// How many are ahead. It joins the line if it is not in it.
    async fn ahead(&mut self) -> Result<usize>;

    /// Resolves when this waiter may have become the first. Without it, the line is polled.
    async fn wait(&mut self) {
        std::future::pending().await
    }

    /// For a line that is polled: the least time that one grant takes.
    fn pace(&self) -> Option<Duration> {
        None
    }

    /// If it has `overtaken` a line that stood still while the lock was free, it also removes the first, or all
    /// that are ahead. They have died or frozen.
    async fn leave(&mut self, has_overtaken: bool) -> Result<()>;
}
