//! The line for a lock: each waiter has a key beside the holder's, as those of `etcdctl lock` do.

use std::sync::Mutex;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse};
use serde_json::json;
use tokio::task::AbortHandle;

use super::format::{Entry, Layout};
use super::gateway::{Gateway, encode};
use crate::stores::cas::RecordKey;
use crate::stores::common::prelude::*;

/// How long a dead waiter can hold up `etcdctl lock`. Crosslock's clients pass it sooner.
const PLACE_LASTS: Duration = Duration::from_secs(6);

pub(super) struct EtcdLine {
    place: Arc<Place>,
    /// The lease of the waiter in front, and the watch on its key.
    in_front: Option<(i64, Fuse<BoxFuture<'static, ()>>)>,
    renewing: Option<AbortHandle>,
}

struct Place {
    gateway: Arc<Gateway>,
    layout: Layout,
    lock: RecordKey,
    lease: Mutex<i64>,
}

impl EtcdLine {
    pub fn new(gateway: &Arc<Gateway>, layout: &Layout, name: &str) -> EtcdLine {
        let (gateway, layout, lock) = (gateway.clone(), layout.clone(), RecordKey::Lock(name.into()));
        EtcdLine {
            place: Arc::new(Place { gateway, layout, lock, lease: Mutex::new(0) }),
            in_front: None,
            renewing: None,
        }
    }
}

impl Place {
    async fn join(&self) -> Result<()> {
        let lease = self.gateway.grant(PLACE_LASTS).await?.0;
        self.gateway.revoke_later(std::mem::replace(&mut *locked(&self.lease), lease));
        let key = encode(self.layout.new_key(&self.lock, lease));
        let put = json!({ "key": key, "value": encode(&*self.layout.waiter), "lease": lease });
        self.gateway.ask("/kv/put", put).await.map(drop)
    }

    /// Joins again if the key has run out, or another client has taken the lock with it.
    async fn renew(&self) -> Result<()> {
        let lease = *locked(&self.lease);
        self.gateway.keep_alive(lease).await?;
        let range =
            self.gateway.range(json!({ "key": encode(self.layout.new_key(&self.lock, lease)) })).await?;
        if range.entries.iter().any(|entry| entry.lease == lease) { Ok(()) } else { self.join().await }
    }
}

#[async_trait]
impl Line for EtcdLine {
    async fn ahead(&mut self) -> Result<usize> {
        if self.renewing.is_none() {
            self.place.join().await?;
            let place = self.place.clone();
            let renewing = tokio::spawn(async move {
                loop {
                    sleep_until(Moment::now() + PLACE_LASTS / 3).await;
                    within(Moment::now() + PLACE_LASTS / 3, place.renew()).await;
                }
            });
            self.renewing = Some(renewing.abort_handle());
        }
        let Place { gateway, layout, lock, lease } = &*self.place;
        let (mut range, lease) = (gateway.range(layout.keys_of(lock)).await?, *locked(lease));
        range.entries.sort_by_key(|entry| entry.create_revision);
        // A waiter whose key was taken from it was the first.
        let own = range.entries.iter().position(|entry| entry.lease == lease).unwrap_or(0);
        let ahead: Vec<&Entry> =
            range.entries[..own].iter().filter(|entry| layout.is_waiter(entry)).collect();
        let in_front = ahead.last();
        if self.in_front.as_ref().map(|(lease, _)| *lease) != in_front.map(|entry| entry.lease) {
            self.in_front = in_front.map(|entry| {
                let (gateway, key, revision) = (gateway.clone(), entry.key.clone(), range.header.revision);
                (entry.lease, async move { gateway.watch(&key, revision).await }.boxed().fuse())
            });
        }
        Ok(ahead.len())
    }

    async fn wait(&mut self) {
        if let Some((_, watch)) = &mut self.in_front {
            watch.await;
        }
    }

    /// A waiter that has overtaken has used up the first one's key.
    async fn leave(&mut self, _has_overtaken: bool) -> Result<()> {
        self.renewing.take().inspect(AbortHandle::abort);
        let lease = *locked(&self.place.lease);
        if lease == 0 { Ok(()) } else { self.place.gateway.revoke(lease).await }
    }
}

impl Drop for EtcdLine {
    fn drop(&mut self) {
        self.renewing.take().inspect(AbortHandle::abort);
    }
}
