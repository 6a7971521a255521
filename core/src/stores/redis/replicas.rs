//! `?replicas=N`: a write counts only once that many replicas have it.
//!
//! `WAIT` speaks only of the earlier writes of its own connection, and holds up the commands behind it. So a
//! connection has one under way at most, and all who have written before it was sent share its answer.

use super::connection::Connection;
use crate::stores::common::prelude::*;

pub(super) const LONGEST_WAIT: Duration = Duration::from_millis(500);

/// The last `WAIT`: how many commands had been sent with it, and how many replicas have those.
#[derive(Default)]
pub(super) struct LastWait(tokio::sync::Mutex<(u64, usize)>);

impl Connection {
    /// Fails unless `wanted` replicas have every write that has been answered on this connection.
    pub async fn require_replicas(&self, wanted: usize) -> Result<()> {
        let commands = self.commands_answered();
        let mut last = self.last_wait.0.lock().await;
        if last.0 < commands {
            let (before, limit_ms) = (self.commands_sent() + 1, LONGEST_WAIT.as_millis() as u64);
            let reply = self.send(redis::cmd("WAIT").arg(wanted).arg(limit_ms)).await?;
            let explain =
                |error: Error| error.reworded(|cause| format!("{cause}; replicas={wanted} needs WAIT"));
            *last = (before, reply.into().map_err(explain)?);
        }
        match last.1 {
            found if found >= wanted => Ok(()),
            found => Err(Error::unreachable(format!(
                "only {found} replica(s) answered, and the URL has replicas={wanted}"
            ))),
        }
    }
}
