//! A shared lock as one record, which lists its readers and the writers that wait for them.
//!
//! To anyone else that record is a plain lock. Each change rewrites it whole, so all the changes that one client has
//! pending go out in one write.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, Weak};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use super::{Backend, Record, RecordKey, Resending, Stored, holders_of};
use crate::base::jittered;
use crate::runtime::Process;
use crate::store::Share;
use crate::stores::common::prelude::*;

/// After this long, the next caller sends the pending changes too. The request may have been lost.
const LONGEST_TURN: Duration = Duration::from_millis(200);
/// After each race that it loses, a client pauses for twice as many of its round trips, up to so many doublings.
const MOST_DOUBLINGS: u32 = 4;

/// The one holder that `record` shows, or its readers. Without an `age`, they never run out.
pub(crate) fn holders_in(record: &HolderRecord, key: &str, age: Option<Duration>) -> Vec<Holder> {
    let holder = |holder: &HolderRecord, left_ms| {
        let time_left = age.map(|age| Duration::from_millis(left_ms).saturating_sub(age));
        HolderRecord { name: record.name.clone(), ..holder.clone() }
            .into_holder(key)
            .with_time_left(time_left)
    };
    if !record.shared {
        return vec![holder(record, record.ttl_ms)];
    }
    let readers = record.shares.iter().filter(|share| share.holder.shared);
    let readers = readers.map(|share| holder(&share.holder, share.left_ms));
    readers.filter(|reader| reader.status.time_left != Some(Duration::ZERO)).collect()
}

/// The shared locks that one client is using.
pub(crate) struct Groups<R: Backend> {
    pub records: Arc<Resending<R>>,
    by_name: Mutex<HashMap<Arc<str>, Weak<Group<R>>>>,
}

impl<R: Backend> Groups<R> {
    pub fn new(backend: R) -> Arc<Groups<R>> {
        Arc::new(Groups { records: Resending::new(backend), by_name: Mutex::default() })
    }

    pub(super) fn get(self: &Arc<Self>, name: &Arc<str>) -> Arc<Group<R>> {
        let mut by_name = locked(&self.by_name);
        by_name.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let group = Arc::new(Group {
                groups: self.clone(),
                name: name.clone(),
                turn: tokio::sync::Mutex::default(),
                pending: Mutex::default(),
                seen: Mutex::new(Seen { version: None, writer: None, entries: Vec::new() }),
                unanswered: Mutex::default(),
            });
            by_name.insert(name.clone(), Arc::downgrade(&group));
            group
        })
    }

    /// False if the lock has no such reader.
    pub async fn remove_reader(self: &Arc<Self>, name: &str, token: &str) -> Result<bool> {
        let call = Call::new(Change::Leave(token.into()));
        self.get(&name.into()).send(&call).await.map(|_| call.was_listed.load(Relaxed))
    }
}

pub(super) enum Change {
    /// Lists a reader, unless a writer holds the lock or waits for it. Or lists a waiting writer, if there are readers.
    /// One that is listed already is renewed.
    Join(HolderRecord),
    Renew(String),
    Leave(String),
}

pub(super) struct Call {
    change: Change,
    /// Whether it was listed at any look, even before a write whose reply was lost.
    pub was_listed: AtomicBool,
    /// When the write was sent, if that has left it listed.
    answer: OnceLock<Option<Moment>>,
}

impl Call {
    pub fn new(change: Change) -> Arc<Call> {
        Arc::new(Call { change, was_listed: false.into(), answer: OnceLock::new() })
    }
}

#[derive(Clone)]
struct Entry {
    holder: Arc<HolderRecord>,
    revision: u64,
    /// It has surely run out by then.
    ends: Moment,
}

/// Only its own process renews an entry, so a token and a revision never come together twice.
fn next_revision() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed)
}

/// The record as it was last read or written.
#[derive(Clone)]
pub(super) struct Seen<V> {
    pub version: Option<V>,
    writer: Option<Holder>,
    entries: Vec<Entry>,
}

impl<V> Seen<V> {
    pub fn has_readers(&self) -> bool {
        self.entries.iter().any(|entry| entry.holder.shared)
    }

