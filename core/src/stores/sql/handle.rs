//! A claim's handle on its entry in a connection's state.

use std::task::{Context, Poll};

use super::connection::Connection;
use super::dialect::ServerLock;
use super::state::{ConnectionState, Ending, Outcome, Status};
use crate::base::until;
use crate::stores::common::prelude::*;

/// One attempt on one connection, and then its hold. Dropping it frees whatever it has or gets.
pub(super) struct LockHandle {
    connection: Arc<Connection>,
    id: u64,
}

impl LockHandle {
    /// Adds an attempt to `connection`, unless that has ended.
    pub fn new(
        connection: &Arc<Connection>,
        lock: &ServerLock,
        ttl: Duration,
        queues_until: Option<Moment>,
    ) -> Option<LockHandle> {
        let mut state = Some(locked(&connection.state)).filter(|state| !state.has_ended)?;
        let id = state.add_attempt(lock, ttl, queues_until);
        drop(state);
        connection.work.notify_one();
        Some(LockHandle { connection: connection.clone(), id })
    }

    pub fn status(&self) -> Status {
        locked(&self.connection.state).entries[&self.id].status.clone()
    }

    /// While it is held, the `ttl` in force.
    pub fn ttl(&self) -> Option<Duration> {
        locked(&self.connection.state).ttl
    }

    pub fn round_trip(&self) -> Duration {
        locked(&self.connection.state).round_trip
    }

    /// Ready with `Ok` and the time of sending while it is held, and with its outcome once it is over.
    fn poll(&self, context: &Context) -> Poll<Result<Moment, Outcome>> {
        let mut state = locked(&self.connection.state);
        let Some(entry) = state.entries.get_mut(&self.id) else { return Poll::Ready(Err(Outcome::Gone)) };
        match &entry.status {
            Status::Held(sent) => Poll::Ready(Ok(*sent)),
            Status::Over(outcome) => Poll::Ready(Err(outcome.clone())),
            _ => {
                entry.waker = Some(context.waker().clone());
                Poll::Pending
            }
        }
    }

    pub async fn answer(&self) -> Result<Moment, Outcome> {
        std::future::poll_fn(|context| self.poll(context)).await
    }

    pub fn on_loss(&self, notifier: LossNotifier) {
        let mut state = locked(&self.connection.state);
        match state.entries.get_mut(&self.id).filter(|entry| matches!(entry.status, Status::Held(_))) {
            Some(entry) => entry.notifier = Some(notifier),
            None => {
                drop(state);
                notifier.notify();
            }
        }
    }

    /// Gives how many rounds were sent before it.
    pub fn ask_for_heartbeat(&self) -> u64 {
        let mut state = locked(&self.connection.state);
        if !std::mem::replace(&mut state.wants_heartbeat, true) {
            self.connection.work.notify_one();
        }
        state.rounds_sent
    }

    /// The time of sending of a round that began after this call; `None` if the lock is not held.
    pub async fn renew(&self) -> Option<Moment> {
        let earlier_rounds = self.ask_for_heartbeat();
        until(&self.connection.answered, || {
            let state = locked(&self.connection.state);
            if !matches!(state.entries[&self.id].status, Status::Held(_)) {
                return Some(None);
            }
            state.confirmed.filter(|(round, _)| *round > earlier_rounds).map(|(_, sent)| Some(sent))
        })
        .await
    }

    /// Starts to give up whatever it has or gets.
    pub fn release(&self) {
        let mut state = locked(&self.connection.state);
        let Some(entry) = state.entries.get_mut(&self.id).filter(|entry| entry.is_wanted) else { return };
        (entry.is_wanted, entry.notifier) = (false, None);
        match entry.status {
            Status::Unsent => state.advance(self.id, Status::Over(Outcome::Freed)),
            Status::Held(_) => state.advance(self.id, Status::Releasing),
            Status::Sent => {
                drop(state);
                // The driver cannot cancel a statement, so a wait ends with its connection.
                let waits_on = |state: &ConnectionState| {
                    state.queued.is_some_and(|(id, until)| id == self.id && !ends_soon(until))
                };
                self.connection.end_if(Ending::unwanted(), waits_on);
            }
            Status::Releasing | Status::Over(_) => return,
        }
        self.connection.work.notify_one();
    }
}

/// Whether a wait on the server is so near its end that its answer is worth waiting for.
pub(super) fn ends_soon(until: Moment) -> bool {
    until.remaining() < Duration::from_millis(20)
}

impl Drop for LockHandle {
    fn drop(&mut self) {
        self.release();
        let mut state = locked(&self.connection.state);
        match state.entries.get_mut(&self.id) {
            Some(entry) if !matches!(entry.status, Status::Over(_)) => entry.has_handle = false,
            _ => drop(state.entries.remove(&self.id)),
        }
    }
}
