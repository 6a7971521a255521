//! The line for a lock: numbered nodes that end with their sessions, each watching the one before it.

use futures_util::future::{BoxFuture, join};
use zookeeper_client as zk;

use super::ZooKeeper;
use super::claim::ROUNDS;
use super::connection::{Op, Session};
use super::error::keeps_changing;
use crate::store::unique_token;
use crate::stores::common::prelude::*;

const TOKEN_CHARS: usize = 13;

pub(super) struct ZooKeeperLine {
    store: Arc<ZooKeeper>,
    parent: String,
    /// Begins the name of this waiter's node, so that the node is found even if its creation was not answered.
    token: String,
    /// In order, as they were last listed.
    waiters: Option<Vec<String>>,
    /// The node before this waiter's, and its next change.
    watch: Option<(String, BoxFuture<'static, bool>)>,
}

impl ZooKeeperLine {
    pub fn new(store: Arc<ZooKeeper>, name: &str) -> ZooKeeperLine {
        let parent = store.options.base.line_of(name);
        ZooKeeperLine {
            store,
            parent,
            token: unique_token()[..TOKEN_CHARS].into(),
            waiters: None,
            watch: None,
        }
    }

    fn place(&self) -> Option<usize> {
        self.waiters.as_ref()?.iter().position(|node| node.starts_with(&self.token))
    }

    fn path(&self, place: usize) -> Option<String> {
        Some(format!("{}/{}", self.parent, self.waiters.as_ref()?.get(place)?))
    }
}

async fn list(session: &Session, parent: &str) -> Result<Option<Vec<String>>> {
    let mut waiters = session.children(parent).await?;
    waiters
        .iter_mut()
        .for_each(|nodes| nodes.sort_by(|a, b| a.get(TOKEN_CHARS..).cmp(&b.get(TOKEN_CHARS..))));
    Ok(waiters)
}

#[async_trait]
impl Line for ZooKeeperLine {
    async fn ahead(&mut self) -> Result<usize> {
        let session = self.store.locks.get().await?;
        if self.waiters.is_some() {
            self.waiters = list(&session, &self.parent).await?;
        }
        // The parent is a container, so the server removes one that a dead waiter leaves empty.
        let ops = [
            Op::Create(self.parent.clone(), Vec::new(), zk::CreateMode::Container),
            Op::Create(
                format!("{}/{}", self.parent, self.token),
                Vec::new(),
                zk::CreateMode::EphemeralSequential,
            ),
        ];
        for round in 0..ROUNDS {
            if let Some(place) = self.place() {
                return Ok(place);
            }
            let first = usize::from(round == 0 || self.waiters.is_some());
            let (created, waiters) = join(session.write(&ops[first..]), list(&session, &self.parent)).await;
            self.waiters = created.and(waiters)?;
        }
        Err(keeps_changing())
    }

    async fn wait(&mut self) {
        let Some(before) = self.place().and_then(|place| self.path(place.checked_sub(1)?)) else { return };
        if self.watch.as_ref().is_none_or(|(watched, _)| *watched != before) {
            let Ok(session) = self.store.locks.get().await else { return };
            match session.watch(&before).await {
                Ok((Some(_), change)) => self.watch = Some((before, change)),
                _ => return,
            }
        }
        if let Some((_, change)) = &mut self.watch {
            change.await;
        }
        self.watch = None;
    }

    async fn leave(&mut self, has_overtaken: bool) -> Result<()> {
        let session = self.store.locks.get().await?;
        if self.place().is_none() {
            self.waiters = list(&session, &self.parent).await?;
        }
        let places = self.place().into_iter().chain(has_overtaken.then_some(0));
        for path in places.filter_map(|place| self.path(place)).collect::<Vec<_>>() {
            _ = session.write(&[Op::Delete(path, None)]).await?;
        }
        // The server's own sweep would take a minute.
        if session.children(&self.parent).await?.is_some_and(|waiters| waiters.is_empty()) {
            _ = session.write(&[Op::Delete(self.parent.clone(), None)]).await?;
        }
        Ok(())
    }
}
