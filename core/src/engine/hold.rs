//! A granted lock: renewed until it is finished or lost, and then given back.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use once_cell::race::OnceBox;
use tokio::sync::{Notify, OnceCell};

use super::Retry;
use super::attempt::Attempt;
use super::validity::{Loss, Validity};
use crate::base::{Error, Moment, Result, events, locked, log, until, within};
use crate::config::RELEASE_WAIT;
use crate::engine::Engine;
use crate::runtime::Releasing;
use crate::store::{Claim, LossListener, LossNotifier, Probe, Released, Renewals};

pub(crate) struct Hold {
    pub engine: Arc<Engine>,
    pub name: Arc<str>,
    pub ttl: Duration,
    /// Most holds never draw one, and so have no room for it.
    pub(super) fence: OnceBox<OnceCell<u64>>,
    probe: Option<Arc<dyn Probe>>,
    attempt: tokio::sync::Mutex<Option<Attempt>>,
    state: Mutex<State>,
    /// Signals a loss, the start of the release, and its end.
    changed: Notify,
}

struct State {
    validity: Validity,
    /// When the caller got the hold. Before that it makes no events.
    delivered: Option<Moment>,
    /// Its entry in the schedule.
    alarm: Option<Moment>,
    is_releasing: bool,
    /// The release is done, or no longer waited for.
    settled: bool,
}

impl LossListener for Hold {
    fn dropped_by_store(self: Arc<Self>) {
        self.lose(Loss::Dropped);
    }
}

impl Hold {
    pub(super) fn begin(attempt: Attempt, sent: Moment) -> Arc<Hold> {
        let validity = Validity::new(attempt.ttl, &attempt.engine.timing, sent);
        let hold = Arc::new(Hold {
            engine: attempt.engine.clone(),
            name: attempt.name.clone(),
            ttl: attempt.ttl,
            fence: OnceBox::new(),
            probe: attempt.claim.probe(),
            attempt: tokio::sync::Mutex::new(Some(attempt)),
            state: Mutex::new(State {
                validity,
                delivered: None,
                alarm: None,
                is_releasing: false,
                settled: false,
            }),
            changed: Notify::new(),
        });
        if let Ok(Some(attempt)) = hold.attempt.try_lock().as_deref_mut() {
            attempt.claim.on_loss(LossNotifier(Arc::<Hold>::downgrade(&hold)));
        }
        hold.tick();
        hold
    }

