//! `zookeeper://h1,h2/base`: jfix-zookeeper's persistent expiring node, timed by the server's clock.
//!
//! A lock is a node that says when it expires, so it outlives the session that wrote it. A node's version starts
//! again when it is made anew, so a holder also has a *token node*, and each of its writes checks that this exists.

mod check;
mod claim;
mod connect;
mod connection;
mod error;
mod format;
#[cfg(test)]
mod format_tests;
mod guard;
mod holders;
mod line;
mod marks;
mod options;
mod ownership;
mod parents;
mod paths;
mod snapshot;
mod walk;

use std::any::Any;

use futures_util::future::join_all;
use tokio::sync::Semaphore;

use self::claim::ZooKeeperClaim;
pub(crate) use self::connection::{Conflict, Op, Session};
use self::line::ZooKeeperLine;
use self::options::Options;
pub(crate) use self::ownership::Ownership;
pub(crate) use self::paths::{ancestors, check_path};
pub(crate) use self::walk::walk;
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::Reconnecting;

/// A session's requests run in order, so thousands of attempts at once would hold up its renewals.
const ATTEMPTS_AT_ONCE: usize = 256;
const RECHECKS_AT_ONCE: usize = 16;

pub(super) fn configure(url: &mut StoreUrl, settings: &mut Settings) -> Result<Opener> {
    let options = Arc::new(Options::take_from(url, settings)?);
    Ok(Box::new(move || {
        let session = || Reconnecting::new(options.clone());
        Arc::new(ZooKeeper {
            locks: session(),
            data: session(),
            options: options.clone(),
            attempts: Semaphore::new(ATTEMPTS_AT_ONCE),
            rechecks: Arc::new(Semaphore::new(RECHECKS_AT_ONCE)),
        })
    }))
}

pub(crate) struct ZooKeeper {
    options: Arc<Options>,
    locks: Reconnecting<Arc<Options>>,
    /// For the caller's own nodes, so that their ephemeral ones outlast the recycling of the locks' sessions.
    data: Reconnecting<Arc<Options>>,
    attempts: Semaphore,
    /// For attempts at locks whose holders have most likely renewed them.
    rechecks: Arc<Semaphore>,
}

impl ZooKeeper {
    pub fn of(store: &dyn Store) -> Result<&ZooKeeper> {
        (store as &dyn Any).downcast_ref().ok_or_else(|| Error::unsupported("it needs a zookeeper:// URL"))
    }

    pub async fn data_session(&self) -> Result<Arc<Session>> {
        self.data.get().await
    }
}

#[async_trait]
impl Store for ZooKeeper {
    fn timing(&self) -> Timing {
        // Watches wake the waiters. Polling only covers a watch that went with its session.
        let poll = (Duration::from_millis(250), Duration::from_secs(1));
        Timing {
            poll,
            hand_over: Duration::from_millis(15),
            has_leases: true,
            notices_suffice: true,
            ..Timing::default()
        }
    }

    fn guarantees(&self) -> &'static str {
        "Locks and fencing tokens survive lost sessions, restarts and elections. Expiry goes by the leader's \
         clock, so the servers' clocks must agree and never jump; jfix-zookeeper clients' clocks must agree too."
    }

    fn claim(self: Arc<Self>, request: &Request) -> Box<dyn Claim> {
        Box::new(ZooKeeperClaim::new(self, request))
    }

    fn line(self: Arc<Self>, name: &Arc<str>) -> Option<Box<dyn Line>> {
        Some(Box::new(ZooKeeperLine::new(self, name)))
    }

    fn has_queue(&self) -> bool {
        true
    }

    async fn draw_fence(&self, _above: u64) -> Result<u64> {
        let session = self.locks.get().await?;
        Ok(session.touch(session.guard().await?).await?.mzxid as u64)
    }

    fn can_raise_fence(&self) -> bool {
        false
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        check::findings(&*self.locks.get().await?).await
    }

    async fn close(&self) {
        join_all(self.locks.close().into_iter().chain(self.data.close()).map(Session::close)).await;
    }
}
