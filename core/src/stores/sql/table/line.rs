//! The line for a lock: a row for each waiter, in a table beside that of the locks. Its columns are stored data.
//!
//! Nothing in it needs to last, and without that table waiters only lose their order.

use std::sync::atomic::Ordering::Relaxed;

use sha2::{Digest, Sha256};

use super::Rows;
use super::link::Link;
use crate::stores::common::error::incomplete_answer;
use crate::stores::common::prelude::*;
use crate::stores::sql::dialect::Cause;
use crate::stores::sql::dialect::Product::{self, MySql, Postgres};
use crate::stores::sql::rows::{Cells, TextRow};

/// Added to the lock table's name.
pub(super) const SUFFIX: &str = "_line";
/// An older row is taken for a dead waiter's. A live one puts its own back.
const SWEPT_AFTER_MICROS: u64 = 600_000_000;

pub(super) struct RowLine {
    store: Arc<Rows>,
    /// Stands for the lock's name.
    line: i64,
    waiter: i64,
    /// By the server's clock, in microseconds.
    arrived: Option<u64>,
}

fn now(product: Product) -> &'static str {
    match product {
        Postgres => "(extract(epoch FROM clock_timestamp()) * 1000000)::int8",
        MySql => "FLOOR(UNIX_TIMESTAMP(NOW(6)) * 1000000)",
    }
}

impl RowLine {
    pub fn new(store: Arc<Rows>, name: &str) -> Option<RowLine> {
        let line = i64::from_be_bytes(*Sha256::digest(name).first_chunk()?);
        Some(RowLine { store, line, waiter: getrandom::u64().ok()?.cast_signed(), arrived: None })
    }

    /// In a task of its own, so that a waiter who gives up leaves the connection usable.
    async fn query(
        &self,
        statements: impl Fn(&str, Product) -> String + Send + Sync + 'static,
    ) -> Result<Vec<TextRow>> {
        let (store, turn) = (self.store.clone(), self.store.line_turn.clone().lock_owned().await);
        let task = tokio::spawn(async move {
            let query = async |link: &mut Link| {
                link.prepare_lines().await?;
                link.query(statements(&link.table.line, link.table.product)).await
            };
            let rows = store.connections.run(query).await;
            drop(turn);
            rows.inspect_err(|error| _ = store.has_no_lines.fetch_or(!error.is_retryable(), Relaxed))
        });
        task.await.map_err(Error::refused)?
    }
}

impl Link {
    /// Once per connection, it sweeps the table, or creates it.
    async fn prepare_lines(&mut self) -> Result<()> {
        if self.has_line_table {
            return Ok(());
        }
        let (table, product) = (self.table.line.clone(), self.table.product);
        let sweep = format!("DELETE FROM {table} WHERE arrived < {} - {SWEPT_AFTER_MICROS}", now(product));
        // A missing table is no reason to give up the connection here.
        let mut outcome = self.session.query(sweep).await;
        if outcome.is_err() && self.session.last_cause() == Cause::Moved && self.options.may_create {
            let (kind, engine) = if product == Postgres { ("UNLOGGED ", "") } else { ("", " ENGINE=InnoDB") };
            let columns = "(line bigint, waiter bigint, arrived bigint NOT NULL, PRIMARY KEY (line, waiter))";
            outcome = self
                .session
                .query(format!("CREATE {kind}TABLE IF NOT EXISTS {table} {columns}{engine}"))
                .await;
        }
        self.is_broken |= outcome.as_ref().is_err_and(|failure| failure.is_fatal);
        self.has_line_table = outcome.is_ok() || self.session.last_cause() == Cause::Duplicate;
        if self.has_line_table { Ok(()) } else { Ok(outcome.map(drop)?) }
    }
}

#[async_trait]
impl Line for RowLine {
    async fn ahead(&mut self) -> Result<usize> {
        let Self { line, waiter, arrived, .. } = *self;
        let count = move |table: &str, _| {
            format!(
                "SELECT own.arrived, (SELECT count(*) FROM {table} WHERE line = {line} AND arrived < own.arrived) \
                 FROM {table} own WHERE line = {line} AND waiter = {waiter}"
            )
        };
        let mut found = if arrived.is_some() { self.query(count).await?.pop() } else { None };
        if found.is_none() {
            let join = move |table: &str, product| {
                let arrived = arrived.map_or(now(product).into(), |arrived| arrived.to_string());
                format!("INSERT INTO {table} VALUES ({line}, {waiter}, {arrived}); {}", count(table, product))
            };
            found = self.query(join).await?.pop();
        }
        self.arrived = found.as_ref().and_then(|row| row.number(0));
        found.and_then(|row| row.number(1)).ok_or_else(incomplete_answer)
    }

    fn pace(&self) -> Option<Duration> {
        Some(Duration::from_millis(2))
    }

    /// One that is removed by mistake comes back to the same place.
    async fn leave(&mut self, has_overtaken: bool) -> Result<()> {
        let Self { line, waiter, arrived, .. } = *self;
        let overtaken = arrived
            .filter(|_| has_overtaken)
            .map(|arrived| format!(" OR arrived < {arrived}"))
            .unwrap_or_default();
        let delete = move |table: &str, _| {
            format!("DELETE FROM {table} WHERE line = {line} AND (waiter = {waiter}{overtaken})")
        };
        self.query(delete).await.map(drop)
    }
}
