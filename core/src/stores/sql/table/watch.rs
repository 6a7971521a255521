//! Tells a holder within about a second that its row has gone, by one read for all holds, between their renewals.

use std::collections::BTreeMap;
use std::sync::{Mutex, Weak};

use futures_util::future::join_all;

use super::batches::{Action, Batches, LARGEST};
use super::statements::Entry;
use crate::stores::common::prelude::*;
use crate::stores::sql::HEARTBEAT;

pub(super) struct Watch {
    batches: Arc<Batches>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    holds: BTreeMap<u64, (Arc<Entry>, LossNotifier)>,
    last_number: u64,
    has_task: bool,
}

/// Dropping it ends the watching.
pub(super) struct Watched(Arc<Watch>, u64);

impl Watch {
    pub fn new(batches: Arc<Batches>) -> Arc<Watch> {
        Arc::new(Watch { batches, state: Mutex::default() })
    }

    pub fn add(self: &Arc<Self>, entry: Arc<Entry>, notifier: LossNotifier) -> Watched {
        let mut state = locked(&self.state);
        state.last_number += 1;
        let number = state.last_number;
        state.holds.insert(number, (entry, notifier));
        if !std::mem::replace(&mut state.has_task, true) {
            tokio::spawn(run(Arc::downgrade(self)));
        }
        Watched(self.clone(), number)
    }

    /// One batch, going round from the hold after `last`. If it is empty, the task must end.
    fn next_holds(&self, last: u64) -> Vec<(u64, Arc<Entry>)> {
        let mut state = locked(&self.state);
        state.has_task = !state.holds.is_empty();
        let holds = state.holds.range(last + 1..).chain(state.holds.range(..=last));
        holds.take(LARGEST).map(|(number, (entry, _))| (*number, entry.clone())).collect()
    }

    async fn confirm(&self, number: u64, entry: Arc<Entry>) {
        let is_gone = match entry.is_reader {
            true => self
                .batches
                .look(entry.clone())
                .await
                .map(|found| found.is_none_or(|found| !found.lists(&entry.token))),
            false => {
                self.batches.send(Action::Confirm, entry).answer().await.map(|answer| answer.row.is_none())
            }
        };
        if is_gone.unwrap_or(false) {
            // One that is no longer here has been released meanwhile.
            let lost = locked(&self.state).holds.remove(&number);
            lost.inspect(|(_, notifier)| notifier.notify());
        }
    }
}

async fn run(watch: Weak<Watch>) {
    let (mut last, mut next_look) = (0, Moment::now() + HEARTBEAT);
    loop {
        sleep_until(next_look).await;
        next_look = Moment::now() + HEARTBEAT;
        let Some(watch) = watch.upgrade() else { return };
        let holds = watch.next_holds(last);
        let Some((number, _)) = holds.last() else { return };
        last = *number;
        let looks = join_all(holds.into_iter().map(|(number, entry)| watch.confirm(number, entry)));
        within(next_look + HEARTBEAT, looks).await;
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        locked(&self.0.state).holds.remove(&self.1);
    }
}
