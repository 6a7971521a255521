//! Finding holders, and breaking their locks. What the server shows depends on rights and plugins.
//!
//! Any account can ask who has a lock of a given name, and little else. So a hold shows its serial by holding a
//! second lock, whose name ends in it.

use std::collections::HashMap;

use super::connection::MySession;
use super::format::{Flavour, OWN, literal};
use crate::stores::common::prelude::*;
use crate::stores::sql::dialect::Holders;
use crate::stores::sql::error::has_other_locks;
use crate::stores::sql::rows::{Cells, read_signature};
use crate::stores::sql::serials::{connection_of, holder_id};

/// Serials come round again after so many, since a look-up has to try each.
pub(super) const SERIALS: u32 = 256;

/// With its instrument off the table is merely empty, so a first row says whether it is on.
const LOCKS_BY_INSTRUMENT: &str = "\
    SELECT 0, '' FROM performance_schema.setup_instruments \
    WHERE NAME = 'wait/lock/metadata/sql/mdl' AND ENABLED = 'YES' AND @@performance_schema; \
    SELECT DISTINCT PROCESSLIST_ID, COALESCE(OBJECT_NAME, OBJECT_SCHEMA) FROM performance_schema.metadata_locks \
    JOIN performance_schema.threads ON THREAD_ID = OWNER_THREAD_ID \
    WHERE OBJECT_TYPE = 'USER LEVEL LOCK' AND LOCK_STATUS = 'GRANTED'";
const LOCKS_BY_PLUGIN: &str = "\
    SELECT 0, ''; \
    SELECT THREAD_ID, TABLE_SCHEMA FROM information_schema.METADATA_LOCK_INFO WHERE LOCK_TYPE = 'User lock'";
const SIGNATURES: &str = "\
    SELECT PROCESSLIST_ID, VARIABLE_VALUE FROM performance_schema.user_variables_by_thread \
    JOIN performance_schema.threads USING (THREAD_ID) WHERE VARIABLE_NAME = 'crosslock'";

#[async_trait]
impl Holders for MySession {
    async fn holders_of(&mut self, key: &Key) -> Result<Vec<Holder>> {
        let Some(id) = self.id_of_holder(key).await? else { return Ok(Vec::new()) };
        self.describe(vec![(id, self.server_name(key))]).await
    }

    async fn holders(&mut self, prefix: &str) -> Result<Vec<Holder>> {
        let row = self.row("SELECT @@read_only".into()).await?;
        self.require_primary(row.text(0))?;
        let locks = self.locks().await?.ok_or_else(|| Error::unsupported(self.how_to_list()))?;
        let serials: HashMap<_, u32> = (locks.iter().filter(|(_, name)| name.starts_with(OWN)))
            .filter_map(|(id, name)| name.rsplit_once('#').map(|(stem, serial)| (id, stem, serial)))
            .filter_map(|(id, stem, serial)| Some(((*id, format!("{stem}#")), serial.parse().ok()?)))
            .collect();
        let with_id = |(id, name): &(u64, String)| {
            let serial = serials.get(&(*id, self.flavour.serial_stem(name))).copied();
            (holder_id(&id.to_string(), serial), name.clone())
        };
        let locks = locks.iter().filter(|(_, name)| !is_own(name)).map(with_id).collect();
        let mut holders = self.describe(locks).await?;
        holders.iter_mut().for_each(|holder| holder.name = self.flavour.listed_name(&holder.key, prefix));
        Ok(holders)
    }

    async fn are_taken(&mut self, keys: &[Key]) -> Result<Vec<bool>> {
        let look = |key| format!(",IS_USED_LOCK({}) IS NOT NULL", literal(&self.server_name(key)));
        let row =
            self.row(format!("SELECT CONCAT(''{}) a", keys.iter().map(look).collect::<String>())).await?;
        Ok(row.text(0).bytes().map(|answer| answer == b'1').collect())
    }

