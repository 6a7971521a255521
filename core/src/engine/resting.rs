//! Waiters who rest make no requests of their own. One task looks at all their locks together.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::Engine;
use crate::base::{Moment, locked, sleep_until, within_running};

/// The gap between looks grows with the names, so that looking takes a small and steady part of a core.
const GAP_PER_NAME: Duration = Duration::from_micros(200);
const LONGEST_GAP: Duration = Duration::from_millis(1400);
const NAMES_PER_LOOK: usize = 512;
/// A lock that passes straight from one holder to the next is never seen free. So the waiters are also woken in
/// turn, one per look and at most this often.
const TURN: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wake {
    ForOneAttempt,
    ForAWhile,
}

#[derive(Default)]
pub(super) struct Resters {
    /// In order of arrival.
    waiters: BTreeMap<u64, (Arc<str>, oneshot::Sender<Wake>)>,
    last_number: u64,
    has_task: bool,
}

/// Dropping it ends the rest.
pub(super) struct Resting {
    engine: Arc<Engine>,
    number: u64,
    woken: oneshot::Receiver<Wake>,
}

impl Resting {
    pub async fn wake(&mut self) -> Wake {
        (&mut self.woken).await.unwrap_or(Wake::ForOneAttempt)
    }
}

impl Drop for Resting {
    fn drop(&mut self) {
        locked(&self.engine.resters).waiters.remove(&self.number);
    }
}

impl Engine {
    pub(super) fn rest(self: &Arc<Self>, name: &Arc<str>) -> Resting {
        let ((waker, woken), mut resters) = (oneshot::channel(), locked(&self.resters));
        resters.last_number += 1;
        let number = resters.last_number;
        resters.waiters.insert(number, (name.clone(), waker));
        if !std::mem::replace(&mut resters.has_task, true) {
            self.process.runtime.spawn(self.clone().look_for_resters());
        }
        Resting { engine: self.clone(), number, woken }
    }

    async fn look_for_resters(self: Arc<Self>) {
        let (mut gap, mut next_turn) = (self.timing.poll.1, Moment::now() + TURN);
        loop {
            sleep_until(Moment::now() + gap).await;
            let (numbers, names): (Vec<_>, Vec<_>) = {
                let mut resters = locked(&self.resters);
                resters.has_task = !resters.waiters.is_empty();
                gap = (GAP_PER_NAME * resters.waiters.len() as u32)
                    .max(self.timing.poll.1.min(TURN))
                    .min(LONGEST_GAP);
                // One look still shows whether the store is there.
                let most = if self.timing.notices_suffice { 1 } else { usize::MAX };
                resters.waiters.iter().take(most).map(|(number, (name, _))| (*number, name.clone())).unzip()
            };
            if names.is_empty() {
                return;
            }
            for (numbers, names) in numbers.chunks(NAMES_PER_LOOK).zip(names.chunks(NAMES_PER_LOOK)) {
                let limit = Moment::now() + self.slow_reply().max(self.connect_timeout() / 4);
                let Some(Ok(are_taken)) = within_running(limit, self.store.are_taken(names)).await.0 else {
                    // Each finds out for itself what is wrong.
                    let waiters = std::mem::take(&mut locked(&self.resters).waiters);
                    drop(waiters);
                    break;
                };
                numbers
                    .iter()
                    .zip(are_taken)
                    .filter(|(_, is_taken)| !is_taken)
                    .for_each(|(number, _)| self.wake(*number));
            }
            if next_turn.has_passed() {
                next_turn = Moment::now() + TURN;
                let first = locked(&self.resters).waiters.keys().next().copied();
                first.into_iter().for_each(|number| self.wake(number));
            }
        }
    }

    fn wake(&self, number: u64) {
        let waiter = locked(&self.resters).waiters.remove(&number);
        waiter.map(|(_, waker)| waker.send(Wake::ForAWhile));
    }
}
