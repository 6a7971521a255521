//! One acquisition: attempts on a shared connection, and between them a wait on the server where there is room.

use futures_util::future::OptionFuture;

use super::dialect::{Identity, Mode, ServerLock};
use super::handle::{LockHandle, ends_soon};
use super::pool::QueuePlace;
use super::state::{Outcome, Status};
use super::{HEARTBEAT, Sql, sleep_until_poll};
use crate::stores::common::prelude::*;

/// Polls double in length. They fall on multiples of their length, so that many go out as one statement.
pub(super) const LONGEST_POLL: Duration = Duration::from_millis(50);
const POLL_DOUBLINGS: u32 = 3;
/// A wait on the server can take two round trips to end, and a poll beside it may have to log in first. So it ends
/// this many before the caller's deadline, and polls on its connection give the last answers.
const ROUND_TRIPS_TO_SPARE: u32 = 10;
/// Behind a pooler, a wait on the server keeps a backend. But a waiter that only polled would starve behind those
/// that queue. So it polls this many times as long as it queues, in waits that grow with the time it has waited.
const POOLED_POLLING: u32 = 8;
const SHORTEST_POOLED_WAIT: Duration = Duration::from_millis(100);

/// How long to wait on the server, after `earlier` waits. They double from 2 s, which is above Postgres's default
/// `deadlock_timeout`, to a minute. Fixed ones would starve behind programs that wait without a break, and an endless
/// one would hold up `CREATE INDEX CONCURRENTLY`, and go on for a caller who has gone.
pub(crate) fn wait_slice(earlier: u32) -> Duration {
    Duration::from_secs((2 << earlier.min(5)).min(60))
}

pub(super) struct SqlClaim {
    store: Arc<Sql>,
    lock: ServerLock,
    ttl: Duration,
    /// It is a writer that will wait, on a server that has readers.
    closes_gate: bool,
    /// The attempt under way, and then the hold.
    handle: Option<LockHandle>,
    /// Only a claim that has had to wait pays for this.
    waiting: Option<Box<Waiting>>,
    /// Sessions of this client that may have been granted the lock unseen.
    lost_sessions: Vec<Identity>,
}

#[derive(Default)]
struct Waiting {
    /// The wait on the server, and its end.
    queued: Option<(LockHandle, Moment)>,
    place: Option<QueuePlace>,
    slices: u32,
    began: Option<Moment>,
    /// Of the last attempt.
    round_trip: Duration,
    polls: u32,
    /// After a wait has failed, the next is put off until then.
    paused_until: Option<Moment>,
    /// The lock that keeps later readers out, or the attempt at it.
    gate: Option<LockHandle>,
    next_try_at_gate: Option<Moment>,
}

impl SqlClaim {
    pub fn new(store: Arc<Sql>, request: &Request) -> SqlClaim {
        let mode = if request.is_shared { Mode::Shared(store.next_reader()) } else { Mode::Exclusive };
        let (lock, ttl) = (ServerLock { key: store.key(&request.name), mode }, request.ttl);
        let closes_gate = request.will_wait && !request.is_shared && store.has_shares();
        SqlClaim { store, lock, ttl, closes_gate, handle: None, waiting: None, lost_sessions: Vec::new() }
    }

    /// One answer from the server. A wait on the server says nothing of whether the network is still there,
    /// so an attempt on another connection runs beside it, and the first answer counts.
    async fn attempt(&mut self) -> Result<Option<Moment>> {
        loop {
            let queued = self.waiting.as_ref().and_then(|waiting| waiting.queued.as_ref());
            let answer_is_near = queued.is_some_and(|(handle, until)| match handle.status() {
                Status::Unsent => false,
                Status::Sent => ends_soon(*until),
                _ => true,
            });
            if self.handle.is_none() && !answer_is_near {
                self.handle = Some(self.store.pool.attempt(&self.lock, self.ttl)?);
            }
            let (answer, is_from_queue) = tokio::select! {
                biased;
                Some(answer) = OptionFuture::from(queued.map(|(handle, _)| handle.answer())) => (answer, true),
                Some(answer) = OptionFuture::from(self.handle.as_ref().map(LockHandle::answer)) => (answer, false),
            };
            let handle = match &mut self.waiting {
                Some(waiting) if is_from_queue => waiting.queued.take().map(|(handle, _)| handle),
                _ => self.handle.take(),
            };
            let error = match answer {
                Ok(sent) => {
                    (self.handle, self.waiting, self.lost_sessions) = (handle, None, Vec::new());
                    return Ok(Some(sent));
                }
                Err(Outcome::Busy) => {
                    let round_trip = handle.map_or(Duration::ZERO, |handle| handle.round_trip());
                    let waiting = self.waiting.get_or_insert_default();
                    waiting.round_trip = round_trip;
                    // A reader that finds the gate closed comes straight back from the server's queue.
                    if is_from_queue && matches!(self.lock.mode, Mode::Shared(_)) {
                        waiting.paused_until =
                            waiting.paused_until.max(Some(Moment::now() + LONGEST_POLL * 2));
                    }
                    self.handle = None;
                    return Ok(None);
                }
                Err(Outcome::Failed(error)) => *error,
                Err(Outcome::Unknown(doubt)) => {
                    self.lost_sessions.push(doubt.1);
                    doubt.0
                }
                Err(Outcome::Gone | Outcome::Freed) => Error::unreachable("the connection was closed"),
            };
            match &mut self.waiting {
                Some(waiting) if is_from_queue => {
                    waiting.paused_until = waiting.paused_until.max(Some(Moment::now() + HEARTBEAT))
                }
                _ => return Err(error),
            }
        }
    }

