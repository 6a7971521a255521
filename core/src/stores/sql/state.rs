//! The state of one connection: which locks it holds, and what is to be sent next. No I/O.

use std::collections::{HashMap, VecDeque};
use std::task::Waker;

use super::FIRST_LEASE;
use super::dialect::{Identity, Mode, Round, ServerLock};
use crate::stores::common::prelude::*;

/// Keeps a statement short enough not to delay a heartbeat, and its reply within a socket's buffer.
const KEYS_PER_ROUND: usize = 500;

#[derive(Default)]
pub(super) struct ConnectionState {
    pub entries: HashMap<u64, Entry>,
    last_id: u64,
    to_lock: VecDeque<u64>,
    to_unlock: VecDeque<u64>,
    /// How many entries are not over.
    live: usize,
    /// The connection's idle timeout, which is the `ttl` of all its holds. It changes only while there are none.
    pub ttl: Option<Duration>,
    /// How many entries at [`Status::Held`] there are for each key and mode. All readers count as number 0.
    held: HashMap<ServerLock, usize>,
    /// When the first of the current run of holds was granted.
    pub holding_since: Option<Moment>,
    /// The entry that has this connection to itself, and until when it waits on the server.
    pub queued: Option<(u64, Moment)>,
    pub wants_heartbeat: bool,
    pub rounds_sent: u64,
    /// The last round that was answered, and when it was sent.
    pub confirmed: Option<(u64, Moment)>,
    /// How long the last round that did not wait took.
    pub round_trip: Duration,
    /// Known once it is connected.
    pub identity: Option<Identity>,
    pub is_stalled: bool,
    pub has_ended: bool,
}

pub(super) struct Entry {
    lock: ServerLock,
    ttl: Duration,
    pub status: Status,
    /// Cleared when its claim releases, so that a late grant is given back.
    pub is_wanted: bool,
    pub has_handle: bool,
    pub waker: Option<Waker>,
    pub notifier: Option<LossNotifier>,
}

#[derive(Clone)]
pub(super) enum Status {
    Unsent,
    Sent,
    /// With the time at which the request was sent.
    Held(Moment),
    Releasing,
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

/// A round on its way, with the entries that it is about.
pub(super) struct Batch {
    pub round: Round,
    number: u64,
    sent: Moment,
    ids: Vec<u64>,
}

impl ConnectionState {
    /// The idle timeout that the connection needs, if it is in use.
    pub fn lease(&self) -> Option<Duration> {
        self.ttl.filter(|_| self.live > 0)
    }

