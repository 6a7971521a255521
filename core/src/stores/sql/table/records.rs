//! Crosslock's own rows as records that can be compared and swapped, which is how readers share one.
//!
//! A row's version is its token. The first reader takes the row as any lock does, and the last frees it so.

use super::batches::{Action, Batches};
use super::connections::Connections;
use super::format::token_of;
use super::holders::Found;
use super::statements::Entry;
use super::watch::Watch;
use crate::stores::cas::{Backend, Record, RecordKey, Stored, Watching};
use crate::stores::common::error::not_a_lock;
use crate::stores::common::prelude::*;
use crate::stores::sql::sleep_until_poll;

/// Waiting readers poll on multiples of this, so that many go out as one statement.
const POLL: Duration = Duration::from_millis(25);

pub(super) struct RowRecords {
    pub connections: Arc<Connections>,
    pub batches: Arc<Batches>,
    pub watch: Arc<Watch>,
}

fn name_in(key: &RecordKey) -> Result<Arc<str>> {
    let RecordKey::Lock(name) = key else { return Err(Error::unsupported("this table has only locks")) };
    Ok(name.clone())
}

impl Found {
    /// A writer renews its row under one token, so a row that was found live must never look run out.
    pub fn stored(&self, key: &str) -> Result<Stored<String>> {
        let record = self.record().ok_or_else(|| not_a_lock("row", key))?;
        let age = Duration::from_millis(record.ttl_ms)
            .saturating_sub(self.ends_at.remaining().max(Duration::from_millis(1)));
        Ok(Stored::new(Record::Holder(record), self.owner().into(), age))
    }
}

#[async_trait]
impl Backend for RowRecords {
    type Version = String;

    fn resends(&self) -> bool {
        false
    }

    fn timing(&self) -> Timing {
        Timing::default()
    }

    async fn get(&self, key: &RecordKey) -> Result<Option<Stored<String>>> {
        let key = name_in(key)?;
        let found = self.batches.look(Arc::new(Entry { key: key.clone(), ..Entry::default() })).await?;
        found.map(|found| found.stored(&key)).transpose()
    }

    async fn put(
        &self,
        key: &RecordKey,
        record: Record,
        if_version: Option<String>,
    ) -> Result<Option<String>> {
        let (key, Record::Holder(record)) = (name_in(key)?, record) else { return Ok(None) };
        let token = token_of(&record);
        let is_written = match if_version {
            Some(old) => {
                let replaced = self
                    .connections
                    .run(async |link| link.query(link.table.replace(&key, &old, &record)).await);
                !replaced.await?.is_empty()
            }
            None => {
                let entry = Entry { key, token: token.clone(), record: Some(record), ..Entry::default() };
                self.batches.send(Action::Take, Arc::new(entry)).answer().await?.row.is_some()
            }
        };
        Ok(is_written.then_some(token))
    }

    async fn delete(&self, key: &RecordKey, token: String) -> Result<bool> {
        let entry = Entry { key: name_in(key)?, token, ..Entry::default() };
        Ok(self.batches.send(Action::Free, Arc::new(entry)).answer().await?.row.is_some())
    }

    async fn changed(&self, _key: &RecordKey, _version: &String) {
        sleep_until_poll(POLL).await;
    }

    fn on_loss(&self, name: &Arc<str>, token: &str, notifier: LossNotifier) -> Option<Watching> {
        let entry = Entry { key: name.clone(), token: token.into(), is_reader: true, ..Entry::default() };
        Some(Box::new(self.watch.add(Arc::new(entry), notifier)))
    }
}
