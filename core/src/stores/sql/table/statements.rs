//! The statements that take, renew, free and read rows, without any I/O.
//!
//! A write gives back the token of each row that it acted on. On Postgres that reply is sent before the commit, so
//! it must stay small enough for a socket's buffer, or a frozen client would keep the rows locked.

use std::sync::atomic::AtomicBool;

use super::Layout;
use super::format::{CHANNEL, TOKEN_CHARS, TOKEN_START, ascii_json, token_of};
use crate::stores::common::prelude::*;
use crate::stores::sql::dialect::Product::{self, MySql, Postgres};

/// One claim's row.
#[derive(Default)]
pub(super) struct Entry {
    pub key: Arc<str>,
    /// Unique to one acquisition, so a list of keys and a list of tokens need no pairing.
    pub token: String,
    /// For taking it.
    pub record: Option<HolderRecord>,
    /// It stands for one reader, whose token is in the row's record.
    pub is_reader: bool,
    /// The last write found the row locked by another transaction, so the next does not wait for it.
    pub was_blocked: AtomicBool,
}

/// A lock table, as it was found on the server.
pub(super) struct Table {
    pub product: Product,
    pub layout: Layout,
    /// Quoted and with its schema, as are the next four.
    pub name: String,
    pub records: Option<String>,
    pub fence: String,
    pub marks: String,
    pub line: String,
    pub key_width: u64,
    pub owner_width: u64,
    /// That of the key, if it may take different names for one.
    pub collation: Option<String>,
}

/// The columns of [`Table::look`] and [`Table::list`].
pub(super) mod found {
    /// The key in hexadecimal, or its places in the list that was asked for.
    pub const KEY: usize = 0;
    pub const OWNER: usize = 1;
    pub const SECONDS_LEFT: usize = 2;
    pub const RECORD: usize = 3;
    pub const IS_AWAITED: usize = 4;
}

pub(super) fn joined<T>(
    items: impl IntoIterator<Item = T>,
    between: &str,
    show: impl FnMut(T) -> String,
) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(between)
}

/// Each entry with its record. Rivals that take rows in this order cannot deadlock.
pub(super) fn in_key_order<'a>(entries: &[&'a Entry]) -> Vec<(&'a Entry, HolderRecord)> {
    let records = entries.iter().filter_map(|entry| Some((*entry, entry.record.as_ref()?.dated_now())));
    let mut records: Vec<_> = records.collect();
    records.sort_by_key(|(entry, _)| &entry.key);
    records
}

impl Table {
    fn column(&self, index: usize) -> String {
        self.product.quoted(self.layout.columns(self.product)[index].0)
    }

    fn key(&self) -> String {
        self.column(0)
    }

    fn owner(&self) -> String {
        self.column(1)
    }

    fn expiry(&self) -> String {
        self.column(2)
    }

    fn key_literal(&self, key: &str) -> String {
        if self.layout == Layout::Own { self.product.bytes(key) } else { self.product.text(key) }
    }

    fn key_in_hex(&self) -> String {
        match (self.layout, self.product) {
            (Layout::Own, Postgres) => "encode(l.name, 'hex')".into(),
            (_, Postgres) => format!("encode(convert_to(l.{}, 'UTF8'), 'hex')", self.key()),
            (Layout::Own, MySql) => "HEX(l.name)".into(),
            (_, MySql) => format!("HEX(CONVERT(l.{} USING utf8mb4))", self.key()),
        }
    }

    fn token_in(&self, owner: &str) -> String {
        if self.layout == Layout::Own { owner.into() } else { format!("LEFT({owner}, {TOKEN_CHARS})") }
    }

    fn token(&self) -> String {
        self.token_in(&format!("l.{}", self.owner()))
    }

    /// ShedLock's owner is only a host's name, so the time of taking is needed to tell its holds apart.
    fn identity(&self) -> String {
        match self.layout {
            Layout::ShedLock => "CONCAT(l.locked_by, ' ', l.locked_at)".into(),
            _ => format!("l.{}", self.owner()),
        }
    }

