//! Taking, renewing and freeing one lock or lease.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join};
use tokio::sync::OwnedSemaphorePermit;
use zookeeper_client as zk;

use super::connection::{Op, Session, Written, last_stat};
use super::error::keeps_changing;
use super::guard::Guard;
use super::paths::LockPaths;
use super::snapshot::NodeSnapshot;
use super::{ZooKeeper, format, parents};
use crate::store::unique_token;
use crate::stores::common::prelude::*;

/// How often one call reads and writes again after someone changed the nodes in between.
pub(super) const ROUNDS: usize = 8;

pub(crate) struct ZooKeeperClaim {
    store: Arc<ZooKeeper>,
    pub(super) paths: LockPaths,
    pub(super) record: HolderRecord,
    is_instance_id: bool,
    /// A lease's claim that has not yet settled on one of its owner's acquisitions.
    acts_for_owner: bool,
    /// A write of this claim may have left its token on the server.
    may_hold: bool,
    /// The guard that an acquiring write without an answer depends on.
    unanswered: Option<String>,
    /// The creation of the node that the last acquiring write meant to take over.
    takes_over: Option<i64>,
    /// The version after the last confirmed write, and that write's time of sending.
    written: Option<(i32, Moment)>,
    /// A release may have taken effect.
    may_have_freed: bool,
    rival: Option<Rival>,
    reads_first: bool,
    recheck: Option<OwnedSemaphorePermit>,
    /// The next change of the node, as one session will report it.
    watch: Option<(zk::SessionId, BoxFuture<'static, bool>)>,
}

/// The holder that the last attempt found.
#[derive(Clone, Copy)]
struct Rival {
    last_write: i64,
    /// Its token's parent goes with the lock, and unlike the lock's node does not change with each renewal.
    has_token: bool,
    expires: Moment,
}

/// The engine times an ordinary hold. A lease has only the server's clock.
async fn is_expired_lease(session: &Session, paths: &LockPaths, snapshot: &NodeSnapshot) -> Result<bool> {
    match (snapshot.owner(), snapshot.held_through(paths)?) {
        (Some((record, _)), Some(end_ms)) if record.owner.is_some() => session.is_past(end_ms).await,
        _ => Ok(false),
    }
}

impl ZooKeeperClaim {
    pub(super) fn new(store: Arc<ZooKeeper>, request: &Request) -> ZooKeeperClaim {
        ZooKeeperClaim {
            paths: store.options.base.paths(&request.name),
            store,
            record: HolderRecord::new(request),
            is_instance_id: request.is_instance_id,
            acts_for_owner: request.owner.is_some(),
            may_hold: request.owner.is_some(),
            unanswered: None,
            takes_over: None,
            written: None,
            may_have_freed: false,
            rival: None,
            reads_first: false,
            recheck: None,
            watch: None,
        }
    }

    /// A session on which no earlier acquiring write of this claim can overtake what is sent next.
    async fn ordered_session(&mut self) -> Result<Arc<Session>> {
        let session = self.store.locks.get().await?;
        let guard = session.guard().await?;
        if let Some(old_guard) = self.unanswered.clone().filter(|old_guard| *old_guard != guard.path) {
            drop(session.write(&[Op::Delete(old_guard, None)]).await?);
            self.unanswered = None;
        }
        Ok(session)
    }

    /// Sends the write that takes the lock: `first`, and then the token node with its parent, and the body.
    async fn take(&mut self, session: &Session, mut first: Vec<Op>) -> Result<Written> {
        let guard = session.guard().await?;
        self.record = self.record.dated_now();
        first.insert(0, Op::Check(guard.path.clone(), None));
        first.extend([
            Op::create_empty(&self.paths.tokens),
            Op::create_empty(self.paths.token_node(&self.record.token)),
            // Apart from the create, so that the version is never that of a node which jfix has just made.
            Op::Set(self.paths.node.clone(), format::encode(&self.record, guard.now_ms()), None),
        ]);
        let held_before = std::mem::replace(&mut self.may_hold, true);
        self.unanswered = Some(guard.path.clone());
        let written = session.write(&first).await;
        if !written.as_ref().is_err_and(Error::is_retryable) {
            self.unanswered = None;
            self.may_hold = held_before || matches!(written, Ok(Ok(_)));
        }
        match written? {
            Err(conflict) if conflict.index == 0 => Err(session.guard_is_gone()),
            written => Ok(written),
        }
    }

