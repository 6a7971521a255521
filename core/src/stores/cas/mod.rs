//! The lock, written once for every store that can only compare and swap a record.
//!
//! A store implements [`Backend`]. [`CasStore`] builds locks, shared locks, leases, marks, the fence counter and
//! inspection on it.

mod claim;
mod marks;
mod readers;
mod shares;

use self::claim::CasClaim;
pub(crate) use self::readers::{ReaderClaim, WaitingWriter};
pub(crate) use self::shares::{Groups, holders_in};
use crate::stores::common::prelude::*;

/// Where a record is kept.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum RecordKey {
    Lock(Arc<str>),
    Mark(Arc<str>),
    Fence,
}

#[derive(Debug, Clone)]
pub(crate) enum Record {
    Holder(HolderRecord),
    /// With how long it lasts from its write.
    Mark(Duration),
    Counter(u64),
}

impl Record {
    /// The acquisitions that it shows as holding the lock.
    pub fn tokens(&self) -> impl Iterator<Item = &str> {
        let record = if let Record::Holder(record) = self { Some(record) } else { None };
        let readers = record.into_iter().flat_map(|record| &record.shares).map(|share| &share.holder);
        record.into_iter().chain(readers.filter(|holder| holder.shared)).map(|holder| &*holder.token)
    }
}

/// A record as it was read.
pub(crate) struct Stored<V> {
    pub record: Record,
    pub version: V,
    /// The time since it was written, by the server's clock. It may be too low, but never too high.
    pub age: Duration,
}

impl<V> Stored<V> {
    /// Its holder, unless that has run out. A lease runs out even on a store whose holds do not.
    pub fn live_holder(&self, timing: &Timing) -> Option<&HolderRecord> {
        let Record::Holder(holder) = &self.record else { return None };
        let expires = timing.expires || holder.owner.is_some();
        (!expires || self.age < Duration::from_millis(holder.ttl_ms)).then_some(holder)
    }

    pub fn has_run_out(&self, timing: &Timing) -> bool {
        match self.record {
            Record::Holder(_) => self.live_holder(timing).is_none(),
            Record::Mark(lasts) => self.age >= lasts,
            Record::Counter(_) => false,
        }
    }
}

/// The requests for one record. Each is linearizable, and keeps the rules of [`crate::store`].
#[async_trait]
pub(crate) trait Records: Send + Sync + 'static {
    /// Names one write. It must never repeat for a key, even after a delete.
    type Version: Clone + Send + Sync;

    fn timing(&self) -> Timing;

    async fn get(&self, key: &RecordKey) -> Result<Option<Stored<Self::Version>>>;

    /// Replaces `if_version`, or without one creates the record. `None` if another write came first.
    async fn put(
        &self,
        key: &RecordKey,
        record: Record,
        if_version: Option<Self::Version>,
    ) -> Result<Option<Self::Version>>;

    /// False if the record no longer has that version.
    async fn delete(&self, key: &RecordKey, if_version: Self::Version) -> Result<bool>;

    /// Resolves when the record may no longer be at `version`. Without it, waiters poll.
    async fn changed(&self, _key: &RecordKey, _version: &Self::Version) {
        std::future::pending().await
    }

    /// For stores that can tell a holder between renewals that its `token` has left the record.
    fn on_loss(&self, _name: &Arc<str>, _token: &str, _notifier: LossNotifier) -> Option<Watching> {
        None
    }
}

/// The claim keeps it for as long as it wants to be told.
pub(crate) type Watching = Box<dyn Send>;

/// What else a whole store needs.
#[async_trait]
pub(crate) trait Backend: Records {
    /// As [`Store::guarantees`].
    const GUARANTEES: &str;

    /// The records of the same kind as `prefix`. Those whose name does not begin with its own may be left out.
    async fn list(&self, prefix: &RecordKey) -> Result<Vec<(RecordKey, Stored<Self::Version>)>>;

    /// As [`Store::check`].
    async fn check(&self) -> Result<Vec<Finding>>;
}

pub(crate) struct CasStore<B: Backend> {
    backend: Arc<B>,
    groups: Arc<Groups<B>>,
}

impl<B: Backend> CasStore<B> {
    pub fn new(backend: B) -> CasStore<B> {
        let backend = Arc::new(backend);
        CasStore { groups: Groups::new(backend.clone()), backend }
    }

    fn holders_in(&self, stored: &Stored<B::Version>) -> Vec<Holder> {
        let timing = self.timing();
        let Some(record) = stored.live_holder(&timing) else { return Vec::new() };
        holders_in(record, &record.name, (timing.expires || record.owner.is_some()).then_some(stored.age))
    }
}

#[async_trait]
impl<B: Backend> Store for CasStore<B> {
    fn timing(&self) -> Timing {
        Timing { has_shares: true, ..self.backend.timing() }
    }

    fn guarantees(&self) -> &'static str {
        B::GUARANTEES
    }

    fn claim(self: Arc<Self>, request: &Request) -> Box<dyn Claim> {
        match request.is_shared {
            true => Box::new(ReaderClaim::new(&self.groups, request)),
            false => Box::new(CasClaim::new(self, request)),
        }
    }

    async fn draw_fence(&self, above: u64) -> Result<u64> {
        loop {
            let (next, version) = match self.backend.get(&RecordKey::Fence).await? {
                Some(Stored { record: Record::Counter(last), version, .. }) => (last + 1, Some(version)),
                Some(_) => return Err(Error::refused("the fence counter holds something that is no number")),
                None => (1, None),
            };
            let next = next.max(above + 1);
            if self.backend.put(&RecordKey::Fence, Record::Counter(next), version).await?.is_some() {
                return Ok(next);
            }
        }
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.backend.check().await
    }
}

#[async_trait]
impl<B: Backend> Inspect for CasStore<B> {
    async fn holder(&self, name: &str) -> Result<Option<Holder>> {
        Ok(self.holders_of(name).await?.into_iter().next())
    }

    async fn holders_of(&self, name: &str) -> Result<Vec<Holder>> {
        let stored = self.backend.get(&RecordKey::Lock(name.into())).await?;
        Ok(stored.iter().flat_map(|stored| self.holders_in(stored)).collect())
    }

    async fn holders(&self, prefix: &str) -> Result<Vec<Holder>> {
        let locks = self.backend.list(&RecordKey::Lock(prefix.into())).await?;
        Ok(locks.iter().flat_map(|(_, stored)| self.holders_in(stored)).collect())
    }

    async fn force_release(&self, name: &str, holder: &Holder, _whole_connection: bool) -> Result<bool> {
        if holder.status.is_shared {
            return self.groups.remove_reader(name, &holder.id).await;
        }
        let key = RecordKey::Lock(name.into());
        let is_meant = |stored: &Stored<_>| self.holders_in(stored).iter().any(|found| found.id == holder.id);
        // A renewal between the two requests changes the version but not the holder.
        while let Some(stored) = self.backend.get(&key).await?.filter(is_meant) {
            if self.backend.delete(&key, stored.version).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
