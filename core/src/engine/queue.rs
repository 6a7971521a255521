//! First come, first served per store key. Only the head of a line talks to the store; the rest go by its answers.
//!
//! A writer keeps the turn while it holds the lock. A reader passes it on when it is granted.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use once_cell::race::OnceBox;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use super::{Engine, Wait};
use crate::base::{Error, Moment, Result, locked, sleep_until, until, within, within_running};
use crate::store::{Holder, Key};

#[derive(Default)]
pub(crate) struct Queue {
    /// Each line, with the number of waiters in it.
    lines: Mutex<HashMap<Key, (Arc<KeyQueue>, usize)>>,
}

struct KeyQueue {
    /// One permit, handed over in order of arrival.
    turn: Semaphore,
    last: Mutex<LastAnswer>,
    /// Made by the first who listens, since most lines never have more than a head.
    signals: OnceBox<Signals>,
    /// The readers whose release is on its way to the store.
    leaving_readers: AtomicUsize,
}

#[derive(Default)]
struct Signals {
    /// Only waiters past their deadline listen, so an answer does not wake the whole line.
    answered: Notify,
    gave_up: Notify,
}

#[derive(Default)]
struct LastAnswer {
    answers: u64,
    /// The last answer: the store's error, or none if the lock was taken.
    error: Option<Box<Error>>,
    /// Who had it, if that is known.
    rival: Option<Box<Holder>>,
    /// Whether that answer stands, or a newer one is on its way.
    stands: bool,
    /// A reader may be granted all the same.
    spares_readers: bool,
}

impl LastAnswer {
    fn to_error(&self) -> Error {
        self.error.as_deref().cloned().unwrap_or_else(|| Error::held_by(self.rival.as_deref().cloned()))
    }
}

/// A waiter in a line. Dropping it leaves the line, and passes the turn on if it had come.
pub(crate) struct Waiter {
    queue: Arc<Queue>,
    pub key: Key,
    line: Arc<KeyQueue>,
    is_reader: bool,
    has_turn: bool,
    is_leaving: bool,
    /// The store's last answer to the line was an error, and came while this waiter waited.
    pub follows_an_error: bool,
}

impl Queue {
    pub fn join(self: &Arc<Self>, key: Key, is_reader: bool) -> Waiter {
        let mut lines = locked(&self.lines);
        let (line, waiters) = lines.entry(key.clone()).or_insert_with(|| {
            let (turn, signals) = (Semaphore::new(1), OnceBox::new());
            (Arc::new(KeyQueue { turn, last: Mutex::default(), signals, leaving_readers: 0.into() }), 0)
        });
        *waiters += 1;
        let (queue, line) = (self.clone(), line.clone());
        Waiter { queue, key, line, is_reader, has_turn: false, is_leaving: false, follows_an_error: false }
    }

    pub fn is_empty(&self) -> bool {
        locked(&self.lines).is_empty()
    }
}

impl Waiter {
    /// Waits to be the head. Past the deadline it fails with the head's answer: busy, or the store's error.
    pub async fn wait_turn(&mut self, engine: &Engine, wait: Wait) -> Result<()> {
        let line = &*self.line;
        let answers_before = locked(&line.last).answers;
        match line.turn.try_acquire() {
            Ok(permit) => permit.forget(),
            // Boxed, since most callers are alone and would only have more to allocate and copy.
            Err(_) => Box::pin(line.wait_for_permit(engine, wait, self.is_reader)).await?,
        }
        self.has_turn = true;
        let have_left = || (line.leaving_readers.load(Ordering::SeqCst) == 0).then_some(());
        if !self.is_reader && have_left().is_none() {
            self.report_asking();
            within(Moment::now() + engine.slow_reply(), until(&line.signals().answered, have_left)).await;
        }
        let last = locked(&line.last);
        self.follows_an_error = last.error.is_some() && last.answers > answers_before;
        Ok(())
    }

    /// A request is under way, so the last answer may be out of date.
    pub fn report_asking(&self) {
        locked(&self.line.last).stands = false;
    }

    /// Whoever comes now must wait for the release, and not be told "busy" because of it.
    pub fn report_releasing(&mut self) {
        if self.has_turn {
            self.report_asking();
        } else if !std::mem::replace(&mut self.is_leaving, true) {
            self.line.leaving_readers.fetch_add(1, Ordering::SeqCst);
        }
    }

