//! Finding holders, and breaking their locks.

use futures_util::future::{join_all, try_join_all};

use super::Redis;
use super::connection::Connection;
use super::format::{
    BREAK, READ, SHEDLOCK_START, eval, is_lock, is_redis_py_token, is_symfony_set, key_of, line_of,
    shedlock_host,
};
use super::readers::{LEAVE, LIST};
use crate::store::{SHARED_END, report_progress};
use crate::stores::common::error::not_a_lock;
use crate::stores::common::prelude::*;

const KEYS_PER_SCAN: usize = 1000;

/// The value of a key that is a lock.
pub(super) struct StoredLock {
    /// Negative if it never expires.
    pub remaining_ms: i64,
    pub value: Vec<u8>,
    pub digest: String,
}

impl StoredLock {
    pub fn record(&self) -> Option<HolderRecord> {
        HolderRecord::from_json(&self.value)
    }

    pub fn is_shared(&self) -> bool {
        self.value.ends_with(SHARED_END.as_bytes())
    }

    pub fn holder(&self, key: &str) -> Holder {
        // An unknown value may be somebody's data, and so is not shown.
        let holder = self.record().map(|record| record.into_holder(key)).unwrap_or_else(|| {
            let id = if is_redis_py_token(&self.value) { &self.value } else { self.digest.as_bytes() };
            let (id, host) =
                (String::from_utf8_lossy(id).into(), shedlock_host(&self.value).map(String::from));
            Holder { id, key: key.into(), name: Some(key.into()), host, ..Holder::default() }
        });
        holder.with_time_left(Some(self.remaining_ms.try_into().map_or(Duration::MAX, Duration::from_millis)))
    }
}

impl Redis {
    pub(super) async fn read_lock(&self, key: &str) -> Result<Option<StoredLock>> {
        let reply = self.nodes.send(key, &eval(READ, key)).await?.reply;
        if reply.is_error("WRONGTYPE") {
            return Err(not_a_lock("key", key));
        }
        let Some((remaining_ms, is_set, value, digest)) = reply.into::<Option<(_, _, Vec<u8>, _)>>()? else {
            return Ok(None);
        };
        match if is_set { is_symfony_set(&value) } else { is_lock(remaining_ms, &value) } {
            true => Ok(Some(StoredLock { remaining_ms, value, digest })),
            false => Err(not_a_lock("key", key)),
        }
    }

    /// Each live reader, with its record as it is stored.
    async fn readers(&self, key: &str) -> Result<Vec<(Holder, String)>> {
        let listing = self.shared_keys(key).eval(LIST);
        let (now_ms, readers): (u64, Vec<(String, u64)>) = self.nodes.call(key, &listing).await?;
        let reader = |(json, end_ms): (String, u64)| {
            let time_left = Duration::from_millis(end_ms.checked_sub(now_ms)?);
            Some((
                HolderRecord::from_json(json.as_bytes())?.into_holder(key).with_time_left(Some(time_left)),
                json,
            ))
        };
        Ok(readers.into_iter().filter_map(reader).collect())
    }

    async fn read_holders(&self, key: &str) -> Result<Vec<Holder>> {
        match self.read_lock(key).await? {
            Some(found) if found.is_shared() => {
                Ok(self.readers(key).await?.into_iter().map(|(holder, _)| holder).collect())
            }
            found => Ok(found.iter().map(|found| found.holder(key)).collect()),
        }
    }

    /// The holders of `key`, if it has a known form. Only the start of any other string is read.
    async fn holders_if_lock(&self, key: &str) -> Result<Vec<Holder>> {
        let start = self.nodes.send(key, redis::cmd("GETRANGE").arg(key).arg(0).arg(32)).await?.reply;
        // The key is outside this user's patterns.
        if start.is_error("NOPERM") && !start.is_error("getrange") {
            return Ok(Vec::new());
        }
        if !start.is_error("WRONGTYPE") {
            let start: Vec<u8> = start.into()?;
            // Asked as if it never expired, only a known form passes.
            if !is_lock(-1, &start) && !start.starts_with(SHEDLOCK_START) {
                return Ok(Vec::new());
            }
        }
        match self.read_holders(key).await {
            Err(not_a_lock) if !not_a_lock.is_retryable() => Ok(Vec::new()),
            holders => holders,
        }
    }

