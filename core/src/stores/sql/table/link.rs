//! One connection together with the table that it found.

use super::batches::LARGEST;
use super::prepared::Prepared;
use super::statements::{Entry, Table};
use super::{Layout, Options, schema};
use crate::stores::common::prelude::*;
use crate::stores::sql::Server;
use crate::stores::sql::dialect::{Cause, Product, Session};
use crate::stores::sql::error::Failure;
use crate::stores::sql::rows::{Cells, TextRow};

/// Nothing is cut to fit a column, and no statement waits long for another program's transaction.
const MYSQL_SETTINGS: &str = "SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', \
                              innodb_lock_wait_timeout = 1, lock_wait_timeout = 1; \
                              SELECT DATABASE(), @@log_bin AND @@binlog_format = 'STATEMENT'";

pub(super) struct Link {
    pub session: Box<dyn Session>,
    pub table: Table,
    pub options: Arc<Options>,
    /// It is gone, or must find the server or the table again.
    pub is_broken: bool,
    may_write: bool,
    prepared: Option<Prepared>,
    pub has_fence_table: bool,
    pub has_line_table: bool,
}

impl Link {
    pub async fn open(server: &Server, options: &Arc<Options>) -> Result<Link> {
        let (mut session, product) = (server.connect().await?, server.dialect.product());
        if product == Product::MySql {
            set_up_mysql(&mut *session, options.layout).await?;
        }
        let table = schema::find_or_create(&mut *session, product, options, server.checks).await?;
        let options = options.clone();
        Ok(Link {
            session,
            table,
            options,
            is_broken: false,
            may_write: false,
            prepared: None,
            has_fence_table: false,
            has_line_table: false,
        })
    }

    pub async fn query(&mut self, statements: String) -> Result<Vec<TextRow>> {
        let rows = self.session.query(statements).await;
        rows.map_err(|Failure { error, is_fatal }| {
            let has_moved = !is_fatal && self.session.last_cause() == Cause::Moved;
            self.is_broken |= is_fatal || has_moved;
            if has_moved { Error::unreachable(error) } else { error }
        })
    }

    /// Takes the rows of `entries`, or else frees them, after the statements `before`.
    pub async fn write(&mut self, before: &str, entries: &[&Entry], is_taking: bool) -> Result<Vec<TextRow>> {
        if let Some(prepared) = &self.prepared {
            let write = if is_taking { prepared.take(entries) } else { prepared.free(entries) };
            let rows = self.query(format!("{before}{write}")).await;
            if self.is_broken || self.session.last_cause() != Cause::Unprepared {
                return rows;
            }
            self.prepared = None;
        }
        let write = if is_taking { self.table.take(entries) } else { self.table.free(entries) };
        self.query(format!("{before}{write}")).await
    }

    fn explain_rights(&self, error: Error) -> Error {
        if error.is_retryable() || !error.is_denied() {
            return error;
        }
        let Table { name, records, layout, .. } = &self.table;
        let rights =
            if *layout == Layout::ShedLock { "INSERT and UPDATE" } else { "INSERT, UPDATE and DELETE" };
        let more = records.as_ref().map(|table| format!(", and SELECT, INSERT and DELETE on {table}"));
        error.reworded(|cause| {
            format!("{cause}; locks need SELECT, {rights} on {name}{}", more.unwrap_or_default())
        })
    }

    /// Whether the last statement failed because another transaction has a row, or the table, locked.
    pub fn was_blocked(&self) -> bool {
        !self.is_broken && self.session.last_cause() == Cause::Blocked
    }

    /// An account that could take a lock and not free it would leave it behind.
    pub async fn require_rights(&mut self) -> Result<()> {
        if !self.may_write {
            self.query(self.table.write_nothing()).await.map_err(|error| self.explain_rights(error))?;
            self.may_write = true;
            if self.table.layout == Layout::Own && self.session.can_prepare() {
                let prepared = Prepared::new();
                self.query(prepared.prepare(&self.table)).await?;
                self.prepared = Some(prepared);
            }
        }
        Ok(())
    }

    /// Refuses a name that this table would cut, or that the library would store under another key than ours.
    pub fn require_room(&self, entry: &Entry) -> Result<()> {
        let Table { name: table, key_width, layout, .. } = &self.table;
        let (Some(longest), Some(record)) = (layout.longest_name(), &entry.record) else { return Ok(()) };
        let length = record.name.chars().count();
        if length.min(longest) as u64 > *key_width {
            return Err(Error::refused(format!(
                "with its prefix the name has {length} characters, and {table} has room for {key_width}; use a \
                 shorter name, or widen its first column to {longest}"
            )));
        } else if length > longest && length as u64 <= *key_width {
            return Err(Error::refused(format!(
                "crosslock hashes a name of over {longest} characters, but {table} has been widened, so the \
                 library would not; use a shorter name"
            )));
        }
        Ok(())
    }

    /// Deletes some of what crosslock's dead holders left. True if there may be more.
    pub async fn sweep(&mut self) -> Result<bool> {
        let mut most = 0;
        if self.table.layout != Layout::ShedLock {
            let rows = self.query(self.table.find_dead(LARGEST)).await?;
            let entry = |row: &TextRow| Entry {
                key: row.unhex(0).into(),
                token: row.text(1).into(),
                ..Entry::default()
            };
            let dead: Vec<_> = rows.iter().map(entry).collect();
            if !dead.is_empty() {
                self.query(self.table.delete_dead(&Vec::from_iter(&dead))).await?;
            }
            most = dead.len();
        }
        if let Some(search) = self.table.find_unused_records(LARGEST) {
            let rows = self.query(search).await?;
            let unused: Vec<_> =
                rows.iter().map(|row| Entry { token: row.text(0).into(), ..Entry::default() }).collect();
            if !unused.is_empty() {
                self.query(self.table.forget(&Vec::from_iter(&unused))).await?;
            }
            most = most.max(unused.len());
        }
        Ok(most == LARGEST)
    }

    pub async fn exact_keys(&mut self, keys: &[Arc<str>]) -> Result<Vec<Key>> {
        let Some(weigh) = self.table.weigh(keys) else {
            return Ok(keys.iter().cloned().map(Key::Text).collect());
        };
        let weights =
            self.query(weigh).await?.pop().ok_or_else(crate::stores::common::error::incomplete_answer)?;
        Ok((0..keys.len()).map(|column| Key::Text(weights.text(column).into())).collect())
    }
}

async fn set_up_mysql(session: &mut dyn Session, layout: Layout) -> Result<()> {
    let facts = session.query(MYSQL_SETTINGS.into()).await?;
    if facts.iter().all(|row| row.text(0).is_empty()) {
        return Err(Error::refused("locks are kept in a table; name a database in the URL"));
    }
    let mut settings = Vec::new();
    // It locks no gaps between rows. A server that logs statements refuses it.
    if !facts.iter().any(|row| row.is_true(1)) {
        settings.push("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED");
    }
    // ShedLock's times are converted by the connection's zone, which its drivers leave at the server's.
    if layout == Layout::ShedLock {
        settings.push("SET time_zone = DEFAULT");
    }
    if !settings.is_empty() {
        session.query(settings.join("; ")).await?;
    }
    Ok(())
}