    /// The lock is taken, by the head or by another process.
    pub fn report_taken(&self) {
        self.report(LastAnswer { stands: true, ..LastAnswer::default() });
    }

    pub fn report_granted(&mut self) {
        let is_reader = self.is_reader;
        self.report(LastAnswer { stands: !is_reader, spares_readers: is_reader, ..LastAnswer::default() });
        if is_reader {
            self.has_turn = false;
            self.line.turn.add_permits(1);
        }
    }

    /// A writer that is giving up may have found only readers, and keeps no other out.
    pub fn report_rival(&self, busy: &Error, is_giving_up: bool) {
        let (rival, spares_readers) = (busy.holder().cloned().map(Box::new), is_giving_up && !self.is_reader);
        self.report(LastAnswer { rival, stands: true, spares_readers, ..LastAnswer::default() });
    }

    pub fn report_error(&self, error: &Error) {
        self.report(LastAnswer {
            error: Some(Box::new(error.clone())),
            stands: true,
            ..LastAnswer::default()
        });
    }

    /// The store is beyond waiting for, so everyone in line fails now and not one after another.
    pub fn report_giving_up(&self, error: &Error) {
        self.report_error(error);
        if self.has_turn {
            self.line.signals().gave_up.notify_waiters();
        }
    }

    /// Only the head speaks for the line.
    fn report(&self, answer: LastAnswer) {
        let Some(mut last) = self.has_turn.then(|| locked(&self.line.last)) else { return };
        *last = LastAnswer { answers: last.answers + 1, ..answer };
        drop(last);
        self.line.signals.get().inspect(|signals| signals.answered.notify_waiters());
    }
}

impl KeyQueue {
    fn signals(&self) -> &Signals {
        self.signals.get_or_init(Box::default)
    }

    fn error(&self) -> Error {
        locked(&self.last).error.as_deref().cloned().unwrap_or_else(Error::no_answer)
    }

    async fn wait_for_permit(&self, engine: &Engine, wait: Wait, is_reader: bool) -> Result<()> {
        tokio::select! {
            biased;
            () = self.signals().gave_up.notified() => Err(self.error()),
            permit = self.turn.acquire() => permit.map(SemaphorePermit::forget).map_err(|_| Error::closed()),
            error = self.answer_at(engine, wait, is_reader) => Err(error),
        }
    }

    async fn answer_at(&self, engine: &Engine, wait: Wait, is_reader: bool) -> Error {
        let applies = |last: &LastAnswer| !(is_reader && last.spares_readers);
        let (arrival, answers_before) = (Moment::now(), locked(&self.last).answers);
        sleep_until(wait.deadline).await;
        let mut answers = {
            let last = locked(&self.last);
            // An error from before this waiter came may be over by now.
            if last.stands && applies(&last) && (last.error.is_none() || last.answers > answers_before) {
                return last.to_error();
            }
            last.answers
        };
        let mut limit = Moment::now() + engine.slow_reply();
        if wait.is_first && answers == answers_before {
            limit = limit.max(arrival + engine.connect_timeout());
        }
        loop {
            let next_answer = until(&self.signals().answered, || {
                let last = locked(&self.last);
                let is_new = std::mem::replace(&mut answers, last.answers) < last.answers;
                is_new.then(|| applies(&last).then(|| last.to_error()))
            });
            match within_running(limit, next_answer).await.0 {
                Some(Some(error)) => return error,
                // The line is moving, so this reader's own turn will come.
                Some(None) => limit = limit.max(Moment::now() + engine.slow_reply()),
                None => return self.error(),
            }
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if self.has_turn {
            self.line.turn.add_permits(1);
        } else if self.is_leaving {
            self.line.leaving_readers.fetch_sub(1, Ordering::SeqCst);
            self.line.signals().answered.notify_waiters();
        }
        let mut lines = locked(&self.queue.lines);
        let Some((_, waiters)) = lines.get_mut(&self.key) else { return };
        *waiters -= 1;
        if *waiters == 0 {
            lines.remove(&self.key);
            if lines.capacity() > 8 * lines.len().max(64) {
                lines.shrink_to_fit();
            }
        }
    }
}
