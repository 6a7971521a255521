//! Renews many locks with one script.

use std::any::Any;

use super::Redis;
use super::claim::RedisClaim;
use super::format::RENEW;
use super::nodes::Answer;
use crate::store::Renewals;
use crate::stores::common::prelude::*;

pub(super) struct RedisRenewals {
    store: Arc<Redis>,
    keys: Vec<String>,
    tokens_and_ttls: Vec<(String, u64)>,
}

impl RedisRenewals {
    pub fn new(store: Arc<Redis>) -> RedisRenewals {
        RedisRenewals { store, keys: Vec::new(), tokens_and_ttls: Vec::new() }
    }
}

#[async_trait]
impl Renewals for RedisRenewals {
    fn add(&mut self, claim: &dyn Claim) -> bool {
        let grant = (claim as &dyn Any).downcast_ref().and_then(RedisClaim::exclusive_grant);
        let Some((key, token, ttl_ms)) = grant else { return false };
        self.keys.push(key.into());
        self.tokens_and_ttls.push((token.into(), ttl_ms));
        true
    }

    async fn send(self: Box<Self>) -> Result<(Moment, Vec<bool>)> {
        let (nodes, mut command) = (&self.store.nodes, redis::cmd("EVAL"));
        command.arg(RENEW).arg(self.keys.len()).arg(&self.keys).arg(&self.tokens_and_ttls);
        let Answer { reply, route, sent } = nodes.send("", &command).await?;
        let digits: String = reply.into()?;
        nodes.replicate(&route).await?;
        Ok((sent, digits.bytes().map(|digit| digit == b'1').collect()))
    }
}
