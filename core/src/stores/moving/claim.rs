//! One acquisition on both stores. It never waits on one while it holds the other, so it cannot deadlock.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::{join, try_join};

use super::{Moving, Side, same_locks};
use crate::base::jittered;
use crate::store::Probe;
use crate::stores::common::prelude::*;

/// The metadata of a lease that was taken on both stores. If one of them has it no more, it is lost.
const ON_BOTH: &str = "taken on two stores during a move";

pub(super) struct MovingClaim {
    store: Arc<Moving>,
    has_asked: bool,
    /// The one that was last asked comes first.
    parts: [Part; 2],
    late_grants: Vec<LateGrant>,
    /// After giving one part back. Two claims that had one part each would otherwise keep swapping them.
    pause: Duration,
}

struct Part {
    side: Arc<Side>,
    request: Request,
    claim: Box<dyn Claim>,
    has_asked: bool,
    /// Its entry in [`Side::keys_in_use`].
    key: Option<Key>,
    released: Option<Released>,
}

impl Part {
    fn new(side: Arc<Side>, request: Request) -> Part {
        let claim = side.store.clone().claim(&request);
        Part { side, request, claim, has_asked: false, key: None, released: None }
    }

    async fn acquire(&mut self) -> Result<Option<Moment>> {
        if self.key.is_none() && self.request.owner.is_none() {
            let key = self.side.store.key(&self.request.name);
            if !locked(&self.side.keys_in_use).insert(key.clone()) {
                return Ok(None);
            }
            self.key = Some(key);
        }
        self.has_asked = true;
        let granted = self.side.explained(self.claim.acquire().await)?;
        if granted.is_some() && self.request.is_shared {
            self.give_up_key();
        }
        Ok(granted)
    }

    fn give_up_key(&mut self) {
        if let Some(key) = self.key.take() {
            locked(&self.side.keys_in_use).remove(&key);
        }
    }

    async fn renew(&mut self) -> Result<Option<Moment>> {
        self.side.explained(self.claim.renew().await)
    }

    async fn holder(&mut self) -> Result<Option<Holder>> {
        self.side.explained(self.side.store.holder(&self.request.name).await)
    }

    async fn release(&mut self) -> Result<Released> {
        if let Some(released) = self.released {
            return Ok(released);
        }
        Ok(*self.released.insert(self.side.explained(self.claim.release().await)?))
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.give_up_key();
    }
}

impl MovingClaim {
    pub fn new(store: Arc<Moving>, request: &Request) -> MovingClaim {
        let part = |side: Arc<Side>| {
            let (name, ttl) = (side.name(&request.name), side.store.ttl_in_force(request.ttl));
            let metadata = request.owner.as_ref().map(|_| ON_BOTH.into()).or(request.metadata.clone());
            Part::new(side, Request { name, ttl, metadata, ..request.clone() })
        };
        let parts = store.sides.clone().map(part);
        MovingClaim { store, has_asked: false, parts, late_grants: Vec::new(), pause: Duration::ZERO }
    }

    /// A lease that this claim did not take may have been taken by a client of only one store.
    fn is_earlier_lease(&self) -> bool {
        self.parts[0].request.owner.is_some() && !self.has_asked
    }

    async fn holders(&mut self) -> Result<[Option<Holder>; 2]> {
        let [first, second] = &mut self.parts;
        try_join(first.holder(), second.holder()).await.map(Into::into)
    }

    /// Takes the half that is missing, unless it has been there.
    async fn renew_lease(&mut self) -> Result<Option<Moment>> {
        let holders = self.holders().await?;
        let was_on_both = holders.iter().flatten().any(|holder| holder.metadata.as_deref() == Some(ON_BOTH));
        let [first, second] = holders.map(|holder| holder.map(|holder| holder.id));
        if was_on_both && first != second {
            return Ok(None);
        }
        let [first, second] = &mut self.parts;
        let (sent, missing) = match try_join(first.renew(), second.renew()).await? {
            (Some(sent), None) if !was_on_both => (sent, second),
            (None, Some(sent)) if !was_on_both => (sent, first),
            (first, second) => return Ok(first.min(second)),
        };
        Ok(missing.side.explained(missing.claim.acquire().await)?.min(Some(sent)))
    }

