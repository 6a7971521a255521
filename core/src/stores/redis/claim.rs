//! One acquisition's key.
//!
//! Every attempt has a token of its own, and one that goes unanswered is followed by its own release on its own
//! connection. However late the two arrive, they can neither leave a lock behind nor touch a later attempt's.

use std::sync::atomic::Ordering;

use redis::Cmd;

use super::Redis;
use super::connection::{Connection, Subscription};
use super::error::Reply;
use super::format::{ACQUIRE, RELEASE, RENEW, eval, is_lock, key_of, set_if_free};
use super::holders::StoredLock;
use super::readers::{self, SharedKeys, WRITER_LASTS};
use crate::store::unique_token;
use crate::stores::common::error::not_a_lock;
use crate::stores::common::prelude::*;

pub(super) struct RedisClaim {
    store: Arc<Redis>,
    request: Request,
    key: Arc<str>,
    /// The tokens that the key may hold: that of the grant, or those of the attempts since the last answer.
    /// A reader's are whole records.
    tokens: Vec<String>,
    has_asked: bool,
    has_sent_release: bool,
    rival: Option<Box<StoredLock>>,
    rival_expires: Moment,
    releases: Option<Box<Subscription>>,
    /// A reader has them, and so has a writer once it has found readers.
    shared_keys: Option<Box<SharedKeys>>,
    /// That writer's token, and when to send it again.
    awaits_readers: Option<Box<(String, Moment)>>,
}

impl RedisClaim {
    pub fn new(store: Arc<Redis>, request: &Request) -> RedisClaim {
        let key = key_of(&request.name);
        RedisClaim {
            shared_keys: request.is_shared.then(|| Box::new(store.shared_keys(&key))),
            awaits_readers: None,
            store,
            request: request.clone(),
            key,
            tokens: Vec::with_capacity(1),
            has_asked: false,
            has_sent_release: false,
            rival: None,
            rival_expires: Moment::NEVER,
            releases: None,
        }
    }

    fn ttl_ms(&self) -> u64 {
        self.request.ttl.as_millis() as u64
    }

    fn as_reader(&self) -> Option<&SharedKeys> {
        self.shared_keys.as_deref().filter(|_| self.request.is_shared)
    }

    /// Keeps later readers out. Only fairness rests on that, so the answer is not waited for.
    fn await_readers(&mut self, connection: &Connection) {
        let keys = self.shared_keys.get_or_insert_with(|| Box::new(self.store.shared_keys(&self.key)));
        let (token, is_due) =
            &mut **self.awaits_readers.get_or_insert_with(|| Box::new((unique_token(), Moment::now())));
        if is_due.has_passed() {
            *is_due = Moment::now() + WRITER_LASTS / 4;
            connection
                .send_and_forget(keys.eval(readers::AWAIT).arg(&*token).arg(WRITER_LASTS.as_millis() as u64));
        }
    }

    fn stop_awaiting_readers(&mut self) -> Option<Cmd> {
        let (token, _) = *self.awaits_readers.take()?;
        Some(self.shared_keys.take()?.eval(readers::AWAIT).arg(token).arg(0).take())
    }

    fn release_of(&self, tokens: &[String]) -> Cmd {
        if let Some(keys) = self.as_reader() {
            return keys.eval(readers::LEAVE).arg(tokens).take();
        }
        let mut command = eval(RELEASE, &self.key);
        command.arg(self.store.channel_of(&self.key)).arg(tokens);
        command
    }

    /// Sends `command` with a new record. Gives the time of sending and the reply.
    async fn attempt(
        &mut self,
        connection: &Connection,
        command: fn(&RedisClaim, &str) -> Cmd,
    ) -> Result<(Moment, Reply)> {
        let sent = Moment::now();
        let reply = {
            let record = HolderRecord::new(&self.request);
            let json = record.to_json();
            let command = command(self, &json);
            self.tokens.push(if record.shared { json } else { record.token });
            connection.send(&command)
        };
        let undo = Undo { claim: self, connection };
        let reply = reply.await?;
        std::mem::forget(undo);
        Ok((sent, reply))
    }

    /// A lease that this claim did not take is found by its owner.
    async fn adopt_lease(&mut self) -> Result<()> {
        if self.request.owner.is_some() && !self.has_asked && self.tokens.is_empty() {
            let record = Box::pin(self.store.read_lock(&self.key)).await?.and_then(|found| found.record());
            let own = record.filter(|record| record.owner == self.request.owner);
            self.tokens.extend(own.map(|record| record.token));
        }
        Ok(())
    }
}

/// Releases the claim's latest attempt, unless that is answered first.
struct Undo<'a> {
    claim: &'a RedisClaim,
    connection: &'a Connection,
}

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        let tokens = &self.claim.tokens;
        self.connection.send_and_forget(&self.claim.release_of(&tokens[tokens.len() - 1..]));
    }
}

/// Whether a script found this claim's token. A key of another type has replaced the lock.
fn found_own(reply: Reply) -> Result<bool> {
    if reply.is_error("WRONGTYPE") { Ok(false) } else { reply.into() }
}

