//! The open transaction that ties a *pinned* connection to one backend, and holds its locks. No I/O.
//!
//! Between statements the locks belong to the transaction and not to the session, because some poolers only roll
//! back after a client that has gone, and then lend its backend out again. Such locks cannot be freed one by one, so
//! the session takes over those that are to stay, for as long as it takes to begin the next transaction.
//!
//! Each statement runs in the savepoint `pin`, so that its failure leaves the earlier locks and settings in force.

use std::collections::{BTreeMap, BTreeSet};

use super::calls::Calls;
use crate::stores::common::prelude::*;
use crate::stores::sql::HEARTBEAT;
use crate::stores::sql::dialect::{Round, ServerLock};

#[derive(Default)]
pub(super) struct Pin {
    /// When the open transaction began.
    pub began: Option<Moment>,
    held: Vec<ServerLock>,
}

impl Pin {
    /// The statements before and after the one that takes the locks of `round`. They do its unlocking.
    /// `settings` are those of a new transaction, and `is_set` says that the open one has them.
    pub fn around(
        &mut self,
        round: &Round,
        calls: Calls,
        is_set: bool,
        settings: &str,
    ) -> (String, &'static str) {
        for lock in &round.unlock {
            self.held.iter().position(|held| held == lock).map(|place| self.held.swap_remove(place));
        }
        // An index build that has seen one of our snapshots waits for the whole transaction, so none gets old.
        let goes_on = |began: Moment| is_set && round.unlock.is_empty() && began.elapsed() < HEARTBEAT / 2;
        // `ROLLBACK TO` recovers from a failed statement, and fails if a pooler has ended the transaction unasked.
        let before = match self.began {
            Some(_) if round.is_last => "ROLLBACK TO pin; ".into(),
            Some(began) if goes_on(began) => String::new(),
            Some(_) => {
                self.began = Some(Moment::now());
                let (to_session, to_transaction) = self.carry_over(calls);
                format!(
                    "ROLLBACK TO pin; {to_session}COMMIT AND CHAIN; {settings}{to_transaction}SAVEPOINT pin; "
                )
            }
            None => {
                self.began = Some(Moment::now());
                format!("BEGIN ISOLATION LEVEL READ COMMITTED; {settings}SAVEPOINT pin; ")
            }
        };
        (before, if round.is_last { "; COMMIT" } else { "; RELEASE pin; SAVEPOINT pin" })
    }

    /// The statements that hand every lock to the session, and those that hand them on to the next transaction.
    fn carry_over(&self, calls: Calls) -> (String, String) {
        let mut alike = BTreeMap::<_, BTreeSet<_>>::new();
        for (mode, key) in self.held.iter().flat_map(|lock| calls.parts(lock)) {
            let arguments = if key.contains(',') { "column1::int4, column2::int4" } else { "column1::int8" };
            alike.entry((mode, arguments)).or_default().insert(format!("({key})"));
        }
        let statements = |((mode, key), rows): ((&str, &str), BTreeSet<String>)| {
            let rows = format!("FROM (VALUES {}) AS locks; ", Vec::from_iter(rows).join(","));
            let hand_on = format!(
                "CASE WHEN pg_try_advisory_xact_lock{mode}({key}) THEN pg_advisory_unlock{mode}({key}) END"
            );
            (
                format!("SELECT count(pg_advisory_lock{mode}({key})) {rows}"),
                format!("SELECT count({hand_on}) {rows}"),
            )
        };
        alike.into_iter().map(statements).unzip()
    }

    /// `granted` has an answer for each key of `round.lock`.
    pub fn settle(&mut self, round: &Round, granted: &[bool]) {
        self.held
            .extend(round.lock.iter().zip(granted).filter(|(_, got)| **got).map(|(lock, _)| lock.clone()));
        self.began.take_if(|_| round.is_last);
    }
}
