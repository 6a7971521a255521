//! Several locks as one: all or none.

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::{FuturesUnordered, StreamExt};

use crate::api::{Client, Held, HoldOptions, Lock, Lockable, take};
use crate::base::{Error, Moment, Result, jittered, sleep_until};
use crate::config::check_name;
use crate::engine::{Engine, Wait, retrying};
use crate::runtime::block_on;

/// The most names that one `lock_all` takes.
pub const MAX_NAMES: usize = 10_000;
const LARGEST_BATCH: usize = 256;

impl Client {
    /// All of `names` or none, under one timeout. Every caller takes them in the same order, that of their
    /// store keys, so overlapping sets cannot deadlock. There can be 1 to 10,000 names; repeats count once.
    pub fn lock_all(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Lock<HeldAll> {
        Lock::new(Some(self.clone()), Names::new(names))
    }
}

/// [`Client::lock_all`] on the default store.
pub fn lock_all(names: impl IntoIterator<Item: AsRef<str>>) -> Lock<HeldAll> {
    Lock::new(None, Names::new(names))
}

struct Names(Vec<Arc<str>>);

impl Names {
    fn new(names: impl IntoIterator<Item: AsRef<str>>) -> Names {
        // One name too many or too long is enough to refuse, even if the iterator has no end.
        let mut are_valid = true;
        let names = names.into_iter().take(MAX_NAMES + 1).map(|name| Arc::from(name.as_ref()));
        Names(names.take_while(|name| std::mem::replace(&mut are_valid, check_name(name).is_ok())).collect())
    }

    async fn take_all(
        self: Arc<Self>,
        engine: Arc<Engine>,
        options: HoldOptions,
        deadline: Moment,
    ) -> Result<HeldAll> {
        let prefixed: Vec<_> = self.0.iter().map(|name| engine.prefixed(name)).collect();
        let keys = retrying!(engine, engine.store.exact_keys(&prefixed))?;
        let mut names_by_key = BTreeMap::<_, Vec<_>>::new();
        for (key, name) in keys.into_iter().zip(&self.0) {
            names_by_key.entry(key).or_default().push(name.clone());
        }

        let first_names: Vec<_> = names_by_key.values().map(|names| &names[0]).collect();
        let (holds, first) = match engine.timing.has_one_order {
            true => (
                take_in_order(&engine, &first_names, &options, deadline, true)
                    .await
                    .map_err(|(error, _)| error)?,
                0,
            ),
            false => take_without_order(&engine, &first_names, &options, deadline).await?,
        };
        let (count, mut all) = (holds.len(), HeldAll { holds, by_name: BTreeMap::new() });
        for (place, names) in names_by_key.into_values().enumerate() {
            all.by_name.extend(names.into_iter().map(|name| (name, (place + count - first) % count)));
        }
        Ok(all)
    }
}

/// Fails with the place of the name at fault. Unless it `may_wait_holding`, it waits only for the first.
async fn take_in_order(
    engine: &Arc<Engine>,
    names: &[&Arc<str>],
    options: &HoldOptions,
    deadline: Moment,
    may_wait_holding: bool,
) -> Result<Vec<Held>, (Error, usize)> {
    let mut all = HeldAll { holds: Vec::new(), by_name: BTreeMap::new() };
    // Names are tried in batches that double while they are found free. Only a batch of one may wait, and
    // only the grants before a batch's first failure are kept, so nobody waits while holding a later name.
    let (mut found_free, mut is_second_try) = (0, false);
    while let rest @ [_, ..] = &names[all.holds.len()..] {
        let batch = &rest[..found_free.clamp(1, rest.len().min(LARGEST_BATCH))];
        let is_one_attempt = batch.len() > 1 || !(may_wait_holding || all.holds.is_empty());
        let wait = Wait { deadline, is_one_attempt, is_first: !is_second_try };
        let began = Moment::now();
        let answers = join_all(batch.iter().map(|name| take(engine, name, name, options, wait))).await;
        let error = answers.into_iter().find_map(|answer| answer.map(|held| all.holds.push(held)).err());
        is_second_try = error.is_some();
        found_free = if is_second_try { 0 } else { found_free + batch.len() };
        let is_broken = matches!(error, Some(Error::Store { .. }));
        if let Some(error) = error
            && (batch.len() == 1 || is_broken && began.elapsed() >= engine.connect_timeout())
        {
            // With a working store, the others are free again by the time the caller hears of this.
            if !is_broken {
                drop(all.release().await);
            }
            return Err((error.named(names[all.holds.len()]), all.holds.len()));
        }
    }
    Ok(all.holds)
}

/// Where others take names in another order, it gives all back at a busy name, and starts again from that one.
/// Gives the holds in the order of taking, and the place of the first.
async fn take_without_order(
    engine: &Arc<Engine>,
    names: &[&Arc<str>],
    options: &HoldOptions,
    deadline: Moment,
) -> Result<(Vec<Held>, usize)> {
    let mut first = 0;
    loop {
        let (rotated, began) = ([&names[first..], &names[..first]].concat(), Moment::now());
        match take_in_order(engine, &rotated, options, deadline, false).await {
            Err((Error::Timeout { .. }, place)) if !deadline.has_passed() => {
                first = (first + place) % names.len()
            }
            taken => return taken.map(|holds| (holds, first)).map_err(|(error, _)| error),
        }
        // Two such callers would otherwise keep swapping their names.
        sleep_until(deadline.min(Moment::now() + jittered(began.elapsed().min(engine.timing.hand_over))))
            .await;
    }
}

impl Lockable<HeldAll> for Names {
    fn name(&self) -> &str {
        self.0.first().map_or("", |name| name)
    }

