//! Notices a client that keeps re-acquiring one lock, so that it can pause and let other processes in.

use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::time::Duration;

use crate::clock::Moment;
use crate::store::Key;
use crate::sync::locked;

/// A fixed table, so that nothing piles up per name. Keys that share a slot take turns at it:
/// each pause vacates it.
const SLOTS: usize = 512;
const SHORTEST_STREAK: Duration = Duration::from_secs(1);
/// Pauses take at most this fraction of the time.
const STREAK_PER_PAUSE: u32 = 10;

#[derive(Clone, Copy)]
struct Streak {
    key_hash: u64,
    began: Moment,
    released: Moment,
}

#[derive(Default)]
pub(crate) struct Streaks {
    hasher: RandomState,
    slots: Mutex<Vec<Option<Streak>>>,
}

impl Streaks {
    /// Called before a first attempt. Gives the moment until which the lock should be left free, if any.
    pub fn pause_before(&self, key: &Key, hand_over: Duration) -> Option<Moment> {
        let now = Moment::now();
        self.with_slot(key, |slot, key_hash| {
            let streak = slot.as_mut().filter(|streak| streak.key_hash == key_hash)?;
            let free_enough = streak.released + hand_over;
            let too_long = now.since(streak.began) > SHORTEST_STREAK.max(hand_over * STREAK_PER_PAUSE);
            (now >= free_enough || too_long).then(|| *slot = None)?;
            (now < free_enough).then_some(free_enough)
        })
    }

    /// Someone else had the lock, so there is no streak.
    pub fn saw_rival(&self, key: &Key) {
        self.with_slot(key, |slot, key_hash| slot.take_if(|streak| streak.key_hash == key_hash));
    }

    pub fn released(&self, key: &Key, granted: Moment, hand_over: Duration) {
        let released = Moment::now();
        self.with_slot(key, |slot, key_hash| match slot {
            Some(streak) if streak.key_hash == key_hash => streak.released = released,
            // A live streak keeps its slot, or two busy names would wipe out each other's for ever.
            Some(streak) if released.since(streak.released) < hand_over => {}
            _ => *slot = Some(Streak { key_hash, began: granted, released }),
        });
    }

    fn with_slot<T>(&self, key: &Key, act: impl FnOnce(&mut Option<Streak>, u64) -> T) -> T {
        let key_hash = self.hasher.hash_one(key);
        let mut slots = locked(&self.slots);
        slots.resize(SLOTS, None);
        act(&mut slots[key_hash as usize % SLOTS], key_hash)
    }
}
