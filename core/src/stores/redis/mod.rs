//! `redis://`: a key with a token and an expiry, as redis-py's `Lock` has it.
//!
//! One connection carries every command. A release is published on a channel, which wakes the waiters.

mod check;
mod claim;
mod connect;
mod connection;
mod error;
mod format;
mod holders;
mod options;
mod readers;

use std::sync::atomic::AtomicBool;

use self::claim::RedisClaim;
use self::connect::RedisConnector;
use self::format::{DRAW_FENCE, FENCE_KEY, eval, mark_of, set_mark};
use self::options::Options;
use self::readers::SharedKeys;
use crate::stores::common::error::not_a_counter;
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::Reconnecting;

pub(super) fn configure(url: &mut StoreUrl, settings: &mut Settings) -> Result<Opener> {
    let options = Arc::new(Options::take_from(url, settings)?);
    Ok(Box::new(move || {
        let connection = Reconnecting::new(RedisConnector::new(options.clone()));
        Arc::new(Redis { connection, options: options.clone(), expects_rivals: false.into() })
    }))
}

struct Redis {
    connection: Reconnecting<RedisConnector>,
    options: Arc<Options>,
    /// The last answer to any attempt was "taken", as it mostly is while a caller polls or looks for a slot.
    expects_rivals: AtomicBool,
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
        "One holder at a time, for as long as the server keeps its data. A failover, or a restart without \
         appendfsync always, can forget a lock and let a second holder in before the first has noticed."
    }

    fn claim(self: Arc<Self>, request: &Request) -> Box<dyn Claim> {
        Box::new(RedisClaim::new(self, request))
    }

    async fn draw_fence(&self, above: u64) -> Result<u64> {
        let reply = self.connection.get().await?.send(eval(DRAW_FENCE, FENCE_KEY).arg(above + 1)).await?;
        if reply.is_error("WRONGTYPE") || reply.is_error("not an integer") {
            return Err(not_a_counter("key", FENCE_KEY));
        }
        reply.into().map_err(|error| match error.is_denied() {
            true => error.reworded(|cause| format!("{cause}; fencing tokens need +time +incr ~{FENCE_KEY}")),
            false => error,
        })
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.findings().await
    }

    async fn close(&self) {
        self.connection.close().inspect(|connection| connection.retire(Error::closed()));
    }
}

#[async_trait]
impl Marks for Redis {
    async fn is_marked(&self, name: &str) -> Result<bool> {
        let mark: Option<Vec<u8>> =
            self.connection.get().await?.call(redis::cmd("GET").arg(mark_of(name))).await?;
        Ok(mark.is_some())
    }

    async fn mark(&self, name: &str, lasts: Duration) -> Result<()> {
        self.connection.get().await?.call(&set_mark(name, lasts.as_millis() as u64 + 1)).await
    }

    async fn unmark(&self, name: &str) -> Result<()> {
        self.connection.get().await?.call(redis::cmd("DEL").arg(mark_of(name))).await
    }
}
