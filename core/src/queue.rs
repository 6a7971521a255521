//! First come, first served per store key. Only the head of a line talks to the store; the rest go by its news.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore};

use crate::clock::{Moment, sleep_until, within};
use crate::error::{Error, Result};
use crate::store::Key;
use crate::sync::{locked, until};

#[derive(Default)]
pub(crate) struct Queue {
    /// Each line, with the number of places in it.
    lines: Mutex<HashMap<Key, (Arc<Line>, usize)>>,
}

struct Line {
    /// One permit, handed over in order of arrival.
    turn: Semaphore,
    news: Mutex<News>,
    /// Only waiters past their deadline listen, so an answer does not wake the whole line.
    answered: Notify,
    gave_up: Notify,
}

#[derive(Default)]
struct News {
    answers: u64,
    /// The last answer: the store's fault, or none if the lock was taken.
    fault: Option<Box<Error>>,
    /// Whether that answer stands, or a newer one is on its way.
    stands: bool,
}

impl News {
    fn verdict(&self) -> Error {
        self.fault.as_deref().cloned().unwrap_or_else(Error::busy)
    }
}

/// A place in a line. Dropping it leaves the line, and passes the turn on if it had come.
pub(crate) struct Place {
    queue: Arc<Queue>,
    pub key: Key,
    line: Arc<Line>,
    has_turn: bool,
    /// The store's last answer to the line was a fault, and came while this place waited.
    pub follows_a_fault: bool,
}

impl Queue {
    pub fn join(self: &Arc<Self>, key: Key) -> Place {
        let mut lines = locked(&self.lines);
        let (line, places) = lines.entry(key.clone()).or_insert_with(|| {
            let (answered, gave_up) = (Notify::new(), Notify::new());
            (Arc::new(Line { turn: Semaphore::new(1), news: Mutex::default(), answered, gave_up }), 0)
        });
        *places += 1;
        Place { queue: self.clone(), key, line: line.clone(), has_turn: false, follows_a_fault: false }
    }

    pub fn is_empty(&self) -> bool {
        locked(&self.lines).is_empty()
    }
}

impl Place {
    /// Waits to be the head. Past `deadline` it fails with the head's answer: busy, or the store's fault.
    pub async fn wait_turn(
        &mut self,
        deadline: Moment,
        first_reply: Duration,
        slow_reply: Duration,
    ) -> Result<()> {
        let line = &*self.line;
        let gave_up = line.gave_up.notified();
        let answers_before = locked(&line.news).answers;
        tokio::select! {
            biased;
            () = gave_up => return Err(line.fault()),
            permit = line.turn.acquire() => permit.map_err(|_| Error::closed())?.forget(),
            verdict = line.verdict_at(deadline, first_reply, slow_reply) => return Err(verdict),
        }
        self.has_turn = true;
        let news = locked(&line.news);
        self.follows_a_fault = news.fault.is_some() && news.answers > answers_before;
        Ok(())
    }

    /// A request is under way, so the last answer may be out of date.
    pub fn report_asking(&self) {
        locked(&self.line.news).stands = false;
    }

    /// The lock is taken, by the head or by another process.
    pub fn report_taken(&self) {
        self.report(None);
    }

    pub fn report_fault(&self, fault: &Error) {
        self.report(Some(Box::new(fault.clone())));
    }

    /// The store is beyond waiting for, so everyone in line fails now and not one after another.
    pub fn report_giving_up(&self, fault: &Error) {
        self.report_fault(fault);
        self.line.gave_up.notify_waiters();
    }

    fn report(&self, fault: Option<Box<Error>>) {
        let mut news = locked(&self.line.news);
        *news = News { answers: news.answers + 1, fault, stands: true };
        drop(news);
        self.line.answered.notify_waiters();
    }
}

impl Line {
    fn fault(&self) -> Error {
        locked(&self.news).fault.as_deref().cloned().unwrap_or_else(Error::no_answer)
    }

    async fn verdict_at(&self, deadline: Moment, first_reply: Duration, slow_reply: Duration) -> Error {
        let (arrival, answers_before) = (Moment::now(), locked(&self.news).answers);
        sleep_until(deadline).await;
        let answers = {
            let news = locked(&self.news);
            // A fault from before this waiter came may be over by now.
            if news.stands && (news.fault.is_none() || news.answers > answers_before) {
                return news.verdict();
            }
            news.answers
        };
        let mut limit = Moment::now() + slow_reply;
        if answers == answers_before {
            limit = limit.max(arrival + first_reply);
        }
        let next_answer = until(&self.answered, || {
            let news = locked(&self.news);
            (news.answers > answers).then(|| news.verdict())
        });
        within(limit, next_answer).await.unwrap_or_else(|| self.fault())
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if self.has_turn {
            self.line.turn.add_permits(1);
        }
        let mut lines = locked(&self.queue.lines);
        let Some((_, places)) = lines.get_mut(&self.key) else { return };
        *places -= 1;
        if *places == 0 {
            lines.remove(&self.key);
            if lines.capacity() > 8 * lines.len().max(64) {
                lines.shrink_to_fit();
            }
        }
    }
}
