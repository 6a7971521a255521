//! The calls of the server's functions that take and free a lock in each mode. No I/O.
//!
//! A reader takes the lock shared, and beside it a *tag*: a lock that only shows in `pg_locks` that the reader is
//! there, since the server lists a connection's shares of one key as one. Tags and gates have two numbers: [`OWN`] plus
//! the reader's number, or plus zero, and the [`folded`] key. Other releases share them, so they are frozen.

use super::KeyRule;
use super::connection::number;
use super::holders::{ADVISORY, KEY};
use crate::stores::sql::dialect::{Mode, ServerLock};

/// "cl" in ASCII, and room for a reader's number.
pub(super) const OWN: u32 = 0x636c_0000;

/// Two keys that fold alike share a gate, which only adds waiting.
pub(super) fn folded(key: i64) -> u32 {
    (key ^ (key >> 32)) as u32
}

/// One lock in the server's table: the end of its functions' names, and their arguments.
pub(super) type Advisory = (&'static str, String);

#[derive(Clone, Copy)]
pub(super) struct Calls {
    pub keys: KeyRule,
    /// `lock`, or `xact_lock` on a pinned connection.
    pub scope: &'static str,
}

impl Calls {
    fn plain(self, lock: &ServerLock) -> String {
        self.keys.arguments(number(&lock.key))
    }

    fn own(self, lock: &ServerLock, reader: u16) -> String {
        format!("{},{}", OWN + u32::from(reader), folded(number(&lock.key)).cast_signed())
    }

    /// What a grant of `lock` holds.
    pub fn parts(self, lock: &ServerLock) -> Vec<Advisory> {
        match lock.mode {
            Mode::Exclusive => vec![("", self.plain(lock))],
            Mode::Shared(reader) => vec![("_shared", self.plain(lock)), ("_shared", self.own(lock, reader))],
            Mode::Gate => vec![("", self.own(lock, 0))],
        }
    }

    /// One attempt. The server lets a connection that has a share take another at once, past every writer in its
    /// queue, so a reader that `stacks` looks for them.
    pub fn try_lock(self, lock: &ServerLock, stacks: bool) -> String {
        let (scope, key) = (self.scope, self.plain(lock));
        match lock.mode {
            Mode::Exclusive => format!("pg_try_advisory_{scope}({key})"),
            Mode::Shared(reader) => {
                let is_awaited = format!(
                    "WHEN EXISTS (SELECT FROM pg_locks WHERE NOT granted AND {ADVISORY} AND {} AND {KEY} = {}) THEN false ",
                    self.keys.space(),
                    number(&lock.key)
                );
                let is_awaited = if stacks { &is_awaited } else { "" };
                self.if_gate_is_open(
                    lock,
                    &format!("{is_awaited}WHEN pg_try_advisory_{scope}_shared({key})"),
                    reader,
                )
            }
            Mode::Gate => {
                format!(
                    "CASE {} ELSE pg_try_advisory_{scope}({}) END",
                    unless_shareable(&key),
                    self.own(lock, 0)
                )
            }
        }
    }

    /// [`Calls::wait`] behind a pooler, where only one waiter for each lock may keep a backend. The others get false.
    pub fn wait_alone(self, lock: &ServerLock) -> String {
        format!(
            "CASE WHEN pg_try_advisory_xact_lock({}) THEN {} ELSE false END",
            self.own(lock, u16::MAX),
            self.wait(lock)
        )
    }

    /// Waits in the server's queue. It gives false only to a reader that finds the gate closed.
    pub fn wait(self, lock: &ServerLock) -> String {
        let (scope, key) = (self.scope, self.plain(lock));
        match lock.mode {
            Mode::Shared(reader) => self.if_gate_is_open(
                lock,
                &format!("WHEN pg_advisory_{scope}_shared({key}) IS NOT NULL"),
                reader,
            ),
            _ => format!("pg_advisory_{scope}({key}) IS NOT NULL"),
        }
    }

    fn if_gate_is_open(self, lock: &ServerLock, when_granted: &str, reader: u16) -> String {
        let (is_closed, tag) = (unless_shareable(&self.own(lock, 0)), self.own(lock, reader));
        format!(
            "CASE {is_closed} {when_granted} THEN pg_advisory_{}_shared({tag}) IS NOT NULL ELSE false END",
            self.scope
        )
    }

    pub fn unlock(self, lock: &ServerLock) -> String {
        let unlock = |(mode, key): Advisory| format!("pg_advisory_unlock{mode}({key})");
        self.parts(lock).into_iter().map(unlock).collect::<Vec<_>>().join(" AND ")
    }
}

/// The first branches of a `CASE`, which give false if `key` is held or awaited exclusively, and leave nothing taken.
fn unless_shareable(key: &str) -> String {
    format!(
        "WHEN NOT pg_try_advisory_lock_shared({key}) THEN false WHEN NOT pg_advisory_unlock_shared({key}) THEN false"
    )
}
