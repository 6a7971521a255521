//! One Postgres connection.
//!
//! A direct one is a lease by `idle_session_timeout`. Through a pooler, and before version 14, it is *pinned*
//! instead: it keeps a transaction open while it holds or waits, which lets `idle_in_transaction_session_timeout` be
//! the lease. There it changes settings only by `SET LOCAL`. See [`Pin`].

use sqlx::postgres::{PgConnection, PgRow};
use sqlx::{AssertSqlSafe, Connection, Executor};

use super::calls::Calls;
use super::check::{HASH_SAMPLE, is_listed, primary, role, same_hash};
use super::holders::{SERIALS_SHOWN, show_serial, signed};
use super::pin::Pin;
use super::{KeyRule, server_error};
use crate::stores::common::check::Checks;
use crate::stores::common::prelude::*;
use crate::stores::sql::FIRST_LEASE;
use crate::stores::sql::dialect::{DRAW_TRANSACTION_ID, Identity, Mode, Round, Session, require_primary};
use crate::stores::sql::error::{Failure, from_driver};
use crate::stores::sql::rows::{Cells, last_row, signature};
use crate::stores::sql::serials::Serials;

/// A setting passed at start-up. A pooler rejects or drops it; a server shows that it came from the client.
pub(super) const MARKER: &str = "lock_timeout";

pub(super) struct PgSession {
    connection: PgConnection,
    /// Begins every statement, so that the backend can be found by its last one.
    tag: u64,
    version: u32,
    /// What the server was at the login, for [`primary`].
    pub role: String,
    pub is_pooled: bool,
    notices_lost_clients: bool,
    checks: Checks,
    /// The literal that `application_name` is set to.
    application: String,
    /// The idle timeout in force, unless a failed statement has left it in doubt.
    lease: Option<Duration>,
    pin: Option<Pin>,
    /// The server process that has this session's locks.
    backend: Option<u32>,
    serials: Serials,
    /// The last attempts all came back busy.
    is_polling: bool,
    pub keys: KeyRule,
    /// The SQLSTATE with which the server refused the last statement, if it did.
    pub last_state: String,
    pub is_set_for_rows: bool,
}

impl PgSession {
    pub async fn begin(
        connection: PgConnection,
        is_pooled: bool,
        checks: Checks,
        keys: KeyRule,
    ) -> Result<PgSession> {
        let mut session = PgSession {
            connection,
            tag: getrandom::u64().map_err(Error::unreachable)?,
            version: 0,
            role: String::new(),
            is_pooled,
            notices_lost_clients: false,
            checks,
            application: String::new(),
            lease: None,
            pin: None,
            backend: None,
            serials: Serials::new(0, SERIALS_SHOWN),
            is_polling: false,
            keys,
            last_state: String::new(),
            is_set_for_rows: false,
        };
        let hash = format!("hashtext('{HASH_SAMPLE}')");
        let is_direct = format!("(SELECT source = 'client' FROM pg_settings WHERE name = '{MARKER}')");
        let [version, application] =
            ["current_setting('server_version_num')", "current_setting('application_name')"];
        let [version, application, product, hash, is_direct, role, recovers] = session
            .facts([version, application, "version()", &hash, &is_direct, &role(), "pg_is_in_recovery()"])
            .await?;
        session.version = version.parse().unwrap_or_default();
        if session.version < 120_000 || !(product.is_empty() || product.starts_with("PostgreSQL")) {
            return Err(Error::refused(format!("Postgres 12 or later is needed, not {product}")));
        }
        checks.enforce(same_hash(hash.parse().ok()))?;
        session.role = if recovers == "t" { "standby".into() } else { role };
        session.application = signed(&application, &signature());
        session.is_pooled |= is_direct != "t";
        session.notices_lost_clients = session.version >= 140_000 && product.contains("linux");
        if session.is_pooled {
            // The backend has had other clients, whose holds must not pass for this one's.
            session.serials = Serials::new(session.tag as u32 % 1_000_000 + 1, SERIALS_SHOWN);
        }
        if session.is_pooled || session.version < 140_000 {
            session.pin = Some(Pin::default());
        } else {
            let overrides = session.overrides("SET");
            let lease = FIRST_LEASE.as_millis();
            let isolation = "SET default_transaction_isolation = 'read committed'";
            session.rows(&format!("{overrides}{isolation}; SET idle_session_timeout = {lease}")).await?;
        }
        Ok(session)
    }

    pub async fn rows(&mut self, statements: &str) -> Result<Vec<PgRow>, Failure> {
        let statements = AssertSqlSafe(format!("/*{:x}*/{statements}", self.tag));
        let rows = self.connection.fetch_all(statements).await;
        let state = rows.as_ref().err().and_then(|error| error.as_database_error()?.code());
        self.last_state = state.unwrap_or_default().into();
        rows.map_err(|error| from_driver(error, server_error))
    }

