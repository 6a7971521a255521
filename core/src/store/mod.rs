//! What a store must do. Stores hold no policy: every deadline, retry and pause is the engine's.
//!
//! Three things hold for each async method here:
//! - It runs in the runtime's context, possibly on the caller's thread up to its first wait, and must not block.
//! - Its future may be dropped at any await, which is how deadlines work. The request may then still take
//!   effect, even after later ones. Connecting belongs in a task of its own, so that it survives this.
//! - It fails with `Error::unreachable` if trying again can help, and else with `Error::refused`. The message
//!   gives the cause and the remedy; the lock's name and the store's URL are added for it.

mod finding;
mod line;
mod loss;
mod marks;
mod progress;
mod record;
mod renewals;
mod target;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};

pub use self::finding::{Finding, Verdict};
pub(crate) use self::line::Line;
pub(crate) use self::loss::{LossListener, LossNotifier, Probe};
pub(crate) use self::marks::Marks;
pub(crate) use self::progress::{count_progress, report_progress};
pub(crate) use self::record::{
    HolderRecord, RECORD_START, SHARED_END, Share, host_name, unique_token, unix_time,
};
pub(crate) use self::renewals::Renewals;
pub(crate) use self::target::{Opener, Target};
pub use crate::base::Holder;
use crate::base::{Error, Moment, Result};

const LOOKUPS_AT_ONCE: usize = 64;

/// Names with equal keys are one lock.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Key {
    Number(i64),
    Text(Arc<str>),
}

/// The facts about a store that the engine times itself by.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Timing {
    /// Whether a hold ends when it is not renewed for `ttl`.
    pub expires: bool,
    /// Whether a hold can outlive its process, and so a [`Request`] may have an owner.
    pub has_leases: bool,
    /// Whether readers can really overlap, and so a [`Request`] may be shared.
    pub has_shares: bool,
    /// Whether all who share these locks sort keys alike, so that `lock_all` may wait while it holds.
    pub has_one_order: bool,
    /// Whether [`Claim::notice`] misses nothing, so that a waiter who rests need not be polled for.
    pub notices_suffice: bool,
    /// The longest gap between renewals. It is shortened to under a third of `ttl`.
    pub renew_every: Duration,
    /// The shortest and longest gap between a waiter's attempts. [`Claim::wait`] can cut a gap short.
    pub poll: (Duration, Duration),
    /// How long the lock must stay free for a waiter in another process to get it: more than the longest poll.
    pub hand_over: Duration,
    /// How long a healthy store may take to answer. An attempt may overrun `timeout` by this much.
    pub slow_reply: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Timing {
            expires: true,
            has_leases: false,
            has_shares: false,
            has_one_order: true,
            notices_suffice: false,
            renew_every: Duration::MAX,
            poll: (Duration::from_millis(10), Duration::from_millis(100)),
            hand_over: Duration::from_millis(120),
            slow_reply: Duration::from_millis(500),
        }
    }
}

/// What one acquisition asks for.
#[derive(Debug, Clone, Default)]
pub(crate) struct Request {
    /// With `lock_prefix` in front, like every name that a store sees.
    pub name: Arc<str>,
    /// As [`Store::ttl_in_force`] gave it.
    pub ttl: Duration,
    pub metadata: Option<Arc<str>>,
    /// The name is `<service>/<id>`, and the hold is that instance id.
    pub is_instance_id: bool,
    /// The hold is a *reader's*. It overlaps with other readers', and occupies the plain lock against *writers*.
    pub is_shared: bool,
    /// The caller does not give up after one attempt. A writer that finds readers then keeps later ones out, until it
    /// is granted, releases, or stops asking.
    pub will_wait: bool,
    /// Makes the hold a lease, which belongs to this owner and outlives the process.
    ///
    /// `acquire` is busy if anyone has the lock, the owner included, unless this very claim took it. `renew` and
    /// `release` act on any unexpired lease of the owner; after an `acquire`, only on the one that this claim took.
    pub owner: Option<String>,
}

#[async_trait]
pub(crate) trait Store: Inspect + Marks + std::any::Any + Send + Sync {
    fn timing(&self) -> Timing;

    /// One sentence or two for `crosslock doctor`: what this store promises, and when it does not.
    fn guarantees(&self) -> &'static str;

    /// A store sees at most one live claim per key from [`Store::claim`], apart from readers that have been granted.
    fn key(&self, name: &Arc<str>) -> Key {
        Key::Text(name.clone())
    }

    /// Keys that are equal exactly when the server takes two names for one lock, where only it can tell.
    async fn exact_keys(&self, names: &[Arc<str>]) -> Result<Vec<Key>> {
        Ok(names.iter().map(|name| self.key(name)).collect())
    }

    /// The nearest `ttl` that the store can keep.
    fn ttl_in_force(&self, ttl: Duration) -> Duration {
        ttl
    }

    /// A new attempt to own a lock, distinct from every other. No I/O.
    fn claim(self: Arc<Self>, request: &Request) -> Box<dyn Claim>;

    /// An empty batch, where the store can renew many holds with one request. No I/O.
    fn renewals(self: Arc<Self>) -> Option<Box<dyn Renewals>> {
        None
    }

    /// A place in the line for the lock `name`, where the store keeps lines. No I/O.
    fn line(self: Arc<Self>, _name: &Arc<str>) -> Option<Box<dyn Line>> {
        None
    }