    fn is_crosslocks(&self) -> String {
        format!("l.{} LIKE '{TOKEN_START}%'", self.owner())
    }

    /// `row` is what the row is called, with its dot.
    fn seconds_left(&self, row: &str) -> String {
        let (expiry, now) = (format!("{row}{}", self.expiry()), self.layout.now(self.product));
        match (self.layout, self.product) {
            (Layout::Own | Layout::ShedLock, Postgres) => {
                format!("extract(epoch FROM {expiry}) - extract(epoch FROM {now})")
            }
            (Layout::Own | Layout::ShedLock, MySql) => {
                format!("TIMESTAMPDIFF(MICROSECOND, {now}, {expiry}) / 1e6")
            }
            _ => {
                let (owner, margin) = (self.owner(), self.layout.margins().1);
                format!(
                    "{expiry} - {now} + CASE WHEN {row}{owner} LIKE '{TOKEN_START}%' THEN 0 ELSE {margin} END"
                )
            }
        }
    }

    /// A row without an expiry never runs out.
    fn has_run_out(&self, row: &str) -> String {
        match self.layout {
            Layout::Own => format!("({row}expires_at <= {})", self.layout.now(self.product)),
            _ => format!("COALESCE({} <= 0, false)", self.seconds_left(row)),
        }
    }

    fn is_live(&self) -> String {
        format!("NOT {}", self.has_run_out("l."))
    }

    fn expiry_after(&self, ttl_ms: u64) -> String {
        let (now, millis) = (self.layout.now(self.product), ttl_ms + 1000 * self.layout.margins().0);
        match (self.layout, self.product) {
            (Layout::Laravel | Layout::Symfony, _) => format!("CEIL({now} + {millis} / 1000.0)"),
            (_, Postgres) => format!("{now} + interval '{millis} ms'"),
            (_, MySql) => format!("{now} + INTERVAL {millis}000 MICROSECOND"),
        }
    }

    /// The table, as `l`. On a small one MySQL would rather read, and so lock, every row.
    fn by_key(&self) -> String {
        format!("{} l{}", self.name, if self.product == MySql { " FORCE INDEX (PRIMARY)" } else { "" })
    }

    fn keys(&self, entries: &[&Entry]) -> String {
        joined(entries, ",", |entry| self.key_literal(&entry.key))
    }

    fn tokens(&self, entries: &[&Entry]) -> String {
        joined(entries, ",", |entry| self.product.text(&entry.token))
    }

    fn is_among(&self, entries: &[&Entry]) -> String {
        format!(
            "l.{} IN ({}) AND {} IN ({})",
            self.key(),
            self.keys(entries),
            self.token(),
            self.tokens(entries)
        )
    }

    /// The tokens of the entries that are held.
    pub fn confirm(&self, entries: &[&Entry]) -> String {
        let (token, table, is_among) = (self.token(), self.by_key(), self.is_among(entries));
        format!("SELECT {token} FROM {table} WHERE {is_among} AND {}", self.is_live())
    }

    /// To go before a write, which then fails at once if another transaction has one of these rows locked.
    pub fn without_waiting(&self, entries: &[&Entry]) -> String {
        match self.product {
            Postgres => "SET LOCAL lock_timeout = 5; ".into(),
            MySql => format!(
                "SELECT 1 FROM {} WHERE l.{} IN ({}) FOR UPDATE /*!80001 NOWAIT */ /*M!100300 NOWAIT */; ",
                self.by_key(),
                self.key(),
                self.keys(entries)
            ),
        }
    }