    pub async fn row(&mut self, statements: &str) -> Result<PgRow, Failure> {
        last_row(self.rows(statements).await?)
    }

    /// `None` if the server lacks what is asked for, or does not show it to this role.
    async fn row_if_allowed(&mut self, expressions: &str) -> Result<Option<PgRow>> {
        match self.row(&format!("SELECT {expressions}")).await {
            Err(failure) if !failure.is_fatal && !failure.error.is_retryable() => Ok(None),
            row => Ok(Some(row?)),
        }
    }

    /// The value of each expression, or nothing for one that the server forbids. Only then is each asked for alone.
    pub async fn facts<const N: usize>(&mut self, expressions: [&str; N]) -> Result<[String; N]> {
        if let Some(row) = self.row_if_allowed(&expressions.join(", ")).await? {
            return Ok(std::array::from_fn(|column| row.text(column).into()));
        }
        let mut facts = [const { String::new() }; N];
        for (fact, expression) in facts.iter_mut().zip(expressions) {
            *fact = self.row_if_allowed(expression).await?.and_then(|row| row.present(0)).unwrap_or_default();
        }
        Ok(facts)
    }

    /// Says whose connection this is, and undoes the limits that a role or database may set. A name given at the
    /// login instead would stay on a pooler's backend, and pass for that of its next client.
    pub fn overrides(&self, set: &str) -> String {
        let newer =
            if self.version >= 170_000 { format!("{set} transaction_timeout = 0; ") } else { String::new() };
        // Short TCP limits would free a silent holder's locks before its `ttl`. Behind a pooler they do not see it.
        let tcp = match self.is_pooled {
            true => String::new(),
            false => format!("{set} tcp_keepalives_idle = 0; {set} tcp_user_timeout = 0; "),
        };
        format!(
            "{set} application_name = {}; {set} statement_timeout = 0; {set} client_min_messages = error; \
             {tcp}{newer}",
            self.application
        )
    }

    fn calls(&self) -> Calls {
        Calls { keys: self.keys, scope: if self.pin.is_some() { "xact_lock" } else { "lock" } }
    }

    /// Sends `select`, which has one column and takes the locks of `round`. The backend is checked every time, in case
    /// a pooler has gone unnoticed. A pinned session may get another with each transaction, which may be a standby's.
    async fn send(&mut self, round: &Round, select: &str) -> Result<PgRow, Failure> {
        let is_set = self.lease.replace(round.lease) == Some(round.lease);
        let millis = round.lease.as_millis();
        let statements = if self.pin.is_some() {
            let overrides = self.overrides("SET LOCAL");
            let settings = format!("{overrides}SET LOCAL idle_in_transaction_session_timeout = {millis}; ");
            let calls = self.calls();
            let (before, after) = self.pin.get_or_insert_default().around(round, calls, is_set, &settings);
            let is_standby = match self.version >= 140_000 {
                true => "current_setting('in_hot_standby') = 'on'",
                false => "pg_is_in_recovery()",
            };
            format!("{before}{select}, pg_backend_pid(), {is_standby}{after}")
        } else {
            let set = if is_set { String::new() } else { format!("SET idle_session_timeout = {millis}; ") };
            format!("{set}{select}, pg_backend_pid()")
        };
        let planned = round.lock.iter().map(|lock| &lock.key).zip(self.serials.planned(round));
        let held = self.serials.held.iter().map(|(key, serial)| (key, Some(*serial)));
        let serials: String =
            held.chain(planned).filter_map(|(key, serial)| Some(show_serial(number(key), serial?))).collect();
        let row = self.row(&format!("/*{serials} */{statements}")).await;
        let row = row.inspect_err(|_| self.lease = None)?;
        let backend = row.number(1).unwrap_or_default();
        if *self.backend.get_or_insert(backend) != backend {
            return Err(Failure::moved());
        }
        if row.is_true(2) {
            require_primary(self.checks, primary("standby"), true).map_err(Failure::fatal)?;
        }
        self.backend.take_if(|_| self.pin.is_some() && round.is_last);
        Ok(row)
    }

    /// Gives the answer for each key of `round`, having noted what is now held.
    fn settle(&mut self, round: &Round, mut answers: Vec<bool>) -> Vec<bool> {
        if let Some(pin) = &mut self.pin {
            pin.settle(round, &answers);
            // They were held, or their transaction would not have been there to end.
            answers.splice(..0, round.unlock.iter().map(|_| true));
        }
        self.serials.settle(round, &answers);
        answers
    }

    pub fn is_pinned(&self) -> bool {
        self.pin.is_some()
    }

    fn is_in_transaction(&self) -> bool {
        self.pin.as_ref().is_some_and(|pin| pin.began.is_some())
    }
}

pub(super) fn number(key: &Key) -> i64 {
    match key {
        Key::Number(number) => *number,
        Key::Text(_) => unreachable!("every key on Postgres is a number"),
    }
}

