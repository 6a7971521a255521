//! One acquisition's key.
//!
//! Every attempt has a token of its own, and one that goes unanswered is followed by its own release on its own
//! connection. However late the two arrive, they can neither leave a lock behind nor touch a later attempt's.

use std::sync::atomic::Ordering;

use redis::Cmd;

use super::Redis;
use super::connection::Subscription;
use super::error::Reply;
use super::format::{ACQUIRE, RELEASE, RENEW, eval, is_lock, key_of, set_if_free};
use super::holders::StoredLock;
use super::nodes::{Answer, Route};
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
    /// It knows that the lock is being handed on, so the next attempt need not find out who has it.
    only_races: bool,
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
            only_races: false,
            rival: None,
            rival_expires: Moment::NEVER,
            releases: None,
        }
    }

    fn ttl_ms(&self) -> u64 {
        self.request.ttl.as_millis() as u64
    }

    /// The key, token and ttl with which a writer is renewed.
    pub fn exclusive_grant(&self) -> Option<(&str, &str, u64)> {
        Some((&self.key, self.tokens.last().filter(|_| !self.request.is_shared)?, self.ttl_ms()))
    }

    fn as_reader(&self) -> Option<&SharedKeys> {
        self.shared_keys.as_deref().filter(|_| self.request.is_shared)
    }

    /// Keeps later readers out. Only fairness rests on that, so the answer is not waited for.
    fn await_readers(&mut self, route: &Route) {
        let keys = self.shared_keys.get_or_insert_with(|| Box::new(self.store.shared_keys(&self.key)));
        let (token, is_due) =
            &mut **self.awaits_readers.get_or_insert_with(|| Box::new((unique_token(), Moment::now())));
        if is_due.has_passed() {
            *is_due = Moment::now() + WRITER_LASTS / 4;
            route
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

    /// Sends `command` with a new record.
    async fn attempt(&mut self, route: Route, command: fn(&RedisClaim, &str) -> Cmd) -> Result<Answer> {
        let command = {
            let record = HolderRecord::new(&self.request);
            let json = record.to_json();
            let command = command(self, &json);
            self.tokens.push(if record.shared { json } else { record.token });
            command
        };
        let undo = || Some(self.release_of(&self.tokens[self.tokens.len() - 1..]));
        self.store.nodes.send_on(route, &command, &undo).await
    }

    /// The last attempt has been granted, which counts once the replicas have it.
    async fn granted(&mut self, route: &Route, sent: Moment) -> Result<Option<Moment>> {
        self.tokens.drain(..self.tokens.len() - 1);
        (self.releases, self.rival) = (None, None);
        self.stop_awaiting_readers().inspect(|withdrawal| route.send_and_forget(withdrawal));
        self.store.nodes.replicate(route).await.map(|()| Some(sent))
    }

    /// If the server refuses, polling still finds the lock free.
    fn listen(&mut self, route: &Route) {
        if !self.releases.as_ref().is_some_and(|releases| releases.is_open()) {
            self.releases = Some(Box::new(route.connection.subscribe(self.store.channel_of(&self.key))));
        }
    }

    /// True if a release was announced. One just before the listening began is missed, so then it returns at once.
    async fn hear_release(&mut self, until: Moment) -> bool {
        match self.releases.as_ref().filter(|releases| releases.is_open()) {
            Some(releases) => self.only_races = within(until, releases.notice()).await.is_some(),
            None => {
                drop(self.store.nodes.route(&self.key).await.map(|route| self.listen(&route)));
                return false;
            }
        }
        self.only_races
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

/// Whether a script found this claim's token. A key of another type has replaced the lock.
fn found_own(reply: Reply) -> Result<bool> {
    if reply.is_error("WRONGTYPE") { Ok(false) } else { reply.into() }
}

#[async_trait]
impl Claim for RedisClaim {
    async fn acquire(&mut self) -> Result<Option<Moment>> {
        let is_first = !std::mem::replace(&mut self.has_asked, true);
        let (mut route, only_races) =
            (self.store.nodes.route(&self.key).await?, std::mem::take(&mut self.only_races));
        if only_races {
            self.listen(&route);
        }
        // A plain command costs the server less than a script, but says nothing of a lock that is taken.
        let expects_free = is_first && !self.store.expects_rivals.load(Ordering::Relaxed);
        let only_races = only_races && self.request.will_wait && self.awaits_readers.is_none();
        if (expects_free || only_races) && self.tokens.is_empty() && !self.request.is_shared {
            let answer =
                self.attempt(route, |claim, record| set_if_free(&claim.key, record, claim.ttl_ms())).await?;
            let granted: Option<()> = answer.reply.into().inspect_err(|_| self.tokens.clear())?;
            if granted.is_some() {
                return self.granted(&answer.route, answer.sent).await;
            }
            self.tokens.clear();
            if only_races {
                (self.rival, self.rival_expires) = (None, Moment::NEVER);
                return Ok(None);
            }
            route = answer.route;
        }
        if self.request.is_shared && !self.tokens.is_empty() {
            route.send_and_forget(&self.release_of(&self.tokens));
        }
        let script = |claim: &RedisClaim, record: &str| {
            if let Some(keys) = claim.as_reader() {
                return keys.eval(readers::JOIN).arg(record).arg(claim.ttl_ms()).take();
            }
            let mut command = eval(ACQUIRE, &claim.key);
            command.arg(record).arg(claim.ttl_ms()).arg(&claim.tokens);
            command
        };
        let Answer { reply, route, sent } = self.attempt(route, script).await?;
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
            return self.granted(&route, sent).await;
        };
        self.tokens.clear();
        // A key lives through its last millisecond.
        let remaining = u64::try_from(remaining_ms).ok().map(|ms| Duration::from_millis(ms + 1));
        self.rival_expires = Moment::after(remaining);
        let rival = StoredLock { remaining_ms, value, digest };
        if !is_lock(remaining_ms, &rival.value) {
            return Err(not_a_lock("key", &self.key));
        } else if self.request.will_wait && rival.is_shared() || self.awaits_readers.is_some() {
            self.await_readers(&route);
        }
        // The first reader may have left long ago, and a writer that waits is no holder.
        self.rival = (!rival.is_shared() && !rival.digest.is_empty()).then(|| Box::new(rival));
        Ok(None)
    }

    fn rival(&self) -> Option<Holder> {
        Some(self.rival.as_ref()?.holder(&self.key))
    }

    async fn wait(&mut self, _limit: Duration) {
        self.hear_release(self.rival_expires).await;
    }

    fn expect_rival(&mut self) {
        self.only_races = self.releases.is_none();
    }

    fn can_rest(&self) -> bool {
        self.awaits_readers.is_none()
    }

    async fn notice(&mut self) -> bool {
        self.hear_release(Moment::NEVER).await
    }

    async fn renew(&mut self) -> Result<Option<Moment>> {
        self.adopt_lease().await?;
        let (Some(token), nodes) = (self.tokens.last(), &self.store.nodes) else { return Ok(None) };
        let mut renewal =
            self.as_reader().map_or_else(|| eval(RENEW, &self.key), |keys| keys.eval(readers::RENEW));
        let Answer { reply, route, sent } =
            match nodes.send(&self.key, renewal.arg(token).arg(self.ttl_ms())).await {
                // After a failover, the new primary may never have heard of this lock.
                Err(_) if self.request.owner.is_none() && nodes.entry.connector().refused_replica() => {
                    return Ok(None);
                }
                answer => answer?,
            };
        if found_own(reply)? { nodes.replicate(&route).await.map(|()| Some(sent)) } else { Ok(None) }
    }

    async fn release(&mut self) -> Result<Released> {
        self.releases = None;
        if let Some(withdrawal) = self.stop_awaiting_readers() {
            self.store.nodes.send(&self.key, &withdrawal).await?;
        }
        self.adopt_lease().await?;
        if self.tokens.is_empty() {
            return Ok(Released::NotHeld);
        }
        let route = self.store.nodes.route(&self.key).await?;
        let may_be_freed = std::mem::replace(&mut self.has_sent_release, true);
        let reply = self.store.nodes.send_on(route, &self.release_of(&self.tokens), &|| None).await?.reply;
        self.has_sent_release = may_be_freed;
        Ok(if found_own(reply)? || may_be_freed { Released::Freed } else { Released::NotHeld })
    }
}
