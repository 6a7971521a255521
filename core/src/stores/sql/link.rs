//! The books of one connection: which locks it holds, and what is to be sent next. No I/O.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::sync::Notify;

use super::dialect::{Identity, Round};
use crate::clock::Moment;
use crate::error::Error;
use crate::store::{Key, Revoker};
use crate::sync::{locked, until};

/// Keeps a statement short enough not to delay a heartbeat, and its reply within a socket's buffer.
const KEYS_PER_ROUND: usize = 500;

#[derive(Default)]
pub(super) struct Link {
    pub books: Mutex<Books>,
    /// Wakes the driver.
    pub work: Notify,
    /// Signals each answered round, and the end.
    pub answered: Notify,
}

#[derive(Default)]
pub(super) struct Books {
    entries: HashMap<u64, Entry>,
    last_id: u64,
    to_lock: VecDeque<u64>,
    to_unlock: VecDeque<u64>,
    /// How many entries that are not over have each `ttl`.
    ttls: BTreeMap<Duration, usize>,
    /// How many entries are at [`Stage::Held`].
    pub holds: usize,
    /// When the first of the current run of holds was granted.
    pub holding_since: Option<Moment>,
    /// The entry that has this connection to itself, and until when it waits on the server.
    pub queued: Option<(u64, Moment)>,
    pub wants_heartbeat: bool,
    rounds_sent: u64,
    /// The last round that was answered, and when it was sent.
    confirmed: Option<(u64, Moment)>,
    /// Known once it is connected.
    pub identity: Option<Identity>,
    pub is_stalled: bool,
    pub has_ended: bool,
}

struct Entry {
    key: Key,
    ttl: Duration,
    stage: Stage,
    /// Cleared when its claim lets go, so that a late grant is given back.
    is_wanted: bool,
    has_ticket: bool,
    waker: Option<Waker>,
    revoker: Option<Revoker>,
}

#[derive(Clone)]
pub(super) enum Stage {
    Unsent,
    Asked,
    /// With the time at which the request was sent.
    Held(Moment),
    Freeing,
    Over(Outcome),
}

#[derive(Clone)]
pub(super) enum Outcome {
    Busy,
    Freed,
    /// It was held, and the server dropped it.
    Gone,
    /// The attempt failed, and left nothing behind.
    Failed(Box<Error>),
    /// The connection ended before the answer, so its session may live on with the lock.
    Unknown(Box<(Error, Identity)>),
}

/// A round on its way, with the entries that it is about.
pub(super) struct Batch {
    pub round: Round,
    /// Until when the one key may wait on the server.
    pub queues_until: Option<Moment>,
    number: u64,
    sent: Moment,
    ids: Vec<u64>,
}

impl Books {
    /// The idle timeout that the connection needs: no shorter than any `ttl` on it.
    pub fn lease(&self) -> Option<Duration> {
        self.ttls.last_key_value().map(|(ttl, _)| *ttl)
    }

    pub fn has_only(&self, ttl: Duration) -> bool {
        self.ttls.len() == 1 && self.lease() == Some(ttl)
    }

    pub fn has_work(&self) -> bool {
        self.wants_heartbeat || !self.to_lock.is_empty() || !self.to_unlock.is_empty()
    }

    /// Unlocks go first, so a key that one claim has left is never on the connection twice with its next claim.
    pub fn next_batch(&mut self, idle_lease: Duration) -> Batch {
        let mut ids: Vec<u64> = self.to_unlock.drain(..self.to_unlock.len().min(KEYS_PER_ROUND)).collect();
        let unlock: Vec<Key> = ids.iter().filter_map(|id| Some(self.entries.get(id)?.key.clone())).collect();
        let mut lock = Vec::new();
        while ids.len() < KEYS_PER_ROUND
            && let Some(id) = self.to_lock.pop_front()
        {
            if let Some(entry) =
                self.entries.get_mut(&id).filter(|entry| matches!(entry.stage, Stage::Unsent))
            {
                entry.stage = Stage::Asked;
                lock.push(entry.key.clone());
                ids.push(id);
            }
        }
        self.wants_heartbeat = false;
        self.rounds_sent += 1;
        let is_last = self.ttls.values().sum::<usize>() == unlock.len();
        Batch {
            queues_until: self.queued.filter(|(id, _)| ids == [*id]).map(|(_, until)| until),
            round: Round {
                lease: self.lease().unwrap_or(idle_lease),
                unlock,
                lock,
                has_holds: self.holds > 0,
                is_last,
            },
            number: self.rounds_sent,
            sent: Moment::now(),
            ids,
        }
    }

