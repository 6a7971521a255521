//! What the locks need from a kind of server.

use futures_util::stream::BoxStream;

use super::error::Failure;
use super::rows::TextRow;
use crate::stores::common::check::{Checks, fail};
use crate::stores::common::prelude::*;

/// A transaction id can be given out again after a crash, unless its transaction wrote to the log and was flushed.
/// The message is that write, and needs no table and no rights.
pub(super) const DRAW_TRANSACTION_ID: &str =
    "SELECT txid_current(), pg_logical_emit_message(true, 'crosslock', ''::text)";

/// MariaDB counts as MySQL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Product {
    Postgres,
    MySql,
}

impl Product {
    /// `text` as a literal that no setting can misread.
    pub fn text(self, text: &str) -> String {
        match self {
            Product::Postgres => format!("E'{}'", text.replace('\\', "\\x5c").replace('\'', "\\x27")),
            Product::MySql => format!("_utf8mb4 X'{}'", hex::encode(text)),
        }
    }

    /// `text` as a literal for a column of bytes.
    pub fn bytes(self, text: &str) -> String {
        match self {
            Product::Postgres => format!("E'\\\\x{}'::bytea", hex::encode(text)),
            Product::MySql => self.text(text),
        }
    }

    pub fn quoted(self, name: &str) -> String {
        let quote = if self == Product::Postgres { "\"" } else { "`" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }
}

#[async_trait]
pub(super) trait Dialect: Send + Sync {
    fn product(&self) -> Product;

    fn guarantees(&self) -> &'static str;

    fn key(&self, name: &Arc<str>) -> Key;

    /// Reads a [`Holder::key`].
    fn parse_key(&self, text: &str) -> Result<Key> {
        Ok(Key::Text(text.into()))
    }

    /// The server's own keys for `names`, or `None` if [`Session::exact_keys`] has to ask.
    fn known_keys(&self, names: &[Arc<str>]) -> Option<Vec<Key>>;

    /// The unit of the server's idle timeout.
    fn lease_step(&self) -> Duration;

    /// Whether a connection that waits on the server would keep a backend from a pooler's other clients.
    fn is_pooled(&self) -> bool {
        false
    }

    /// Logs in, and refuses a server that is not the only primary. `was_primary` says that the URL has led to one.
    async fn connect(&self, was_primary: bool) -> Result<Box<dyn Session>>;

    /// The payloads of the notices on `channel`, from a new connection, until that breaks.
    async fn listen(&self, _channel: &'static str) -> Result<BoxStream<'static, String>> {
        Err(Error::unsupported("this server sends no notices"))
    }
}

/// One of the server's locks, as one attempt takes it. MySQL has only exclusive ones.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct ServerLock {
    pub key: Key,
    pub mode: Mode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Mode {
    Exclusive,
    /// With a number from 1 that tells the reader from others on its connection.
    Shared(u16),
    /// A second lock, which keeps later readers out while a writer waits. It is granted only if there are readers.
    Gate,
}

impl ServerLock {
    pub fn exclusive(key: Key) -> ServerLock {
        ServerLock { key, mode: Mode::Exclusive }
    }
}

/// One statement's worth of work. With no keys it is a heartbeat.
pub(super) struct Round {
    /// How long the server is to keep the connection's locks if it hears nothing more.
    pub lease: Duration,
    pub unlock: Vec<ServerLock>,
    /// Tried after the unlocking.
    pub lock: Vec<ServerLock>,
    /// Until when to wait on the server, if at all. Then `lock` has one key, and the connection nothing else.
    pub queues_until: Option<Moment>,
    /// The connection has holds that are not part of this round.
    pub has_holds: bool,
    /// A reader of this round joins another on the connection.
    pub stacks: bool,
    /// The connection holds nothing after this round.
    pub is_last: bool,
}

impl Round {
    /// Never zero, which servers take for no limit.
    pub fn wait_millis(&self) -> Option<u128> {
        self.queues_until.map(|until| until.remaining().as_micros().div_ceil(1000).max(1))
    }
}

/// Finds one connection's session on the server, and never another's, even after a restart or a failover.
#[derive(Clone)]
pub(super) struct Identity {
    pub number: u64,
    /// Which run of which server gave out the number, if numbers can repeat.
    pub server: Arc<str>,
}

/// One connection. If a method's future is dropped, the session must be dropped too.
#[async_trait]
pub(super) trait Session: Holders + Check + Query + Send {
    fn identity(&self) -> Identity;

    /// Whether the server's side already suits this lease, or holding nothing.
    fn is_set_for(&self, lease: Option<Duration>) -> bool;

    /// Takes `key`, looks for it among the server's locks, and frees it. `None` if the server does not allow the look.
    async fn lists_own_lock(&mut self, key: &Key) -> Result<Option<bool>>;

    /// Gives one answer for each key of `unlock` and then of `lock`.
    async fn exchange(&mut self, round: &Round) -> Result<Vec<bool>, Failure>;

    /// Unlocks every key of a round that failed, since a failed statement keeps its partial effects.
    async fn undo(&mut self, round: &Round) -> Result<(), Failure>;

    /// Closes the connection in good order, so that the server logs no error.
    async fn close(self: Box<Self>);

    /// Tells the server to end a session that this client can no longer reach. False once it is gone.
    async fn evict(&mut self, session: &Identity) -> Result<bool>;

    async fn exact_keys(&mut self, names: &[Arc<str>]) -> Result<Vec<Key>>;

    async fn draw_fence(&mut self, above: u64) -> Result<u64>;
}

#[async_trait]
pub(super) trait Holders {
    async fn holders_of(&mut self, key: &Key) -> Result<Vec<Holder>>;

    async fn holders(&mut self, prefix: &str) -> Result<Vec<Holder>>;

    async fn are_taken(&mut self, keys: &[Key]) -> Result<Vec<bool>>;

    /// Tells the server to end the connection of holder `id`. False if that does not hold `key`.
    async fn end_holder(&mut self, key: &Key, id: &str, whole_connection: bool) -> Result<bool>;
}

#[async_trait]
pub(super) trait Query {
    /// The rows of all the statements, outside any transaction of the caller's.
    async fn query(&mut self, statements: String) -> Result<Vec<TextRow>, Failure>;

    /// Why the server refused the last of them.
    fn last_cause(&self) -> Cause;

    /// Whether Postgres's `PREPARE` lasts until the next statement, which it does not behind a pooler.
    fn can_prepare(&self) -> bool {
        false
    }
}

#[derive(PartialEq, Eq)]
pub(super) enum Cause {
    /// Another transaction has locked what it needs.
    Blocked,
    /// The table is gone, or the server no longer takes writes.
    Moved,
    /// What it would create has just been created.
    Duplicate,
    /// It does not know the prepared statement.
    Unprepared,
    Other,
}

#[async_trait]
pub(super) trait Check {
    /// What `crosslock doctor` reports.
    async fn findings(&mut self) -> Result<Vec<Finding>>;
}

/// The failed check of a server that is not the only primary.
pub(super) fn not_sole_primary(what: &str, remedy: &str) -> Finding {
    fail("primary", format!("{what}, so its locks would not exclude those taken on another server; {remedy}"))
}

/// Refuses a server that is not the only primary. If the URL has led to one before, a failover is probably under way,
/// so the error is retryable.
pub(super) fn require_primary(checks: Checks, finding: Finding, was_primary: bool) -> Result<()> {
    checks.enforce(finding).map_err(|error| if was_primary { Error::unreachable(error) } else { error })
}
