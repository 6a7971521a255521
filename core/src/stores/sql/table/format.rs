//! What each layout stores: its columns, keys and times. Other programs share them, so they are frozen.

use sha2::{Digest, Sha256};

use crate::stores::common::prelude::*;
use crate::stores::sql::dialect::Product::{self, MySql, Postgres};

/// Begins what crosslock writes into an owner column, which tells its rows from another library's.
pub(super) const TOKEN_START: &str = "crosslock:";
pub(super) const TOKEN_CHARS: usize = TOKEN_START.len() + 32;
/// Where Postgres announces a release. The payload is the key in hexadecimal.
pub(super) const CHANNEL: &str = "crosslock_locks";
/// Added to the lock table's name: the holders' records, which do not fit into another library's rows.
pub(super) const RECORDS_SUFFIX: &str = "_crosslock";
/// Added to the lock table's name: the counter of fencing tokens on Postgres, after a move.
pub(super) const FENCE_SUFFIX: &str = "_fence";
const HASH_DIGITS: usize = 40;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::stores::sql) enum Layout {
    Own,
    Laravel,
    Symfony,
    ShedLock,
}

/// What a column must be able to hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Holds {
    Bytes,
    Text,
    /// Whole seconds since 1970.
    Seconds,
    /// A moment that no session's time zone changes.
    Instant,
    /// A time of day without a zone. In a column with one, each session would write another moment for it.
    Time,
    Flag,
}

/// A name, a kind, and the least length or number of decimals.
pub(super) type Column = (&'static str, Holds, u64);

impl Layout {
    pub const ALL: [Layout; 4] = [Layout::Own, Layout::Laravel, Layout::Symfony, Layout::ShedLock];

    pub fn name(self) -> &'static str {
        ["table", "laravel", "symfony", "shedlock"][self as usize]
    }

    pub fn default_table(self) -> &'static str {
        ["crosslock_locks", "cache_locks", "lock_keys", "shedlock"][self as usize]
    }

    /// The key, the owner and the expiry, and then any others.
    pub(super) fn columns(self, product: Product) -> &'static [Column] {
        use Holds::{Bytes, Flag, Instant, Seconds, Text, Time};
        const TOKEN: u64 = TOKEN_CHARS as u64;
        const OWN: &[Column] = &[
            ("name", Bytes, 1536),
            ("token", Text, TOKEN),
            ("expires_at", Instant, 3),
            ("holder", Text, 65535),
            ("is_awaited", Flag, 0),
        ];
        match self {
            Layout::Own if product == Postgres => OWN,
            Layout::Own => &OWN[..4],
            Layout::Laravel => &[("key", Text, 1), ("owner", Text, TOKEN), ("expiration", Seconds, 0)],
            Layout::Symfony => {
                &[("key_id", Text, 64), ("key_token", Text, TOKEN), ("key_expiration", Seconds, 0)]
            }
            Layout::ShedLock => &[
                ("name", Text, 1),
                ("locked_by", Text, TOKEN),
                ("lock_until", Time, 0),
                ("locked_at", Time, 0),
            ],
        }
    }

    /// What follows the name in `CREATE TABLE`, as the library itself would have it.
    pub(super) fn definition(self, product: Product) -> &'static str {
        match (self, product) {
            (Layout::Own, Postgres) => {
                "(name bytea PRIMARY KEY, token text NOT NULL, expires_at timestamptz NOT NULL, \
                 holder text NOT NULL, is_awaited boolean NOT NULL DEFAULT false)"
            }
            (Layout::Own, MySql) => {
                "(name VARBINARY(1536) PRIMARY KEY, token CHAR(42) CHARACTER SET ascii NOT NULL, \
                 expires_at DATETIME(6) NOT NULL, holder MEDIUMTEXT CHARACTER SET ascii NOT NULL) \
                 ENGINE=InnoDB ROW_FORMAT=DYNAMIC"
            }
            (Layout::Laravel, Postgres) => {
                "(key varchar(255) PRIMARY KEY, owner varchar(255) NOT NULL, expiration bigint NOT NULL)"
            }
            (Layout::Laravel, MySql) => {
                "(`key` VARCHAR(255) PRIMARY KEY, owner VARCHAR(255) NOT NULL, expiration BIGINT NOT NULL) \
                 ENGINE=InnoDB COLLATE=utf8mb4_unicode_ci"
            }
            (Layout::Symfony, Postgres) => {
                "(key_id varchar(64) PRIMARY KEY, key_token varchar(64) NOT NULL, key_expiration integer)"
            }
            (Layout::Symfony, MySql) => {
                "(key_id VARCHAR(64) PRIMARY KEY, key_token VARCHAR(44) NOT NULL, \
                 key_expiration INTEGER UNSIGNED NOT NULL) ENGINE=InnoDB COLLATE=utf8mb4_bin"
            }
            (Layout::ShedLock, Postgres) => {
                "(name varchar(64) PRIMARY KEY, lock_until timestamp NOT NULL, locked_at timestamp NOT NULL, \
                 locked_by varchar(255) NOT NULL)"
            }
            (Layout::ShedLock, MySql) => {
                "(name VARCHAR(64) PRIMARY KEY, lock_until TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3), \
                 locked_at TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3), locked_by VARCHAR(255) NOT NULL) \
                 ENGINE=InnoDB COLLATE=utf8mb4_bin"
            }
        }
    }

    /// The longest name that is its own key, in characters, where longer ones are hashed.
    pub(super) fn longest_name(self) -> Option<usize> {
        match self {
            Layout::Laravel => Some(255),
            Layout::ShedLock => Some(64),
            Layout::Own | Layout::Symfony => None,
        }
    }

    pub(super) fn key_of(self, name: &Arc<str>) -> Arc<str> {
        let digest = || hex::encode(Sha256::digest(&**name));
        match self.longest_name() {
            None if self == Layout::Symfony => digest().into(),
            Some(longest) if name.chars().count() > longest => {
                let start: String = name.chars().take(longest - HASH_DIGITS - 1).collect();
                format!("{start}#{}", &digest()[..HASH_DIGITS]).into()
            }
            _ => name.clone(),
        }
    }

    /// The seconds that crosslock adds to its own expiry, and those that it waits beyond the library's.
    ///
    /// Laravel goes by each PHP host's clock. Symfony rounds its clock either way, and ShedLock's column may.
    pub(super) fn margins(self) -> (u64, u64) {
        match self {
            Layout::Own => (0, 0),
            Layout::Laravel => (2, 2),
            Layout::Symfony => (1, 1),
            Layout::ShedLock => (1, 0),
        }
    }

    /// The server's clock, as the layout's column has it.
    pub fn now(self, product: Product) -> &'static str {
        match (self, product) {
            (Layout::Own, Postgres) => "clock_timestamp()",
            (Layout::Own, MySql) => "UTC_TIMESTAMP(6)",
            (Layout::ShedLock, Postgres) => "timezone('utc', clock_timestamp())",
            (Layout::ShedLock, MySql) => "UTC_TIMESTAMP(3)",
            (_, Postgres) => "extract(epoch FROM clock_timestamp())",
            (_, MySql) => "UNIX_TIMESTAMP(NOW(6))",
        }
    }
}