    /// Takes in the answer for each key of `batch`, or the error for which all its keys were unlocked.
    pub fn settle(&mut self, batch: &Batch, answers: Result<&[bool], &Error>) {
        for (index, id) in batch.ids.iter().enumerate() {
            let stage = match answers.map(|answers| answers[index]) {
                _ if index < batch.round.unlock.len() => Stage::Over(Outcome::Freed),
                Ok(true) => Stage::Held(batch.sent),
                Ok(false) => Stage::Over(Outcome::Busy),
                Err(error) => Stage::Over(Outcome::Failed(Box::new(error.clone()))),
            };
            self.advance(*id, stage);
        }
        self.confirmed = Some((batch.number, batch.sent));
        self.is_stalled = false;
    }

    /// Sends the attempts that have not gone out yet to look for another connection.
    pub fn stall(&mut self) {
        self.is_stalled = true;
        for id in std::mem::take(&mut self.to_lock) {
            self.advance(id, Stage::Over(Outcome::Failed(Box::new(Error::no_answer()))));
        }
    }

    /// Every change of stage but the sending goes through here, which keeps the counts. Over is final.
    fn advance(&mut self, id: u64, stage: Stage) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        match entry.stage {
            Stage::Over(_) => return,
            Stage::Held(_) => self.holds -= 1,
            _ => {}
        }
        entry.stage =
            if matches!(stage, Stage::Held(_)) && !entry.is_wanted { Stage::Freeing } else { stage };
        entry.waker.take().into_iter().for_each(Waker::wake);
        self.queued.take_if(|(queued, _)| *queued == id);
        match entry.stage {
            Stage::Held(sent) => {
                self.holding_since = self.holding_since.filter(|_| self.holds > 0).or(Some(sent));
                self.holds += 1;
            }
            Stage::Freeing => self.to_unlock.push_back(id),
            Stage::Over(_) => {
                let count = self.ttls.entry(entry.ttl).or_insert(1);
                *count -= 1;
                if *count == 0 {
                    self.ttls.remove(&entry.ttl);
                }
                if !entry.has_ticket {
                    self.entries.remove(&id);
                }
            }
            Stage::Unsent | Stage::Asked => {}
        }
    }
}

impl Link {
    /// Adds an attempt, unless the link has ended. One that queues needs a link with nothing else on it.
    pub fn enter(self: &Arc<Self>, key: &Key, ttl: Duration, queues_until: Option<Moment>) -> Option<Ticket> {
        let mut books = Some(locked(&self.books)).filter(|books| !books.has_ended)?;
        books.last_id += 1;
        let (id, key, stage) = (books.last_id, key.clone(), Stage::Unsent);
        let entry = Entry { key, ttl, stage, is_wanted: true, has_ticket: true, waker: None, revoker: None };
        books.entries.insert(id, entry);
        *books.ttls.entry(ttl).or_default() += 1;
        books.to_lock.push_back(id);
        books.queued = queues_until.map(|until| (id, until));
        drop(books);
        self.work.notify_one();
        Some(Ticket { link: self.clone(), id })
    }

    /// Ends the link if `when` says so, and tells its holders. The driver then closes the connection.
    pub fn end_if(&self, ending: Ending, when: impl FnOnce(&Books) -> bool) -> bool {
        let mut books = locked(&self.books);
        if books.has_ended || !when(&books) {
            return books.has_ended;
        }
        books.has_ended = true;
        let (Ending::Broken(error) | Ending::Abandoned(error)) = &ending;
        let failed = Outcome::Failed(Box::new(error.clone()));
        let in_doubt =
            books.identity.clone().map(|identity| Outcome::Unknown(Box::new((error.clone(), identity))));
        let mut revokers = Vec::new();
        let outcome = |(id, entry): (&u64, &mut Entry)| {
            revokers.extend(entry.revoker.take());
            let outcome = match (&entry.stage, &ending, &in_doubt) {
                (Stage::Held(_), ..) | (Stage::Freeing, Ending::Broken(_), _) => &Outcome::Gone,
                (Stage::Asked | Stage::Freeing, _, Some(in_doubt)) => in_doubt,
                _ => &failed,
            };
            (*id, outcome.clone())
        };
        let outcomes: Vec<_> = books.entries.iter_mut().map(outcome).collect();
        outcomes.into_iter().for_each(|(id, outcome)| books.advance(id, Stage::Over(outcome)));
        drop(books);
        revokers.iter().for_each(Revoker::revoke);
        self.work.notify_one();
        self.answered.notify_waiters();
        true
    }
}

