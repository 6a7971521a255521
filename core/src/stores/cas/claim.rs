//! Taking, renewing and releasing a lock by conditional writes. Uncontended, each is one request.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse};

use super::{Backend, CasStore, Record, RecordKey, Stored, WaitingWriter, Watching, holders_of};
use crate::runtime::Process;
use crate::stores::common::prelude::*;

/// How long a waiter leaves a free lock to the first in its line, who may have died.
const RESERVED_FOR: Duration = Duration::from_millis(250);

/// What a claim knows of the lock's record.
enum Known<V> {
    /// It has not tried to acquire. A lease's claim then stands for any lease of its owner.
    Nothing,
    /// A write was sent, so only a read can tell.
    Unsure,
    Ours(V),
    Theirs(Box<Rival<V>>),
}

/// One version of the record, which is in the way.
struct Rival<V> {
    version: V,
    first_seen: Moment,
    holder: Option<Holder>,
    /// It outlasts each wait, so that one request serves them all.
    changed: Option<Fuse<BoxFuture<'static, ()>>>,
}

pub(super) struct CasClaim<B: Backend> {
    store: Arc<CasStore<B>>,
    key: RecordKey,
    record: HolderRecord,
    known: Known<B::Version>,
    granted: Option<B::Version>,
    /// Writes that would take the lock, and whose callers stopped waiting for them.
    unanswered: Vec<BoxFuture<'static, Result<Option<B::Version>>>>,
    /// A delete went unanswered, so a missing record may be this claim's doing.
    may_have_freed: bool,
    will_wait: bool,
    expects_rival: bool,
    /// Only a claim that has found readers pays for this.
    behind_readers: Option<Box<WaitingWriter<B>>>,
    watching: Option<Watching>,
}

impl<B: Backend> CasClaim<B> {
    pub fn new(store: Arc<CasStore<B>>, request: &Request) -> Self {
        CasClaim {
            will_wait: request.will_wait,
            ..Self::knowing(Known::Nothing, store, HolderRecord::new(request))
        }
    }

    fn knowing(known: Known<B::Version>, store: Arc<CasStore<B>>, record: HolderRecord) -> Self {
        let key = RecordKey::Lock(record.name.as_str().into());
        CasClaim {
            store,
            key,
            record,
            known,
            granted: None,
            unanswered: Vec::new(),
            may_have_freed: false,
            will_wait: false,
            expects_rival: false,
            behind_readers: None,
            watching: None,
        }
    }

    async fn is_taken(&mut self, stored: &Stored<B::Version>) -> Result<bool> {
        match stored.live_holder(&self.store.backend.timing()) {
            Some(record) if record.shared => {
                let new = || {
                    Box::new(WaitingWriter::new(
                        &self.store.groups,
                        &record.name.as_str().into(),
                        self.will_wait,
                    ))
                };
                Box::pin(self.behind_readers.get_or_insert_with(new).finds_readers(stored)).await
            }
            None if stored.is_reserved && self.will_wait => {
                Ok(self.rival_at(stored).is_none_or(|rival| rival.first_seen.elapsed() < RESERVED_FOR))
            }
            holder => Ok(holder.is_some() && !self.is_ours(&stored.record)),
        }
    }

    fn rival_at(&mut self, stored: &Stored<B::Version>) -> Option<&mut Rival<B::Version>> {
        match &mut self.known {
            Known::Theirs(rival) if rival.version == stored.version => Some(rival),
            _ => None,
        }
    }

    fn saw_rival(&mut self, stored: &Stored<B::Version>) {
        let holder = holders_of::<B>(&self.store.backend, stored).into_iter().next();
        match self.rival_at(stored) {
            Some(rival) => rival.holder = holder,
            None => {
                let (version, first_seen) = (stored.version.clone(), Moment::now());
                self.known = Known::Theirs(Box::new(Rival { version, first_seen, holder, changed: None }));
            }
        }
    }

    fn is_ours(&self, record: &Record) -> bool {
        matches!(record, Record::Holder(holder) if holder.token == self.record.token)
    }

    /// Writes this claim's record over `version`. The write goes on if the future is dropped.
    async fn take(&mut self, version: Option<B::Version>) -> Result<Option<Moment>> {
        (self.record, self.known) = (self.record.dated_now(), Known::Unsure);
        let (store, key, record) =
            (self.store.clone(), self.key.clone(), Record::Holder(self.record.clone()));
        let (sent, place) = (Moment::now(), self.unanswered.len());
        let put = Process::current()?.run(async move { store.backend.put(&key, record, version).await });
        self.unanswered.push(put.boxed());
        let answer = (&mut self.unanswered[place]).await;
        self.unanswered.truncate(place);
        self.granted = answer?;
        Ok(self.wrote(self.granted.clone(), sent))
    }

    fn wrote(&mut self, version: Option<B::Version>, sent: Moment) -> Option<Moment> {
        self.known = Known::Ours(version?);
        Some(sent)
    }

    /// Whether this claim's record was created again, by a late copy of its attempt. The grant was lost before that.
    fn is_late_copy(&self, stored: &Stored<B::Version>) -> bool {
        self.granted.as_ref().is_some_and(|granted| *granted != stored.version)
            && matches!(&stored.record, Record::Holder(holder) if !holder.renewed)
    }