    /// Every look at the state and every change goes through here. It reads the clock first, so a loss is seen
    /// on the first instruction after a pause, and then starts whatever has become due.
    fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut State, Moment) -> T) -> T {
        let process = self.engine.process;
        let mut state = locked(&self.state);
        let now = Moment::now();
        let (known_loss, was_finished) = (state.validity.loss, state.validity.finished);
        state.validity.read_clock(now);
        let result = change(&mut state, now);

        let new_loss = state.validity.loss.filter(|_| known_loss.is_none());
        let starts_release = !state.is_releasing && now >= state.validity.release_at(now);
        let releasing = starts_release.then(|| process.releases.begin());
        state.is_releasing |= starts_release;
        // Whoever sees the loss may try again before the release's task has begun.
        if starts_release
            && !state.validity.finished
            && let Ok(Some(attempt)) = self.attempt.try_lock().as_deref_mut()
        {
            attempt.waiter.report_releasing();
        }
        let renews = !state.is_releasing && state.validity.take_renewal(now);
        // Expecting this renewal to succeed spares moving the alarm again when it has.
        let next_renewal =
            if renews { state.validity.renewal_after(&self.engine.timing, now) } else { Moment::NEVER };
        let alarm = (!state.is_releasing).then(|| state.validity.next_alarm(now).min(next_renewal));
        // An alarm that rings early does no harm, and most are moved again before they would.
        let is_soon_enough = state.alarm.zip(alarm).is_some_and(|(set, needed)| now < set && set <= needed);
        if alarm != state.alarm && !is_soon_enough {
            self.engine.schedule.reset(self, std::mem::replace(&mut state.alarm, alarm), alarm);
        }
        let (delivered, just_finished) = (state.delivered, state.validity.finished && !was_finished);
        drop(state);

        if let (Some(loss), Some(delivered)) = (new_loss, delivered) {
            self.report_end(now.since(delivered), Some(loss));
        }
        if new_loss.is_some() || starts_release {
            self.changed.notify_waiters();
        }
        match releasing {
            Some(releasing) if just_finished => process.start(self.clone().release(releasing)),
            Some(releasing) => drop(process.runtime.spawn(self.clone().release(releasing))),
            None if renews => self.engine.renew_soon(self.clone()),
            None => {}
        }
        result
    }

    fn report_end(&self, held_for: Duration, loss: Option<Loss>) {
        self.engine.schedule.delivered.fetch_sub(1, Ordering::Relaxed);
        match loss.filter(|loss| *loss != Loss::Resigned) {
            Some(loss) => events::lost(&self.engine.target.label, &self.name, held_for, loss),
            None => events::released(&self.engine.target.label, &self.name, held_for),
        }
    }

    pub(super) fn tick(self: &Arc<Self>) {
        self.update(|_, _| ());
    }

    /// Gives the hold back after `patience`, unless its caller has come for it by then.
    pub fn await_caller(self: &Arc<Self>, patience: Duration) {
        self.update(|state, now| state.validity.collect_by = now + patience);
    }

    /// Hands the hold to its caller, unless it was lost or given back on the way.
    pub fn deliver(self: &Arc<Self>, max_hold: Option<Duration>) -> bool {
        self.update(|state, now| {
            if state.validity.loss.is_none() && now < state.validity.collect_by {
                (state.delivered, state.validity.collect_by) = (Some(now), Moment::NEVER);
                self.engine.schedule.delivered.fetch_add(1, Ordering::Relaxed);
                state.validity.set_max_hold(max_hold.map_or(Moment::NEVER, |limit| now + limit));
            }
            state.delivered.is_some()
        })
    }

    fn ask_probe(self: &Arc<Self>) {
        if self.probe.clone().is_some_and(Probe::finds_loss) {
            self.lose(Loss::Dropped);
        }
    }

    pub fn loss(self: &Arc<Self>) -> Option<Loss> {
        self.ask_probe();
        self.update(|state, _| state.validity.loss)
    }

    /// How much longer the hold is valid without a renewal, or why it is not.
    pub fn remaining(self: &Arc<Self>) -> Result<Duration> {
        self.ask_probe();
        self.update(|state, now| self.require_valid(state).map(|()| state.validity.ends_at().since(now)))
    }

    fn require_valid(&self, state: &State) -> Result<()> {
        match state.validity.loss {
            Some(loss) => Err(Error::lost(&self.name, loss)),
            None if state.validity.finished => Err(Error::lost(&self.name, "it has already been released")),
            None => Ok(()),
        }
    }

    pub fn set_max_hold(self: &Arc<Self>, limit: Duration) -> Result<()> {
        self.update(|state, now| self.require_valid(state).map(|()| state.validity.set_max_hold(now + limit)))
    }

    /// Once the holder is done, only the release's own answer can still show a loss.
    pub fn lose(self: &Arc<Self>, loss: Loss) {
        self.update(|state, _| {
            if !state.validity.finished {
                state.validity.lose(loss);
            }
        });
    }

    /// Makes the hold count as lost, and keeps the lock until the holder is done or for `ttl` more.
    pub fn resign(self: &Arc<Self>) {
        self.update(|state, now| state.validity.resign(now));
    }

    /// Resolves when the hold is over: true if it was lost, false if it was released.
    pub async fn ended(self: &Arc<Self>) -> bool {
        until(&self.changed, || {
            self.update(|state, _| {
                (state.validity.loss.is_some() || state.settled).then_some(state.validity.loss.is_some())
            })
        })
        .await
    }

    /// Starts the release. The first caller gets a future that waits for it and reports any loss.
    pub fn finish(self: &Arc<Self>) -> Option<impl Future<Output = Result<()>> + Send + use<>> {
        let was_finished = self.update(|state, _| std::mem::replace(&mut state.validity.finished, true));
        let hold = (!was_finished).then(|| self.clone())?;
        Some(async move { hold.settled().await.map_or(Ok(()), |loss| Err(Error::lost(&hold.name, loss))) })
    }

    /// Resolves when the release is done or no longer waited for, whoever began it. Gives any loss.
    pub async fn settled(&self) -> Option<Loss> {
        let outcome =
            || Some(locked(&self.state)).filter(|state| state.settled).map(|state| state.validity.loss);
        until(&self.changed, outcome).await
    }

    /// Runs `work` unless the release begins first, so that nothing can delay or undo a release.
    pub(super) async fn unless_releasing<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = until(&self.changed, || locked(&self.state).is_releasing.then_some(())) => None,
            result = work => Some(result),
        }
    }

    /// Looks at the store's side of the hold; `None` once it has been given back.
    pub async fn with_claim<T>(&self, look: impl FnOnce(&mut dyn Claim) -> T) -> Option<T> {
        self.attempt.lock().await.as_mut().map(|attempt| look(&mut *attempt.claim))
    }

    /// One round trip that renews the hold or finds it gone. Gives its time of sending if it renewed.
    pub(super) async fn renew(self: &Arc<Self>) -> Result<Option<Moment>> {
        let answer = match self.attempt.lock().await.as_mut() {
            Some(attempt) => attempt.claim.renew().await?,
            None => None,
        };
        match answer {
            Some(sent) => self.update(|state, now| state.validity.renewed(&self.engine.timing, sent, now)),
            None => self.lose(Loss::Dropped),
        }
        Ok(answer)
    }

    /// When to give up on one confirmation, so that there is still time for another.
    pub(super) fn renewal_limit(&self) -> Moment {
        let valid_for = locked(&self.state).validity.valid_until().remaining().min(self.ttl);
        Moment::now() + (valid_for / 2).max(self.ttl / 4)
    }

    /// False if the claim is in use, or cannot be renewed with others.
    pub(super) fn join(&self, batch: &mut dyn Renewals) -> bool {
        self.attempt.try_lock().is_ok_and(|attempt| attempt.as_ref().is_some_and(|it| batch.add(&*it.claim)))
    }

    /// Takes in the renewal that was due, which a batch has confirmed.
    pub(super) fn renewed_in_batch(self: &Arc<Self>, sent: Moment) {
        self.update(|state, now| {
            state.validity.renewed(&self.engine.timing, sent, now);
            state.validity.plan_renewal(&self.engine.timing, sent);
        });
    }

    pub(super) async fn renew_with_retries(self: Arc<Self>) {
        // Even a refusal is retried: credentials get fixed, and the hold is good until it lapses.
        let mut retry = Retry::until(locked(&self.state).validity.valid_until());
        let renewal = pin!(async {
            while !retry.gives_up_at.has_passed() {
                match retry.attempt(self.renewal_limit(), self.renew()).await {
                    Ok(sent) => return sent,
                    Err(error) => {
                        let error = self.engine.target.explain("renew", Some(&self.name), error);
                        log!(info, "{error}");
                    }
                }
                retry.pause(Moment::now() + self.ttl / 20).await;
                retry.gives_up_at = locked(&self.state).validity.valid_until();
            }
            None
        });
        if let Some(Some(sent)) = self.unless_releasing(renewal).await {
            self.update(|state, _| state.validity.plan_renewal(&self.engine.timing, sent));
        }
    }

    async fn release(self: Arc<Self>, _releasing: Releasing) {
        let mut release = pin!(async { self.attempt.lock().await.take()?.release().await });
        let answer = within(Moment::now() + RELEASE_WAIT, &mut release).await;
        self.settle(answer.flatten());
        if answer.is_none() {
            let (name, store) = (&self.name, &self.engine.target.label);
            log!(warn, "{store} has not confirmed the release of lock {name:?}; still trying");
            release.await;
        }
    }

    fn settle(self: &Arc<Self>, answer: Option<Released>) {
        let held_since = self.update(|state, now| {
            // An answer from after the lease ran out says nothing about the time the lock was in use.
            if answer == Some(Released::NotHeld) && now < state.validity.valid_until() {
                state.validity.lose(Loss::Dropped);
            }
            state.delivered.filter(|_| state.validity.loss.is_none())
        });
        if let Some(since) = held_since {
            self.report_end(since.elapsed(), None);
        }
        locked(&self.state).settled = true;
        self.changed.notify_waiters();
    }
}
