//! `previous`: every lock is taken on two stores, so that a fleet can move from one to the other while it runs.

mod claim;
mod holders;
mod marks;

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use self::claim::MovingClaim;
use crate::store::Target;
use crate::stores::common::hedging::in_time;
use crate::stores::common::prelude::*;

/// Clients of the old store alone go on raising its tokens.
const ALIGN_EVERY: Duration = Duration::from_secs(60);

/// Both stores as one. The settings are those of `new`, but each keeps its own `lock_prefix`.
pub(crate) fn target(new: Target, old: Target) -> Result<Target> {
    let place = |target: &Target| {
        let address =
            target.label.split_once("://").map(|(_, rest)| rest.rsplit('@').next().map(String::from));
        let Settings { lock_prefix, layout, .. } = target.settings.clone();
        (target.kind, address, target.options.clone(), lock_prefix, layout)
    };
    // Each attempt would find its own other half in the way.
    if place(&new) == place(&old) {
        return Err(same_locks());
    }
    let (new, old) = (Arc::new(new), Arc::new(old));
    let limits = [new.settings.max_held, old.settings.max_held];
    Ok(Target {
        kind: new.kind,
        label: new.label.clone(),
        options: new.options.clone(),
        secrets: [&new.secrets[..], &old.secrets].concat(),
        settings: Settings { max_held: limits.into_iter().flatten().min(), ..new.settings.clone() },
        previous: Some(old.clone()),
        open: Box::new(move || {
            let side = |target: &Arc<Target>, is_previous| Side {
                store: (target.open)(),
                target: target.clone(),
                prefix_in_use: new.settings.lock_prefix.clone(),
                is_previous,
                keys_in_use: Mutex::default(),
            };
            let sides = [side(&old, true), side(&new, false)].map(Arc::new);
            Arc::new(Moving {
                sides,
                next_alignment: Mutex::new(Moment::now()),
                has_warned: false.into(),
                are_apart: false.into(),
            })
        }),
    })
}

fn same_locks() -> Error {
    Error::config("the previous URL leads to the same locks as the new one; leave it out")
}

struct Moving {
    /// The previous store, and the new one.
    sides: [Arc<Side>; 2],
    next_alignment: Mutex<Moment>,
    /// That tokens could not be aligned.
    has_warned: AtomicBool,
    /// The two stores have been seen not to be one.
    are_apart: AtomicBool,
}

impl Moving {
    /// The new store's tokens must be raised even if nobody asks for one until the move is over.
    async fn align_fences(self: Arc<Self>) {
        match in_time(ALIGN_EVERY, self.draw_fence(0)).await {
            Err(error) if error.is_retryable() => *locked(&self.next_alignment) = Moment::now(),
            Err(error) if !self.has_warned.swap(true, Ordering::Relaxed) => {
                log!(warn, "fencing tokens may fall once the previous URL is dropped: {error}");
            }
            _ => {}
        }
    }
}

struct Side {
    store: Arc<dyn Store>,
    target: Arc<Target>,
    /// The prefix that the engine puts before names.
    prefix_in_use: String,
    is_previous: bool,
    /// The engine queues by name here, but a store may have one key for two names, and only one claim for each key.
    keys_in_use: Mutex<HashSet<Key>>,
}

impl Side {
    fn name(&self, name: &str) -> Arc<str> {
        let plain = name.strip_prefix(&self.prefix_in_use).unwrap_or(name);
        format!("{}{plain}", self.target.settings.lock_prefix).into()
    }

    fn names(&self, names: &[Arc<str>]) -> Vec<Arc<str>> {
        names.iter().map(|name| self.name(name)).collect()
    }

    /// The engine's message names only the new store.
    fn explained<T>(&self, result: Result<T>) -> Result<T> {
        let explain = |cause: &str| format!("on the previous store, {}: {cause}", self.target.label);
        result.map_err(|error| if self.is_previous { error.reworded(explain) } else { error })
    }

    async fn draw(&self, above: u64) -> Result<u64> {
        let token = self.explained(self.store.draw_fence(above).await)?;
        if token > above { Ok(token) } else { Err(self.cannot_rise()) }
    }

    fn cannot_rise(&self) -> Error {
        Error::unsupported(format!(
            "fencing tokens cannot keep rising through this move: those of {} are its transaction ids, which \
             cannot be raised to match the other store's; on Postgres, use layout=table, or first move to \
             a new table in the same database",
            self.target.label
        ))
    }
}

#[async_trait]
impl Store for Moving {
    fn timing(&self) -> Timing {
        let [old, new] = self.sides.each_ref().map(|side| side.store.timing());
        Timing {
            expires: old.expires || new.expires,
            has_leases: old.has_leases && new.has_leases,
            has_shares: old.has_shares && new.has_shares,
            has_one_order: false,
            notices_suffice: false,
            renew_every: old.renew_every.min(new.renew_every),
            poll: (old.poll.0.min(new.poll.0), old.poll.1.min(new.poll.1)),
            hand_over: old.hand_over.max(new.hand_over),
            slow_reply: old.slow_reply + new.slow_reply,
        }
    }

    fn guarantees(&self) -> &'static str {
        "Each lock is taken on both stores, so it excludes the clients of either, and is lost if either loses it."
    }

    async fn exact_keys(&self, names: &[Arc<str>]) -> Result<Vec<Key>> {
        let [old, new] = &self.sides;
        let old_keys = old.explained(old.store.exact_keys(&old.names(names)).await)?;
        let new_keys = new.store.exact_keys(&new.names(names)).await?;
        let pairs: HashSet<_> = old_keys.iter().zip(&new_keys).collect();
        if [&old_keys, &new_keys].iter().any(|keys| keys.iter().collect::<HashSet<_>>().len() != pairs.len())
        {
            return Err(Error::unsupported(
                "two of these names are one lock on one store, and not on the other",
            ));
        }
        Ok(new_keys)
    }

    fn ttl_in_force(&self, ttl: Duration) -> Duration {
        let [old, new] = self.sides.each_ref().map(|side| &side.store);
        let ttl = old.ttl_in_force(new.ttl_in_force(ttl));
        ttl.min(new.ttl_in_force(ttl))
    }

    fn claim(self: Arc<Self>, request: &Request) -> Box<dyn Claim> {
        let mut next_alignment = locked(&self.next_alignment);
        if next_alignment.has_passed() {
            *next_alignment = Moment::now() + ALIGN_EVERY;
            tokio::spawn(self.clone().align_fences());
        }
        Box::new(MovingClaim::new(self.clone(), request))
    }

    /// The token is above all that either store has given, and below all that either will give.
    async fn draw_fence(&self, above: u64) -> Result<u64> {
        let [old, new] = &self.sides;
        let earlier = old.draw(above).await?;
        // A counter that cannot be raised keeps up only if both stores share it. Raising the other would hide that.
        let token = new.draw(if old.store.can_raise_fence() { earlier } else { 0 }).await?;
        if token <= earlier {
            return Err(old.cannot_rise());
        }
        old.draw(token).await.map(|_| token)
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        let [old, new] = &self.sides;
        let mut findings = new.store.check().await?;
        for finding in old.explained(old.store.check().await)? {
            findings.push(Finding { detail: format!("previous store: {}", finding.detail), ..finding });
        }
        Ok(findings)
    }

    async fn close(&self) {
        tokio::join!(self.sides[0].store.close(), self.sides[1].store.close());
    }
}
