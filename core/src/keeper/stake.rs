//! A claim together with its turn in the queue. However it ends, the claim is released before the turn passes on.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;

use super::Retry;
use crate::clock::Moment;
use crate::config::RELEASE_WAIT;
use crate::engine::Engine;
use crate::error::Error;
use crate::queue::Place;
use crate::store::{Claim, Released, Request};

pub(super) struct Stake {
    pub engine: Arc<Engine>,
    pub claim: Box<dyn Claim>,
    pub place: Place,
    /// The caller's name for the lock, without the prefix.
    pub name: Arc<str>,
    pub ttl: Duration,
    /// When it began to count towards `max_held`.
    granted: Option<Moment>,
    /// Kept by a grant beyond `max_held` until it has been given back.
    pub attempt: Option<OwnedSemaphorePermit>,
}

impl Stake {
    pub fn new(engine: Arc<Engine>, place: Place, name: Arc<str>, request: &Request) -> Stake {
        let claim = engine.store.clone().claim(request);
        Stake { engine, claim, place, name, ttl: request.ttl, granted: None, attempt: None }
    }

    pub fn count_as_held(&mut self) -> Result<(), Error> {
        let most = self.engine.target.settings.max_held.unwrap_or(usize::MAX);
        let one_more = |held| (held < most).then_some(held + 1);
        if self.engine.held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_err() {
            return Err(Error::limit_exceeded(format!(
                "this client already holds {most} locks; release some, or raise max_held in the URL"
            )));
        }
        self.granted = Some(Moment::now());
        self.attempt = None;
        Ok(())
    }

    /// Releases the claim, trying for as long as the store might keep it. `None` if that never worked.
    pub async fn give_back(mut self) -> Option<Released> {
        let engine = self.engine.clone();
        if self.granted.is_some() {
            engine.held.fetch_sub(1, Ordering::Relaxed);
        }
        self.place.report_asking();
        let mut waiters_give_up = Moment::now() + engine.connect_timeout();
        let mut retry = Retry::until(Moment::now() + self.ttl + RELEASE_WAIT);
        let patience = (self.ttl / 4).max(RELEASE_WAIT).min(engine.connect_timeout());
        let released = loop {
            let fault = match retry.attempt(Moment::now() + patience, self.claim.release()).await {
                Ok(released) => break Some(released),
                Err(fault) => fault,
            };
            if retry.is_hopeless(&fault) || (engine.is_closed() && !retry.may_be_stale_connection()) {
                if self.granted.is_some() {
                    let fault = engine.target.explain("release", Some(&self.name), fault);
                    tracing::warn!(target: "crosslock", "{fault}; it frees itself when its ttl ends");
                }
                break None;
            }
            if waiters_give_up.has_passed() {
                self.place.report_giving_up(&fault);
                waiters_give_up = Moment::now() + engine.connect_timeout();
            } else if !retry.may_be_stale_connection() {
                self.place.report_fault(&fault);
            }
            retry.pause(Moment::NEVER).await;
        };
        if let Some(granted) = self.granted {
            engine.streaks.released(&self.place.key, granted, engine.timing.hand_over);
        }
        released
    }
}

/// A stake that is not a hold yet. Dropping it, as a timeout or a cancellation does, gives it back.
pub(super) struct Bid(Option<Stake>);

impl Bid {
    pub fn new(stake: Stake) -> Bid {
        Bid(Some(stake))
    }

    pub fn stake(&mut self) -> &mut Stake {
        self.0.as_mut().expect("a bid has its stake until it is consumed")
    }

    pub fn win(mut self) -> Stake {
        self.0.take().expect("a bid has its stake until it is consumed")
    }
}

impl Drop for Bid {
    fn drop(&mut self) {
        let Some(stake) = self.0.take() else { return };
        let process = stake.engine.process;
        let releasing = process.releases.begin();
        process.start(async move {
            stake.give_back().await;
            drop(releasing);
        });
    }
}