    pub fn writer(&self) -> Option<Holder> {
        self.writer.clone()
    }

    /// Whether `call` has changed anything, and whether it is listed afterwards.
    fn apply(&mut self, call: &Call, is_confirmed: bool) -> (bool, bool) {
        let (Change::Join(HolderRecord { token, .. }) | Change::Renew(token) | Change::Leave(token)) =
            &call.change;
        let place = self.entries.iter().position(|entry| entry.holder.token == *token);
        call.was_listed.fetch_or(place.is_some() && is_confirmed, Relaxed);
        match (&call.change, place) {
            (Change::Leave(_), Some(place)) => {
                self.entries.remove(place);
                return (true, false);
            }
            (_, Some(place)) => {
                let entry = &mut self.entries[place];
                (entry.revision, entry.ends) = (next_revision(), Moment::NEVER);
            }
            (Change::Join(holder), None) if self.admits(holder) => {
                let holder = Arc::new(HolderRecord { name: String::new(), ..holder.dated_now() });
                self.entries.push(Entry { holder, revision: next_revision(), ends: Moment::NEVER });
            }
            (_, None) => return (false, false),
        }
        (true, true)
    }

    fn admits(&self, holder: &HolderRecord) -> bool {
        match holder.shared {
            true => self.writer.is_none() && self.entries.iter().all(|entry| entry.holder.shared),
            false => self.has_readers(),
        }
    }

    /// `None` if nobody is left. An entry that has no end yet gets its whole `ttl`.
    fn to_record(&self, name: &Arc<str>) -> Option<HolderRecord> {
        let share = |Entry { holder, revision, ends }: &Entry| {
            let left_ms = holder.ttl_ms.min(ends.remaining().as_millis() as u64 + 1);
            Share { holder: (**holder).clone(), left_ms, revision: *revision }
        };
        let shares: Vec<_> = self.entries.iter().map(share).collect();
        let ttl = Duration::from_millis(shares.iter().map(|share| share.left_ms).max()?);
        let request = Request { name: name.clone(), ttl, is_shared: true, ..Request::default() };
        Some(HolderRecord { shares, ..HolderRecord::new(&request) })
    }
}

type Write<V> = Shared<BoxFuture<'static, Result<Option<V>>>>;

/// One client's part in one shared lock.
pub(super) struct Group<R: Backend> {
    pub groups: Arc<Groups<R>>,
    pub name: Arc<str>,
    turn: tokio::sync::Mutex<()>,
    /// A caller that is cancelled takes its call with it.
    pending: Mutex<Vec<Weak<Call>>>,
    /// At first a guess: most locks are free.
    pub seen: Mutex<Seen<R::Version>>,
    /// Writes that may yet take effect.
    pub unanswered: Mutex<Vec<Write<R::Version>>>,
}

impl<R: Backend> Group<R> {
    pub fn key(&self) -> RecordKey {
        RecordKey::Lock(self.name.clone())
    }

    /// Takes in a read. Each write starts the record's age again, so a dead reader is also timed by this client's clock.
    pub fn observe(&self, stored: Option<&Stored<R::Version>>) -> Seen<R::Version> {
        let (timing, mut seen) = (self.groups.records.timing(), locked(&self.seen));
        let live =
            stored.and_then(|stored| Some((stored.live_holder(&timing)?, stored.age.unwrap_or_default())));
        let known: HashMap<_, _> =
            seen.entries.iter().map(|old| ((&old.holder.token, old.revision), old.ends)).collect();
        let entry = |share: &Share, age| {
            let ends = Moment::after(
                timing.expires.then(|| Duration::from_millis(share.left_ms).saturating_sub(age)),
            );
            let ends =
                known.get(&(&share.holder.token, share.revision)).map_or(ends, |known| ends.min(*known));
            Entry { holder: Arc::new(share.holder.clone()), revision: share.revision, ends }
        };
        let entries = live
            .iter()
            .flat_map(|(record, age)| record.shares.iter().map(|share| entry(share, *age)))
            .collect();
        let writer = stored
            .filter(|_| live.is_some_and(|(record, _)| !record.shared))
            .and_then(|stored| holders_of::<R>(&self.groups.records, stored).pop());
        *seen = Seen { version: stored.map(|stored| stored.version.clone()), writer, entries };
        let mut current = seen.clone();
        current.entries.retain(|entry| !entry.ends.has_passed());
        current
    }

