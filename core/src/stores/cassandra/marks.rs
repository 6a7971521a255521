//! The marks of `once`: a row each, in one table per keyspace, which its TTL removes soon after its end.

use scylla::value::{CqlTimestamp, CqlValue};

use super::Cassandra;
use super::error::Kind;
use super::format::Columns;
use super::rows::{Row, Values, is_applied, text};
use super::schema::Table;
use crate::stores::common::prelude::*;

const TABLE: &str = "crosslock_once";
const COLUMNS: Columns = &[("id", "text"), ("expires_at", "timestamp")];

impl Cassandra {
    /// `statement` is given the table. The id has the lock table in front, since each has names of its own.
    async fn on_mark(
        &self,
        name: &str,
        statement: fn(&str) -> String,
        mut values: Values,
    ) -> Result<Vec<Row>> {
        values.push(("id", text(&format!("{}/{name}", self.options.table))));
        let (table, mut back_off) =
            (Table { options: &self.options, name: TABLE, columns: COLUMNS }, self.back_off());
        loop {
            let connection = self.connection().await?;
            connection.mark_table_checked.get_or_try_init(|| table.ensure(&connection)).await?;
            match connection.query(statement(&self.options.qualified(TABLE)), values.clone()).await {
                Err(failure) if failure.kind == Kind::TooEarly => back_off.after(failure).await?,
                rows => return Ok(rows?),
            }
        }
    }
}

#[async_trait]
impl Marks for Cassandra {
    async fn is_marked(&self, name: &str) -> Result<bool> {
        let read = |table: &str| {
            format!("SELECT expires_at, toUnixTimestamp(now()) AS now_ms FROM {table} WHERE id = :id")
        };
        Ok(self
            .on_mark(name, read, vec![])
            .await?
            .iter()
            .any(|row| row.number("expires_at") > row.number("now_ms")))
    }

    async fn mark(&self, name: &str, lasts: Duration) -> Result<()> {
        let end_ms = self.connection().await?.clock().await? + lasts.as_millis() as i64 + 1;
        let time = |ms| CqlValue::Timestamp(CqlTimestamp(ms));
        let write = |table: &str| {
            format!(
                "UPDATE {table} USING TTL :row_ttl SET expires_at = :end WHERE id = :id IF expires_at = :seen"
            )
        };
        let mut seen_ms = None;
        while seen_ms < Some(end_ms) {
            let mut values =
                vec![("end", time(end_ms)), ("row_ttl", CqlValue::Int(self.options.row_ttl(lasts)))];
            values.extend(seen_ms.map(|ms| ("seen", time(ms))));
            let answer = self.on_mark(name, write, values).await?;
            seen_ms = if is_applied(&answer)? { Some(end_ms) } else { answer[0].number("expires_at") };
        }
        Ok(())
    }

    async fn unmark(&self, name: &str) -> Result<()> {
        let delete = |table: &str| format!("DELETE FROM {table} WHERE id = :id IF EXISTS");
        self.on_mark(name, delete, vec![]).await.map(drop)
    }
}