    /// Whether the last acquiring write overwrote a lock that jfix had made anew, with the same version. Its holder
    /// then gets one ttl to notice, during which the node is nobody's.
    fn overwrote_new_lock(&mut self, written: &zk::Stat) -> bool {
        let is_another_node = self.takes_over.take().is_some_and(|czxid| czxid != written.czxid);
        if is_another_node {
            self.record.token = unique_token();
        }
        is_another_node
    }

    fn note_write(&mut self, guard: &Guard, stat: &zk::Stat, sent: Moment) -> Moment {
        guard.note_write(stat, sent);
        self.written = Some((stat.version, sent));
        (self.rival, self.watch) = (None, None);
        sent
    }

    /// `None` if the nodes have changed since `version` was read.
    async fn write_renewal(&mut self, session: &Session, version: i32) -> Result<Option<Moment>> {
        let guard = session.guard().await?;
        let ops = [
            Op::Check(self.paths.token_node(&self.record.token), None),
            Op::Set(self.paths.node.clone(), format::encode(&self.record, guard.now_ms()), Some(version)),
        ];
        let sent = Moment::now();
        match session.write(&ops).await? {
            Ok(results) => Ok(Some(self.note_write(guard, &last_stat(&results)?, sent))),
            Err(_) => Ok(None),
        }
    }

    /// Reads the nodes, and gives the lock's version if it is this claim's.
    async fn read(&mut self, session: &Session) -> Result<(NodeSnapshot, Option<i32>)> {
        if self.acts_for_owner {
            session.sync().await?;
        }
        let snapshot = NodeSnapshot::read(session, &self.paths).await?;
        let Some((record, version)) = snapshot.owner() else { return Ok((snapshot, None)) };
        if self.acts_for_owner && record.owner == self.record.owner {
            let ttl_ms = self.record.ttl_ms;
            self.record = record.clone();
            self.record.ttl_ms = ttl_ms;
            self.acts_for_owner = false;
        }
        let is_ours = record.token == self.record.token;
        Ok((snapshot, is_ours.then_some(version)))
    }

    /// What must come before the token node and the body to take the lock as seen; `None` if it is held.
    async fn takeover_ops(&mut self, session: &Session, snapshot: &NodeSnapshot) -> Result<Option<Vec<Op>>> {
        let mut ops = snapshot.clear_tokens(&self.paths);
        let Some(stat) = snapshot.stat() else {
            ops.extend(parents::create_missing(session, &self.paths, self.is_instance_id).await?);
            ops.push(Op::create_empty(&self.paths.node));
            return Ok(Some(ops));
        };
        if let Some(end_ms) = snapshot.held_through(&self.paths)?
            && !session.is_past(end_ms).await?
        {
            let left_ms = end_ms.saturating_sub(session.guard().await?.now_ms()).max(0) as u64;
            let expires = Moment::now() + Duration::from_millis(left_ms + 2);
            self.rival =
                Some(Rival { last_write: stat.mzxid, has_token: snapshot.owner().is_some(), expires });
            return Ok(None);
        }
        ops.push(Op::Check(self.paths.node.clone(), Some(stat.version)));
        ops.extend(snapshot.pin(&self.paths));
        Ok(Some(ops))
    }

    /// A release without a read, while nobody can have taken the lock over. False if it did nothing.
    async fn release_without_reading(&mut self, session: &Session) -> Result<bool> {
        let ttl = Duration::from_millis(self.record.ttl_ms);
        let Some((version, _)) = self.written.take().filter(|(_, sent)| sent.elapsed() < ttl / 2) else {
            return Ok(false);
        };
        let ops = [
            Op::Delete(self.paths.token_node(&self.record.token), None),
            Op::Delete(self.paths.tokens.clone(), None),
            Op::Delete(self.paths.node.clone(), Some(version)),
        ];
        self.may_have_freed = true;
        let (written, parent_is_vacant) =
            join(session.write(&ops), parents::parent_is_vacant(session, &self.paths)).await;
        self.may_have_freed = written?.is_ok();
        if self.may_have_freed && parent_is_vacant {
            parents::remove_vacant(session, &self.paths).await;
        }
        Ok(self.may_have_freed)
    }