    /// The server's queue alone would let readers in whenever this writer polls, or begins a new wait.
    async fn keep_gate_closed(&mut self) -> Result<()> {
        let Some(waiting) = self.waiting.as_mut().filter(|_| self.closes_gate) else { return Ok(()) };
        // Its own place in the server's queue would hide the readers from it.
        if waiting.gate.is_none()
            && waiting.queued.is_none()
            && waiting.next_try_at_gate.is_none_or(Moment::has_passed)
        {
            let gate = ServerLock { key: self.lock.key.clone(), mode: Mode::Gate };
            waiting.gate = Some(self.store.pool.attempt(&gate, self.ttl)?);
            waiting.next_try_at_gate = Some(Moment::now() + HEARTBEAT / 2);
        }
        if let Some(gate) = &waiting.gate {
            // Its connection is a lease like any other.
            match gate.answer().await {
                Ok(_) => _ = gate.ask_for_heartbeat(),
                Err(_) => waiting.gate = None,
            }
        }
        Ok(())
    }

    async fn evict_lost_sessions(&mut self) -> Result<()> {
        while let Some(lost) = self.lost_sessions.last() {
            self.store.admin.evict(lost.clone()).await?;
            self.lost_sessions.pop();
        }
        Ok(())
    }
}

#[async_trait]
impl Claim for SqlClaim {
    async fn acquire(&mut self) -> Result<Option<Moment>> {
        loop {
            let answer = self.attempt().await?;
            // Busy must not mean this claim's own grant.
            if answer.is_some() {
                return Ok(answer);
            } else if self.lost_sessions.is_empty() {
                return Box::pin(self.keep_gate_closed()).await.map(|()| None);
            }
            Box::pin(self.evict_lost_sessions()).await?;
        }
    }

    async fn wait(&mut self, limit: Duration) {
        let (pool, waiting) = (&self.store.pool, self.waiting.get_or_insert_default());
        let mut limit = limit.saturating_sub(waiting.round_trip * ROUND_TRIPS_TO_SPARE);
        let is_pooled = self.store.server.dialect.is_pooled();
        if is_pooled {
            // In a full pool the waiters' turns add up, and all must be over before the last polls.
            limit = limit.min(waiting.began.get_or_insert_with(Moment::now).elapsed()) / POOLED_POLLING;
            limit = if limit < SHORTEST_POOLED_WAIT { Duration::ZERO } else { limit };
        }
        if waiting.queued.is_none() && !limit.is_zero() && waiting.paused_until.is_none_or(Moment::has_passed)
        {
            let until = Moment::now() + wait_slice(waiting.slices).min(limit);
            let place = waiting.place.get_or_insert_with(|| pool.join_queue());
            if let Some(handle) = pool.queue(place, &self.lock, self.ttl, until) {
                (waiting.queued, waiting.place) = (Some((handle, until)), None);
                waiting.slices += 1;
                waiting.paused_until = is_pooled.then(|| until + until.remaining() * POOLED_POLLING);
            }
        }
        match &waiting.queued {
            Some((handle, _)) => drop(handle.answer().await),
            None => {
                let gap = LONGEST_POLL / (1 << POLL_DOUBLINGS.saturating_sub(waiting.polls / 4));
                waiting.polls = waiting.polls.saturating_add(1);
                sleep_until_poll(gap).await;
            }
        }
    }

    fn can_rest(&self) -> bool {
        self.waiting.as_ref().is_none_or(|waiting| waiting.gate.is_none())
    }

    async fn notice(&mut self) -> bool {
        let waiting = self.waiting.get_or_insert_default();
        waiting.place = None;
        let Some((handle, _)) = &waiting.queued else { return std::future::pending().await };
        handle.answer().await.is_ok()
    }

    fn ttl(&self) -> Option<Duration> {
        self.handle.as_ref()?.ttl()
    }

    fn on_loss(&mut self, notifier: LossNotifier) {
        match &self.handle {
            Some(handle) => handle.on_loss(notifier),
            None => notifier.notify(),
        }
    }

    async fn renew(&mut self) -> Result<Option<Moment>> {
        let Some(handle) = &self.handle else { return Ok(None) };
        Ok(handle.renew().await)
    }

    async fn release(&mut self) -> Result<Released> {
        let (queued, gate) = self.waiting.as_mut().map_or((None, None), |waiting| {
            waiting.place = None;
            (waiting.queued.as_ref().map(|(handle, _)| handle), waiting.gate.as_ref())
        });
        let handles = [self.handle.as_ref(), queued, gate];
        handles.into_iter().flatten().for_each(LockHandle::release);
        let (mut released, mut lost_sessions) = (Released::Freed, Vec::new());
        for handle in handles.into_iter().flatten() {
            match handle.answer().await {
                Err(Outcome::Gone) => released = Released::NotHeld,
                Err(Outcome::Unknown(doubt)) => lost_sessions.push(doubt.1),
                _ => {}
            }
        }
        (self.handle, self.waiting) = (None, None);
        self.lost_sessions.append(&mut lost_sessions);
        if !self.lost_sessions.is_empty() {
            Box::pin(self.evict_lost_sessions()).await?;
        }
        Ok(released)
    }
}