pub(super) const RECORD_COLUMNS: &[Column] =
    &[("token", Holds::Text, TOKEN_CHARS as u64), ("holder", Holds::Text, 65535)];

pub(super) fn records_definition(product: Product) -> &'static str {
    match product {
        Postgres => "(token text PRIMARY KEY, holder text NOT NULL)",
        MySql => "(token VARBINARY(42) PRIMARY KEY, holder TEXT CHARACTER SET ascii NOT NULL) ENGINE=InnoDB",
    }
}

pub(super) fn token_of(record: &HolderRecord) -> String {
    TOKEN_START.chars().chain(record.token.chars().filter(|c| *c != '-')).collect()
}

/// The record in JSON that any database's encoding can hold.
pub(super) fn ascii_json(record: &HolderRecord) -> String {
    let json = record.to_json();
    if json.is_ascii() {
        return json;
    }
    let escape =
        |unit: u16| if unit < 128 { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
    json.encode_utf16().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_its_own_key_unless_the_library_hashes_it_or_has_no_room() {
        let key = |layout: Layout, name: &str| layout.key_of(&name.into()).to_string();
        assert_eq!(key(Layout::Own, &"é".repeat(600)), "é".repeat(600));
        assert_eq!(key(Layout::Laravel, &"é".repeat(255)), "é".repeat(255));
        assert_eq!(key(Layout::Laravel, &"é".repeat(256)).chars().count(), 255);
        assert_eq!(key(Layout::ShedLock, &"a".repeat(64)), "a".repeat(64));
        assert_eq!(
            key(Layout::ShedLock, &"a".repeat(65)),
            "a".repeat(23) + "#635361c48bb9eab14198e76ea8ab7f1a41685d6a"
        );
        assert_eq!(
            key(Layout::Symfony, "foo"),
            "2c26b46b68ffc68ff99b453c1d30413413422d706483bfa0f98a5e886266e7ae"
        );
    }

    #[test]
    fn a_record_is_stored_in_ascii_and_reads_back() {
        let record = HolderRecord::new(&Request { name: "é🔒\n".into(), ..Request::default() });
        let json = ascii_json(&record);
        assert!(json.is_ascii());
        assert_eq!(HolderRecord::from_json(json.as_bytes()).unwrap().name, "é🔒\n");
        assert_eq!(token_of(&record).len(), TOKEN_CHARS);
    }
}
