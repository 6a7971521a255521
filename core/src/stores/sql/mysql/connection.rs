//! One MySQL or MariaDB connection, which is a lease by its `wait_timeout`.

use std::fmt::Write;

use sqlx::mysql::{MySqlConnection, MySqlRow};
use sqlx::{AssertSqlSafe, Connection, Executor};

use super::error::{error_number, server_error};
use super::format::{Flavour, OWN, literal};
use super::holders::SERIALS;
use crate::stores::common::check::Checks;
use crate::stores::common::prelude::*;
use crate::stores::sql::FIRST_LEASE;
use crate::stores::sql::dialect::{Cause, Identity, Query, Round, ServerLock, Session, require_primary};
use crate::stores::sql::error::{Failure, from_driver};
use crate::stores::sql::rows::{Cells, TextRow, last_row, signature};
use crate::stores::sql::serials::Serials;

/// Connection ids start again with the server. The upper bits of `UUID_SHORT` are its time of starting.
const SERVER_RUN: &str = "CONCAT_WS(' ', @@hostname, @@port, UUID_SHORT() >> 24)";
/// Undoes the server's settings that would change what a statement means, or cut it short. Each kind of server takes
/// the other's time limit for a comment.
const OVERRIDES: &str = "SET sql_mode = 'NO_ENGINE_SUBSTITUTION', sql_select_limit = 18446744073709551615, \
                         sql_big_selects = 1, autocommit = 1 \
                         /*!50708 , max_execution_time = 0 */ /*M!100101 , max_statement_time = 0 */";
const NO_SUCH_CONNECTION: u16 = 1094;

pub(super) struct MySession {
    connection: MySqlConnection,
    identity: Identity,
    pub flavour: Flavour,
    pub version: String,
    pub checks: Checks,
    pub may_create: bool,
    /// The idle timeout in force, unless a failed statement has left it in doubt.
    lease: Option<Duration>,
    /// The number of the error with which the server answered the last statement, or 0.
    pub last_error: u16,
    serials: Serials,
}

impl MySession {
    pub async fn begin(
        connection: MySqlConnection,
        settings: &Settings,
        was_primary: bool,
    ) -> Result<MySession> {
        let mut session = MySession {
            connection,
            identity: Identity { number: 0, server: Arc::default() },
            flavour: Flavour::MySql,
            version: String::new(),
            checks: Checks::new(settings),
            may_create: settings.create,
            lease: Some(FIRST_LEASE),
            last_error: 0,
            serials: Serials::new(0, usize::MAX),
        };
        let (lease, signature) = (FIRST_LEASE.as_secs(), literal(&signature()));
        let set = format!("{OVERRIDES}, wait_timeout = {lease}, @crosslock = {signature}");
        let facts = session.row(format!("{set}; SELECT CONNECTION_ID(), {SERVER_RUN}, VERSION()")).await?;
        session.identity =
            Identity { number: facts.number(0).unwrap_or_default(), server: facts.text(1).into() };
        session.version = facts.text(2).into();
        if session.version.contains("MariaDB") {
            session.flavour = Flavour::MariaDb;
        }
        // Before 5.7, taking a lock silently released the one before.
        let release: Vec<u32> = session.version.split('.').map_while(|part| part.parse().ok()).collect();
        if release < vec![5, 7] {
            let version = &session.version;
            return Err(Error::refused(format!(
                "MySQL 5.7 or MariaDB 10.1 or later is needed, not {version}"
            )));
        }
        if session.checks.is_enforced("primary") {
            let primary = session.primary().await?;
            require_primary(session.checks, primary, was_primary)?;
        }
        Ok(session)
    }

    pub async fn rows(&mut self, statements: String) -> Result<Vec<MySqlRow>, Failure> {
        let rows = self.connection.fetch_all(AssertSqlSafe(statements)).await;
        self.last_error =
            rows.as_ref().err().and_then(sqlx::Error::as_database_error).map_or(0, error_number);
        rows.map_err(|error| from_driver(error, server_error))
    }

    pub async fn row(&mut self, statements: String) -> Result<MySqlRow, Failure> {
        last_row(self.rows(statements).await?)
    }

