//! The marks of `once`, as rows of a table of their own. Its name and columns are stored data.

use std::sync::Mutex;

use super::dialect::Product::{self, MySql, Postgres};
use super::dialect::{Cause, Session};
use super::error::Failure;
use super::rows::{Cells, TextRow};
use super::table::Layout;
use crate::stores::common::prelude::*;

/// Without a layout. With one, the name is that of the lock table, with [`SUFFIX`].
const TABLE: &str = "crosslock_once";
pub(super) const SUFFIX: &str = "_once";
/// The key of the advisory lock under which Postgres creates it: "cros" and "once".
const CREATING: &str = "1668444019, 1869505381";
const SWEPT_AT_ONCE: usize = 1000;

#[derive(Clone)]
pub(super) enum Action {
    Look(String),
    Write(String, Duration),
    Remove(String),
    Sweep,
}

/// A store that can lend a connection to its [`MarkTable`].
#[async_trait]
pub(super) trait HasMarkTable: Sync {
    /// As [`MarkTable::run`].
    async fn on_marks(&self, action: Action) -> Result<bool>;
}

#[async_trait]
impl<S: HasMarkTable> Marks for S {
    async fn is_marked(&self, name: &str) -> Result<bool> {
        self.on_marks(Action::Look(name.into())).await
    }

    async fn mark(&self, name: &str, lasts: Duration) -> Result<()> {
        self.on_marks(Action::Write(name.into(), lasts)).await.map(drop)
    }

    async fn unmark(&self, name: &str) -> Result<()> {
        self.on_marks(Action::Remove(name.into())).await.map(drop)
    }

    async fn sweep_marks(&self) -> Result<()> {
        while self.on_marks(Action::Sweep).await? {
            crate::store::report_progress();
        }
        Ok(())
    }
}

pub(super) struct MarkTable {
    product: Product,
    may_create: bool,
    /// Its full name, once it has been found and may be written to.
    found: Mutex<Option<String>>,
}

impl MarkTable {
    pub fn new(product: Product, may_create: bool) -> Arc<MarkTable> {
        Arc::new(MarkTable { product, may_create, found: Mutex::default() })
    }

    /// True if a look found the mark, or a sweep may have left more. A layout gives the table's full `name`.
    pub async fn run(
        &self,
        session: &mut dyn Session,
        name: Option<&str>,
        action: &Action,
    ) -> Result<bool, Failure> {
        let known = locked(&self.found).clone();
        let table = match known {
            Some(table) => table,
            None => self.find_or_create(session, name).await?,
        };
        let rows = session.query(self.statement(&table, action)).await;
        let is_gone = rows.is_err() && session.last_cause() == Cause::Moved;
        *locked(&self.found) = (!is_gone).then_some(table);
        let rows =
            rows.map_err(
                |failure| if is_gone { Failure::fatal(Error::unreachable(failure.error)) } else { failure },
            )?;
        Ok(rows.first().is_some_and(|row| row.is_true(0)))
    }

    fn statement(&self, table: &str, action: &Action) -> String {
        let (now, key) = (Layout::Own.now(self.product), |name: &str| self.product.bytes(name));
        match (action, self.product) {
            (Action::Look(name), _) => {
                format!("SELECT 1 FROM {table} WHERE name = {} AND expires_at > {now}", key(name))
            }
            (Action::Remove(name), _) => format!("DELETE FROM {table} WHERE name = {}", key(name)),
            (Action::Write(name, lasts), Postgres) => format!(
                "INSERT INTO {table} AS mark VALUES ({}, {now} + interval '{} s') \
                 ON CONFLICT (name) DO UPDATE SET expires_at = GREATEST(mark.expires_at, excluded.expires_at)",
                key(name),
                lasts.as_secs_f64()
            ),
            (Action::Write(name, lasts), MySql) => format!(
                "INSERT INTO {table} VALUES ({}, {now} + INTERVAL {} MICROSECOND) \
                 ON DUPLICATE KEY UPDATE expires_at = GREATEST(expires_at, VALUES(expires_at))",
                key(name),
                lasts.as_micros()
            ),
            // Unlike the clock itself, the time of the transaction's start can use the index.
            (Action::Sweep, Postgres) => format!(
                "WITH gone AS (DELETE FROM {table} WHERE expires_at <= now() AND name = ANY(ARRAY(SELECT name \
                 FROM {table} WHERE expires_at <= now() LIMIT {SWEPT_AT_ONCE})) RETURNING 1) \
                 SELECT count(*) = {SWEPT_AT_ONCE} FROM gone"
            ),
            (Action::Sweep, MySql) => format!(
                "DELETE FROM {table} WHERE expires_at <= {now} ORDER BY expires_at, name LIMIT {SWEPT_AT_ONCE}; \
                 SELECT ROW_COUNT() = {SWEPT_AT_ONCE}"
            ),
        }
    }

