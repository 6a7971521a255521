//! The lock, written once for every store that can only compare and swap a record.
//!
//! A store implements [`Backend`]. [`CasStore`] builds locks, shared locks, leases, marks, the fence counter and
//! inspection on it.

mod backend;
mod claim;
mod fence;
mod marks;
mod readers;
mod record;
mod resending;
mod shares;
mod sweep;

use std::sync::Mutex;

pub use self::backend::Backend;
pub(crate) use self::backend::Watching;
use self::claim::CasClaim;
pub(crate) use self::readers::{ReaderClaim, WaitingWriter};
pub use self::record::{Record, RecordKey, Stored};
use self::resending::Resending;
pub(crate) use self::shares::{Groups, holders_in};
use crate::stores::common::prelude::*;

pub(crate) struct CasStore<B: Backend> {
    backend: Arc<Resending<B>>,
    groups: Arc<Groups<B>>,
    /// With whether there has been one.
    next_sweep: Mutex<(Moment, bool)>,
}

impl<B: Backend> CasStore<B> {
    pub fn new(backend: B) -> CasStore<B> {
        let (groups, next_sweep) = (Groups::new(backend), Mutex::new((Moment::now() + sweep::GAP, false)));
        CasStore { backend: groups.records.clone(), groups, next_sweep }
    }

    /// For a store's `configure`.
    pub fn opener(open: impl Fn() -> B + Send + Sync + 'static) -> Opener {
        Box::new(move || Arc::new(CasStore::new(open())))
    }
}

/// The live holder that `stored` shows, or its readers.
fn holders_of<B: Backend>(backend: &B, stored: &Stored<B::Version>) -> Vec<Holder> {
    let timing = backend.timing();
    let Some(record) = stored.live_holder(&timing) else { return Vec::new() };
    let age = stored.age.filter(|_| timing.expires || record.owner.is_some());
    holders_in(record, &backend.key_of(&record.name), age)
}

#[async_trait]
impl<B: Backend> Store for CasStore<B> {
    fn timing(&self) -> Timing {
        Timing { has_leases: true, has_shares: true, ..self.backend.timing() }
    }

    fn guarantees(&self) -> &'static str {
        B::GUARANTEES
    }

    fn ttl_in_force(&self, ttl: Duration) -> Duration {
        self.backend.ttl_in_force(ttl)
    }

    fn claim(self: Arc<Self>, request: &Request) -> Box<dyn Claim> {
        match request.is_shared {
            true => Box::new(ReaderClaim::new(&self.groups, request)),
            false => Box::new(CasClaim::new(self, request)),
        }
    }

    fn line(self: Arc<Self>, name: &Arc<str>) -> Option<Box<dyn Line>> {
        self.backend.line(name)
    }

    fn has_queue(&self) -> bool {
        self.backend.line("").is_some()
    }

    async fn draw_fence(&self, above: u64) -> Result<u64> {
        fence::draw(&self.backend, above).await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.backend.check().await
    }

    async fn close(&self) {
        self.backend.close();
    }
}

#[async_trait]
impl<B: Backend> Inspect for CasStore<B> {
    async fn holder(&self, name: &str) -> Result<Option<Holder>> {
        Ok(self.holders_of(name).await?.into_iter().next())
    }

    async fn holders_of(&self, name: &str) -> Result<Vec<Holder>> {
        let stored = self.backend.get(&RecordKey::Lock(name.into())).await?;
        Ok(stored.iter().flat_map(|stored| holders_of::<B>(&self.backend, stored)).collect())
    }

    async fn holders(&self, prefix: &str) -> Result<Vec<Holder>> {
        let locks = self.backend.list(prefix).await?;
        Ok(locks.iter().flat_map(|stored| holders_of::<B>(&self.backend, stored)).collect())
    }

    async fn force_release(&self, name: &str, holder: &Holder, _whole_connection: bool) -> Result<bool> {
        if holder.status.is_shared {
            return self.groups.remove_reader(name, &holder.id).await;
        }
        let key = RecordKey::Lock(name.into());
        let is_meant = |stored: &Stored<_>| {
            holders_of::<B>(&self.backend, stored).iter().any(|found| found.id == holder.id)
        };
        // A renewal between the two requests changes the version but not the holder.
        while let Some(stored) = self.backend.get(&key).await?.filter(is_meant) {
            if self.backend.delete(&key, stored.version).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