    /// `None` if the server lacks what is asked for, or does not show it to this account.
    pub async fn rows_if_allowed(&mut self, statements: String) -> Result<Option<Vec<MySqlRow>>> {
        match self.rows(statements).await {
            Err(failure) if !failure.is_fatal && !failure.error.is_retryable() => Ok(None),
            rows => Ok(Some(rows?)),
        }
    }

    /// False if there is no such connection.
    pub async fn kill(&mut self, id: u64) -> Result<bool> {
        match self.rows(format!("KILL CONNECTION {id}")).await {
            Err(_) if self.last_error == NO_SUCH_CONNECTION => Ok(false),
            result => Ok(result.map(|_| true)?),
        }
    }

    pub fn server_name(&self, key: &Key) -> String {
        match key {
            Key::Text(name) => self.flavour.server_name(name).into_owned(),
            Key::Number(number) => format!("{OWN}{number}"),
        }
    }

    /// Gives an answer for each key of `round`, from `calls`, which each begin with a comma. It also checks that the
    /// connection is still the same, and that a failover has not demoted the server beneath it.
    async fn call(&mut self, round: &Round, hint: &str, calls: &str) -> Result<Vec<bool>, Failure> {
        let lease = round.lease;
        let is_set = self.lease.replace(lease) == Some(lease);
        let set = if is_set { String::new() } else { format!("SET wait_timeout = {}; ", lease.as_secs()) };
        let select = format!("{set}SELECT {hint}CONCAT(''{calls}) a, CONNECTION_ID() b, @@read_only c");
        let row = self.row(select).await.inspect_err(|_| self.lease = None)?;
        if row.number(1) != Some(self.identity.number) {
            return Err(Failure::moved());
        }
        self.require_primary(row.text(2)).map_err(Failure::fatal)?;
        // One NULL from `GET_LOCK` makes the whole answer NULL.
        if row.text(0).len() < round.unlock.len() + round.lock.len() {
            return Err(Failure { error: Error::unreachable("GET_LOCK was interrupted"), is_fatal: false });
        }
        Ok(row.text(0).bytes().map(|answer| answer == b'1').collect())
    }

    /// The literal name of the lock that is held beside `key`, to show its serial.
    fn serial_lock(&self, key: &Key, serial: u32) -> String {
        format!("'{}{}'", self.flavour.serial_stem(&self.server_name(key)), serial % SERIALS)
    }

    /// Gives 1, 0 or NULL, as `GET_LOCK` does.
    fn get_lock(&self, key: &Key, seconds: &str, serial: Option<u32>) -> String {
        let call = format!("GET_LOCK({}, {seconds})", literal(&self.server_name(key)));
        let Some(serial) = serial.map(|serial| self.serial_lock(key, serial)) else { return call };
        format!("CASE {call} WHEN 0 THEN 0 WHEN 1 THEN 1 | (GET_LOCK({serial}, 0) <=> 1) END")
    }

    /// Unlocking what nobody holds gives NULL. The serial's lock goes first, so that it is free for the next holder.
    fn release_lock(&self, key: &Key, serial: Option<u32>) -> String {
        let call = format!("(RELEASE_LOCK({}) <=> 1)", literal(&self.server_name(key)));
        match serial.map(|serial| self.serial_lock(key, serial)) {
            Some(serial) => format!(",0 * (RELEASE_LOCK({serial}) <=> 1) + {call}"),
            None => format!(",{call}"),
        }
    }

    fn unlocks(&self, round: &Round) -> String {
        round
            .unlock
            .iter()
            .map(|ServerLock { key, .. }| self.release_lock(key, self.serials.held.get(key).copied()))
            .collect()
    }
}

#[async_trait]
impl Session for MySession {
    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    fn is_set_for(&self, lease: Option<Duration>) -> bool {
        lease.is_none() || self.lease == lease
    }

