//! A claim together with its turn in the queue. However it ends, the claim is released before the turn passes on.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::OwnedSemaphorePermit;

use super::queue::Waiter;
use super::{Retry, retrying};
use crate::base::{Error, Moment, Result, log};
use crate::config::RELEASE_WAIT;
use crate::engine::Engine;
use crate::store::{Claim, Released, Request};

pub(super) struct Attempt {
    pub engine: Arc<Engine>,
    pub claim: Box<dyn Claim>,
    pub waiter: Waiter,
    /// The caller's name for the lock, without the prefix.
    pub name: Arc<str>,
    pub ttl: Duration,
    is_instance_id: bool,
    pub had_rivals: bool,
    /// When it began to count towards `max_held`.
    granted: Option<Moment>,
    /// Kept by a grant beyond `max_held` until it has been given back.
    pub permit: Option<OwnedSemaphorePermit>,
}

impl Attempt {
    pub fn new(engine: Arc<Engine>, waiter: Waiter, name: Arc<str>, request: &Request) -> Attempt {
        let claim = engine.store.clone().claim(request);
        let Request { ttl, is_instance_id, .. } = *request;
        Attempt {
            engine,
            claim,
            waiter,
            name,
            ttl,
            is_instance_id,
            had_rivals: false,
            granted: None,
            permit: None,
        }
    }

    pub fn count_as_held(&mut self) -> Result<()> {
        let most = self.engine.target.settings.max_held.unwrap_or(usize::MAX);
        let one_more = |held| (held < most).then_some(held + 1);
        if self.engine.held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_err() {
            return Err(Error::limit_exceeded(format!(
                "this client already holds {most} locks; release some, or raise max_held in the URL"
            )));
        }
        self.engine.blocks.fetch_add(usize::from(!self.is_instance_id), Ordering::Relaxed);
        self.granted = Some(Moment::now());
        self.permit = None;
        Ok(())
    }

    /// Releases the claim, trying for as long as the store might keep it. `None` if that never worked.
    pub async fn release(mut self) -> Option<Released> {
        let engine = self.engine.clone();
        if self.granted.is_some() {
            engine.held.fetch_sub(1, Ordering::Relaxed);
            engine.blocks.fetch_sub(usize::from(!self.is_instance_id), Ordering::Relaxed);
        }
        self.waiter.report_releasing();
        let mut waiters_give_up = Moment::now() + engine.connect_timeout();
        let mut retry = Retry::until(Moment::now() + self.ttl + RELEASE_WAIT);
        let patience = (self.ttl / 4).max(RELEASE_WAIT).min(engine.connect_timeout());
        let released = loop {
            let error = match retry
                .attempt(Moment::now() + patience, release_claim(&mut *self.claim, self.ttl))
                .await
            {
                Ok(released) => break Some(released),
                Err(error) => error,
            };
            if retry.is_final(&error) || (engine.is_closed() && !retry.may_be_stale_connection()) {
                if self.granted.is_some() {
                    let error = engine.target.explain("release", Some(&self.name), error);
                    log!(warn, "{error}; it frees itself when its ttl ends");
                }
                break None;
            }
            if waiters_give_up.has_passed() {
                self.waiter.report_giving_up(&error);
                waiters_give_up = Moment::now() + engine.connect_timeout();
            } else if !retry.may_be_stale_connection() {
                self.waiter.report_error(&error);
            }
            retry.pause(Moment::NEVER).await;
        };
        if let Some(granted) = self.granted {
            engine.fairness.released(&self.waiter.key, granted, engine.timing.hand_over, self.had_rivals);
        }
        released
    }
}

/// One request to release `claim`. A grant that arrives after it is released in the background.
pub(crate) async fn release_claim(claim: &mut dyn Claim, ttl: Duration) -> Result<Released> {
    let released = claim.release().await?;
    for late in claim.late_grants() {
        tokio::spawn(async move {
            let mut claim = late.await?;
            // If this fails, the grant runs out by itself.
            retrying!(for ttl, claim.release()).ok()
        });
    }
    Ok(released)
}

/// An attempt that is not a hold yet. Dropping it, as a timeout or a cancellation does, gives it back.
pub(super) struct ReleaseOnDrop(Option<Attempt>);

impl ReleaseOnDrop {
    pub fn new(attempt: Attempt) -> ReleaseOnDrop {
        ReleaseOnDrop(Some(attempt))
    }

    pub fn get(&mut self) -> &mut Attempt {
        self.0.as_mut().expect("only `into_inner` and `drop` take it")
    }

    pub fn into_inner(mut self) -> Attempt {
        self.0.take().expect("only `into_inner` and `drop` take it")
    }
}

impl Drop for ReleaseOnDrop {
    fn drop(&mut self) {
        let Some(attempt) = self.0.take() else { return };
        let process = attempt.engine.process;
        let releasing = process.releases.begin();
        process.start(async move {
            attempt.release().await;
            drop(releasing);
        });
    }
}