    /// Inserts each row, or takes over one that has run out or is the entry's own.
    pub fn take(&self, entries: &[&Entry]) -> String {
        let (product, records) = (self.product, in_key_order(entries));
        let rows = joined(&records, ",", |(entry, record)| {
            let signed = format!("{} {}@{}", entry.token, record.pid, record.host);
            let has_room =
                self.layout != Layout::Own && signed.is_ascii() && signed.len() as u64 <= self.owner_width;
            let owner = product.text(if has_room { &signed } else { &entry.token });
            let other = match self.layout {
                Layout::Own => format!(",{}", product.text(&ascii_json(record))),
                Layout::ShedLock => format!(",{}", self.layout.now(product)),
                _ => String::new(),
            };
            format!("({},{owner},{}{other})", self.key_literal(&entry.key), self.expiry_after(record.ttl_ms))
        });
        let upsert = self.upsert(&format!("VALUES {rows}"));
        let with_records = self.records.as_ref().map_or(String::new(), |table| {
            let granted = joined(&records, " UNION ALL ", |(entry, record)| {
                let (token, record) = (product.text(&entry.token), product.text(&ascii_json(record)));
                format!(
                    "SELECT {token} t, {record} r FROM {} WHERE {}",
                    self.by_key(),
                    self.is_among(&[entry])
                )
            });
            match product {
                Postgres => format!("; INSERT INTO {table} (token, holder) {granted} ON CONFLICT DO NOTHING"),
                MySql => format!("; REPLACE INTO {table} (token, holder) {granted}"),
            }
        });
        match product {
            Postgres => format!("{upsert} RETURNING {}{with_records}", self.token()),
            MySql => format!("{upsert}{with_records}; {}", self.confirm(entries)),
        }
    }

    fn written_columns(&self) -> Vec<String> {
        (0..self.layout.columns(self.product).len().min(4)).map(|index| self.column(index)).collect()
    }

    pub fn upsert(&self, rows: &str) -> String {
        let (columns, owner, expiry) = (self.written_columns(), self.owner(), self.expiry());
        let (old, alias) = if self.product == Postgres { ("l.", " AS l") } else { ("", "") };
        let new = |column: &str| match self.product {
            Postgres => format!("excluded.{column}"),
            MySql => format!("VALUES({column})"),
        };
        let is_own = format!("{} = {}", self.token_in(&format!("{old}{owner}")), self.token_in(&new(&owner)));
        let may_take = format!("{} OR {is_own}", self.has_run_out(old));
        // MySQL assigns from left to right, so the expiry goes last. An attempt that arrives late must not shorten it.
        let mut changes: Vec<_> = [&owner].into_iter().chain(columns.get(3)).map(|c| (c, new(c))).collect();
        changes.push((&expiry, format!("GREATEST({old}{expiry}, {})", new(&expiry))));
        let insert = format!("INSERT INTO {}{alias} ({}) {rows}", self.name, columns.join(","));
        match self.product {
            Postgres => {
                let changes = joined(changes, ",", |(column, value)| format!("{column} = {value}"));
                format!("{insert} ON CONFLICT ({}) DO UPDATE SET {changes} WHERE {may_take}", self.key())
            }
            MySql => {
                let change = |(column, value)| format!("{column} = IF({may_take}, {value}, {column})");
                format!("{insert} ON DUPLICATE KEY UPDATE {}", joined(changes, ",", change))
            }
        }
    }

    pub fn renew(&self, entries: &[&Entry], ttl: Duration, may_shorten: bool) -> String {
        let (expiry, later) = (self.expiry(), self.expiry_after(ttl.as_millis() as u64));
        let value = if may_shorten { later } else { format!("GREATEST({expiry}, {later})") };
        let (table, is_among, is_live) = (self.by_key(), self.is_among(entries), self.is_live());
        let update = format!("UPDATE {table} SET {expiry} = {value} WHERE {is_among} AND {is_live}");
        match self.product {
            Postgres => format!("{update} RETURNING {}", self.token()),
            MySql => format!("{update}; {}", self.confirm(entries)),
        }
    }