    async fn lists_own_lock(&mut self, key: &Key) -> Result<Option<bool>> {
        let name = literal(&self.server_name(key));
        let look = format!(
            "SELECT GET_LOCK({name}, 0), IS_USED_LOCK({name}) = CONNECTION_ID(), RELEASE_LOCK({name})"
        );
        // Every account may look, so a refusal means that the server lacks the function.
        let rows = self.rows_if_allowed(look).await?;
        Ok(Some(rows.iter().flatten().any(|row| row.is_true(1))))
    }

    async fn exchange(&mut self, round: &Round) -> Result<Vec<bool>, Failure> {
        // MySQL's `GET_LOCK` counts whole seconds, so the statement's time limit ends the wait.
        let (hint, seconds) = match (round.wait_millis(), self.flavour) {
            (None, _) => (String::new(), "0".into()),
            (Some(millis), Flavour::MySql) => {
                (format!("/*+ MAX_EXECUTION_TIME({millis}) */ "), millis.div_ceil(1000).to_string())
            }
            (Some(millis), Flavour::MariaDb) => (String::new(), format!("{millis}e-3")),
        };
        let mut calls = self.unlocks(round);
        for (ServerLock { key, .. }, serial) in round.lock.iter().zip(self.serials.planned(round)) {
            // Locks stack on a connection, and only the server knows which names are one lock.
            let (name, get_lock) = (literal(&self.server_name(key)), self.get_lock(key, &seconds, serial));
            let _ = write!(calls, ",IF(IS_USED_LOCK({name}) <=> CONNECTION_ID(), 0, {get_lock})");
        }
        self.call(round, &hint, &calls).await.inspect(|answers| self.serials.settle(round, answers))
    }

    /// A name that was only tried may be one lock with a name that is held, so unlocking it could free that hold.
    /// If there are holds and the round tried anything, the connection has to go, and its holders are told.
    async fn undo(&mut self, round: &Round) -> Result<(), Failure> {
        if round.has_holds && !round.lock.is_empty() {
            return Err(Failure::fatal(Error::unreachable("a statement failed on a connection with locks")));
        }
        let tried = round.lock.iter().zip(self.serials.planned(round));
        let mut calls = self.unlocks(round);
        calls.extend(tried.map(|(lock, serial)| self.release_lock(&lock.key, serial)));
        self.call(round, "", &calls).await.map(|_| self.serials.settle(round, &[]))
    }

    async fn close(self: Box<Self>) {
        drop(self.connection.close().await);
    }

    async fn evict(&mut self, session: &Identity) -> Result<bool> {
        Ok(session.server == self.identity.server && self.kill(session.number).await?)
    }

    async fn exact_keys(&mut self, names: &[Arc<str>]) -> Result<Vec<Key>> {
        let mut keys = Vec::with_capacity(names.len());
        for names in names.chunks(500) {
            let fold = |name: &Arc<str>| {
                let name = literal(&self.flavour.server_name(name));
                format!("LOWER(CONVERT({name} USING utf8) COLLATE utf8_general_ci) a")
            };
            let folds: Vec<String> = names.iter().map(fold).collect();
            let folded = self.row(format!("SELECT {}", folds.join(", "))).await?;
            for (column, name) in names.iter().enumerate() {
                let filed = self.flavour.filed_name(name).unwrap_or_else(|| folded.text(column).into());
                keys.push(Key::Text(filed.into()));
            }
        }
        Ok(keys)
    }

    async fn draw_fence(&mut self, above: u64) -> Result<u64> {
        self.raise_counter(above).await
    }
}

#[async_trait]
impl Query for MySession {
    /// An administrator can write to a server that a failover has made read-only.
    async fn query(&mut self, statements: String) -> Result<Vec<TextRow>, Failure> {
        let mut rows = self.rows(statements + "; SELECT @@read_only").await?;
        self.require_primary(rows.pop().as_ref().map_or("", |row| row.text(0))).map_err(Failure::fatal)?;
        Ok(rows.iter().map(TextRow::of).collect())
    }

    fn last_cause(&self) -> Cause {
        match self.last_error {
            1205 | 1213 | 3572 => Cause::Blocked,
            1146 | 1290 | 1836 => Cause::Moved,
            _ => Cause::Other,
        }
    }
}