    fn check(&self, _: &HoldOptions) -> Result<()> {
        if !(1..=MAX_NAMES).contains(&self.0.len()) {
            let problem = if self.0.is_empty() { "the list is empty" } else { "there are more" };
            return Err(Error::config(format!("lock_all takes 1 to {MAX_NAMES} names, and {problem}")));
        }
        self.0.iter().try_for_each(|name| check_name(name))
    }

    fn acquire(
        self: Arc<Self>,
        engine: Arc<Engine>,
        options: HoldOptions,
        deadline: Moment,
    ) -> BoxFuture<'static, Result<HeldAll>> {
        Box::pin(self.take_all(engine, options, deadline))
    }

    fn holds<'a>(&self, all: &'a HeldAll) -> &'a [Held] {
        &all.holds
    }
}

/// The holds of [`Client::lock_all`]. It is lost if any of them is; dropping it releases them all.
///
/// `all["name"]` is the hold of one name, for its fencing token. It panics for a name that was not asked for.
#[derive(Debug)]
#[must_use = "the locks are released when this guard is dropped"]
pub struct HeldAll {
    holds: Vec<Held>,
    /// Names that share a store key share a hold.
    by_name: BTreeMap<Arc<str>, usize>,
}

impl HeldAll {
    /// The names, sorted, each once.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(|name| &**name)
    }

    /// The hold that covers `name`.
    pub fn get(&self, name: &str) -> Option<&Held> {
        self.holds.get(*self.by_name.get(name)?)
    }

    /// Whether any of the holds is lost.
    pub fn is_lost(&self) -> bool {
        self.holds.iter().any(Held::is_lost)
    }

    /// Fails with [`Error::Lost`] unless every lock is still held.
    pub fn check(&self) -> Result<()> {
        self.holds.iter().try_for_each(Held::check)
    }

    /// Resolves to true as soon as one hold is lost, or to false once all are released.
    pub fn wait_lost(&self) -> impl Future<Output = bool> + Send + use<> {
        let waits: FuturesUnordered<_> = self.holds.iter().map(Held::wait_lost).collect();
        waits.any(std::future::ready)
    }

    /// [`Held::set_max_hold`] for every hold.
    pub fn set_max_hold(&self, limit: Duration) -> Result<()> {
        self.holds.iter().try_for_each(|held| held.set_max_hold(limit))
    }

    /// [`Held::release`] for every hold at once. All are released even if one was lost.
    pub fn release(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        // Last first, so that a waiter who gets the first finds the rest free.
        let releases = join_all(self.holds.iter().rev().map(Held::release).collect::<Vec<_>>());
        async move { releases.await.into_iter().collect() }
    }

    /// [`HeldAll::release`] for blocking code.
    pub fn release_blocking(&self) -> Result<()> {
        block_on(self.release())
    }
}

impl Index<&str> for HeldAll {
    type Output = Held;

    fn index(&self, name: &str) -> &Held {
        self.get(name).unwrap_or_else(|| panic!("{name:?} is not one of these locks"))
    }
}

#[test]
fn names_past_one_that_is_too_long_are_not_kept() {
    let names = Names::new(std::iter::repeat("n".repeat(2000)));
    assert_eq!(names.0.len(), 1);
    assert!(names.check(&HoldOptions::default()).is_err());
}