    /// Whether waiters are served in order, by [`Store::line`] or by the server itself.
    fn has_queue(&self) -> bool {
        false
    }

    /// A durable number below 2^63, greater than any whose drawing had finished before this call began.
    /// If the counter can be raised, the number is also greater than `above`.
    async fn draw_fence(&self, above: u64) -> Result<u64>;

    /// False where the number is one that the server gives out, such as a transaction id.
    fn can_raise_fence(&self) -> bool {
        true
    }

    /// What `crosslock doctor` reports about the server: version, rights, TLS, replication and so on.
    async fn check(&self) -> Result<Vec<Finding>>;

    /// Closes connections. Dropping the store must end its tasks too.
    async fn close(&self) {}
}

/// A store's view of all its locks, whoever holds them.
#[async_trait]
pub(crate) trait Inspect: Sync {
    /// Of several readers, any one.
    async fn holder(&self, name: &str) -> Result<Option<Holder>>;

    /// The one holder, or every reader.
    async fn holders_of(&self, name: &str) -> Result<Vec<Holder>> {
        Ok(Vec::from_iter(self.holder(name).await?))
    }

    /// For each name, whether an attempt would have found it taken; false if in doubt. It takes nothing,
    /// and needs far fewer round trips than there are names.
    async fn are_taken(&self, names: &[Arc<str>]) -> Result<Vec<bool>> {
        let lookups: Vec<_> = names.iter().map(|name| self.holder(name)).collect();
        stream::iter(lookups).buffered(LOOKUPS_AT_ONCE).map_ok(|holder| holder.is_some()).try_collect().await
    }

    /// Every current holder. Those whose name is known to lack `prefix` may be left out.
    /// A listing of many requests calls [`report_progress`] for each answer.
    async fn holders(&self, prefix: &str) -> Result<Vec<Holder>>;

    /// Takes the lock from `holder`. False, with nothing changed, if that is no longer its holder.
    async fn force_release(&self, name: &str, holder: &Holder, whole_connection: bool) -> Result<bool>;

    /// The holder whose [`Holder::key`] is `key`.
    async fn holder_of_key(&self, key: &str) -> Result<Option<Holder>> {
        Ok(self.holders("").await?.into_iter().find(|holder| holder.key == key))
    }

    /// [`Inspect::force_release`] for what [`Inspect::holder_of_key`] gave.
    async fn force_release_key(&self, holder: &Holder, whole_connection: bool) -> Result<bool> {
        let unknown =
            || Error::unsupported("this store needs the lock's name, which its holder has not written");
        self.force_release(holder.name.as_ref().ok_or_else(unknown)?, holder, whole_connection).await
    }
}

/// One acquisition's side of a lock. It exists before the grant, so every clean-up is a `release`.
///
/// A returned [`Moment`] means "nobody else can get the lock until `ttl` after this". So it is read before
/// the request that started or renewed the lease was *sent*.
#[async_trait]
pub(crate) trait Claim: std::any::Any + Send {
    /// One attempt; `None` if someone else holds the lock. Idempotent: if an earlier attempt
    /// succeeded unseen, this one says granted.
    async fn acquire(&mut self) -> Result<Option<Moment>>;

    /// After a busy attempt: who has the lock, if the attempt showed that.
    fn rival(&self) -> Option<Holder> {
        None
    }

    /// After a busy attempt, returns once another is worth making. It may queue for the lock on the server,
    /// for `limit` at most, and stay queued when its future is dropped.
    async fn wait(&mut self, _limit: Duration) {
        std::future::pending().await
    }

    /// Says that the next attempt will probably find the lock taken, and not for long.
    fn expect_rival(&mut self) {}

    /// After a busy attempt: false for a writer that has to keep asking, to keep readers out.
    fn can_rest(&self) -> bool {
        true
    }

    /// [`Claim::wait`] for a waiter who rests, so it must cost nothing meanwhile. True if the lock has been freed.
    async fn notice(&mut self) -> bool {
        std::future::pending().await
    }

    /// After a grant: the `ttl` in force, if it may differ from that of the request.
    fn ttl(&self) -> Option<Duration> {
        None
    }

    /// Called on the grant, for stores that learn of a loss between renewals.
    fn on_loss(&mut self, _notifier: LossNotifier) {}

    /// Asked for on the grant.
    fn probe(&self) -> Option<Arc<dyn Probe>> {
        None
    }

    /// Renews by a new round trip; `None` if the lock is no longer this claim's. It never creates a lock.
    async fn renew(&mut self) -> Result<Option<Moment>>;

    /// Frees the lock if it is this claim's, and leaves any queue. Needs no I/O if no attempt can have succeeded.
    /// It is repeated after a retryable failure. A claim dropped without success must run out by itself.
    async fn release(&mut self) -> Result<Released>;

    /// After a release: the attempts that were never answered, and so may yet be granted.
    fn late_grants(&mut self) -> Vec<LateGrant> {
        Vec::new()
    }
}

/// Resolves once an attempt can no longer take effect, to a claim to release if it may have.
pub(crate) type LateGrant = BoxFuture<'static, Option<Box<dyn Claim>>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Released {
    /// Freed by this call, or possibly by an earlier one whose reply was lost.
    Freed,
    /// The lock was not this claim's when its first release arrived.
    NotHeld,
}
