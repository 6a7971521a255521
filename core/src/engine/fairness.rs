//! Notices a client that keeps re-acquiring one lock, so that it can let other processes in.

use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::time::Duration;

use crate::base::{Moment, locked};
use crate::store::Key;

/// A fixed table, so that nothing piles up per name. Keys that share a slot take turns at it:
/// each pause vacates it.
const SLOTS: usize = 512;
const SHORTEST_RUN: Duration = Duration::from_secs(1);
/// Where no rival has been seen, pauses take at most this fraction of the time.
const RUN_PER_PAUSE: u32 = 10;

/// Grants to this client, with no rival seen between them.
#[derive(Clone, Copy)]
struct Run {
    key_hash: u64,
    began: Moment,
    released: Moment,
    /// It had to wait for the first of them.
    had_rivals: bool,
    has_seen_line: bool,
}

/// How to begin an acquisition.
pub(super) enum Approach {
    Ask,
    /// Others are probably waiting, and go first.
    JoinLine,
    LeaveFreeUntil(Moment),
}

#[derive(Default)]
pub(crate) struct Fairness {
    hasher: RandomState,
    slots: Mutex<Vec<Option<Run>>>,
}

impl Fairness {
    /// On a store without a queue, those who poll get a turn only from a pause. So it comes sooner if there are some.
    pub(super) fn approach(&self, key: &Key, hand_over: Duration, has_queue: bool) -> Approach {
        let now = Moment::now();
        self.with_slot(key, |slot, key_hash| {
            let Some(run) = slot.filter(|run| run.key_hash == key_hash) else { return Approach::Ask };
            let (lasted, free_enough) = (now.since(run.began), run.released + hand_over);
            if run.had_rivals && now.since(run.released) < SHORTEST_RUN && has_queue {
                return Approach::JoinLine;
            }
            let longest =
                if run.had_rivals { hand_over } else { SHORTEST_RUN.max(hand_over * RUN_PER_PAUSE) };
            if now < free_enough && lasted <= longest {
                // Its first grant may have slipped in between two turns of a whole line.
                if has_queue && lasted > hand_over && !run.has_seen_line {
                    *slot = Some(Run { has_seen_line: true, ..run });
                    return Approach::JoinLine;
                }
                return Approach::Ask;
            }
            *slot = None;
            if now < free_enough { Approach::LeaveFreeUntil(free_enough) } else { Approach::Ask }
        })
    }

    /// Someone else had the lock, so there is no run.
    pub fn saw_rival(&self, key: &Key) {
        self.with_slot(key, |slot, key_hash| slot.take_if(|run| run.key_hash == key_hash));
    }

    /// Rivals that have not been seen for a while have gone.
    pub fn released(&self, key: &Key, granted: Moment, hand_over: Duration, had_rivals: bool) {
        let released = Moment::now();
        self.with_slot(key, |slot, key_hash| match slot {
            Some(run) if run.key_hash == key_hash && !had_rivals => {
                (run.released, run.had_rivals) =
                    (released, run.had_rivals && released.since(run.began) <= hand_over * 2)
            }
            // A live run keeps its slot, or two busy names would wipe out each other's for ever.
            Some(run) if run.key_hash != key_hash && released.since(run.released) < hand_over => {}
            _ => *slot = Some(Run { key_hash, began: granted, released, had_rivals, has_seen_line: false }),
        });
    }

    fn with_slot<T>(&self, key: &Key, act: impl FnOnce(&mut Option<Run>, u64) -> T) -> T {
        let key_hash = self.hasher.hash_one(key);
        let mut slots = locked(&self.slots);
        slots.resize(SLOTS, None);
        act(&mut slots[key_hash as usize % SLOTS], key_hash)
    }
}