    /// Fails if what has refused this claim is its own other part, as when two host names are one server.
    async fn require_two_stores(&mut self) -> Result<()> {
        if !self.store.are_apart.load(Relaxed)
            && !self.parts[0].request.is_shared
            && let Ok(holders) = self.holders().await
        {
            let [refuser, own] = holders.map(|each| each.map(|own| (own.id, own.key, own.pid, own.since)));
            if own.is_some() && own == refuser {
                return Err(same_locks());
            }
            self.store.are_apart.store(own.is_some(), Relaxed);
        }
        Ok(())
    }

    /// Releases a part, and makes it as new. If that is interrupted, the next call goes on with it.
    async fn give_back(&mut self, index: usize) -> Result<()> {
        let part = &mut self.parts[index];
        if part.has_asked {
            part.release().await?;
            self.late_grants.extend(part.claim.late_grants());
            *part = Part::new(part.side.clone(), part.request.clone());
        }
        Ok(())
    }
}

struct Probes(Vec<Arc<dyn Probe>>);

impl Probe for Probes {
    fn finds_loss(self: Arc<Self>) -> bool {
        self.0.iter().any(|probe| probe.clone().finds_loss())
    }
}

#[async_trait]
impl Claim for MovingClaim {
    async fn acquire(&mut self) -> Result<Option<Moment>> {
        let began = Moment::now();
        self.has_asked = true;
        // An earlier attempt that failed or was interrupted may have left the second part taken.
        self.give_back(1).await?;
        let Some(first) = self.parts[0].acquire().await? else { return Ok(None) };
        // From here on the other store is asked first, so that its outage does not keep this one's lock taken.
        self.parts.swap(0, 1);
        let second = match self.parts[0].acquire().await {
            Ok(Some(second)) => return Ok(Some(first.min(second))),
            Ok(None) => self.require_two_stores().await.map(|()| None),
            error => error,
        };
        self.give_back(1).await?;
        self.pause = began.elapsed() * 2;
        second
    }

    fn rival(&self) -> Option<Holder> {
        self.parts[0].claim.rival()
    }

    async fn wait(&mut self, limit: Duration) {
        sleep_until(Moment::now() + jittered(std::mem::take(&mut self.pause))).await;
        if !self.parts[0].has_asked {
            return std::future::pending().await;
        }
        self.parts[0].claim.wait(limit).await;
    }

    fn can_rest(&self) -> bool {
        self.parts.iter().all(|part| part.claim.can_rest())
    }

    async fn notice(&mut self) -> bool {
        if self.parts[0].has_asked {
            self.parts[0].claim.notice().await
        } else {
            std::future::pending().await
        }
    }

    fn ttl(&self) -> Option<Duration> {
        self.parts.iter().map(|part| part.claim.ttl().unwrap_or(part.request.ttl)).min()
    }

    fn on_loss(&mut self, notifier: LossNotifier) {
        self.parts.iter_mut().for_each(|part| part.claim.on_loss(notifier.clone()));
    }

    fn probe(&self) -> Option<Arc<dyn Probe>> {
        Some(Arc::new(Probes(self.parts.iter().filter_map(|part| part.claim.probe()).collect())))
    }

    async fn renew(&mut self) -> Result<Option<Moment>> {
        if self.is_earlier_lease() {
            return self.renew_lease().await;
        }
        // A loss on one store must not wait for the other's answer.
        let [first, second] =
            self.parts.each_mut().map(async |part| part.renew().await.map_err(Some)?.ok_or(None));
        match try_join(first, second).await {
            Ok((first, second)) => Ok(Some(first.min(second))),
            Err(error) => error.map_or(Ok(None), Err),
        }
    }

    async fn release(&mut self) -> Result<Released> {
        let is_earlier_lease = self.is_earlier_lease();
        // A part that has not asked would free its owner's earlier lease.
        let [first, second] =
            self.parts.each_mut().map(async |part| match part.has_asked || is_earlier_lease {
                true => part.release().await,
                false => Ok(Released::NotHeld),
            });
        let (first, second) = join(first, second).await;
        let freed = [first?, second?].into_iter().filter(|released| *released == Released::Freed).count();
        Ok(if freed == 2 || freed == 1 && is_earlier_lease { Released::Freed } else { Released::NotHeld })
    }

    fn late_grants(&mut self) -> Vec<LateGrant> {
        let earlier = std::mem::take(&mut self.late_grants);
        self.parts.iter_mut().flat_map(|part| part.claim.late_grants()).chain(earlier).collect()
    }
}
