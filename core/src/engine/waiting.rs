//! What the head of a queue does between its attempts: follow the store's line, wait for the lock, or rest.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;

use super::Engine;
use super::attempt::Attempt;
use super::resting::Wake;
use crate::base::{Moment, jittered, sleep_until, within};
use crate::config::RELEASE_WAIT;
use crate::store::{Line, Request};

/// While a client waits for more names than this, those that have been taken for a while rest.
pub(super) const MOST_ACTIVE: usize = 32;
/// How long a new waiter stays active among that many. Among more it is less.
const ACTIVE_AT_FIRST: Duration = Duration::from_millis(500);
const ACTIVE_WHEN_WOKEN: Duration = Duration::from_secs(2);
/// After its line has stood still for this long, a waiter makes an attempt out of turn.
const STANDSTILL: Duration = Duration::from_millis(250);
/// In a crowd, the first in line leaves the lock free once, for this fraction of its wait, so that pollers who know
/// no line get turns. Once only, or the longest waiter would lose every race.
const WAIT_PER_GAP: u32 = 20;

pub(super) struct Waiting {
    engine: Arc<Engine>,
    name: Arc<str>,
    is_reader: bool,
    deadline: Moment,
    /// When it began, or last saw the lock change hands.
    since: Moment,
    /// It does not rest before then.
    active_until: Moment,
    place: Option<Place>,
    has_no_line: bool,
    /// It was behind others, or has come straight back for a lock that it had to wait for.
    is_in_crowd: bool,
    has_given_way: bool,
}

/// Dropping it leaves the line.
struct Place {
    engine: Arc<Engine>,
    line: Option<(Box<dyn Line>, OwnedSemaphorePermit)>,
    ahead: Option<usize>,
    is_overtaking: bool,
}

impl Waiting {
    pub fn new(engine: &Arc<Engine>, request: &Request, deadline: Moment, is_in_crowd: bool) -> Box<Waiting> {
        engine.waiting.fetch_add(1, Ordering::Relaxed);
        let (engine, name, now) = (engine.clone(), request.name.clone(), Moment::now());
        let (is_reader, place) = (request.is_shared, None);
        Box::new(Waiting {
            engine,
            name,
            is_reader,
            deadline,
            since: now,
            active_until: now,
            place,
            has_no_line: false,
            is_in_crowd,
            has_given_way: false,
        })
    }

    /// After a busy attempt, returns when the next is due.
    pub async fn pause(&mut self, attempt: &mut Attempt) {
        self.place.iter_mut().for_each(|place| place.is_overtaking = false);
        if self.should_rest() && attempt.claim.can_rest() {
            return self.rest(attempt).await;
        } else if self.follow_line(attempt).await {
            return;
        }
        let Self { deadline, since, .. } = *self;
        let timing = self.engine.timing;
        // A lock that has been taken for long is likely to stay so.
        let gap = jittered((since.elapsed() / 4).clamp(timing.poll.0, timing.poll.1));
        let was_woken =
            within(deadline.min(Moment::now() + gap), attempt.claim.wait(deadline.remaining())).await;
        let courtesy = (since.elapsed() / WAIT_PER_GAP).min(timing.hand_over);
        let may_give_way = self.is_in_crowd && self.place.is_some() && !self.has_given_way;
        if was_woken.is_some() && may_give_way && courtesy >= timing.poll.0 / 4 {
            self.has_given_way = true;
            sleep_until(deadline.min(Moment::now() + courtesy)).await;
        }
    }

    /// Waits to be the first in the store's line, or until that stands still. False if there was nobody ahead.
    pub async fn follow_line(&mut self, attempt: &mut Attempt) -> bool {
        if self.place.is_none() && !self.has_no_line {
            self.place = self.engine.places.clone().try_acquire_owned().ok().and_then(|permit| {
                let line = self.engine.store.clone().line(&self.name).map(|line| (line, permit));
                self.has_no_line = line.is_none();
                Some(Place {
                    engine: self.engine.clone(),
                    line: Some(line?),
                    ahead: None,
                    is_overtaking: false,
                })
            });
        }
        let Some(Place { line: Some((line, _)), ahead, is_overtaking, .. }) = &mut self.place else {
            return false;
        };
        let (was_first, began, mut was_behind) = (*ahead == Some(0), Moment::now(), false);
        while !was_first && !self.deadline.has_passed() {
            if let Some(ahead) = *ahead {
                let polled =
                    |pace: Duration| (pace * ahead as u32).max(self.since.elapsed() / 4).min(STANDSTILL);
                let gap = line.pace().map_or_else(|| jittered(STANDSTILL * 2), polled);
                within(self.deadline.min(Moment::now() + gap), line.wait()).await;
            }
            let limit = self.deadline.min(Moment::now() + self.engine.slow_reply());
            let Some(Ok(now_ahead)) = within(limit, line.ahead()).await else {
                // The next attempt shows whether the store is at fault.
                (self.place, self.has_no_line) = (None, true);
                return was_behind;
            };
            if ahead.replace(now_ahead) != Some(now_ahead) {
                self.since = Moment::now();
            }
            if now_ahead == 0 {
                attempt.claim.expect_rival();
                return was_behind || began.elapsed() >= self.engine.timing.poll.1;
            }
            (was_behind, self.is_in_crowd, attempt.had_rivals) = (true, true, true);
            attempt.waiter.report_taken();
            if self.since.max(began).elapsed() >= STANDSTILL {
                *is_overtaking = true;
                break;
            }
        }
        !was_first
    }

    /// Leaves the line, having been granted the lock.
    pub fn end(&mut self) {
        if let Some(mut place) = self.place.take() {
            place.leave(place.is_overtaking);
        }
    }

    /// A reader cannot rest, since a look at many locks does not show which of them it could join.
    fn should_rest(&self) -> bool {
        let waiting = self.engine.waiting.load(Ordering::Relaxed);
        let is_idle = || self.since.elapsed() >= ACTIVE_AT_FIRST.mul_f64(MOST_ACTIVE as f64 / waiting as f64);
        !self.is_reader && waiting > MOST_ACTIVE && self.active_until.has_passed() && is_idle()
    }

    async fn rest(&mut self, attempt: &mut Attempt) {
        self.place = None;
        let mut resting = self.engine.rest(&self.name);
        let wake = async {
            tokio::select! {
                wake = resting.wake() => wake,
                is_freed = attempt.claim.notice() => if is_freed { Wake::ForAWhile } else { Wake::ForOneAttempt },
            }
        };
        if within(self.deadline, wake).await == Some(Wake::ForAWhile) {
            (self.since, self.active_until) = (Moment::now(), Moment::now() + ACTIVE_WHEN_WOKEN);
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.engine.waiting.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Place {
    fn leave(&mut self, has_overtaken: bool) {
        let Some((mut line, permit)) = self.line.take() else { return };
        let unfinished = self.engine.process.releases.begin();
        self.engine.process.start(async move {
            // If this fails, the next in line overtakes.
            within(Moment::now() + RELEASE_WAIT, line.leave(has_overtaken)).await;
            drop((permit, unfinished));
        });
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.leave(false);
    }
}