/// An array is evaluated in order, and is the shortest of replies.
fn select_all(calls: impl Iterator<Item = String>) -> String {
    format!("SELECT ARRAY[{}]::bool[]", calls.collect::<Vec<_>>().join(","))
}

fn answers(row: &PgRow) -> Vec<bool> {
    row.text(0).matches(['t', 'f']).map(|answer| answer == "t").collect()
}

#[async_trait]
impl Session for PgSession {
    fn identity(&self) -> Identity {
        Identity { number: self.tag, server: Arc::default() }
    }

    fn is_set_for(&self, lease: Option<Duration>) -> bool {
        if lease.is_some() { self.lease == lease } else { !self.is_in_transaction() }
    }

    async fn lists_own_lock(&mut self, key: &Key) -> Result<Option<bool>> {
        let (is_listed, key, lock) =
            (is_listed(number(key)), self.keys.arguments(number(key)), self.calls().scope);
        let look = format!("CASE WHEN pg_try_advisory_{lock}({key}) THEN {is_listed} ELSE false END");
        let unlock = if self.pin.is_some() { String::new() } else { format!(", pg_advisory_unlock({key})") };
        let row = self.row_if_allowed(&(look + &unlock)).await?;
        Ok(row.and_then(|row| Some(row.present(0)? == "t")))
    }

    async fn exchange(&mut self, round: &Round) -> Result<Vec<bool>, Failure> {
        let calls = self.calls();
        if let Some(millis) = round.wait_millis() {
            // So that the backend of a killed waiter leaves the queue.
            let check = if self.notices_lost_clients {
                "SET LOCAL client_connection_check_interval = 250; "
            } else {
                ""
            };
            let wait =
                if self.is_pooled { calls.wait_alone(&round.lock[0]) } else { calls.wait(&round.lock[0]) };
            let wait = format!("{check}SET LOCAL lock_timeout = {millis}; SELECT {wait}");
            return self.send(round, &wait).await.map(|row| self.settle(round, answers(&row)));
        }
        let unlock = if self.pin.is_some() { &[][..] } else { &round.unlock };
        let attempts = round.lock.iter().map(|lock| calls.try_lock(lock, round.stacks));
        let select = select_all(unlock.iter().map(|lock| calls.unlock(lock)).chain(attempts));
        // Outside a transaction the attempt is only a look, but the pooler has its backend back at once.
        if self.is_polling && self.is_pooled && !self.is_in_transaction() {
            let are_free = answers(&self.row(&select).await?);
            if !are_free.contains(&true) {
                return Ok(are_free);
            }
        }
        let answers = answers(&self.send(round, &select).await?);
        if !round.lock.is_empty() {
            self.is_polling = !answers.contains(&true);
        }
        Ok(self.settle(round, answers))
    }

    async fn undo(&mut self, round: &Round) -> Result<(), Failure> {
        let has_waited = round.queues_until.is_some();
        let is_last = round.is_last || has_waited;
        let rest = Round { unlock: round.unlock.clone(), lock: Vec::new(), is_last, ..*round };
        // A waiter's session has nothing else. Nor has a pinned one, unless it failed while carrying its locks over.
        let locks = round.unlock.iter().chain(&round.lock);
        let select = if has_waited || self.pin.is_some() || !round.has_holds {
            "SELECT pg_advisory_unlock_all()".into()
        } else if locks.clone().all(|lock| lock.mode == Mode::Exclusive) {
            select_all(locks.map(|lock| self.calls().unlock(lock)))
        } else {
            // The server only counts shares, so undoing one that was never taken would free another reader's.
            return Err(Failure::fatal(Error::unreachable(
                "a statement failed on a connection with readers",
            )));
        };
        self.send(&rest, &select).await.map(|_| drop(self.settle(&rest, Vec::new())))
    }

    async fn close(self: Box<Self>) {
        drop(self.connection.close().await);
    }

    async fn evict(&mut self, session: &Identity) -> Result<bool> {
        // A pinned session outside a transaction holds nothing, and its backend may be lent out at any moment.
        let is_ours = if self.pin.is_some() { "state <> 'idle'" } else { "true" };
        let eviction = format!(
            "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE query LIKE '/*{:x}*/%' \
             AND {is_ours} AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')",
            session.number
        );
        Ok(self.row(&eviction).await?.text(0) != "0")
    }

    async fn exact_keys(&mut self, names: &[Arc<str>]) -> Result<Vec<Key>> {
        Ok(names.iter().map(|name| Key::Number(self.keys.key(name))).collect())
    }

    async fn draw_fence(&mut self, _above: u64) -> Result<u64> {
        let draw = &format!("SET LOCAL synchronous_commit = on; {DRAW_TRANSACTION_ID}");
        self.row(draw).await?.number(0).ok_or_else(|| Error::refused("the server gave no transaction id"))
    }
}