    /// The version of the record if it is this claim's, for a write that follows at once.
    async fn version_to_change(&mut self, must_be_live: bool) -> Result<Option<B::Version>> {
        let owner = match &self.known {
            Known::Ours(version) => {
                let version = version.clone();
                self.known = Known::Unsure;
                return Ok(Some(version));
            }
            Known::Unsure => None,
            Known::Nothing if self.record.owner.is_some() => self.record.owner.clone(),
            Known::Nothing | Known::Theirs(..) => return Ok(None),
        };
        let Some(stored) = self.store.backend.get(&self.key).await? else { return Ok(None) };
        if self.is_ours(&stored.record) && self.is_late_copy(&stored) {
            self.store.backend.delete(&self.key, stored.version).await?;
            return Ok(None);
        } else if owner.is_none() {
            let is_wanted = !must_be_live || !stored.has_run_out(&self.store.backend.timing());
            return Ok((is_wanted && self.is_ours(&stored.record)).then_some(stored.version));
        }
        let lease = stored.live_holder(&self.store.backend.timing()).filter(|lease| lease.owner == owner);
        let Some(mut lease) = lease.cloned() else { return Ok(None) };
        lease.ttl_ms = self.record.ttl_ms;
        self.record = lease;
        Ok(Some(stored.version))
    }
}

#[async_trait]
impl<B: Backend> Claim for CasClaim<B> {
    async fn acquire(&mut self) -> Result<Option<Moment>> {
        loop {
            // Most locks are free, so the first attempt writes without looking.
            let is_first = matches!(self.known, Known::Nothing) && !self.expects_rival;
            let stored = if is_first { None } else { self.store.backend.get(&self.key).await? };
            if let Some(stored) = &stored
                && self.is_taken(stored).await?
            {
                self.saw_rival(stored);
                return Ok(None);
            }
            let takes_over = stored.as_ref().is_some_and(|stored| {
                stored.has_run_out(&self.store.backend.timing()) && !stored.record.is_foreign()
            });
            if let Some(sent) = self.take(stored.map(|stored| stored.version)).await? {
                self.behind_readers = None;
                self.store.sweep_if_due(takes_over);
                return Ok(Some(sent));
            }
        }
    }

    fn rival(&self) -> Option<Holder> {
        let Known::Theirs(rival) = &self.known else { return None };
        rival.holder.clone()
    }

    async fn wait(&mut self, _limit: Duration) {
        let Known::Theirs(rival) = &mut self.known else { return };
        let watch = || {
            let (backend, key, version) =
                (self.store.backend.clone(), self.key.clone(), rival.version.clone());
            async move { backend.changed(&key, &version).await }.boxed().fuse()
        };
        rival.changed.get_or_insert_with(watch).await;
    }

    fn expect_rival(&mut self) {
        self.expects_rival = true;
    }

    fn can_rest(&self) -> bool {
        self.behind_readers.is_none()
    }

    async fn notice(&mut self) -> bool {
        // A watch on a server costs a connection.
        if let Known::Theirs(rival) = &mut self.known
            && self.store.backend.resends()
        {
            rival.changed = None;
            return std::future::pending().await;
        }
        self.wait(Duration::MAX).await;
        false
    }

    fn on_loss(&mut self, notifier: LossNotifier) {
        let RecordKey::Lock(name) = &self.key else { return };
        self.watching = self.store.backend.on_loss(name, &self.record.token, notifier);
    }

    async fn renew(&mut self) -> Result<Option<Moment>> {
        // A write of ours whose reply was lost changes the version too, so a refused one proves no loss.
        while let Some(version) = self.version_to_change(true).await? {
            let (sent, record) =
                (Moment::now(), Record::Holder(HolderRecord { renewed: true, ..self.record.clone() }));
            // A lease may be renewed for another `ttl` than it was taken for.
            let written = match self.record.owner {
                Some(_) => self.store.backend.put(&self.key, record, Some(version)).await?,
                None => self.store.backend.renew(&self.key, record, version).await?,
            };
            if self.wrote(written, sent).is_some() {
                return Ok(Some(sent));
            }
        }
        Ok(None)
    }

    async fn release(&mut self) -> Result<Released> {
        self.watching = None;
        if let Some(writer) = &mut self.behind_readers {
            Box::pin(writer.give_up()).await?;
        }
        while let Some(version) = self.version_to_change(false).await? {
            let before = std::mem::replace(&mut self.may_have_freed, true);
            if self.store.backend.delete(&self.key, version).await? {
                break;
            }
            self.may_have_freed = before;
        }
        Ok(if self.may_have_freed { Released::Freed } else { Released::NotHeld })
    }

    fn late_grants(&mut self) -> Vec<LateGrant> {
        let gives_up_at = Moment::now() + Duration::from_millis(self.record.ttl_ms);
        let late_grant = |put| {
            let claim = Self::knowing(Known::Unsure, self.store.clone(), self.record.clone());
            let may_hold = within(gives_up_at, put).map(|answer| !matches!(answer, Some(Ok(None))));
            may_hold.map(|may_hold| may_hold.then(|| Box::new(claim) as Box<dyn Claim>)).boxed()
        };
        std::mem::take(&mut self.unanswered).into_iter().map(late_grant).collect()
    }
}
