//! Finding holders in `pg_locks`, and breaking their locks.
//!
//! A connection gives its host and pid in `application_name`, and the serials of its holds in a comment before each
//! statement. The server shows a backend's last statement to its own role, and to `pg_read_all_stats`.

use std::collections::{HashMap, HashSet};

use super::calls::{OWN, folded};
use super::connection::{PgSession, number};
use crate::base::Status;
use crate::stores::common::prelude::*;
use crate::stores::sql::dialect::Holders;
use crate::stores::sql::error::has_other_locks;
use crate::stores::sql::rows::{Cells, read_signature};
use crate::stores::sql::serials::{connection_of, holder_id};

pub(super) const ADVISORY: &str = "locktype = 'advisory' \
                        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
/// A lock's key, which `pg_locks` shows in two halves.
pub(super) const KEY: &str = "(classid::int8 << 32 | objid::int8)";
const APPLICATION_NAME_BYTES: usize = 63;
/// So many fit into the 1,024 bytes that the server keeps of a statement.
pub(super) const SERIALS_SHOWN: usize = 40;

pub(super) fn show_serial(key: i64, serial: u32) -> String {
    format!(" #{key}={serial}")
}

/// Finds in `query` what [`show_serial`] wrote for `key`.
fn read_serial(key: &str) -> String {
    format!("split_part(split_part(query, ' #' || {key} || '=', 2), ' ', 1)")
}

/// The literal for `crosslock 4242@web-1`. The server cuts it short, so a long application gives way to the signature.
pub(super) fn signed(application: &str, signature: &str) -> String {
    let room = APPLICATION_NAME_BYTES.saturating_sub(signature.len() + 1).max("crosslock".len());
    let bytes = application.bytes().take(room).chain(*b" ").chain(signature.bytes());
    let escape = |byte: u8| match byte {
        b'\'' | b'\\' => format!("\\x{byte:x}"),
        b' '..=b'~' => char::from(byte).into(),
        // The server would not show it either.
        _ => "?".into(),
    };
    format!("E'{}'", bytes.map(escape).collect::<String>())
}

/// The condition on `pg_locks` for a tag or a gate.
fn is_own() -> String {
    format!("(objsubid = 2 AND classid::int8 >> 16 = {})", OWN >> 16)
}

impl PgSession {
    /// The numbers of the readers that each backend has, by folded key.
    async fn readers(&mut self) -> Result<HashMap<(String, u32), Vec<u32>>> {
        let tags = format!(
            "SELECT pid, objid, classid::int8 - {OWN} FROM pg_locks WHERE {ADVISORY} AND {} AND mode = 'ShareLock' ORDER BY 3",
            is_own()
        );
        let mut readers = HashMap::<_, Vec<_>>::new();
        for row in self.rows(&tags).await? {
            readers
                .entry((row.text(0).into(), row.number(1).unwrap_or_default()))
                .or_default()
                .extend(row.number::<u32>(2));
        }
        Ok(readers)
    }

    async fn list_holders(&mut self, key: Option<&Key>) -> Result<Vec<Holder>> {
        let only = key.map(|key| format!("AND {KEY} = {}", number(key))).unwrap_or_default();
        // Behind a pooler, the name may be that of the backend's last client, and our own address is the pooler's.
        let (is_stale, own_address) = match self.is_pooled {
            true => ("state <> 'disabled' AND query NOT LIKE '/*%'", "inet_client_addr()"),
            false => ("false", "NULL"),
        };
        let listing = format!(
            "SELECT coalesce(pid::text, virtualtransaction), {KEY}, \
             CASE WHEN {is_stale} THEN '' ELSE application_name END, CASE WHEN client_addr \
             IS DISTINCT FROM {own_address} THEN coalesce(client_hostname, host(client_addr)) END, {}, waiters, \
             mode = 'ShareLock' \
             FROM (SELECT *, count(*) FILTER (WHERE NOT granted) OVER (PARTITION BY classid, objid) AS waiters \
             FROM pg_locks WHERE {ADVISORY} AND {} AND NOT {} {only}) AS locks \
             LEFT JOIN pg_stat_activity USING (pid) WHERE granted ORDER BY pid",
            read_serial(KEY),
            self.keys.space(),
            is_own()
        );
        let (keys, rows) = (self.keys, self.rows(&listing).await?);
        let readers =
            if rows.iter().any(|row| row.is_true(6)) { self.readers().await? } else { HashMap::new() };
        let holder = |row: &sqlx::postgres::PgRow, serial| {
            let (pid, host) = row.text(2).rsplit(' ').next().and_then(read_signature).unzip();
            Holder {
                id: holder_id(row.text(0), serial),
                key: keys.arguments(row.number(1).unwrap_or_default()),
                host: host.or(row.present(3)),
                pid,
                status: Status { waiters: row.number(5), time_left: None, is_shared: row.is_true(6) },
                ..Holder::default()
            }
        };
        let each_holder = |row: &sqlx::postgres::PgRow| {
            let place = (row.text(0).into(), folded(row.number(1).unwrap_or_default()));
            match readers.get(&place).filter(|_| row.is_true(6)) {
                Some(numbers) => numbers.iter().map(|number| holder(row, Some(*number))).collect(),
                None => vec![holder(row, row.number(4))],
            }
        };
        Ok(rows.iter().flat_map(each_holder).collect())
    }
}

