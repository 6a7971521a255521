//! One acquisition's row. All its attempts bear one token, so any of them may be repeated.

use std::sync::atomic::Ordering;

use futures_util::FutureExt;

use super::Rows;
use super::batches::{Action, Answer, Pending};
use super::format::token_of;
use super::holders::Found;
use super::notices::Subscription;
use super::records::RowRecords;
use super::statements::Entry;
use super::watch::Watched;
use crate::stores::cas::{Record, RecordKey, WaitingWriter};
use crate::stores::common::prelude::*;
use crate::stores::sql::sleep_until_poll;

/// Polls double in length. They fall on multiples of their length, so that many go out as one statement.
const LONGEST_POLL: Duration = Duration::from_millis(100);
const POLL_DOUBLINGS: u32 = 4;
/// The shortest `ttl`, since an attempt never shortens its own row.
const RESERVED_MS: u64 = 1000;

pub(super) struct RowClaim {
    store: Arc<Rows>,
    entry: Arc<Entry>,
    ttl: Duration,
    /// It outlives a caller who stops waiting, since a release must come after it.
    attempt: Option<Pending>,
    /// The row may bear this claim's token.
    may_hold: bool,
    /// An attempt failed after it was sent, and so may yet take effect.
    is_in_doubt: bool,
    release: Option<Pending>,
    /// A release failed after it was sent, so a missing row may be this claim's doing.
    may_have_freed: bool,
    has_asked: bool,
    will_wait: bool,
    /// Only a claim that has found its lock taken pays for this.
    waiting: Option<Box<Waiting>>,
    watched: Option<Watched>,
}

#[derive(Default)]
struct Waiting {
    rival: Option<Found>,
    /// Another transaction had the row locked. That seldom ends soon.
    is_blocked: bool,
    polls: u32,
    notices: Option<Subscription>,
    /// The last rival whose release this claim asked to have announced.
    marked: String,
    behind_readers: Option<WaitingWriter<RowRecords>>,
}

impl RowClaim {
    pub fn new(store: Arc<Rows>, request: &Request) -> RowClaim {
        let record = HolderRecord::new(request);
        let (key, token) = (store.layout.key_of(&request.name), token_of(&record));
        let entry = Arc::new(Entry { key, token, record: Some(record), ..Entry::default() });
        RowClaim { will_wait: request.will_wait, ..RowClaim::of(store, entry, request.ttl) }
    }

    fn of(store: Arc<Rows>, entry: Arc<Entry>, ttl: Duration) -> RowClaim {
        RowClaim {
            store,
            entry,
            ttl,
            attempt: None,
            may_hold: false,
            is_in_doubt: false,
            release: None,
            may_have_freed: false,
            has_asked: false,
            will_wait: false,
            waiting: None,
            watched: None,
        }
    }

    fn send(&self, action: Action) -> Pending {
        self.store.batches.send(action, self.entry.clone())
    }

    fn owner(&self) -> Option<&String> {
        self.entry.record.as_ref()?.owner.as_ref()
    }

    async fn find_rival(&self) -> Result<Option<Found>> {
        let found = self.store.batches.look(self.entry.clone()).await?;
        Ok(found.filter(|found| found.token() != Some(&self.entry.token)))
    }

    /// Keeps later readers out while `rival` has any. Once it has none, it reserves the row for this claim's next
    /// attempt, and is true.
    async fn follows_readers(&mut self, rival: &Found) -> Result<bool> {
        let (groups, key) = (&self.store.groups, &self.entry.key);
        let (stored, waiting) = (rival.stored(key)?, self.waiting.get_or_insert_default());
        let writer =
            waiting.behind_readers.get_or_insert_with(|| WaitingWriter::new(groups, key, self.will_wait));
        let Some(record) = self.entry.record.as_ref() else { return Ok(false) };
        if writer.finds_readers(&stored).await? {
            return Ok(false);
        }
        self.may_hold = true;
        let record = Record::Holder(HolderRecord { ttl_ms: RESERVED_MS, ..record.clone() });
        groups.records.put(&RecordKey::Lock(key.clone()), record, Some(stored.version)).await.map(|_| true)
    }

    /// Waits for the attempt that is under way, or else for a new one, and notes what it may have left.
    async fn take(&mut self) -> Result<Answer> {
        let attempt = self.attempt.take().unwrap_or_else(|| self.send(Action::Take));
        let attempt = self.attempt.insert(attempt);
        let answer = attempt.answer().await;
        match &answer {
            Ok(answer) => self.may_hold = answer.row.is_some(),
            Err(_) if attempt.take_back() => {}
            Err(error) => {
                (self.may_hold, self.is_in_doubt) = (true, self.is_in_doubt || error.is_retryable())
            }
        }
        self.attempt = None;
        answer
    }

    /// A lease that this claim did not take is found by its owner.
    async fn adopt_lease(&mut self) -> Result<()> {
        if self.owner().is_some() && !self.has_asked && !self.may_hold {
            let found = self.store.batches.look(self.entry.clone()).await?;
            let is_own =
                |found: &Found| found.record().is_some_and(|lease| lease.owner.as_ref() == self.owner());
            if let Some(token) = found.filter(is_own).as_ref().and_then(Found::token) {
                let (key, record) = (self.entry.key.clone(), self.entry.record.clone());
                self.entry = Arc::new(Entry { key, token: token.into(), record, ..Entry::default() });
                self.may_hold = true;
            }
        }
        Ok(())
    }

