//! `postgres://`, `mysql://` and `mariadb://`: locks that live as long as a connection.
//!
//! The server's idle timeout and the engine's renewals turn a connection into a lease. The [`Pool`] puts each attempt
//! on a [`connection`], whose task sends all that has queued up as one statement, called a *round*. Whatever could
//! stall, such as drawing a fencing token, runs on the [`AdminConnection`], which holds no lock. What differs
//! between Postgres and MySQL is behind the traits of [`dialect`].
//!
//! With `?layout=`, a lock is a row instead. That is another store, [`table`], which shares the logins and checks.

mod admin;
mod bridge;
mod claim;
mod connect;
mod connection;
mod dialect;
mod error;
pub(crate) mod exclusion;
mod handle;
mod marks;
#[cfg(feature = "mysql")]
pub(super) mod mysql;
mod options;
mod pool;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod rows;
mod serials;
mod state;
mod table;
mod tls_options;

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};
use std::task::Poll;

use self::admin::AdminConnection;
pub(crate) use self::claim::wait_slice;
use self::claim::{LONGEST_POLL, SqlClaim};
use self::dialect::{Dialect, Product};
use self::marks::{Action, HasMarkTable, MarkTable};
use self::pool::Pool;
use self::serials::connection_of;
use crate::runtime::Process;
use crate::stores::common::check::Checks;
use crate::stores::common::hedging::in_time;
use crate::stores::common::prelude::*;
use crate::stores::common::round_up;

const DEFAULT_CONNECTIONS: usize = 4;
/// How often a holder, or a waiter that is queued on the server, makes sure that the server is there.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long an unused connection stays open.
const LINGER: Duration = Duration::from_secs(5);
/// The server's idle timeout on a connection that has not held anything yet.
const FIRST_LEASE: Duration = Duration::from_secs(30);
/// The gap between checks of a session that has been told to end.
const TERMINATION_POLL: Duration = Duration::from_millis(2);

/// How to reach the server.
#[derive(Clone)]
struct Server {
    dialect: Arc<dyn Dialect>,
    connect_timeout: Duration,
    checks: Checks,
    has_connected: Arc<AtomicBool>,
}

impl Server {
    /// How long a connection may be silent before it is replaced. That leaves time to try a new one.
    fn silence_limit(&self) -> Duration {
        self.connect_timeout / 2
    }

    async fn connect(&self) -> Result<Box<dyn dialect::Session>> {
        let connecting = self.dialect.connect(self.has_connected.load(Ordering::Relaxed));
        let session = in_time(self.connect_timeout, poll_eagerly(connecting)).await?;
        self.has_connected.store(true, Ordering::Relaxed);
        Ok(session)
    }
}

/// Sleeps until the next multiple of `gap`, so that a client's polls go out together. Each process has its own
/// multiples, or the same one would always be first.
async fn sleep_until_poll(gap: Duration) {
    let phase = gap.mul_f64(
        f64::from(Process::running().map_or(0, |process| process.id).wrapping_mul(0x9e37_79b9))
            / f64::from(u32::MAX),
    );
    sleep_until((Moment::now() + (gap - phase)).round_down(gap) + phase).await;
}

/// The driver yields some 800 times while it hashes a password, and each time it would go behind every other task.
fn poll_eagerly<T>(mut work: impl Future<Output = T> + Unpin) -> impl Future<Output = T> {
    const POLLS_PER_TURN: usize = 100;
    std::future::poll_fn(move |context| {
        let mut polls = (0..POLLS_PER_TURN).map(|_| Pin::new(&mut work).poll(context));
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    })
}

/// `dialect` is called once per process, so that a forked child shares nothing with its parent.
fn opener<D: Dialect + 'static>(
    url: &mut StoreUrl,
    settings: &Settings,
    table: Option<table::Options>,
    dialect: impl Fn() -> D + Send + Sync + 'static,
) -> Result<Opener> {
    let connections = url.take_count("max_connections", 2)?.unwrap_or(DEFAULT_CONNECTIONS);
    let (connect_timeout, checks) = (settings.connect_timeout, Checks::new(settings));
    let (table, may_create) = (table.map(Arc::new), settings.create);
    Ok(Box::new(move || {
        let server =
            Server { dialect: Arc::new(dialect()), connect_timeout, checks, has_connected: Arc::default() };
        let marks = MarkTable::new(server.dialect.product(), may_create);
        if let Some(table) = &table {
            return Arc::new(table::Rows::new(server, table.clone(), connections, marks));
        }
        let (pool, admin) =
            (Pool::new(server.clone(), connections - 1), AdminConnection::new(server.clone()));
        // Behind a pooler, one backend has the readers of many clients in turn.
        let last_reader = (std::process::id() as u16).wrapping_mul(251).into();
        Arc::new(Sql { server, pool, admin, marks, last_reader, has_warned_of_metadata: false.into() })
    }))
}

struct Sql {
    server: Server,
    pool: Arc<Pool>,
    admin: AdminConnection,
    marks: Arc<MarkTable>,
    last_reader: AtomicU16,
    has_warned_of_metadata: AtomicBool,
}