    /// Gives crosslock's own row of `key` to `record`, if it still has `token`. It gives a row unless it did not.
    pub fn replace(&self, key: &str, token: &str, record: &HolderRecord) -> String {
        let [token, new_token, holder] =
            [token, &token_of(record), &ascii_json(record)].map(|text| self.product.text(text));
        let count =
            if self.product == MySql { "; SELECT 1 FROM DUAL WHERE ROW_COUNT() > 0" } else { " RETURNING 1" };
        format!(
            "UPDATE {} SET token = {new_token}, holder = {holder}, expires_at = {} WHERE l.name = {} AND l.token = {token}{count}",
            self.by_key(),
            self.expiry_after(record.ttl_ms),
            self.key_literal(key)
        )
    }

    /// Frees the rows that meet `condition`. On Postgres it gives a row for each.
    pub fn free_where(&self, condition: &str) -> String {
        let table = self.by_key();
        match (self.layout, self.product) {
            // ShedLock never inserts a row again. The owner changes too, or a renewal on its way could revive the lock.
            (Layout::ShedLock, product) => format!(
                "UPDATE {table} SET lock_until = {}, locked_by = 'crosslock' WHERE {condition} AND {}{}",
                self.layout.now(product),
                self.is_live(),
                if product == Postgres { " RETURNING 1" } else { "" }
            ),
            // Commits that notify take turns on the whole server, so only those do that somebody waits for.
            (Layout::Own, Postgres) => format!(
                "DELETE FROM {table} WHERE {condition} RETURNING l.token, \
                 CASE WHEN l.is_awaited THEN pg_notify('{CHANNEL}', {}) END",
                self.key_in_hex()
            ),
            (_, Postgres) => format!("DELETE FROM {table} WHERE {condition} RETURNING {}", self.token()),
            (_, MySql) => format!("DELETE l FROM {table} WHERE {condition}"),
        }
    }

    /// Empty, or a statement with its semicolon.
    pub fn forget(&self, entries: &[&Entry]) -> String {
        let delete = |table| format!("DELETE FROM {table} WHERE token IN ({}); ", self.tokens(entries));
        self.records.as_ref().map(delete).unwrap_or_default()
    }

    pub fn free(&self, entries: &[&Entry]) -> String {
        // Where the write cannot give the tokens, they are read before it.
        let is_read = self.product == MySql || self.layout == Layout::ShedLock;
        let read = if is_read { self.confirm(entries) + "; " } else { String::new() };
        format!("{read}{}{}", self.forget(entries), self.free_where(&self.is_among(entries)))
    }

    /// Frees `key` if it still has the `owner` that was found. It gives a row unless it did not.
    pub fn free_from(&self, key: &str, owner: &str) -> String {
        let (key, owner) = (self.key_literal(key), self.product.text(owner));
        let is_meant =
            format!("l.{} = {key} AND {} = {owner} AND {}", self.key(), self.identity(), self.is_live());
        let count = if self.product == MySql { "; SELECT 1 FROM DUAL WHERE ROW_COUNT() > 0" } else { "" };
        self.free_where(&is_meant) + count
    }

    /// Asks for the release of these keys to be announced. That need not last, nor wait for anyone.
    pub fn mark_awaited(&self, entries: &[&Entry]) -> String {
        format!(
            "SET LOCAL synchronous_commit = off; UPDATE {0} SET is_awaited = true WHERE name IN \
             (SELECT name FROM {0} WHERE name IN ({1}) AND NOT is_awaited FOR UPDATE SKIP LOCKED)",
            self.name,
            self.keys(entries)
        )
    }

    fn select_found(&self, key: &str, table: &str) -> String {
        let record = self.records.as_ref().map_or("l.holder".into(), |records| {
            format!("(SELECT r.holder FROM {records} r WHERE r.token = {})", self.token())
        });
        let announces = self.layout == Layout::Own && self.product == Postgres;
        let is_awaited = if announces { "l.is_awaited" } else { "false" };
        let (owner, left, is_live) = (self.identity(), self.seconds_left("l."), self.is_live());
        format!(
            "SELECT {key} a, {owner} b, {left} c, {record} d, {is_awaited} e FROM {table} WHERE {is_live}"
        )
    }

