//! The keys and scripts of a shared lock. They are frozen.
//!
//! The lock's own key has its first reader's record, and lasts as long as any reader does. Beside it are two sorted
//! sets, scored by when each member runs out: the readers' records, and the tokens of writers that wait for them.

use redis::Cmd;

use super::format::beside;
use crate::stores::common::prelude::*;

/// How long a writer that has stopped asking keeps readers out.
pub(super) const WRITER_LASTS: Duration = Duration::from_secs(1);

/// The first argument of each script is the channel. `settle` fits the lock to the readers that are left.
macro_rules! script {
    ($body:literal) => {
        concat!(
            "local t=redis.call('TIME') local now=t[1]*1000+math.floor(t[2]/1000) \
             local v=redis.call('GET',KEYS[1]) local shared=v and v:sub(-14)=='\"shared\":true}' \
             local function free() redis.call('DEL',KEYS[1],KEYS[2]) redis.pcall('PUBLISH',ARGV[1],'') end \
             local function settle() \
                 local last=redis.call('ZRANGE',KEYS[2],-1,-1,'WITHSCORES')[2] \
                 if last and last-now>0 then redis.call('PEXPIRE',KEYS[1],last-now) redis.call('PEXPIRE',KEYS[2],last-now) \
                 else free() end \
             end ",
            $body
        )
    };
}

/// Arguments: a record and the ttl. It gives what `ACQUIRE` does, with an empty value if a writer waits.
/// The set is written first, so that a user who may not do that leaves nothing behind.
pub(super) const JOIN: &str = script!(
    "if v and not shared then return {redis.call('PTTL',KEYS[1]),v:sub(1,65536),redis.sha1hex(v)} end \
     local awaited=redis.call('PTTL',KEYS[3]) \
     if awaited>=0 then return {awaited,'',''} end \
     redis.call('ZREMRANGEBYSCORE',KEYS[2],0,v and now or '+inf') \
     redis.call('ZADD',KEYS[2],now+ARGV[3],ARGV[2]) \
     if v then settle() else redis.call('SET',KEYS[1],ARGV[2],'PX',ARGV[3]) redis.call('PEXPIRE',KEYS[2],ARGV[3]) end"
);

/// Arguments: a record and the ttl.
pub(super) const RENEW: &str = script!(
    "if not shared or (redis.call('ZSCORE',KEYS[2],ARGV[2]) or 0)-now<=0 then return 0 end \
     redis.call('ZADD',KEYS[2],now+ARGV[3],ARGV[2]) settle() return 1"
);

/// Arguments: any number of records. It never empties the set and then goes on: while a Cluster moves the slot, a
/// script fails at a key that is gone.
pub(super) const LEAVE: &str = script!(
    "local own=0 for i=2,#ARGV do if shared and redis.call('ZSCORE',KEYS[2],ARGV[i]) then own=own+1 end end \
     if own==0 then return 0 end \
     if #redis.call('ZRANGE',KEYS[2],0,own)==own then free() \
     else redis.call('ZREM',KEYS[2],unpack(ARGV,2)) settle() end return 1"
);

/// Gives the time, and each reader's record with its end.
pub(super) const LIST: &str =
    script!("return {now,shared and redis.call('ZRANGE',KEYS[2],0,-1,'WITHSCORES') or {}}");

/// Arguments: a writer's token, and how long it is to count as waiting. Zero withdraws it.
/// The key is there exactly while a writer waits.
pub(super) const AWAIT: &str = "\
    local t=redis.call('TIME') local now=t[1]*1000+math.floor(t[2]/1000) \
    redis.call('ZADD',KEYS[1],now+ARGV[3],ARGV[2]) redis.call('ZREMRANGEBYSCORE',KEYS[1],0,now) \
    local last=redis.call('ZRANGE',KEYS[1],-1,-1,'WITHSCORES')[2] \
    if last then redis.call('PEXPIRE',KEYS[1],last-now) else redis.pcall('PUBLISH',ARGV[1],'') end";

/// What every one of these scripts is given.
pub(super) struct SharedKeys {
    keys: [String; 3],
    channel: String,
}

impl SharedKeys {
    pub fn new(key: &str, channel: String) -> SharedKeys {
        SharedKeys { keys: [key.into(), beside(key, "readers"), beside(key, "writers")], channel }
    }

    pub fn eval(&self, script: &str) -> Cmd {
        let mut command = Cmd::with_capacity(9, script.len() + 5 * self.channel.len() + 256);
        // While a Cluster moves a slot, it refuses a script that names a missing key beside another.
        let keys = match script {
            JOIN => &self.keys[..],
            AWAIT => &self.keys[2..],
            _ => &self.keys[..2],
        };
        command.arg("EVAL").arg(script).arg(keys.len()).arg(keys).arg(&self.channel);
        command
    }
}