    /// A process that waits is in the lock's line, or listens on its channel. Not every user may ask.
    async fn count_waiters(&self, holders: &mut [Holder]) -> Result<()> {
        let count = async |holder: &mut Holder| {
            let connection = self.nodes.route(&holder.key).await?.connection;
            let listeners =
                connection.send(redis::cmd("PUBSUB").arg("NUMSUB").arg(self.channel_of(&holder.key)));
            let in_line = connection.send(redis::cmd("LLEN").arg(line_of(&holder.key)));
            let listeners =
                listeners.await?.into::<Vec<(Vec<u8>, u32)>>().ok().and_then(|mut counts| counts.pop());
            holder.status.waiters = listeners.map(|(_, count)| count).max(in_line.await?.into().ok());
            Ok::<_, Error>(())
        };
        for holders in holders.chunks_mut(KEYS_PER_SCAN) {
            try_join_all(holders.iter_mut().map(count)).await?;
            report_progress();
        }
        Ok(())
    }

    async fn holders_on(&self, connection: &Connection, prefix: &str) -> Result<Vec<Holder>> {
        let pattern: String = prefix.chars().flat_map(|character| ['\\', character]).chain(['*']).collect();
        let mut holders = Vec::new();
        for kind in ["string", "zset"] {
            let mut cursor = 0_u64;
            loop {
                let mut scan = redis::cmd("SCAN");
                scan.arg(cursor).arg(("MATCH", &pattern)).arg(("COUNT", KEYS_PER_SCAN)).arg(("TYPE", kind));
                let keys: Vec<Vec<u8>>;
                (cursor, keys) = connection.call(&scan).await?;
                report_progress();
                let keys = keys.iter().filter_map(|key| str::from_utf8(key).ok());
                for holder in join_all(keys.map(|key| self.holders_if_lock(key))).await {
                    holders.extend(holder?);
                }
                report_progress();
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(holders)
    }
}

#[async_trait]
impl Inspect for Redis {
    async fn holder(&self, name: &str) -> Result<Option<Holder>> {
        self.holder_of_key(&key_of(&name.into())).await
    }

    async fn holders_of(&self, name: &str) -> Result<Vec<Holder>> {
        let mut holders = self.read_holders(&key_of(&name.into())).await?;
        self.count_waiters(&mut holders).await?;
        Ok(holders)
    }

    async fn holder_of_key(&self, key: &str) -> Result<Option<Holder>> {
        Ok(self.read_holders(key).await?.into_iter().next())
    }

    async fn are_taken(&self, names: &[Arc<str>]) -> Result<Vec<bool>> {
        let mut looks = Vec::with_capacity(names.len());
        for key in names.iter().map(key_of) {
            looks.push(self.nodes.route(&key).await?.connection.send(redis::cmd("PTTL").arg(&*key)));
        }
        // A key that never expires may be no lock, and an attempt is what says so. So it is with a redirection.
        let mut taken = Vec::with_capacity(names.len());
        for look in looks {
            taken.push(look.await?.into().is_ok_and(|remaining_ms: i64| remaining_ms >= 0));
        }
        Ok(taken)
    }

    async fn holders(&self, prefix: &str) -> Result<Vec<Holder>> {
        let mut holders = Vec::new();
        for connection in self.nodes.primaries().await? {
            holders.extend(self.holders_on(&connection, prefix).await?);
        }
        // A scan can give a key twice.
        holders.sort_by(|a, b| (&a.key, &a.id).cmp(&(&b.key, &b.id)));
        holders.dedup_by(|a, b| a.key == b.key && (a.id == b.id || !a.status.is_shared));
        self.count_waiters(&mut holders).await?;
        Ok(holders)
    }

    /// Deletes the key only if its value is still the one that was read.
    async fn force_release(&self, name: &str, holder: &Holder, _whole_connection: bool) -> Result<bool> {
        let key = &key_of(&name.into());
        if holder.status.is_shared {
            let Some((_, record)) =
                self.readers(key).await?.into_iter().find(|(found, _)| found.id == holder.id)
            else {
                return Ok(false);
            };
            return self.nodes.call(key, self.shared_keys(key).eval(LEAVE).arg(record)).await;
        }
        let Some(found) = self.read_lock(key).await?.filter(|found| found.holder(key).id == holder.id) else {
            return Ok(false);
        };
        self.nodes.call(key, eval(BREAK, key).arg(self.channel_of(key)).arg(found.digest)).await
    }
}