    /// The live rows of these keys. Only the server knows which keys are equal.
    pub fn look(&self, entries: &[&Entry]) -> String {
        let (key, keys) = (self.key(), self.keys(entries));
        let places = match self.product {
            Postgres if self.layout == Layout::Own => format!("array_positions(ARRAY[{keys}], l.{key})"),
            Postgres => format!("array_positions(ARRAY[{keys}], l.{key}::text)"),
            MySql => {
                let place = |(index, entry): (usize, &&Entry)| {
                    format!("IF(l.{key} = {}, {}, NULL)", self.key_literal(&entry.key), index + 1)
                };
                format!("CONCAT_WS(',', {})", joined(entries.iter().enumerate(), ",", place))
            }
        };
        format!("{} AND l.{key} IN ({keys})", self.select_found(&places, &self.by_key()))
    }

    pub fn list(&self) -> String {
        self.select_found(&self.key_in_hex(), &format!("{} l", self.name))
    }

    /// The keys, in hexadecimal, and the tokens of some rows that crosslock's dead holders left.
    pub fn find_dead(&self, most: usize) -> String {
        let (key, token, is_dead) = (self.key_in_hex(), self.token(), self.has_run_out("l."));
        format!(
            "SELECT {key}, {token} FROM {} l WHERE {} AND {is_dead} LIMIT {most}",
            self.name,
            self.is_crosslocks()
        )
    }

    pub fn delete_dead(&self, entries: &[&Entry]) -> String {
        self.free_where(&format!("{} AND {}", self.is_among(entries), self.has_run_out("l.")))
    }

    /// The tokens of some records that no live row shows.
    pub fn find_unused_records(&self, most: usize) -> Option<String> {
        let live = format!("SELECT {}, 2 FROM {} l WHERE {}", self.token(), self.name, self.is_live());
        Some(format!(
            "SELECT token FROM (SELECT token, 1 AS place FROM {} UNION ALL {live}) tokens \
             GROUP BY token HAVING MAX(place) = 1 LIMIT {most}",
            self.records.as_ref()?
        ))
    }

    /// Writes that change nothing, but need the same rights and the same locks on the tables as those that do.
    pub fn write_nothing(&self) -> String {
        let insert = |table: &str, columns: &str| {
            format!("INSERT INTO {table} ({columns}) SELECT {columns} FROM {table} WHERE false")
        };
        let delete = |table: &str| format!("DELETE FROM {table} WHERE false");
        let update = format!("UPDATE {} SET {1} = {1} WHERE false", self.name, self.expiry());
        let mut writes = vec![insert(&self.name, &self.written_columns().join(",")), update];
        writes.extend((self.layout != Layout::ShedLock).then(|| delete(&self.name)));
        writes.extend(self.records.iter().flat_map(|table| [insert(table, "token,holder"), delete(table)]));
        writes.join("; ")
    }

    /// One row, whose values are equal exactly where the keys are. `None` if keys compare as bytes.
    pub fn weigh(&self, keys: &[Arc<str>]) -> Option<String> {
        let collation = self.collation.as_ref()?;
        let character_set = collation.split('_').next()?;
        let collated = |text: &str| {
            format!("CONVERT({} USING {character_set}) COLLATE {collation}", self.product.text(text))
        };
        // A collation that pads ignores spaces at the end, and whatever weighs the same.
        let (space, pads) = (collated(" "), format!("{} = {}", collated("a"), collated("a ")));
        let weigh = |key: &Arc<str>| {
            let key = collated(key);
            let trimmed = format!("TRIM(TRAILING WEIGHT_STRING({space}) FROM WEIGHT_STRING(RTRIM({key})))");
            format!("HEX(IF({pads}, {trimmed}, WEIGHT_STRING({key}))) a")
        };
        Some(format!("SELECT {}", joined(keys, ",", weigh)))
    }
}
