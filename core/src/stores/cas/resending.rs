//! Gets past a connection that has died in silence, by sending a request again beside the first copy.
//!
//! Only one copy of a conditional write can take effect, except that a creation can come again after a delete.

use std::ops::Deref;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;

use super::{Backend, Record, RecordKey, Stored};
use crate::base::within_running;
use crate::stores::common::prelude::*;

const FIRST_GAP: Duration = Duration::from_secs(1);
/// A request that is given up sooner casts no doubt on its connection.
const LEAST_SILENCE: Duration = Duration::from_millis(200);
/// How long a creation's other copies are waited for.
const LONGEST_UNDO: Duration = Duration::from_secs(60);
/// Each may need a connection of its own.
const REQUESTS_AT_ONCE: usize = 64;
const WATCHES_AT_ONCE: usize = 64;

pub(crate) struct Resending<B> {
    backend: B,
    requests: Semaphore,
    watches: Semaphore,
}

impl<B> Deref for Resending<B> {
    type Target = B;

    fn deref(&self) -> &B {
        &self.backend
    }
}

impl<B: Backend> Resending<B> {
    pub fn new(backend: B) -> Arc<Resending<B>> {
        let (requests, watches) = (Semaphore::new(REQUESTS_AT_ONCE), Semaphore::new(WATCHES_AT_ONCE));
        Arc::new(Resending { backend, requests, watches })
    }

    pub async fn get(&self, key: &RecordKey) -> Result<Option<Stored<B::Version>>> {
        self.first_answer(&mut Copies::default(), || self.backend.get(key)).await
    }

    pub async fn put(
        self: &Arc<Self>,
        key: &RecordKey,
        record: Record,
        if_version: Option<B::Version>,
    ) -> Result<Option<B::Version>> {
        if !self.resends() {
            return self.backend.put(key, record, if_version).await;
        }
        let mut copies = Copies::default();
        let send = || {
            let (this, key, record, version) =
                (self.clone(), key.clone(), record.clone(), if_version.clone());
            async move { this.backend.put(&key, record, version).await }
        };
        let answer = self.first_answer(&mut copies, send).await;
        let is_in_doubt = copies.are_in_doubt();
        if !copies.running.is_empty() && if_version.is_none() && matches!(key, RecordKey::Lock(_)) {
            // Nobody relies on a version that was never reported: a claim that finds its own record writes it again.
            let (this, key) = (self.clone(), key.clone());
            tokio::spawn(within(Moment::now() + LONGEST_UNDO, async move {
                while let Some(answer) = copies.running.next().await {
                    if let Ok(Some(version)) = answer {
                        drop(this.delete(&key, version).await);
                    }
                }
            }));
        }
        unless_in_doubt(answer?, is_in_doubt)
    }

    pub async fn renew(
        &self,
        key: &RecordKey,
        record: Record,
        version: B::Version,
    ) -> Result<Option<B::Version>> {
        let mut copies = Copies::default();
        let answer =
            self.first_answer(&mut copies, || self.backend.renew(key, record.clone(), version.clone()));
        unless_in_doubt(answer.await?, copies.are_in_doubt())
    }

    pub async fn delete(&self, key: &RecordKey, if_version: B::Version) -> Result<bool> {
        let mut copies = Copies::default();
        let is_deleted =
            self.first_answer(&mut copies, || self.backend.delete(key, if_version.clone())).await?;
        Ok(unless_in_doubt(is_deleted.then_some(()), copies.are_in_doubt())?.is_some())
    }

    pub async fn changed(&self, key: &RecordKey, version: &B::Version) {
        let _permit = if self.resends() { self.watches.acquire().await.ok() } else { None };
        self.backend.changed(key, version).await;
    }

    async fn first_answer<T, F: Future<Output = Result<T>>>(
        &self,
        Copies { running, failures }: &mut Copies<F>,
        send: impl Fn() -> F,
    ) -> Result<T> {
        if !self.resends() {
            return send().await;
        }
        let (_permit, mut gap) = (self.requests.acquire().await, FIRST_GAP);
        loop {
            let unanswered = Unanswered { backend: &self.backend, sent: Moment::now() };
            running.push(send());
            let (end, mut outcome) = (unanswered.sent + gap, None);
            // A new connection may fail where the old one is only slow.
            while outcome
                .as_ref()
                .is_none_or(|outcome: &Result<T>| outcome.as_ref().is_err_and(Error::is_retryable))
                && let (Some(Some(answer)), _) = within_running(end, running.next()).await
            {
                *failures += usize::from(answer.is_err());
                outcome = Some(answer);
            }
            if let Some(outcome) = outcome {
                std::mem::forget(unanswered);
                return outcome;
            }
            gap = gap.saturating_mul(2);
        }
    }
}

/// Those of one request that have not been answered.
struct Copies<F> {
    running: FuturesUnordered<F>,
    failures: usize,
}

impl<F> Default for Copies<F> {
    fn default() -> Self {
        Copies { running: FuturesUnordered::new(), failures: 0 }
    }
}

impl<F> Copies<F> {
    fn are_in_doubt(&self) -> bool {
        !self.running.is_empty() || self.failures > 0
    }
}

/// A refusal may be the doing of another copy.
fn unless_in_doubt<T>(written: Option<T>, has_other_copies: bool) -> Result<Option<T>> {
    if written.is_none() && has_other_copies { Err(Error::no_answer()) } else { Ok(written) }
}

/// Dropped when a request is sent again or given up.
struct Unanswered<'a, B: Backend> {
    backend: &'a B,
    sent: Moment,
}

impl<B: Backend> Drop for Unanswered<'_, B> {
    fn drop(&mut self) {
        if self.sent.elapsed() >= LEAST_SILENCE {
            self.backend.reconnect(self.sent.elapsed());
        }
    }
}