#[async_trait]
impl Holders for PgSession {
    async fn holders_of(&mut self, key: &Key) -> Result<Vec<Holder>> {
        self.list_holders(Some(key)).await
    }

    async fn holders(&mut self, _prefix: &str) -> Result<Vec<Holder>> {
        self.list_holders(None).await
    }

    async fn are_taken(&mut self, keys: &[Key]) -> Result<Vec<bool>> {
        let wanted: Vec<String> = keys.iter().map(|key| number(key).to_string()).collect();
        let listing = format!(
            "SELECT {KEY} FROM pg_locks WHERE {ADVISORY} AND granted AND {} AND {KEY} = ANY('{{{}}}')",
            self.keys.space(),
            wanted.join(",")
        );
        let taken: HashSet<i64> = self.rows(&listing).await?.iter().filter_map(|row| row.number(0)).collect();
        Ok(keys.iter().map(|key| taken.contains(&number(key))).collect())
    }

    /// Checks and acts in one statement, which leaves the holder the least time to change.
    async fn end_holder(&mut self, key: &Key, id: &str, whole_connection: bool) -> Result<bool> {
        let Some(pid) = connection_of(id) else { return Ok(false) };
        let is_meant = format!("{} AND {KEY} = {}", self.keys.space(), number(key));
        let serial = id.split_once('.').and_then(|(_, serial)| serial.parse::<u32>().ok());
        let is_later = match serial {
            Some(serial) => format!("{} <> '{serial}' OR mode = 'ShareLock'", read_serial(KEY)),
            None => format!("{} ~ '^[0-9]+$'", read_serial(KEY)),
        };
        // Each reader counts once, by its tag.
        let is_tag = format!("{} AND mode = 'ShareLock'", is_own());
        let is_its_tag = format!(
            "{is_tag} AND classid::int8 = {OWN}::int8 + {} AND objid = {}",
            serial.unwrap_or(0),
            folded(number(key))
        );
        let is_other = format!(
            "NOT ({is_meant} OR {is_its_tag}) AND ({is_tag} OR mode <> 'ShareLock' AND NOT {} OR NOT has_tags)",
            is_own()
        );
        let termination = format!(
            "SELECT holds, others, CASE WHEN holds AND (others = 0 OR {whole_connection}) \
             THEN pg_terminate_backend(pid) END FROM (SELECT pid, \
             bool_or({is_meant} AND ({is_later}) IS NOT TRUE OR {is_its_tag}) AS holds, \
             count(*) FILTER (WHERE {is_other}) AS others FROM (SELECT *, bool_or({is_tag}) OVER () AS has_tags \
             FROM pg_locks WHERE {ADVISORY} AND granted AND pid = {pid}) AS locks \
             LEFT JOIN pg_stat_activity USING (pid) GROUP BY pid) AS holder"
        );
        match self.rows(&termination).await?.first().filter(|row| row.is_true(0)) {
            Some(row) if row.text(2).is_empty() => Err(has_other_locks(row.number(1).unwrap_or_default())),
            row => Ok(row.is_some()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::signed;

    #[test]
    fn a_long_application_name_gives_way_to_the_host_and_pid() {
        assert_eq!(signed(r"it's\", "42@wéb"), r"E'it\x27s\x5c 42@w??b'");
        assert_eq!(signed(&"x".repeat(63), "42@web-1"), format!("E'{} 42@web-1'", "x".repeat(54)));
    }
}