    /// Waits for the release to be announced, having asked for that. False if it will not be.
    async fn wait_for_notice(&mut self) -> bool {
        let (Some(notices), Some(waiting)) = (&self.store.notices, &mut self.waiting) else { return false };
        let is_new = waiting.notices.is_none();
        let subscription = waiting.notices.get_or_insert_with(|| notices.subscribe(&self.entry.key));
        let Some(rival) = waiting.rival.as_ref().filter(|rival| notices.is_listening() && !rival.is_shared())
        else {
            return false;
        };
        if !rival.is_awaited() {
            if std::mem::replace(&mut waiting.marked, rival.owner().into()) == rival.owner() {
                return false;
            }
            drop(self.send(Action::MarkAwaited).answer().await);
        } else if !is_new {
            within(rival.ends_at, subscription.notice()).await;
        }
        // Otherwise the release may have come just before, so another look follows at once.
        true
    }
}

#[async_trait]
impl Claim for RowClaim {
    async fn acquire(&mut self) -> Result<Option<Moment>> {
        let is_first = !std::mem::replace(&mut self.has_asked, true);
        // A read costs the server less than an attempt, and does not get in the holder's way.
        let looks_first = self.waiting.is_some() || self.store.expects_rivals.load(Ordering::Relaxed);
        let mut rival = if looks_first && self.attempt.is_none() { self.find_rival().await? } else { None };
        let (mut granted, mut is_blocked) = (None, false);
        let mut is_worth_trying = rival.is_none();
        loop {
            if is_worth_trying {
                let answer = self.take().await?;
                is_blocked = answer.is_blocked;
                granted = (answer.row.is_some() && !is_blocked).then_some(answer.sent);
                rival = if granted.is_none() { self.find_rival().await.unwrap_or_default() } else { None };
            }
            let Some(readers) = rival.as_ref().filter(|rival| rival.is_shared()) else { break };
            is_worth_trying = Box::pin(self.follows_readers(readers)).await?;
            if !is_worth_trying {
                break;
            }
        }
        if is_first {
            self.store.expects_rivals.store(granted.is_none(), Ordering::Relaxed);
        }
        if granted.is_some() {
            self.waiting = None;
        } else {
            let waiting = self.waiting.get_or_insert_default();
            (waiting.rival, waiting.is_blocked) = (rival, is_blocked);
        }
        Ok(granted)
    }

    fn rival(&self) -> Option<Holder> {
        self.waiting.as_ref()?.rival.as_ref()?.holders(self.store.layout, &self.entry.key).into_iter().next()
    }

    async fn wait(&mut self, _limit: Duration) {
        if self.wait_for_notice().await {
            return;
        }
        let waiting = self.waiting.get_or_insert_default();
        if waiting.is_blocked && waiting.rival.is_none() {
            return std::future::pending().await;
        }
        let gap = LONGEST_POLL / (1 << POLL_DOUBLINGS.saturating_sub(waiting.polls / 4));
        waiting.polls = waiting.polls.saturating_add(1);
        sleep_until_poll(gap).await;
    }

    fn expect_rival(&mut self) {
        self.waiting.get_or_insert_default().polls = 0;
    }

    fn can_rest(&self) -> bool {
        self.waiting.as_ref().is_none_or(|waiting| waiting.behind_readers.is_none())
    }

    async fn notice(&mut self) -> bool {
        let subscription = self.waiting.as_ref().and_then(|waiting| waiting.notices.as_ref());
        let Some(subscription) = subscription else { return std::future::pending().await };
        subscription.notice().await;
        false
    }

    fn on_loss(&mut self, notifier: LossNotifier) {
        self.watched = Some(self.store.watch.add(self.entry.clone(), notifier));
    }

    async fn renew(&mut self) -> Result<Option<Moment>> {
        self.adopt_lease().await?;
        if !self.may_hold {
            return Ok(None);
        }
        let renewal = Action::Renew { ttl: self.ttl, may_shorten: self.owner().is_some() };
        let answer = self.send(renewal).answer().await?;
        Ok(answer.row.map(|_| answer.sent))
    }

    async fn release(&mut self) -> Result<Released> {
        if let Some(writer) = self.waiting.as_mut().and_then(|waiting| waiting.behind_readers.as_mut()) {
            Box::pin(writer.give_up()).await?;
        }
        (self.waiting, self.watched) = (None, None);
        self.attempt.take_if(|attempt| attempt.take_back());
        if self.attempt.is_some() {
            drop(self.take().await);
        }
        self.adopt_lease().await?;
        if !self.may_hold {
            return Ok(Released::NotHeld);
        }
        self.may_have_freed |= self.release.take().is_some_and(|earlier| !earlier.take_back());
        let release = self.send(Action::Free);
        let was_held = self.release.insert(release).answer().await?.row.is_some();
        (self.release, self.may_hold) = (None, false);
        Ok(if was_held || self.may_have_freed { Released::Freed } else { Released::NotHeld })
    }

    fn late_grants(&mut self) -> Vec<LateGrant> {
        if !std::mem::take(&mut self.is_in_doubt) {
            return Vec::new();
        }
        let claim =
            RowClaim { may_hold: true, ..RowClaim::of(self.store.clone(), self.entry.clone(), self.ttl) };
        vec![self.store.batches.doubts_end().map(|()| Some(Box::new(claim) as Box<dyn Claim>)).boxed()]
    }
}