impl Sql {
    fn key_of(&self, name: &str) -> Key {
        self.server.dialect.key(&name.into())
    }

    fn has_shares(&self) -> bool {
        self.server.dialect.product() == Product::Postgres
    }

    fn next_reader(&self) -> u16 {
        self.last_reader.fetch_add(1, Ordering::Relaxed).clamp(1, u16::MAX - 1)
    }

    async fn find(&self, key: Key) -> Result<Vec<Holder>> {
        self.admin.run(|session| Box::pin(async move { session.holders_of(&key).await })).await
    }

    async fn end_holder(&self, key: Key, id: String, whole_connection: bool) -> Result<bool> {
        let broken = self.admin.run(move |session| {
            Box::pin(async move {
                let is_ending = session.end_holder(&key, &id, whole_connection).await?;
                let is_same = |holder: &Holder| connection_of(&holder.id) == connection_of(&id);
                while is_ending && session.holders_of(&key).await?.iter().any(is_same) {
                    tokio::time::sleep(TERMINATION_POLL).await;
                }
                Ok(is_ending)
            })
        });
        let broken = broken.await;
        self.pool.check_all();
        broken
    }
}

#[async_trait]
impl Store for Sql {
    fn timing(&self) -> Timing {
        // `Claim::wait` keeps its own, shorter, gaps.
        let gap = HEARTBEAT.min(self.server.silence_limit());
        Timing {
            has_shares: self.has_shares(),
            renew_every: HEARTBEAT,
            poll: (gap, gap),
            hand_over: LONGEST_POLL + LONGEST_POLL / 10,
            ..Timing::default()
        }
    }

    fn guarantees(&self) -> &'static str {
        self.server.dialect.guarantees()
    }

    fn key(&self, name: &Arc<str>) -> Key {
        self.server.dialect.key(name)
    }

    async fn exact_keys(&self, names: &[Arc<str>]) -> Result<Vec<Key>> {
        if let Some(keys) = self.server.dialect.known_keys(names) {
            return Ok(keys);
        }
        let names = names.to_vec();
        self.admin.run(|session| Box::pin(async move { session.exact_keys(&names).await })).await
    }

    fn ttl_in_force(&self, ttl: Duration) -> Duration {
        round_up(ttl, self.server.dialect.lease_step())
    }

    fn claim(self: Arc<Self>, request: &Request) -> Box<dyn Claim> {
        if request.metadata.is_some() && !self.has_warned_of_metadata.swap(true, Ordering::Relaxed) {
            log!(
                warn,
                "locks on Postgres, MySQL and MariaDB have no room for metadata, so it is not kept; add layout=table to the URL for that"
            );
        }
        Box::new(SqlClaim::new(self, request))
    }

    fn has_queue(&self) -> bool {
        !self.server.dialect.is_pooled()
    }

    async fn draw_fence(&self, above: u64) -> Result<u64> {
        self.admin.draw_fence(above).await
    }

    fn can_raise_fence(&self) -> bool {
        self.server.dialect.product() == Product::MySql
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        let product = self.server.dialect.product();
        let findings = self.admin.run(move |session| {
            Box::pin(async move {
                let mut findings = session.findings().await?;
                findings.extend(table::check::other_libraries(session, product, None).await);
                Ok(findings)
            })
        });
        findings.await
    }

    async fn close(&self) {
        tokio::join!(self.pool.close(), self.admin.close());
    }
}

#[async_trait]
impl HasMarkTable for Sql {
    async fn on_marks(&self, action: Action) -> Result<bool> {
        let marks = self.marks.clone();
        self.admin.run(|session| Box::pin(async move { Ok(marks.run(session, None, &action).await?) })).await
    }
}

#[async_trait]
impl Inspect for Sql {
    async fn holder(&self, name: &str) -> Result<Option<Holder>> {
        Ok(self.holders_of(name).await?.into_iter().next())
    }

    async fn holders_of(&self, name: &str) -> Result<Vec<Holder>> {
        self.find(self.key_of(name)).await
    }

    async fn holder_of_key(&self, key: &str) -> Result<Option<Holder>> {
        Ok(self.find(self.server.dialect.parse_key(key)?).await?.into_iter().next())
    }

    async fn are_taken(&self, names: &[Arc<str>]) -> Result<Vec<bool>> {
        let keys: Vec<Key> = names.iter().map(|name| self.key(name)).collect();
        self.admin.run(|session| Box::pin(async move { session.are_taken(&keys).await })).await
    }

    async fn holders(&self, prefix: &str) -> Result<Vec<Holder>> {
        let prefix = prefix.to_owned();
        self.admin.run(|session| Box::pin(async move { session.holders(&prefix).await })).await
    }

    async fn force_release(&self, name: &str, holder: &Holder, whole_connection: bool) -> Result<bool> {
        self.end_holder(self.key_of(name), holder.id.clone(), whole_connection).await
    }

    async fn force_release_key(&self, holder: &Holder, whole_connection: bool) -> Result<bool> {
        self.end_holder(self.server.dialect.parse_key(&holder.key)?, holder.id.clone(), whole_connection)
            .await
    }
}
