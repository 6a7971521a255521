//! The line for a lock: a list beside its key. Its entries and channels are frozen.
//!
//! An entry is a connection's id and then a number. Whoever leaves tells the new first, on that connection's own
//! channel, and drops the entries of connections that are gone.

use std::sync::atomic::Ordering::Relaxed;

use redis::FromRedisValue;

use super::Redis;
use super::connection::Subscription;
use super::error::Reply;
use super::format::{eval, line_of};
use crate::store::unique_token;
use crate::stores::common::prelude::*;

const CHANNEL_START: &str = "crosslock:waiter:";

/// Argument: the entry. Each script that gives a place also keeps the list for another minute.
const JOIN: &str =
    "local n=redis.call('RPUSH',KEYS[1],ARGV[1]) redis.call('PEXPIRE',KEYS[1],60000) return n-1";
const FIND: &str = "\
    local n=redis.call('LPOS',KEYS[1],ARGV[1]) or redis.call('RPUSH',KEYS[1],ARGV[1])-1 \
    redis.call('PEXPIRE',KEYS[1],60000) return n";

/// Arguments: the entry, the start of the channels, and 1 to remove the first too.
const LEAVE: &str = "\
    redis.call('LREM',KEYS[1],1,ARGV[1]) \
    if ARGV[3]=='1' then redis.call('LPOP',KEYS[1]) end \
    repeat local first=redis.call('LINDEX',KEYS[1],0) \
    until not first or redis.pcall('PUBLISH',ARGV[2]..first:sub(1,36),first)~=0 or not redis.call('LPOP',KEYS[1])";

pub(super) struct RedisLine {
    store: Arc<Redis>,
    key: String,
    /// Its entry, and the news that it is first.
    entry: Option<(String, Subscription)>,
    is_first: bool,
}

impl RedisLine {
    pub fn new(store: Arc<Redis>, key: &str) -> RedisLine {
        RedisLine { store, key: line_of(key), entry: None, is_first: false }
    }

    /// A user who lacks any of the rights for lines joins no more of them.
    fn read<T: FromRedisValue>(&self, reply: Reply) -> Result<T> {
        reply.into().inspect_err(|error| _ = self.store.has_no_lines.fetch_or(error.is_denied(), Relaxed))
    }
}

#[async_trait]
impl Line for RedisLine {
    async fn ahead(&mut self) -> Result<usize> {
        if self.is_first {
            return Ok(0);
        }
        let route = self.store.nodes.route(&self.key).await?;
        let (connection, mut script, mut listening) = (&route.connection, FIND, None);
        let known = self.entry.take().filter(|(_, news)| Arc::ptr_eq(&news.connection, connection));
        let (entry, _) = self.entry.insert(known.unwrap_or_else(|| {
            let id = connection.waiter_id.get_or_init(|| {
                let id = unique_token();
                listening =
                    Some(connection.send(redis::cmd("SUBSCRIBE").arg(format!("{CHANNEL_START}{id}"))));
                id
            });
            let entry = format!("{id}:{}", self.store.last_entry.fetch_add(1, Relaxed));
            script = JOIN;
            (entry.clone(), connection.expect(entry))
        }));
        let answer = self.store.nodes.send_on(route, eval(script, &self.key).arg(&*entry), &|| None).await?;
        // A waiter that cannot be told of its turn does better by polling the lock.
        if let Some(listening) = listening {
            self.read::<()>(listening.await?)?;
        }
        self.read(answer.reply)
    }

    async fn wait(&mut self) {
        if let Some((_, news)) = &self.entry {
            news.notice().await;
            self.is_first = news.is_open();
        }
    }

    async fn leave(&mut self, has_overtaken: bool) -> Result<()> {
        let Some((entry, _)) = self.entry.take() else { return Ok(()) };
        let mut leaving = eval(LEAVE, &self.key);
        leaving.arg(entry).arg(CHANNEL_START).arg(has_overtaken);
        self.read(self.store.nodes.send(&self.key, &leaving).await?.reply)
    }
}
