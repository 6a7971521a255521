//! Renews many locks with one script.

use std::any::Any;

use redis::Cmd;

use super::Redis;
use super::claim::RedisClaim;
use super::format::RENEW;
use super::nodes::Answer;
use crate::store::Renewals;
use crate::stores::common::prelude::*;

pub(super) struct RedisRenewals {
    store: Arc<Redis>,
    /// The script's keys and its other arguments, so far.
    keys: Cmd,
    arguments: Cmd,
}

impl RedisRenewals {
    pub fn new(store: Arc<Redis>) -> RedisRenewals {
        RedisRenewals { store, keys: Cmd::new(), arguments: Cmd::new() }
    }
}

#[async_trait]
impl Renewals for RedisRenewals {
    fn add(&mut self, claim: &dyn Claim) -> bool {
        let grant = (claim as &dyn Any).downcast_ref().and_then(RedisClaim::exclusive_grant);
        let Some((key, token, ttl_ms)) = grant else { return false };
        self.keys.arg(key);
        self.arguments.arg(token).arg(ttl_ms);
        true
    }

    async fn send(self: Box<Self>) -> Result<(Moment, Vec<bool>)> {
        let (nodes, mut command) = (&self.store.nodes, redis::cmd("EVAL"));
        command.arg(RENEW).arg(self.keys.args_iter().len());
        for argument in self.keys.args_iter().chain(self.arguments.args_iter()) {
            if let redis::Arg::Simple(bytes) = argument {
                command.arg(bytes);
            }
        }
        let Answer { reply, route, sent } = nodes.send("", &command).await?;
        let digits: String = reply.into()?;
        nodes.replicate(&route).await?;
        Ok((sent, digits.bytes().map(|digit| digit == b'1').collect()))
    }
}