    /// Gives the time of sending of a write that lists the caller, if there was one.
    pub async fn send(&self, call: &Arc<Call>) -> Result<Option<Moment>> {
        locked(&self.pending).push(Arc::downgrade(call));
        let turn = self.turn.lock().await;
        let mut sending = pin!(async {
            match self.send_until_answered(call, true).await {
                // The store may have refused another caller's change.
                Err(error) if !error.is_retryable() => self.send_until_answered(call, false).await,
                answer => answer,
            }
        });
        if let Some(answer) = within(Moment::now() + LONGEST_TURN, &mut sending).await {
            return answer;
        }
        drop(turn);
        sending.await
    }

    async fn send_until_answered(&self, call: &Arc<Call>, takes_others: bool) -> Result<Option<Moment>> {
        let (records, key) = (&self.groups.records, self.key());
        for round in 0.. {
            if let Some(answer) = call.answer.get() {
                return Ok(*answer);
            }
            // They are chosen before the read, so that no answer is older than its call.
            let calls = if takes_others { self.pending_calls() } else { vec![Arc::downgrade(call)] };
            let (began, is_read) = (Moment::now(), round > 0);
            let mut seen = match is_read {
                true => self.observe(records.get(&key).await?.as_ref()),
                false => locked(&self.seen).clone(),
            };
            seen.entries.retain(|entry| !entry.ends.has_passed());
            let apply =
                |call: &Weak<Call>| call.upgrade().map_or((false, false), |call| seen.apply(&call, is_read));
            let outcomes: Vec<_> = calls.iter().map(apply).collect();
            let sent = Moment::now();
            let is_settled = match outcomes.iter().any(|(has_changed, _)| *has_changed) {
                true => self.write(seen).await?,
                false => is_read,
            };
            if is_settled {
                for (call, (has_changed, is_listed)) in calls.iter().zip(outcomes) {
                    let Some(call) = call.upgrade() else { continue };
                    call.was_listed.fetch_or(has_changed, Relaxed);
                    call.answer.get_or_init(|| is_listed.then_some(sent));
                }
            } else if is_read {
                let pause = began.elapsed().min(LONGEST_TURN / 16) * (1 << MOST_DOUBLINGS.min(round - 1));
                sleep_until(Moment::now() + jittered(pause)).await;
            }
        }
        Err(Error::no_answer())
    }

    fn pending_calls(&self) -> Vec<Weak<Call>> {
        let mut pending = locked(&self.pending);
        pending.retain(|call| call.upgrade().is_some_and(|call| call.answer.get().is_none()));
        pending.clone()
    }

    /// Replaces the version that was seen. False if another write came first. It goes on if the future is dropped.
    async fn write(&self, mut seen: Seen<R::Version>) -> Result<bool> {
        let (records, key, version) = (self.groups.records.clone(), self.key(), seen.version.take());
        let Some(record) = seen.to_record(&self.name) else {
            let is_deleted = match version {
                Some(version) => records.delete(&key, version).await?,
                None => true,
            };
            *locked(&self.seen) = seen;
            return Ok(is_deleted);
        };
        let expires = records.timing().expires;
        let put = async move { records.put(&key, Record::Holder(record), version).await };
        let put = Process::current()?.run(put).boxed().shared();
        locked(&self.unanswered).push(put.clone());
        seen.version = put.await?;
        locked(&self.unanswered).retain(|write| write.peek().is_none());
        for entry in seen.entries.iter_mut().filter(|_| expires) {
            entry.ends = entry.ends.min(Moment::now() + Duration::from_millis(entry.holder.ttl_ms));
        }
        let is_written = seen.version.is_some();
        if is_written {
            *locked(&self.seen) = seen;
        }
        Ok(is_written)
    }
}

impl<R: Backend> Drop for Group<R> {
    fn drop(&mut self) {
        let mut by_name = locked(&self.groups.by_name);
        if by_name.get(&self.name).is_some_and(|group| group.strong_count() == 0) {
            by_name.remove(&self.name);
        }
    }
}
