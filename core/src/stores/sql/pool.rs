//! Which connection an attempt goes to.
//!
//! Holds with equal `ttl` share one, and when there are none left a hold gets the `ttl` of the one that it joins.
//! A waiter queues on the server only on a connection that holds nothing, so it delays no release and is never part
//! of a deadlock that the server would see.

use std::collections::BTreeSet;
use std::sync::Mutex;

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::Server;
use super::connection::{Connection, run};
use super::dialect::ServerLock;
use super::handle::LockHandle;
use super::state::{ConnectionState, Ending};
use crate::runtime::task;
use crate::stores::common::prelude::*;

/// Resolves when a connection's task has ended.
type Closed = oneshot::Receiver<()>;

pub(super) struct Pool {
    server: Server,
    most_connections: usize,
    state: Mutex<PoolState>,
}

#[derive(Default)]
struct PoolState {
    connections: Vec<(Arc<Connection>, Closed)>,
    /// The waiters that would like to queue on the server, in order of asking.
    waiters: BTreeSet<u64>,
    last_place: u64,
    has_mixed_ttls: bool,
    is_closed: bool,
}

/// How well a connection suits an attempt, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// The one that has been holding for longest comes first, so that the others drain.
    SameTtl(Moment),
    Unused,
    SameTtlAndConnecting,
    UnusedAndConnecting,
    /// Stands for a connection that there is still room for.
    New,
    /// It has only attempts of another `ttl`, most of which come back busy.
    NoHolds,
    /// Its waiter can poll instead.
    Queued,
    /// The hold would get a `ttl` that differs by this much. A longer one costs only time, so it comes first.
    OtherTtl {
        is_shorter: bool,
        by: Duration,
    },
    Stalled,
}

impl Rank {
    fn of(state: &ConnectionState, ttl: Duration) -> Rank {
        match state.lease() {
            _ if state.is_stalled => Rank::Stalled,
            _ if state.queued.is_some() => Rank::Queued,
            None if state.identity.is_some() => Rank::Unused,
            None => Rank::UnusedAndConnecting,
            Some(lease) if lease == ttl && state.identity.is_none() => Rank::SameTtlAndConnecting,
            Some(lease) if lease == ttl => {
                Rank::SameTtl(state.holding_since.filter(|_| state.has_holds()).unwrap_or(Moment::NEVER))
            }
            Some(_) if !state.has_holds() => Rank::NoHolds,
            Some(lease) => Rank::OtherTtl { is_shorter: lease < ttl, by: lease.abs_diff(ttl) },
        }
    }
}

/// A place in the line of those who would like to queue on the server.
pub(super) struct QueuePlace {
    pool: Arc<Pool>,
    number: u64,
}

impl Drop for QueuePlace {
    fn drop(&mut self) {
        locked(&self.pool.state).waiters.remove(&self.number);
    }
}

impl Pool {
    pub fn new(server: Server, most_connections: usize) -> Arc<Pool> {
        Arc::new(Pool { server, most_connections, state: Mutex::default() })
    }

    /// Starts an attempt that does not wait.
    pub fn attempt(self: &Arc<Self>, lock: &ServerLock, ttl: Duration) -> Result<LockHandle> {
        let mut pool = locked(&self.state);
        while !pool.is_closed {
            let (rank, connection) = self.best(&mut pool, ttl, |_| true).ok_or_else(Error::closed)?;
            if rank == Rank::Queued {
                // Such a connection has no holder to tell, so no event is emitted under the mutex.
                connection.end_if(Ending::unwanted(), |state| state.queued.is_some());
            } else if let Some(handle) = LockHandle::new(&connection, lock, ttl, None) {
                if matches!(rank, Rank::OtherTtl { .. }) && !std::mem::replace(&mut pool.has_mixed_ttls, true)
                {
                    drop(pool);
                    log!(
                        warn,
                        "locks with different ttls share a connection, and the later ones get its ttl \
                         instead of their own; use fewer ttls, or raise max_connections in the URL"
                    );
                }
                return Ok(handle);
            }
        }
        Err(Error::closed())
    }

    pub fn join_queue(self: &Arc<Self>) -> QueuePlace {
        let mut pool = locked(&self.state);
        pool.last_place += 1;
        let number = pool.last_place;
        pool.waiters.insert(number);
        QueuePlace { pool: self.clone(), number }
    }

    /// Starts a wait on the server, if a connection is free and `place` is near enough to the front.
    pub fn queue(
        self: &Arc<Self>,
        place: &QueuePlace,
        lock: &ServerLock,
        ttl: Duration,
        until: Moment,
    ) -> Option<LockHandle> {
        let mut pool = Some(locked(&self.state)).filter(|pool| !pool.is_closed)?;
        let is_taken = |state: &ConnectionState| state.has_holds() || state.queued.is_some();
        let taken =
            pool.connections.iter().filter(|(connection, _)| is_taken(&locked(&connection.state))).count();
        // A grant stays on its connection, so one connection is always left for other attempts and other ttls.
        let free = (self.most_connections - 1).saturating_sub(taken);
        if pool.waiters.range(..place.number).take(free).count() >= free {
            return None;
        }
        let is_empty = |rank: &Rank| matches!(rank, Rank::Unused | Rank::UnusedAndConnecting | Rank::New);
        LockHandle::new(&self.best(&mut pool, ttl, is_empty)?.1, lock, ttl, Some(until))
    }

    fn best(
        self: &Arc<Self>,
        pool: &mut PoolState,
        ttl: Duration,
        is_acceptable: impl Fn(&Rank) -> bool,
    ) -> Option<(Rank, Arc<Connection>)> {
        pool.connections.retain(|(connection, _)| !locked(&connection.state).has_ended);
        let open = pool
            .connections
            .iter()
            .map(|(connection, _)| (Rank::of(&locked(&connection.state), ttl), Some(connection)));
        let new = (pool.connections.len() < self.most_connections).then_some((Rank::New, None));
        let (rank, connection) =
            open.chain(new).filter(|(rank, _)| is_acceptable(rank)).min_by_key(|(rank, _)| *rank)?;
        let connection = connection.cloned().unwrap_or_else(|| {
            let connection = Arc::<Connection>::default();
            let running = run(connection.clone(), self.server.clone(), Arc::downgrade(self));
            let (close, closed) = oneshot::channel();
            task::spawn(running.map(|()| drop(close)));
            pool.connections.push((connection.clone(), closed));
            connection
        });
        Some((rank, connection))
    }

    /// Has every connection with holds find out now whether it is still there.
    pub fn check_all(&self) {
        for (connection, _) in &locked(&self.state).connections {
            let mut state = locked(&connection.state);
            state.wants_heartbeat |= state.has_holds();
            connection.work.notify_one();
        }
    }

    /// Closes the unused connections and checks the rest, so that a retry does not meet one stale after another.
    pub fn replace_idle(&self) {
        for (connection, _) in &locked(&self.state).connections {
            connection.end_if(Ending::unwanted(), |state| state.lease().is_none());
        }
        self.check_all();
    }

    pub async fn close(&self) {
        for closed in self.end_all() {
            drop(closed.await);
        }
    }

    fn end_all(&self) -> Vec<Closed> {
        let mut pool = locked(&self.state);
        pool.is_closed = true;
        let connections = std::mem::take(&mut pool.connections);
        drop(pool);
        let end = |(connection, closed): (Arc<Connection>, _)| {
            connection.end_if(Ending::Abandoned(Error::closed()), |_| true);
            closed
        };
        connections.into_iter().map(end).collect()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.end_all();
    }
}
