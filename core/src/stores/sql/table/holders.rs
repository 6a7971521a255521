//! Reading rows as holders, and breaking their locks.

use super::batches::{Action, Batches};
use super::format::{TOKEN_CHARS, TOKEN_START};
use super::statements::{Entry, found};
use super::{Layout, Rows};
use crate::store::SHARED_END;
use crate::stores::cas::holders_in;
use crate::stores::common::prelude::*;
use crate::stores::sql::rows::{Cells, TextRow, read_signature};

/// A live row.
pub(super) struct Found {
    row: TextRow,
    pub ends_at: Moment,
}

impl Found {
    fn new(row: TextRow) -> Found {
        let left = row
            .number(found::SECONDS_LEFT)
            .and_then(|left: f64| Duration::try_from_secs_f64(left.max(0.)).ok());
        Found { row, ends_at: Moment::after(left) }
    }

    pub fn owner(&self) -> &str {
        self.row.text(found::OWNER)
    }

    /// Only crosslock's rows have one.
    pub fn token(&self) -> Option<&str> {
        self.owner().get(..TOKEN_CHARS).filter(|token| token.starts_with(TOKEN_START))
    }

    pub fn record(&self) -> Option<HolderRecord> {
        HolderRecord::from_json(self.row.text(found::RECORD).as_bytes())
    }

    /// Whether its record has a reader with this token.
    pub fn lists(&self, token: &str) -> bool {
        self.row.text(found::RECORD).contains(token)
    }

    pub fn is_shared(&self) -> bool {
        self.row.text(found::RECORD).ends_with(SHARED_END)
    }

    /// The one holder, or every reader.
    pub fn holders(&self, layout: Layout, key: &str) -> Vec<Holder> {
        match self.record().filter(|record| record.shared) {
            Some(record) => {
                let age = Duration::from_millis(record.ttl_ms).saturating_sub(self.ends_at.remaining());
                holders_in(&record, key, Some(age))
            }
            None => vec![self.holder(layout, key)],
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.row.is_true(found::IS_AWAITED)
    }

    fn holder(&self, layout: Layout, key: &str) -> Holder {
        let id = String::from(self.token().unwrap_or(self.owner()));
        let holder = match self.record() {
            Some(record) => Holder { id: record.owner.clone().unwrap_or(id), ..record.into_holder(key) },
            None => {
                let (pid, host) = self.owner().split(' ').nth(1).and_then(read_signature).unzip();
                let name = (layout != Layout::Symfony).then(|| key.into());
                let shedlocks = self.owner().split_once(' ').filter(|_| layout == Layout::ShedLock);
                let host = host.or(shedlocks.map(|(host, _)| host.into()));
                let since = shedlocks.and_then(|(_, since)| humantime::parse_rfc3339_weak(since).ok());
                Holder { id, key: key.into(), name, host, pid, since, ..Holder::default() }
            }
        };
        holder.with_time_left(Some(if self.ends_at == Moment::NEVER {
            Duration::MAX
        } else {
            self.ends_at.remaining()
        }))
    }
}

impl Batches {
    pub(super) async fn look(self: &Arc<Self>, entry: Arc<Entry>) -> Result<Option<Found>> {
        Ok(self.send(Action::Look, entry).answer().await?.row.map(Found::new))
    }
}

impl Rows {
    async fn look_at(&self, key: &str) -> Result<Option<Found>> {
        self.batches.look(Arc::new(Entry { key: key.into(), ..Entry::default() })).await
    }

    async fn holders_at(&self, key: &str) -> Result<Vec<Holder>> {
        Ok(self.look_at(key).await?.map(|found| found.holders(self.layout, key)).unwrap_or_default())
    }
}

#[async_trait]
impl Inspect for Rows {
    async fn holder(&self, name: &str) -> Result<Option<Holder>> {
        self.holder_of_key(&self.layout.key_of(&name.into())).await
    }

    async fn holder_of_key(&self, key: &str) -> Result<Option<Holder>> {
        Ok(self.holders_at(key).await?.into_iter().next())
    }

    async fn holders_of(&self, name: &str) -> Result<Vec<Holder>> {
        self.holders_at(&self.layout.key_of(&name.into())).await
    }

    async fn are_taken(&self, names: &[Arc<str>]) -> Result<Vec<bool>> {
        let look = |name| {
            self.batches
                .send(Action::Look, Arc::new(Entry { key: self.layout.key_of(name), ..Entry::default() }))
        };
        let mut taken = Vec::with_capacity(names.len());
        for mut look in names.iter().map(look).collect::<Vec<_>>() {
            taken.push(look.answer().await?.row.is_some());
        }
        Ok(taken)
    }

    async fn holders(&self, _prefix: &str) -> Result<Vec<Holder>> {
        let rows = self.connections.run(async |link| link.query(link.table.list()).await).await?;
        let holders = |row: TextRow| {
            let key = row.unhex(found::KEY);
            Found::new(row).holders(self.layout, &key)
        };
        Ok(rows.into_iter().flat_map(holders).collect())
    }

    async fn force_release(&self, name: &str, holder: &Holder, whole_connection: bool) -> Result<bool> {
        let key = self.layout.key_of(&name.into()).to_string();
        self.force_release_key(&Holder { key, ..holder.clone() }, whole_connection).await
    }

    async fn force_release_key(&self, holder: &Holder, _whole_connection: bool) -> Result<bool> {
        let key = &holder.key;
        if holder.status.is_shared {
            return self.groups.remove_reader(key, &holder.id).await;
        }
        let Some(found) =
            self.look_at(key).await?.filter(|found| found.holder(self.layout, key).id == holder.id)
        else {
            return Ok(false);
        };
        let entry = Entry { token: found.token().unwrap_or_default().into(), ..Entry::default() };
        let free = async |link: &mut super::link::Link| {
            link.query(link.table.forget(&[&entry]) + &link.table.free_from(key, found.owner())).await
        };
        Ok(!self.connections.run(free).await?.is_empty())
    }
}