#[async_trait]
impl Claim for RedisClaim {
    async fn acquire(&mut self) -> Result<Option<Moment>> {
        let is_first = !std::mem::replace(&mut self.has_asked, true) && self.tokens.is_empty();
        let connection = self.store.connection.get().await?;
        // A plain command costs the server less than a script, but says nothing of a lock that is taken.
        if is_first && !self.request.is_shared && !self.store.expects_rivals.load(Ordering::Relaxed) {
            let (sent, reply) = self
                .attempt(&connection, |claim, record| set_if_free(&claim.key, record, claim.ttl_ms()))
                .await?;
            let granted: Option<()> = reply.into().inspect_err(|_| self.tokens.clear())?;
            if granted.is_some() {
                return Ok(Some(sent));
            }
            self.tokens.clear();
        }
        if self.request.is_shared && !self.tokens.is_empty() {
            connection.send_and_forget(&self.release_of(&self.tokens));
        }
        let script = |claim: &RedisClaim, record: &str| {
            if let Some(keys) = claim.as_reader() {
                return keys.eval(readers::JOIN).arg(record).arg(claim.ttl_ms()).take();
            }
            let mut command = eval(ACQUIRE, &claim.key);
            command.arg(record).arg(claim.ttl_ms()).arg(&claim.tokens);
            command
        };
        let (sent, reply) = self.attempt(&connection, script).await?;
        if reply.is_error("WRONGTYPE") {
            self.tokens.clear();
            self.rival_expires = Moment::NEVER;
            // This fails unless the key is Symfony's lock.
            self.rival = Box::pin(self.store.read_lock(&self.key)).await?.map(Box::new);
            return Ok(None);
        }
        let rival: Option<(i64, Vec<u8>, String)> = reply.into().inspect_err(|_| drop(self.tokens.pop()))?;
        self.store.expects_rivals.store(rival.is_some(), Ordering::Relaxed);
        let Some((remaining_ms, value, digest)) = rival else {
            self.tokens.drain(..self.tokens.len() - 1);
            (self.releases, self.rival) = (None, None);
            self.stop_awaiting_readers().inspect(|withdrawal| connection.send_and_forget(withdrawal));
            return Ok(Some(sent));
        };
        self.tokens.clear();
        // A key lives through its last millisecond.
        let remaining = u64::try_from(remaining_ms).ok().map(|ms| Duration::from_millis(ms + 1));
        self.rival_expires = Moment::after(remaining);
        let rival = StoredLock { remaining_ms, value, digest };
        if !is_lock(remaining_ms, &rival.value) {
            return Err(not_a_lock("key", &self.key));
        } else if self.request.will_wait && rival.is_shared() || self.awaits_readers.is_some() {
            self.await_readers(&connection);
        }
        // The first reader may have left long ago, and a writer that waits is no holder.
        self.rival = (!rival.is_shared() && !rival.digest.is_empty()).then(|| Box::new(rival));
        Ok(None)
    }

    fn rival(&self) -> Option<Holder> {
        Some(self.rival.as_ref()?.holder(&self.key))
    }

    async fn wait(&mut self, _limit: Duration) {
        if let Some(releases) = self.releases.as_ref().filter(|releases| releases.is_open()) {
            within(self.rival_expires, releases.notice()).await;
        } else if let Ok(connection) = self.store.connection.get().await {
            // The lock may have been released just before this, so another attempt follows at once.
            // If the server refuses the subscription, polling still finds the lock free.
            self.releases = Some(Box::new(connection.subscribe(self.store.channel_of(&self.key))));
        }
    }

    async fn renew(&mut self) -> Result<Option<Moment>> {
        self.adopt_lease().await?;
        let Some(token) = self.tokens.last() else { return Ok(None) };
        let connection = match self.store.connection.get().await {
            // After a failover, the new primary may never have heard of this lock.
            Err(_) if self.request.owner.is_none() && self.store.connection.connector().refused_replica() => {
                return Ok(None);
            }
            connection => connection?,
        };
        let sent = Moment::now();
        let mut renewal =
            self.as_reader().map_or_else(|| eval(RENEW, &self.key), |keys| keys.eval(readers::RENEW));
        let reply = connection.send(renewal.arg(token).arg(self.ttl_ms()));
        Ok(found_own(reply.await?)?.then_some(sent))
    }

    async fn release(&mut self) -> Result<Released> {
        self.releases = None;
        if let Some(withdrawal) = self.stop_awaiting_readers() {
            self.store.connection.get().await?.send(&withdrawal).await?;
        }
        self.adopt_lease().await?;
        if self.tokens.is_empty() {
            return Ok(Released::NotHeld);
        }
        let connection = self.store.connection.get().await?;
        let may_be_freed = std::mem::replace(&mut self.has_sent_release, true);
        let reply = connection.send(&self.release_of(&self.tokens));
        let reply = reply.await?;
        self.has_sent_release = may_be_freed;
        Ok(if found_own(reply)? || may_be_freed { Released::Freed } else { Released::NotHeld })
    }
}