pub(super) enum Ending {
    /// The server or the network ended the connection, at a time unknown.
    Broken(Error),
    /// This client gave it up.
    Abandoned(Error),
}

impl Ending {
    pub fn unwanted() -> Ending {
        Ending::Abandoned(Error::unreachable("the connection was closed"))
    }
}

/// One attempt on one link, and then its hold. Dropping it frees whatever it has or gets.
pub(super) struct Ticket {
    link: Arc<Link>,
    id: u64,
}

impl Ticket {
    pub fn stage(&self) -> Stage {
        locked(&self.link.books).entries[&self.id].stage.clone()
    }

    /// Ready with `Ok` and the time of sending while it is held, and with its outcome once it is over.
    pub fn poll(&self, context: &Context) -> Poll<Result<Moment, Outcome>> {
        let mut books = locked(&self.link.books);
        let Some(entry) = books.entries.get_mut(&self.id) else { return Poll::Ready(Err(Outcome::Gone)) };
        match &entry.stage {
            Stage::Held(sent) => Poll::Ready(Ok(*sent)),
            Stage::Over(outcome) => Poll::Ready(Err(outcome.clone())),
            _ => {
                entry.waker = Some(context.waker().clone());
                Poll::Pending
            }
        }
    }

    pub async fn answer(&self) -> Result<Moment, Outcome> {
        std::future::poll_fn(|context| self.poll(context)).await
    }

    pub fn on_loss(&self, revoker: Revoker) {
        let mut books = locked(&self.link.books);
        match books.entries.get_mut(&self.id).filter(|entry| matches!(entry.stage, Stage::Held(_))) {
            Some(entry) => entry.revoker = Some(revoker),
            None => {
                drop(books);
                revoker.revoke();
            }
        }
    }

    /// The time of sending of a round that began after this call; `None` if the lock is not held.
    pub async fn confirm(&self) -> Option<Moment> {
        let earlier_rounds = {
            let mut books = locked(&self.link.books);
            if !std::mem::replace(&mut books.wants_heartbeat, true) {
                self.link.work.notify_one();
            }
            books.rounds_sent
        };
        until(&self.link.answered, || {
            let books = locked(&self.link.books);
            if !matches!(books.entries[&self.id].stage, Stage::Held(_)) {
                return Some(None);
            }
            books.confirmed.filter(|(round, _)| *round > earlier_rounds).map(|(_, sent)| Some(sent))
        })
        .await
    }

    /// Starts to give up whatever it has or gets.
    pub fn let_go(&self) {
        let mut books = locked(&self.link.books);
        let Some(entry) = books.entries.get_mut(&self.id).filter(|entry| entry.is_wanted) else { return };
        (entry.is_wanted, entry.revoker) = (false, None);
        match entry.stage {
            Stage::Unsent => books.advance(self.id, Stage::Over(Outcome::Freed)),
            Stage::Held(_) => books.advance(self.id, Stage::Freeing),
            Stage::Asked => {
                drop(books);
                // The driver cannot cancel a statement, so a wait ends with its connection.
                let waits_on = |books: &Books| {
                    books.queued.is_some_and(|(id, until)| id == self.id && !ends_soon(until))
                };
                self.link.end_if(Ending::unwanted(), waits_on);
            }
            Stage::Freeing | Stage::Over(_) => return,
        }
        self.link.work.notify_one();
    }
}

/// Whether a wait on the server is so near its end that its answer is worth waiting for.
pub(super) fn ends_soon(until: Moment) -> bool {
    until.remaining() < Duration::from_millis(20)
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.let_go();
        let mut books = locked(&self.link.books);
        match books.entries.get_mut(&self.id) {
            Some(entry) if !matches!(entry.stage, Stage::Over(_)) => entry.has_ticket = false,
            _ => drop(books.entries.remove(&self.id)),
        }
    }
}
