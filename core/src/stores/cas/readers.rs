//! The claim of a reader, and the part that a writer's claim needs while it finds readers.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};

use super::shares::{Call, Change, Group, Groups};
use super::{Backend, Stored, Watching};
use crate::stores::common::prelude::*;

pub(crate) struct ReaderClaim<R: Backend> {
    group: Arc<Group<R>>,
    record: HolderRecord,
    may_be_listed: bool,
    /// An attempt was not answered, so it may take effect even after the release.
    is_in_doubt: bool,
    /// A release was not answered, so a missing entry may be its doing.
    may_have_freed: bool,
    watching: Option<Watching>,
    /// It outlasts each wait, so that one request serves them all.
    changed: Option<(R::Version, BoxFuture<'static, ()>)>,
}

impl<R: Backend> ReaderClaim<R> {
    pub fn new(groups: &Arc<Groups<R>>, request: &Request) -> Self {
        Self::of(groups.get(&request.name), HolderRecord::new(request))
    }

    fn of(group: Arc<Group<R>>, record: HolderRecord) -> Self {
        ReaderClaim {
            group,
            record,
            may_be_listed: false,
            is_in_doubt: false,
            may_have_freed: false,
            watching: None,
            changed: None,
        }
    }
}

#[async_trait]
impl<R: Backend> Claim for ReaderClaim<R> {
    async fn acquire(&mut self) -> Result<Option<Moment>> {
        let was_in_doubt = std::mem::replace(&mut self.is_in_doubt, true);
        self.may_be_listed = true;
        let granted = self.group.send(&Call::new(Change::Join(self.record.clone()))).await?;
        (self.may_be_listed, self.is_in_doubt) = (granted.is_some() || was_in_doubt, was_in_doubt);
        Ok(granted)
    }

    fn rival(&self) -> Option<Holder> {
        locked(&self.group.seen).writer()
    }

    async fn wait(&mut self, _limit: Duration) {
        let version = locked(&self.group.seen).version.clone();
        let Some(version) = version else { return };
        self.changed.take_if(|(watched, _)| *watched != version);
        let (records, key) = (self.group.groups.records.clone(), self.group.key());
        let watch = || (version.clone(), async move { records.changed(&key, &version).await }.boxed());
        (&mut self.changed.get_or_insert_with(watch).1).await;
        self.changed = None;
    }

    fn on_loss(&mut self, notifier: LossNotifier) {
        self.changed = None;
        self.watching = self.group.groups.records.on_loss(&self.group.name, &self.record.token, notifier);
    }

    async fn renew(&mut self) -> Result<Option<Moment>> {
        self.group.send(&Call::new(Change::Renew(self.record.token.clone()))).await
    }

    async fn release(&mut self) -> Result<Released> {
        self.watching = None;
        if !self.may_be_listed {
            return Ok(Released::NotHeld);
        }
        let may_have_freed = std::mem::replace(&mut self.may_have_freed, true);
        let call = Call::new(Change::Leave(self.record.token.clone()));
        self.group.send(&call).await?;
        Ok(if may_have_freed || call.was_listed.load(Relaxed) { Released::Freed } else { Released::NotHeld })
    }

    fn late_grants(&mut self) -> Vec<LateGrant> {
        if !std::mem::take(&mut self.is_in_doubt) {
            return Vec::new();
        }
        let writes = join_all(locked(&self.group.unanswered).clone());
        let settled = within(Moment::now() + Duration::from_millis(self.record.ttl_ms), writes);
        let claim = ReaderClaim { may_be_listed: true, ..Self::of(self.group.clone(), self.record.clone()) };
        vec![settled.map(|_| Some(Box::new(claim) as Box<dyn Claim>)).boxed()]
    }
}

/// Keeps later readers out, by an entry in the record that runs out soon after the writer has stopped asking.
pub(crate) struct WaitingWriter<R: Backend> {
    group: Arc<Group<R>>,
    record: HolderRecord,
    will_wait: bool,
    /// When the entry is to be written again, if it may be there.
    renew_at: Option<Moment>,
}

impl<R: Backend> WaitingWriter<R> {
    pub fn new(groups: &Arc<Groups<R>>, name: &Arc<str>, will_wait: bool) -> Self {
        let timing = groups.records.timing();
        let request = Request { ttl: timing.poll.1 * 2 + timing.slow_reply, ..Request::default() };
        WaitingWriter {
            group: groups.get(name),
            record: HolderRecord::new(&request),
            will_wait,
            renew_at: None,
        }
    }

    /// Whether the shared record `stored` still has readers. If not, the writer may replace it.
    pub async fn finds_readers(&mut self, stored: &Stored<R::Version>) -> Result<bool> {
        let has_readers = self.group.observe(Some(stored)).has_readers();
        if has_readers && self.will_wait && self.renew_at.is_none_or(Moment::has_passed) {
            let now = *self.renew_at.insert(Moment::now());
            if self.group.send(&Call::new(Change::Join(self.record.clone()))).await?.is_some() {
                self.renew_at = Some(now + Duration::from_millis(self.record.ttl_ms / 4));
            }
        }
        Ok(has_readers)
    }

    /// Lets readers in again.
    pub async fn give_up(&mut self) -> Result<()> {
        if self.renew_at.is_some() {
            self.group.send(&Call::new(Change::Leave(self.record.token.clone()))).await?;
            self.renew_at = None;
        }
        Ok(())
    }
}