    pub fn has_holds(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn has_work(&self) -> bool {
        self.wants_heartbeat || !self.to_lock.is_empty() || !self.to_unlock.is_empty()
    }

    /// Adds an attempt, and gives its id. One that queues needs a connection with nothing else on it.
    pub fn add_attempt(&mut self, lock: &ServerLock, ttl: Duration, queues_until: Option<Moment>) -> u64 {
        self.last_id += 1;
        let (id, lock, status) = (self.last_id, lock.clone(), Status::Unsent);
        let entry =
            Entry { lock, ttl, status, is_wanted: true, has_handle: true, waker: None, notifier: None };
        self.entries.insert(id, entry);
        self.ttl = self.lease().or(Some(ttl));
        self.live += 1;
        self.to_lock.push_back(id);
        self.queued = queues_until.map(|until| (id, until));
        id
    }

    /// Unlocks go first, so a key that one claim has left is never on the connection twice with its next claim.
    pub fn next_batch(&mut self) -> Batch {
        let mut ids: Vec<u64> = self.to_unlock.drain(..self.to_unlock.len().min(KEYS_PER_ROUND)).collect();
        let unlock: Vec<_> = ids.iter().filter_map(|id| Some(self.entries.get(id)?.lock.clone())).collect();
        let (mut lock, mut put_off, mut stacks) = (Vec::new(), Vec::new(), false);
        while ids.len() < KEYS_PER_ROUND
            && let Some(id) = self.to_lock.pop_front()
        {
            match self.entries.get_mut(&id).filter(|entry| matches!(entry.status, Status::Unsent)) {
                // The server would stack it on the hold, and undoing a failed round would then free that hold.
                Some(entry) if is_in_the_way(&self.held, &entry.lock) => {
                    self.advance(id, Status::Over(Outcome::Busy))
                }
                // If the others come back busy, it can still have its own `ttl`.
                Some(entry) if self.held.is_empty() && !lock.is_empty() && Some(entry.ttl) != self.ttl => {
                    put_off.push(id)
                }
                Some(entry) => {
                    if self.held.is_empty() {
                        self.ttl = Some(entry.ttl);
                    }
                    entry.status = Status::Sent;
                    stacks |= self.held.contains_key(&counted_as(&entry.lock));
                    lock.push(entry.lock.clone());
                    ids.push(id);
                }
                None => {}
            }
        }
        put_off.into_iter().rev().for_each(|id| self.to_lock.push_front(id));
        self.wants_heartbeat = false;
        self.rounds_sent += 1;
        let is_last = self.live == unlock.len();
        Batch {
            round: Round {
                lease: self.ttl.unwrap_or(FIRST_LEASE),
                unlock,
                lock,
                queues_until: self.queued.filter(|(id, _)| ids == [*id]).map(|(_, until)| until),
                has_holds: self.has_holds(),
                stacks,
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
            let status = match answers.map(|answers| answers[index]) {
                _ if index < batch.round.unlock.len() => Status::Over(Outcome::Freed),
                Ok(true) => Status::Held(batch.sent),
                Ok(false) => Status::Over(Outcome::Busy),
                Err(error) => Status::Over(Outcome::Failed(Box::new(error.clone()))),
            };
            self.advance(*id, status);
        }
        self.confirmed = Some((batch.number, batch.sent));
        if batch.round.queues_until.is_none() {
            self.round_trip = batch.sent.elapsed();
        }
        self.is_stalled = false;
    }

    /// Sends the attempts that have not gone out yet to look for another connection.
    pub fn stall(&mut self) {
        self.is_stalled = true;
        for id in std::mem::take(&mut self.to_lock) {
            self.advance(id, Status::Over(Outcome::Failed(Box::new(Error::no_answer()))));
        }
    }

    /// Ends every entry, and gives the holders that have to be told.
    pub fn end(&mut self, ending: &Ending) -> Vec<LossNotifier> {
        self.has_ended = true;
        let (Ending::Broken(error) | Ending::Abandoned(error)) = ending;
        let failed = Outcome::Failed(Box::new(error.clone()));
        let in_doubt =
            self.identity.clone().map(|identity| Outcome::Unknown(Box::new((error.clone(), identity))));
        let mut notifiers = Vec::new();
        let outcome = |(id, entry): (&u64, &mut Entry)| {
            notifiers.extend(entry.notifier.take());
            let outcome = match (&entry.status, ending, &in_doubt) {
                // The connection may have broken before the holder was done, and nothing can show that it had not.
                (Status::Held(_), ..) | (Status::Releasing, Ending::Broken(_), _) => &Outcome::Gone,
                (Status::Sent | Status::Releasing, _, Some(in_doubt)) => in_doubt,
                _ => &failed,
            };
            (*id, outcome.clone())
        };
        let outcomes: Vec<_> = self.entries.iter_mut().map(outcome).collect();
        outcomes.into_iter().for_each(|(id, outcome)| self.advance(id, Status::Over(outcome)));
        notifiers
    }

    /// Every change of status but the sending goes through here, which keeps the counts. Over is final.
    pub fn advance(&mut self, id: u64, status: Status) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        match entry.status {
            Status::Over(_) => return,
            Status::Held(_) => {
                let counted = counted_as(&entry.lock);
                if let Some(count @ 2..) = self.held.remove(&counted) {
                    self.held.insert(counted, count - 1);
                }
            }
            _ => {}
        }
        entry.status =
            if matches!(status, Status::Held(_)) && !entry.is_wanted { Status::Releasing } else { status };
        entry.waker.take().into_iter().for_each(Waker::wake);
        self.queued.take_if(|(queued, _)| *queued == id);
        match entry.status {
            Status::Held(sent) => {
                self.holding_since = self.holding_since.filter(|_| !self.held.is_empty()).or(Some(sent));
                *self.held.entry(counted_as(&entry.lock)).or_default() += 1;
            }
            Status::Releasing => self.to_unlock.push_back(id),
            Status::Over(_) => {
                self.live -= 1;
                if !entry.has_handle {
                    self.entries.remove(&id);
                }
            }
            Status::Unsent | Status::Sent => {}
        }
    }
}

fn counted_as(lock: &ServerLock) -> ServerLock {
    let mode = if let Mode::Shared(_) = lock.mode { Mode::Shared(0) } else { lock.mode };
    ServerLock { key: lock.key.clone(), mode }
}

/// To the server, the locks of one connection never conflict.
fn is_in_the_way(held: &HashMap<ServerLock, usize>, lock: &ServerLock) -> bool {
    let other = if lock.mode == Mode::Exclusive { Mode::Shared(0) } else { Mode::Gate };
    [Mode::Exclusive, other]
        .into_iter()
        .any(|mode| held.contains_key(&ServerLock { key: lock.key.clone(), mode }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TTL: Duration = Duration::from_secs(2);

    fn exclusive(key: i64) -> ServerLock {
        ServerLock::exclusive(Key::Number(key))
    }

    /// Sends the next round, and has the server say yes to all of it.
    fn grant_all(state: &mut ConnectionState) -> Round {
        let batch = state.next_batch();
        state.settle(&batch, Ok(&vec![true; batch.ids.len()]));
        batch.round
    }

    #[test]
    fn a_key_that_is_held_is_busy_without_asking_the_server_again() {
        let (mut state, key) = (ConnectionState::default(), exclusive(1));
        state.add_attempt(&key, TTL, None);
        grant_all(&mut state);
        let second = state.add_attempt(&key, TTL, None);
        assert_eq!(grant_all(&mut state).lock, []);
        assert!(matches!(state.entries[&second].status, Status::Over(Outcome::Busy)));
        assert!(state.has_holds());
    }

    #[test]
    fn a_key_is_locked_again_only_after_every_waiting_unlock() {
        let mut state = ConnectionState::default();
        let keys: Vec<_> = (0..=KEYS_PER_ROUND as i64).map(exclusive).collect();
        let ids: Vec<u64> = keys.iter().map(|key| state.add_attempt(key, TTL, None)).collect();
        while state.has_work() {
            grant_all(&mut state);
        }
        ids.into_iter().for_each(|id| state.advance(id, Status::Releasing));
        let last = &keys[KEYS_PER_ROUND..];
        state.add_attempt(&last[0], TTL, None);

        assert_eq!(grant_all(&mut state).lock, []);
        let round = grant_all(&mut state);
        assert_eq!((&round.unlock[..], &round.lock[..], round.is_last), (last, last, false));
    }

    #[test]
    fn a_hold_never_changes_the_ttl_of_those_before_it() {
        let mut state = ConnectionState::default();
        for (key, ttl) in [(1, TTL), (2, TTL * 5), (3, TTL / 2)] {
            state.add_attempt(&exclusive(key), ttl, None);
            assert_eq!(grant_all(&mut state).lease, TTL);
        }
    }

    #[test]
    fn a_busy_attempt_does_not_pass_its_ttl_on() {
        let mut state = ConnectionState::default();
        state.add_attempt(&exclusive(1), TTL * 5, None);
        state.add_attempt(&exclusive(2), TTL, None);
        let busy = state.next_batch();
        state.settle(&busy, Ok(&[false]));
        let round = grant_all(&mut state);
        assert_eq!((round.lock, round.lease), (vec![exclusive(2)], TTL));
    }
}
