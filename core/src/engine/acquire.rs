//! From joining the queue to holding the lock.

use std::sync::Arc;

use super::attempt::{Attempt, ReleaseOnDrop};
use super::fairness::Approach;
use super::waiting::Waiting;
use super::{Hold, Retry, release_claim};
use crate::base::{Error, Moment, Result, sleep_until};
use crate::engine::Engine;
use crate::store::Request;

/// How long one acquisition may take.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Wait {
    /// When the caller's `timeout` ends.
    pub deadline: Moment,
    /// Gives up as soon as the lock is found taken, because the caller has other locks to try.
    pub is_one_attempt: bool,
    /// A call's first attempt gets all of `connect_timeout`, whatever its deadline.
    pub is_first: bool,
}

impl Wait {
    pub fn until(deadline: Moment) -> Wait {
        Wait { deadline, is_one_attempt: false, is_first: true }
    }
}

/// Waits for the lock. The caller must see to it that the hold is finished.
pub(crate) async fn acquire(
    engine: Arc<Engine>,
    name: Arc<str>,
    mut request: Request,
    mut wait: Wait,
) -> Result<Arc<Hold>> {
    let (timing, timeout_ends) = (engine.timing, wait.deadline);
    if request.is_shared && !timing.has_shares {
        return Err(Error::unsupported(
            "readers could not overlap here; shared locks need files, Postgres, Redis, etcd, Kubernetes, \
             MongoDB, S3, or a SQL URL with ?layout=table",
        ));
    }
    if wait.is_one_attempt {
        wait.deadline = Moment::now();
    }
    request.will_wait = !wait.deadline.has_passed();
    let mut waiter = engine.queue.join(engine.store.key(&request.name), request.is_shared);
    waiter.wait_turn(&engine, wait).await?;
    waiter.report_asking();
    let approach = engine.fairness.approach(&waiter.key, timing.hand_over, engine.store.has_queue());
    if let Approach::LeaveFreeUntil(end) = approach {
        sleep_until(end.min(timeout_ends)).await;
    }

    let mut guard = ReleaseOnDrop::new(Attempt::new(engine.clone(), waiter, name, &request));
    let (attempt, deadline, mut waiting) = (guard.get(), wait.deadline, None);
    // Readers who kept lining up behind each other would never overlap. A waiting writer keeps them out by itself.
    if matches!(approach, Approach::JoinLine) && request.will_wait && !request.is_shared {
        Box::pin(waiting.insert(Waiting::new(&engine, &request, deadline, true)).follow_line(attempt)).await;
    }
    let sent = loop {
        if let Some(sent) = ask(attempt, &request, wait).await? {
            break sent;
        }
        let (busy, is_giving_up) = (Error::held_by(attempt.claim.rival()), deadline.has_passed());
        attempt.waiter.report_rival(&busy, is_giving_up);
        engine.fairness.saw_rival(&attempt.waiter.key);
        (wait.is_first, attempt.had_rivals) = (false, true);
        if is_giving_up {
            return Err(busy);
        }
        Box::pin(
            waiting.get_or_insert_with(|| Waiting::new(&engine, &request, deadline, false)).pause(attempt),
        )
        .await;
    };
    if let Some(mut waiting) = waiting {
        waiting.end();
    }
    attempt.count_as_held()?;
    attempt.waiter.report_granted();

    let hold = Hold::begin(guard.into_inner(), sent);
    // Closing sets its flag and then ends the holds it finds, so one of us sees the other.
    if engine.is_closed() {
        drop(hold.finish());
        return Err(Error::closed());
    }
    Ok(hold)
}

/// Gets one answer from the store, through any errors: a fresh grant's time of sending, or `None` for busy.
async fn ask(
    attempt: &mut Attempt,
    request: &Request,
    Wait { deadline, is_first, .. }: Wait,
) -> Result<Option<Moment>> {
    let engine = attempt.engine.clone();
    let began = Moment::now();
    let mut retry = Retry::until(began + engine.connect_timeout());
    let mut has_old_grant = false;
    // A waiter whose predecessor in line failed for it has had its first attempt.
    let is_first = is_first && !attempt.waiter.follows_an_error;
    loop {
        attempt.waiter.report_asking();
        let limit = if is_first && retry.may_be_stale_connection() {
            Moment::NEVER
        } else {
            deadline.max(Moment::now() + engine.slow_reply())
        };
        let (asked, paused_before) = (Moment::now(), retry.paused);
        let error = match retry.attempt(limit, ask_once(attempt, request, &mut has_old_grant)).await {
            Ok(answer) => {
                engine.answered_in(asked.elapsed());
                return Ok(answer);
            }
            Err(error) => error,
        };
        if retry.is_final(&error) {
            if matches!(error, Error::Store { .. }) {
                attempt.waiter.report_giving_up(&error);
            }
            return Err(error);
        }
        if (limit + (retry.paused - paused_before)).has_passed() || !retry.may_be_stale_connection() {
            attempt.waiter.report_error(&error);
            if deadline.has_passed() {
                return Err(error);
            }
        }
        retry.pause(deadline).await;
    }
}

/// One request. A grant that has used up half its `ttl` on the way is confirmed before it counts.
async fn ask_once(
    attempt: &mut Attempt,
    request: &Request,
    has_old_grant: &mut bool,
) -> Result<Option<Moment>> {
    let expires = attempt.engine.timing.expires;
    let is_fresh = |attempt: &mut Attempt, sent: Moment| {
        attempt.ttl = attempt.claim.ttl().unwrap_or(request.ttl);
        !expires || sent.elapsed() < attempt.ttl / 2
    };
    if !*has_old_grant {
        let permit = match attempt.engine.attempts.clone() {
            Some(attempts) => attempts.acquire_owned().await.ok(),
            None => None,
        };
        match attempt.claim.acquire().await? {
            None => return Ok(None),
            Some(sent) if is_fresh(attempt, sent) => {
                attempt.permit = permit;
                return Ok(Some(sent));
            }
            Some(_) => *has_old_grant = true,
        }
    }
    match attempt.claim.renew().await? {
        Some(sent) if is_fresh(attempt, sent) => return Ok(Some(sent)),
        Some(_) => {}
        None => {
            release_claim(&mut *attempt.claim, request.ttl).await?;
            attempt.claim = attempt.engine.store.clone().claim(request);
            *has_old_grant = false;
        }
    }
    Err(Error::unreachable(format!("the store answers too slowly for a ttl of {:?}", request.ttl)))
}
