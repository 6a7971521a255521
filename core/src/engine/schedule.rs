//! One timer for all the holds of a process. A hold that ends before its first renewal never wakes it.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::Hold;
use crate::base::{Moment, locked, within};
use crate::runtime::{ExitHook, Process};

/// Alarms handled before other tasks get a turn.
const BATCH: usize = 256;

#[derive(Default)]
pub(crate) struct Schedule {
    alarms: Mutex<Alarms>,
    earlier_alarm: Notify,
    /// The holds that callers have been given, and that are neither released nor lost.
    pub delivered: AtomicUsize,
}

#[derive(Default)]
struct Alarms {
    /// Each live hold once, under its next alarm and its address.
    holds: BTreeMap<(Moment, usize), Arc<Hold>>,
    timer_wakes_at: Option<Moment>,
}

impl ExitHook for Schedule {
    fn release_all(&self) {
        self.holds().iter().for_each(|hold| drop(hold.finish()));
    }
}

impl Schedule {
    /// That of `process`, started on first use.
    pub fn of(process: &Process) -> &'static Schedule {
        process.slot(|| {
            let schedule: &Schedule = Box::leak(Box::default());
            process.runtime.spawn(schedule.run());
            schedule
        })
    }

    /// Moves a hold's alarm. `None` is out of the schedule.
    pub(super) fn reset(&self, hold: &Arc<Hold>, from: Option<Moment>, to: Option<Moment>) {
        let address = Arc::as_ptr(hold).addr();
        let mut alarms = locked(&self.alarms);
        if let Some(from) = from {
            alarms.holds.remove(&(from, address));
        }
        let Some(to) = to else { return };
        alarms.holds.insert((to, address), hold.clone());
        if alarms.timer_wakes_at.is_none_or(|wakes_at| to < wakes_at) {
            alarms.timer_wakes_at = Some(to);
            self.earlier_alarm.notify_one();
        }
    }

    pub fn holds(&self) -> Vec<Arc<Hold>> {
        locked(&self.alarms).holds.values().cloned().collect()
    }

    async fn run(&self) {
        loop {
            let (due, next) = self.due();
            if due.is_empty() {
                within(next, self.earlier_alarm.notified()).await;
            } else {
                // A caller's waker may panic, and this is the only timer.
                due.iter().for_each(|hold| drop(catch_unwind(AssertUnwindSafe(|| hold.tick()))));
                tokio::task::yield_now().await;
            }
        }
    }

    /// The holds that are due, and when to look again.
    fn due(&self) -> (Vec<Arc<Hold>>, Moment) {
        let now = Moment::now();
        let mut alarms = locked(&self.alarms);
        let due =
            alarms.holds.range(..=(now, usize::MAX)).take(BATCH).map(|(_, hold)| hold.clone()).collect();
        let first = alarms.holds.keys().next().map(|(alarm, _)| *alarm);
        // A wake-up that is no longer needed is kept, or each short hold would have to ask for it again.
        alarms.timer_wakes_at = first.into_iter().chain(alarms.timer_wakes_at.filter(|at| *at > now)).min();
        (due, alarms.timer_wakes_at.unwrap_or(Moment::NEVER))
    }
}
