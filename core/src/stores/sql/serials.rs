//! Tells apart the holds of one key on one connection, which look alike to the server. No I/O.
//!
//! A hold whose key the connection may have held before gets a *serial*. Each kind of server has its own way to show
//! that to others, and it becomes part of the holder's id.

use std::collections::HashMap;

use super::dialect::{Mode, Round, ServerLock};
use crate::store::Key;

/// A fixed table, so that nothing piles up per name. Keys that share a slot only get serials sooner.
const SLOTS: usize = 1024;

pub(super) struct Serials {
    /// How many grants each slot has seen, counted from the first serial.
    grants: Vec<u32>,
    /// The holds that have a serial, of which there are never more than `room`.
    pub held: HashMap<Key, u32>,
    room: usize,
}

impl Serials {
    /// A `first` of zero leaves each key's first hold without a serial.
    pub fn new(first: u32, room: usize) -> Serials {
        Serials { grants: vec![first; SLOTS], held: HashMap::new(), room }
    }

    /// The serial that each key of `round.lock` gets if it is granted.
    pub fn planned(&self, round: &Round) -> Vec<Option<u32>> {
        let mut room = 0..self.room - self.held.len();
        let plan = |ServerLock { key, mode }: &ServerLock| {
            Some(self.grants[slot(key)])
                .filter(|serial| *mode == Mode::Exclusive && *serial > 0 && room.next().is_some())
        };
        round.lock.iter().map(plan).collect()
    }

    /// `answers` are the round's, or empty if it was undone.
    pub fn settle(&mut self, round: &Round, answers: &[bool]) {
        let attempts = round.lock.iter().zip(self.planned(round));
        let exclusive = round.unlock.iter().filter(|lock| lock.mode == Mode::Exclusive);
        exclusive.for_each(|lock| _ = self.held.remove(&lock.key));
        for ((ServerLock { key, .. }, serial), _) in
            attempts.zip(answers.iter().skip(round.unlock.len())).filter(|(_, got)| **got)
        {
            self.held.extend(serial.map(|serial| (key.clone(), serial)));
            let grants = &mut self.grants[slot(key)];
            *grants = grants.checked_add(1).unwrap_or(1);
        }
    }
}

/// Names that differ only in case may be one lock, so they share a slot.
fn slot(key: &Key) -> usize {
    match key {
        Key::Number(number) => *number as usize % SLOTS,
        Key::Text(name) => {
            name.chars().flat_map(char::to_lowercase).fold(0, |slot, c| (slot * 31 + c as usize) % SLOTS)
        }
    }
}

pub(super) fn holder_id(connection: &str, serial: Option<u32>) -> String {
    serial.map_or_else(|| connection.into(), |serial| format!("{connection}.{serial}"))
}

pub(super) fn connection_of(holder_id: &str) -> Option<u64> {
    holder_id.split('.').next()?.parse().ok()
}