    async fn end_holder(&mut self, key: &Key, id: &str, whole_connection: bool) -> Result<bool> {
        let Some(connection) = connection_of(id) else { return Ok(false) };
        let mut held = 1;
        if !whole_connection {
            let counts = |(holder, name): &&(u64, String)| *holder == connection && !is_own(name);
            held = self.locks().await?.iter().flatten().filter(counts).count() as u64;
        }
        match self.id_of_holder(key).await?.as_deref() == Some(id) {
            // A list that lacks this very lock says nothing of others.
            true if held == 0 => Err(Error::refused(format!(
                "breaking it ends its holder's connection, and other locks may go too: {}, \
                 or ask for the whole connection",
                self.how_to_list()
            ))),
            true if held > 1 => Err(has_other_locks(held - 1)),
            true => self.kill(connection).await,
            false => Ok(false),
        }
    }
}

/// Whether this is a serial's lock or that of a check, and not merely a name that begins like them.
fn is_own(name: &str) -> bool {
    let is_digits = |rest: &str| rest.chars().all(|c| c.is_ascii_hexdigit() || c == '#');
    name.strip_prefix(OWN).is_some_and(|rest| rest.len() > 12 && is_digits(rest))
}

impl MySession {
    async fn id_of_holder(&mut self, key: &Key) -> Result<Option<String>> {
        let name = self.server_name(key);
        let (holder, stem) = (format!("IS_USED_LOCK({})", literal(&name)), self.flavour.serial_stem(&name));
        let serials: String = (0..SERIALS).map(|serial| format!(",IS_USED_LOCK('{stem}{serial}')")).collect();
        let row =
            self.row(format!("SELECT {holder} a, @@read_only b, FIELD({holder}{serials}) - 1 c")).await?;
        self.require_primary(row.text(1))?;
        Ok(row.present(0).map(|connection| holder_id(&connection, row.number(2))))
    }

    /// Each lock's connection and name, if the server lists them.
    pub async fn locks(&mut self) -> Result<Option<Vec<(u64, String)>>> {
        for listing in [LOCKS_BY_PLUGIN, LOCKS_BY_INSTRUMENT] {
            if let Some([first, locks @ ..]) = self.rows_if_allowed(listing.into()).await?.as_deref()
                && first.text(0) == "0"
            {
                return Ok(Some(
                    locks.iter().filter_map(|row| Some((row.number(0)?, row.text(1).into()))).collect(),
                ));
            }
        }
        Ok(None)
    }

    pub fn how_to_list(&self) -> &'static str {
        match self.flavour {
            Flavour::MySql => {
                "the server does not list its locks to this account; grant it SELECT on performance_schema.*, \
                 and keep the instrument wait/lock/metadata/sql/mdl on"
            }
            Flavour::MariaDb => {
                "the server does not list its locks to this account; run INSTALL SONAME 'metadata_lock_info', or \
                 turn on performance_schema with its instrument wait/lock/metadata/sql/mdl and grant SELECT on it"
            }
        }
    }

    /// A crosslock client's own word for its host and pid, or else the address that the server sees.
    async fn describe(&mut self, locks: Vec<(String, String)>) -> Result<Vec<Holder>> {
        let addresses = self.by_connection("SELECT ID, HOST FROM information_schema.PROCESSLIST").await?;
        let signatures = self.by_connection(SIGNATURES).await?;
        let holder = |(id, key): (String, String)| {
            let connection = connection_of(&id).unwrap_or_default();
            let (pid, host) =
                signatures.get(&connection).and_then(|signature| read_signature(signature)).unzip();
            let address = addresses
                .get(&connection)
                .map(|address| address.rsplit_once(':').map_or(&**address, |(host, _)| host));
            Holder { id, key, host: host.or(address.map(String::from)), pid, ..Holder::default() }
        };
        Ok(locks.into_iter().map(holder).collect())
    }

    async fn by_connection(&mut self, listing: &str) -> Result<HashMap<u64, String>> {
        let rows = self.rows_if_allowed(listing.into()).await?;
        Ok(rows.iter().flatten().filter_map(|row| Some((row.number(0)?, row.present(1)?))).collect())
    }
}
