//! The arithmetic of one hold: until when it can be vouched for, and what is due next. No I/O.

use std::time::Duration;

use crate::base::Moment;
use crate::store::Timing;

/// Renewals fall on a grid of at most this step, so that those of many holds go out together.
const COARSEST_GRID: Duration = Duration::from_millis(100);

/// Why a hold can no longer be vouched for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Loss {
    #[error("it was not renewed within its ttl, because the store did not answer or this process was paused")]
    Lapsed,
    #[error("the store no longer has it for this holder")]
    Dropped,
    #[error("it was held for longer than max_hold")]
    MaxHold,
    #[error("its client was closed")]
    Closed,
    #[error("its holder resigned as leader")]
    Resigned,
}

pub(super) struct Validity {
    ttl: Duration,
    valid_until: Moment,
    max_hold_end: Moment,
    /// When it is given back unless its caller has come for it. Never, from then on.
    pub collect_by: Moment,
    /// Never, while a renewal is under way.
    renew_at: Moment,
    pub loss: Option<Loss>,
    /// The holder has said that it is done, so time can no longer make it lose.
    pub finished: bool,
    /// Nothing is left to renew.
    over: bool,
}

impl Validity {
    pub fn new(ttl: Duration, timing: &Timing, sent: Moment) -> Validity {
        let mut validity = Validity {
            ttl,
            valid_until: sent,
            max_hold_end: Moment::NEVER,
            collect_by: Moment::NEVER,
            renew_at: Moment::NEVER,
            loss: None,
            finished: false,
            over: false,
        };
        validity.renewed(timing, sent, sent);
        validity.plan_renewal(timing, sent);
        validity
    }

    /// Allows for a store whose clock runs 2% fast, and for the time it takes to act on a loss.
    fn margin(&self) -> Duration {
        self.ttl / 50 + Duration::from_millis(50)
    }

    pub fn valid_until(&self) -> Moment {
        self.valid_until
    }

    /// When the hold counts as lost unless it is renewed.
    pub fn ends_at(&self) -> Moment {
        self.valid_until.min(self.max_hold_end)
    }

    pub fn read_clock(&mut self, now: Moment) {
        if !self.finished && now >= self.ends_at() {
            self.loss.get_or_insert(if self.valid_until <= self.max_hold_end {
                Loss::Lapsed
            } else {
                Loss::MaxHold
            });
        }
    }

    /// Takes in a confirmation that was sent at `sent`. One that comes after the end changes nothing.
    pub fn renewed(&mut self, timing: &Timing, sent: Moment, now: Moment) {
        if now <= self.valid_until && self.loss != Some(Loss::Lapsed) {
            let until = if timing.expires { sent + (self.ttl - self.margin()) } else { Moment::NEVER };
            self.valid_until = self.valid_until.max(until);
        }
    }

    pub fn renewal_after(&self, timing: &Timing, sent: Moment) -> Moment {
        let gap = timing.renew_every.min(self.ttl * 3 / 10);
        (sent + gap).round_down(COARSEST_GRID.min(gap / 4))
    }

    pub fn plan_renewal(&mut self, timing: &Timing, sent: Moment) {
        self.renew_at = self.renewal_after(timing, sent);
    }

    /// True once per renewal that is due.
    pub fn take_renewal(&mut self, now: Moment) -> bool {
        let is_due = now >= self.renew_at;
        if is_due {
            self.renew_at = Moment::NEVER;
        }
        is_due && now < self.valid_until
    }

    pub fn set_max_hold(&mut self, end: Moment) {
        if self.loss.is_none() {
            self.max_hold_end = end;
        }
    }

    pub fn resign(&mut self, now: Moment) {
        if !self.finished {
            self.set_max_hold(now);
            self.loss.get_or_insert(Loss::Resigned);
        }
    }

    pub fn lose(&mut self, loss: Loss) {
        self.loss.get_or_insert(loss);
        self.over = true;
    }

    /// When to release. After a lapse or `max_hold` the body may still be running, so it gets all the time
    /// that it would have had if this process had been cut off.
    pub fn release_at(&self, now: Moment) -> Moment {
        if self.finished || self.over {
            return now;
        }
        (self.valid_until + self.margin()).min(self.max_hold_end + self.ttl).min(self.collect_by)
    }

    pub fn next_alarm(&self, now: Moment) -> Moment {
        let loss_at = if self.loss.is_none() { self.ends_at() } else { Moment::NEVER };
        self.renew_at.min(loss_at).min(self.release_at(now))
    }
}
