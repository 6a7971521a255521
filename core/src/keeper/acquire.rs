//! From joining the queue to holding the lock.

use std::sync::Arc;

use super::stake::{Bid, Stake};
use super::{Hold, Retry, jittered};
use crate::clock::{Moment, sleep_until, within};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::store::Request;

/// Waits for the lock until `deadline`. The caller must see to it that the hold is finished.
pub(crate) async fn acquire(
    engine: Arc<Engine>,
    name: Arc<str>,
    request: Request,
    deadline: Moment,
) -> Result<Arc<Hold>> {
    let timing = engine.timing;
    let mut place = engine.queue.join(engine.store.key(&request.name));
    place.wait_turn(deadline, engine.connect_timeout(), timing.slow_reply).await?;
    place.report_asking();
    if let Some(end) = engine.streaks.pause_before(&place.key, timing.hand_over) {
        sleep_until(end).await;
    }

    let mut bid = Bid::new(Stake::new(engine.clone(), place, name, &request));
    let stake = bid.stake();
    let began = Moment::now();
    let mut is_first = true;
    let sent = loop {
        if let Some(sent) = ask(stake, &request, deadline, is_first).await? {
            break sent;
        }
        stake.place.report_taken();
        if std::mem::take(&mut is_first) {
            engine.streaks.saw_rival(&stake.place.key);
        }
        if deadline.has_passed() {
            return Err(Error::busy());
        }
        // A lock that has been taken for long is likely to stay so.
        let gap = jittered((began.elapsed() / 4).clamp(timing.poll.0, timing.poll.1));
        within(deadline.min(Moment::now() + gap), stake.claim.wait(deadline.remaining())).await;
    };
    stake.count_as_held()?;
    stake.place.report_taken();

    let hold = Hold::begin(bid.win(), sent);
    // Closing sets its flag and then ends the holds it finds, so one of us sees the other.
    if engine.is_closed() {
        drop(hold.finish());
        return Err(Error::closed());
    }
    Ok(hold)
}

/// Gets one answer from the store, through any faults: a fresh grant's time of sending, or `None` for busy.
async fn ask(
    stake: &mut Stake,
    request: &Request,
    deadline: Moment,
    is_first: bool,
) -> Result<Option<Moment>> {
    let engine = stake.engine.clone();
    let began = Moment::now();
    let mut retry = Retry::until(began + engine.connect_timeout());
    let mut has_old_grant = false;
    // A waiter whose predecessor in line failed for it has had its first attempt.
    let is_first = is_first && !stake.place.follows_a_fault;
    loop {
        stake.place.report_asking();
        let limit = if is_first && retry.may_be_stale_connection() {
            Moment::NEVER
        } else {
            deadline.max(Moment::now() + engine.timing.slow_reply)
        };
        let fault = match retry.attempt(limit, attempt(stake, request, &mut has_old_grant)).await {
            Ok(answer) => return Ok(answer),
            Err(fault) => fault,
        };
        if retry.is_hopeless(&fault) {
            if matches!(fault, Error::Store { .. }) {
                stake.place.report_giving_up(&fault);
            }
            return Err(fault);
        }
        if limit.has_passed() || !retry.may_be_stale_connection() {
            stake.place.report_fault(&fault);
            if deadline.has_passed() {
                return Err(fault);
            }
        }
        retry.pause(deadline).await;
    }
}

/// One attempt. A grant that has used up half its `ttl` on the way is confirmed before it counts.
async fn attempt(stake: &mut Stake, request: &Request, has_old_grant: &mut bool) -> Result<Option<Moment>> {
    let expires = stake.engine.timing.expires;
    let is_fresh = |sent: Moment| !expires || sent.elapsed() < request.ttl / 2;
    if !*has_old_grant {
        let permit = match stake.engine.attempts.clone() {
            Some(attempts) => attempts.acquire_owned().await.ok(),
            None => None,
        };
        match stake.claim.acquire().await? {
            None => return Ok(None),
            Some(sent) if is_fresh(sent) => {
                stake.attempt = permit;
                return Ok(Some(sent));
            }
            Some(_) => *has_old_grant = true,
        }
    }
    match stake.claim.confirm().await? {
        Some(sent) if is_fresh(sent) => return Ok(Some(sent)),
        Some(_) => {}
        None => {
            stake.claim.release().await?;
            stake.claim = stake.engine.store.clone().claim(request);
            *has_old_grant = false;
        }
    }
    Err(Error::unreachable(format!("the store answers too slowly for a ttl of {:?}", request.ttl)))
}