    /// Returns when the rival's node has changed, and tells whether it is gone.
    async fn rival_changed(&mut self, rival: Rival) -> Result<bool> {
        let session = self.store.locks.get().await?;
        let id = session.client.session_id();
        let (_, change) = match &mut self.watch {
            Some(watch) if watch.0 == id => watch,
            watch => match session
                .watch(if rival.has_token { &self.paths.tokens } else { &self.paths.node })
                .await?
            {
                (Some(stat), change) if rival.has_token || stat.mzxid == rival.last_write => {
                    watch.insert((id, change))
                }
                (stat, _) => return Ok(stat.is_none()),
            },
        };
        drop(session);
        let is_gone = change.await;
        self.watch = None;
        Ok(is_gone)
    }
}

#[async_trait]
impl Claim for ZooKeeperClaim {
    async fn acquire(&mut self) -> Result<Option<Moment>> {
        if std::mem::take(&mut self.acts_for_owner) {
            self.may_hold = false;
        }
        let (store, _recheck) = (self.store.clone(), self.recheck.take());
        let _turn = store.attempts.acquire().await;
        let session = self.ordered_session().await?;
        // A write that fails costs the ensemble as much as one that works, so a waiter reads first.
        let expects_absent = !std::mem::take(&mut self.reads_first) && self.rival.is_none() && !self.may_hold;
        for round in 0..ROUNDS {
            let (first, seen) = if round == 0 && expects_absent {
                (vec![Op::create_empty(&self.paths.node)], None)
            } else {
                let (snapshot, own_version) = self.read(&session).await?;
                if let Some(version) = own_version {
                    if snapshot.stat().is_some_and(|stat| self.overwrote_new_lock(stat)) {
                        continue;
                    }
                    match self.write_renewal(&session, version).await? {
                        Some(sent) => return Ok(Some(sent)),
                        None => continue,
                    }
                }
                let Some(first) = self.takeover_ops(&session, &snapshot).await? else { return Ok(None) };
                (first, snapshot.stat().map(|stat| stat.czxid))
            };
            self.takes_over = seen;
            let sent = Moment::now();
            let Ok(results) = self.take(&session, first).await? else { continue };
            let stat = last_stat(&results)?;
            if !self.overwrote_new_lock(&stat) {
                return Ok(Some(self.note_write(session.guard().await?, &stat, sent)));
            }
        }
        // Others won every race, so someone has it.
        Ok(None)
    }

    async fn wait(&mut self, _limit: Duration) {
        self.notice().await;
    }

    async fn notice(&mut self) -> bool {
        let Some(rival) = self.rival else { return true };
        let rechecks = self.store.rechecks.clone();
        self.recheck = None;
        tokio::select! {
            change = self.rival_changed(rival) => match change {
                Ok(true) => self.rival = None,
                Err(error) if !error.is_retryable() => sleep_until(Moment::now() + Duration::from_secs(1)).await,
                _ => {}
            },
            turn = sleep_until(rival.expires).then(|()| rechecks.acquire_owned()) => self.recheck = turn.ok(),
        }
        self.rival.is_none()
    }

    fn expect_rival(&mut self) {
        self.reads_first = true;
    }

    async fn renew(&mut self) -> Result<Option<Moment>> {
        let session = self.ordered_session().await?;
        for _ in 0..ROUNDS {
            let (snapshot, Some(version)) = self.read(&session).await? else {
                self.written = None;
                return Ok(None);
            };
            if is_expired_lease(&session, &self.paths, &snapshot).await? {
                return Ok(None);
            }
            if let Some(sent) = self.write_renewal(&session, version).await? {
                return Ok(Some(sent));
            }
        }
        Err(keeps_changing())
    }

    async fn release(&mut self) -> Result<Released> {
        self.watch = None;
        if !self.may_hold {
            return Ok(Released::NotHeld);
        }
        let session = self.ordered_session().await?;
        if self.release_without_reading(&session).await? {
            return Ok(Released::Freed);
        }
        for _ in 0..ROUNDS {
            let (snapshot, own_version) = self.read(&session).await?;
            let freed_before = self.may_have_freed;
            let ops = if own_version.is_some() {
                self.may_have_freed |= !is_expired_lease(&session, &self.paths, &snapshot).await?;
                snapshot.free(&self.paths)
            } else if snapshot.has_token(&self.record.token) {
                // Another program took or deleted the node, and knows nothing of the token node.
                snapshot.clear_tokens(&self.paths)
            } else {
                Vec::new()
            };
            if session.write(&ops).await?.is_ok() {
                parents::remove_vacant(&session, &self.paths).await;
                return Ok(if self.may_have_freed { Released::Freed } else { Released::NotHeld });
            }
            self.may_have_freed = freed_before;
        }
        Err(keeps_changing())
    }
}
