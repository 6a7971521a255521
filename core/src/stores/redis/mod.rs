//! `redis://`: a key with a token and an expiry, as redis-py's `Lock` has it.
//!
//! One connection to each primary carries every command. A release is published on a channel, which wakes the waiters.

mod check;
mod claim;
mod cluster;
mod connect;
mod connection;
mod error;
mod eviction;
mod format;
mod holders;
mod line;
mod login;
mod nodes;
mod options;
mod readers;
mod renewals;
mod replicas;
mod sentinel;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use self::claim::RedisClaim;
use self::format::{DRAW_FENCE, FENCE_KEY, MARK, eval, key_of, mark_of};
use self::line::RedisLine;
use self::nodes::{Answer, Nodes};
use self::options::Options;
pub(super) use self::options::as_url;
use self::readers::SharedKeys;
use self::renewals::RedisRenewals;
use crate::store::Renewals;
use crate::stores::common::error::not_a_counter;
use crate::stores::common::prelude::*;

pub(super) fn configure(url: &mut StoreUrl, settings: &mut Settings) -> Result<Opener> {
    let options = Arc::new(Options::take_from(url, settings)?);
    Ok(Box::new(move || {
        Arc::new(Redis {
            nodes: Nodes::new(options.clone()),
            has_no_lines: false.into(),
            last_entry: 0.into(),
            options: options.clone(),
            expects_rivals: false.into(),
        })
    }))
}

struct Redis {
    nodes: Nodes,
    options: Arc<Options>,
    /// The last answer to any attempt was "taken", as it mostly is while a caller polls or looks for a slot.
    expects_rivals: AtomicBool,
    /// This user lacks the rights for them.
    has_no_lines: AtomicBool,
    last_entry: AtomicU64,
}

impl Redis {
    fn channel_of(&self, key: &str) -> String {
        format::channel_of(self.options.database, key)
    }

    fn shared_keys(&self, key: &str) -> SharedKeys {
        SharedKeys::new(key, self.channel_of(key))
    }
}

#[async_trait]
impl Store for Redis {
    /// Release notices wake crosslock's waiters at once. The polling is for redis-py's sake, and suits its own.
    fn timing(&self) -> Timing {
        Timing { has_leases: true, has_shares: true, ..Timing::default() }
    }

    fn guarantees(&self) -> &'static str {
        if self.options.replicas > 0 {
            return "One holder at a time, also through a failover to a replica that has confirmed each write. While \
                    fewer replicas answer than the URL asks for, no lock is granted or renewed.";
        }
        "One holder at a time, for as long as the server keeps its data. A failover, or a restart without \
         appendfsync always, can forget a lock and let a second holder in before the first has noticed."
    }

    fn claim(self: Arc<Self>, request: &Request) -> Box<dyn Claim> {
        Box::new(RedisClaim::new(self, request))
    }

    /// A Cluster refuses a script with keys of several slots.
    fn renewals(self: Arc<Self>) -> Option<Box<dyn Renewals>> {
        (!self.nodes.is_cluster()).then(|| Box::new(RedisRenewals::new(self)) as _)
    }

    fn line(self: Arc<Self>, name: &Arc<str>) -> Option<Box<dyn Line>> {
        self.has_queue().then(|| Box::new(RedisLine::new(self, &key_of(name))) as _)
    }

    fn has_queue(&self) -> bool {
        !self.has_no_lines.load(Ordering::Relaxed)
    }

    async fn draw_fence(&self, above: u64) -> Result<u64> {
        let Answer { reply, route, .. } =
            self.nodes.send(FENCE_KEY, eval(DRAW_FENCE, FENCE_KEY).arg(above + 1)).await?;
        if reply.is_error("WRONGTYPE") || reply.is_error("not an integer") {
            return Err(not_a_counter("key", FENCE_KEY));
        }
        let token = reply.into().map_err(|error| match error.is_denied() {
            true => error.reworded(|cause| format!("{cause}; fencing tokens need +time +incr ~{FENCE_KEY}")),
            false => error,
        })?;
        self.nodes.replicate(&route).await.map(|()| token)
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.findings().await
    }

    async fn close(&self) {
        self.nodes.close();
    }
}

#[async_trait]
impl Marks for Redis {
    async fn is_marked(&self, name: &str) -> Result<bool> {
        let key = mark_of(name);
        Ok(self.nodes.call::<Option<Vec<u8>>>(&key, redis::cmd("GET").arg(&key)).await?.is_some())
    }

    async fn mark(&self, name: &str, lasts: Duration) -> Result<()> {
        let key = mark_of(name);
        self.nodes.write(&key, eval(MARK, &key).arg(lasts.as_millis() as u64 + 1)).await
    }

    async fn unmark(&self, name: &str) -> Result<()> {
        let key = mark_of(name);
        self.nodes.write(&key, redis::cmd("DEL").arg(&key)).await
    }
}
