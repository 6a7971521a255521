//! The marks of `once`: a node for each name, with a child named by the millisecond of its end on the server's clock.
//!
//! Since a mark is never changed, removing one that has run out cannot hit its successor.

use futures_util::future::try_join;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::ZooKeeper;
use super::claim::ROUNDS;
use super::connection::{Op, Session};
use super::error::keeps_changing;
use crate::stores::common::prelude::*;

const SWEPT_AT_ONCE: usize = 16;

async fn ends_in(session: &Session, node: &str) -> Result<Vec<i64>> {
    Ok(session.children(node).await?.iter().flatten().filter_map(|end| end.parse().ok()).collect())
}

/// A session's requests run in order, so the read sees every write that has finished.
async fn current_ends_in(session: &Session, node: &str) -> Result<Vec<i64>> {
    Ok(try_join(session.sync(), ends_in(session, node)).await?.1)
}

/// Removes the marks under `node` that end by `time_ms`, with `node` if those are all. False if they have changed.
async fn remove(session: &Session, node: &str, ends: Vec<i64>, time_ms: i64) -> Result<bool> {
    let over = ends.iter().filter(|end| **end <= time_ms);
    let mut ops: Vec<_> = over.map(|end| Op::Delete(format!("{node}/{end}"), None)).collect();
    if ops.is_empty() {
        return Ok(true);
    } else if ops.len() == ends.len() {
        ops.push(Op::Delete(node.into(), None));
    }
    Ok(session.write(&ops).await?.is_ok())
}

#[async_trait]
impl Marks for ZooKeeper {
    async fn is_marked(&self, name: &str) -> Result<bool> {
        let session = self.locks.get().await?;
        match current_ends_in(&session, &self.options.base.marks_of(name)).await?.into_iter().max() {
            Some(end_ms) => Ok(!session.is_past(end_ms).await?),
            None => Ok(false),
        }
    }

    async fn mark(&self, name: &str, lasts: Duration) -> Result<()> {
        let (session, node) = (self.locks.get().await?, self.options.base.marks_of(name));
        let end_ms = session.guard().await?.now_ms() + lasts.as_millis() as i64;
        let ops = [self.options.base.marks(), node.clone(), format!("{node}/{end_ms}")].map(Op::create_empty);
        let mut first = 1;
        for _ in 0..ROUNDS {
            first = match session.write(&ops[first..]).await? {
                Err(missing) if missing.cause == zookeeper_client::Error::NoNode => first.saturating_sub(1),
                Err(_) if first + 1 < ops.len() => first + 1,
                _ => return Ok(()),
            };
        }
        Err(keeps_changing())
    }

    async fn unmark(&self, name: &str) -> Result<()> {
        let (session, node) = (self.locks.get().await?, self.options.base.marks_of(name));
        let ends = current_ends_in(&session, &node).await?;
        remove(&session, &node, ends, i64::MAX).await?.then_some(()).ok_or_else(keeps_changing)
    }

    async fn sweep_marks(&self) -> Result<()> {
        let (session, parent) = (&*self.locks.get().await?, &self.options.base.marks());
        let Some(names) = session.children(parent).await?.filter(|names| !names.is_empty()) else {
            return Ok(());
        };
        let now_ms = session.touch(session.guard().await?).await?.mtime;
        let sweep = |name: String| async move {
            let node = format!("{parent}/{name}");
            remove(session, &node, ends_in(session, &node).await?, now_ms).await.map(drop)
        };
        stream::iter(names).map(sweep).buffer_unordered(SWEPT_AT_ONCE).try_collect().await
    }
}