    fn create(&self, table: &str) -> String {
        let definition = match self.product {
            Postgres => {
                "(name bytea PRIMARY KEY, expires_at timestamptz NOT NULL, UNIQUE (expires_at, name))"
            }
            MySql => {
                "(name VARBINARY(1536) PRIMARY KEY, expires_at DATETIME(6) NOT NULL, KEY (expires_at)) \
                 ENGINE=InnoDB ROW_FORMAT=DYNAMIC"
            }
        };
        format!("CREATE TABLE IF NOT EXISTS {table} {definition}")
    }

    /// Advisory locks belong to a whole database, so all its roles must use one table, whatever their `search_path`.
    /// So they take turns to create it, and then the oldest counts.
    async fn locate(&self, session: &mut dyn Session, may_create: bool) -> Result<Option<String>, Failure> {
        let search = format!(
            "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
             WHERE relname = '{TABLE}' AND relkind IN ('r', 'p') AND relpersistence <> 't' ORDER BY c.oid LIMIT 1"
        );
        if may_create {
            let create = format!("IF NOT EXISTS ({search}) THEN {}; END IF", self.create(TABLE));
            session
                .query(format!("DO $$ BEGIN PERFORM pg_advisory_xact_lock({CREATING}); {create}; END $$"))
                .await?;
        }
        let in_schema = |row: TextRow| format!("{}.{TABLE}", Postgres.quoted(row.text(0)));
        Ok(session.query(search).await?.pop().map(in_schema))
    }

    /// The first look checks every right, so that its error can give the statement that an administrator needs.
    async fn find_or_create(&self, session: &mut dyn Session, name: Option<&str>) -> Result<String, Failure> {
        let write_nothing = |table: &str| {
            format!(
                "INSERT INTO {table} SELECT name, expires_at FROM {table} WHERE false; \
                 UPDATE {table} SET expires_at = expires_at WHERE false; DELETE FROM {table} WHERE false"
            )
        };
        let mut table = String::from(name.unwrap_or(TABLE));
        let outcome = async {
            if name.is_none() && self.product == Postgres {
                let found = match self.locate(session, false).await? {
                    None => self.locate(session, self.may_create).await?,
                    found => found,
                };
                table = found.unwrap_or(TABLE.into());
            }
            let mut outcome = session.query(write_nothing(&table)).await;
            if outcome.is_err() && session.last_cause() == Cause::Moved && self.may_create {
                outcome = session.query(self.create(&table)).await;
                if outcome.is_ok() || session.last_cause() == Cause::Duplicate {
                    outcome = session.query(write_nothing(&table)).await;
                }
            }
            outcome
        }
        .await;
        let rights = "once needs SELECT, INSERT, UPDATE and DELETE on this table, in the URL's database";
        let explain = |cause: &str| format!("{cause}; {rights}:\n{};", self.create(&table));
        match outcome {
            Ok(_) => Ok(table),
            Err(failure) if failure.error.is_retryable() => Err(failure),
            Err(Failure { error, is_fatal }) => Err(Failure { error: error.reworded(explain), is_fatal }),
        }
    }
}
