//! One ZooKeeper session: its requests, and noticing that it has gone silent.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use zookeeper_client as zk;

use super::guard::Guard;
use super::options::Options;
use crate::store::report_progress;
use crate::stores::common::error::incomplete_answer;
use crate::stores::common::prelude::*;

/// How long a session may say nothing to a request before it is replaced.
const SILENCE_LIMIT: Duration = Duration::from_millis(1500);
/// The same, once the request's caller has given up.
const SILENCE_LIMIT_WHEN_ABANDONED: Duration = Duration::from_millis(200);
/// The driver keeps a little memory for each watch until the session ends. So it is replaced once this many are over,
/// if those are most.
const MOST_WATCHES: u32 = 10_000;

pub(crate) struct Session {
    pub client: zk::Client,
    pub(super) options: Arc<Options>,
    pub(super) guard: tokio::sync::OnceCell<Guard>,
    /// Longer if it was slow to connect.
    silence_limit: Duration,
    last_answer: Mutex<Moment>,
    watches: AtomicU32,
    /// Each watch that is still wanted has a clone.
    live_watches: Arc<()>,
    retired: AtomicBool,
}

pub(crate) struct Node {
    pub data: Vec<u8>,
    pub stat: zk::Stat,
}

/// One step of an atomic write. A version of `None` matches any.
#[derive(Debug, Clone)]
pub(crate) enum Op {
    Check(String, Option<i32>),
    Create(String, Vec<u8>, zk::CreateMode),
    Set(String, Vec<u8>, Option<i32>),
    Delete(String, Option<i32>),
}

impl Op {
    pub fn create_empty(path: impl Into<String>) -> Op {
        Op::Create(path.into(), Vec::new(), zk::CreateMode::Persistent)
    }

    pub fn is_write(&self) -> bool {
        !matches!(self, Op::Check(..))
    }

    pub fn path(&self) -> &str {
        let (Op::Check(path, _) | Op::Create(path, ..) | Op::Set(path, ..) | Op::Delete(path, _)) = self;
        path
    }
}

/// A write that changed nothing, because the nodes were not as the step at `index` expected.
pub(crate) struct Conflict {
    pub index: usize,
    pub cause: zk::Error,
}

pub(crate) type Written = std::result::Result<Vec<zk::MultiWriteResult>, Conflict>;

impl Session {
    pub(super) fn new(client: zk::Client, options: Arc<Options>, took: Duration) -> Session {
        Session {
            client,
            options,
            guard: tokio::sync::OnceCell::new(),
            silence_limit: SILENCE_LIMIT.max(took * 3),
            last_answer: Mutex::new(Moment::now()),
            watches: AtomicU32::new(0),
            live_watches: Arc::default(),
            retired: AtomicBool::new(false),
        }
    }

    /// Ends the session unless a request still uses it, and waits for the server to have heard of it.
    pub(super) async fn close(self: Arc<Self>) {
        if let Some(session) = Arc::into_inner(self).filter(Session::is_usable) {
            let mut state = session.client.state_watcher();
            drop(session);
            state.changed().await;
        }
    }

    pub(super) fn is_usable(&self) -> bool {
        !self.retired.load(Ordering::Relaxed) && self.client.state() == zk::SessionState::SyncConnected
    }

    /// Sends later requests to a new session. Those under way may still finish.
    pub(super) fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }

    /// Waits for the answer to a request about `path`, for as long as the session answers anything.
    pub async fn call<T>(
        &self,
        path: &str,
        request: impl Future<Output = Result<T, zk::Error>>,
    ) -> Result<T> {
        self.call_with(self.silence_limit, path, request).await
    }

    async fn call_with<T>(
        &self,
        silence_limit: Duration,
        path: &str,
        request: impl Future<Output = Result<T, zk::Error>>,
    ) -> Result<T> {
        let waiting = Waiting { session: self, sent: Moment::now() };
        let mut request = std::pin::pin!(request);
        let answer = loop {
            if let Some(answer) = within(waiting.silent_since() + silence_limit, &mut request).await {
                break answer;
            }
            if waiting.silent_since().elapsed() >= silence_limit {
                return Err(Error::no_answer());
            }
        };
        *locked(&self.last_answer) = Moment::now();
        answer.inspect(|_| report_progress()).map_err(|cause| self.error(path, cause))
    }

    /// Makes later reads see every write that has finished, whichever server took it.
    pub async fn sync(&self) -> Result<()> {
        self.call("/", self.client.sync("/")).await
    }

    pub async fn get(&self, path: &str) -> Result<Option<Node>> {
        let found = self.call(path, self.client.get_data(path).map(unless_absent)).await?;
        Ok(found.map(|(data, stat)| Node { data, stat }))
    }

    pub async fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.call(path, self.client.check_stat(path)).await?.is_some())
    }

    pub async fn children(&self, path: &str) -> Result<Option<Vec<String>>> {
        self.call(path, self.client.list_children(path).map(unless_absent)).await
    }

    /// The state of the node `path`, and a future for its next change, which tells whether it was deleted.
    pub(super) async fn watch(&self, path: &str) -> Result<(Option<zk::Stat>, BoxFuture<'static, bool>)> {
        let live = self.live_watches.clone();
        if self.watches.fetch_add(1, Ordering::Relaxed) >= MOST_WATCHES + 2 * Arc::strong_count(&live) as u32
        {
            self.retire();
        }
        let (stat, watcher) = self.call(path, self.client.check_and_watch_stat(path)).await?;
        let is_deleted = move |event: zk::WatchedEvent| {
            drop(live);
            event.event_type == zk::EventType::NodeDeleted
        };
        Ok((stat, watcher.changed().map(is_deleted).boxed()))
    }

    /// All of `ops` or none. After a retryable error it may have happened, or may still happen.
    pub async fn write(&self, ops: &[Op]) -> Result<Written> {
        self.write_with(self.silence_limit, ops).await
    }

    pub async fn write_with(&self, silence_limit: Duration, ops: &[Op]) -> Result<Written> {
        use zk::Error::{BadVersion, NoNode, NodeExists, NotEmpty};
        let mut writer = self.client.new_multi_writer();
        for op in ops {
            let added = match op {
                Op::Check(path, version) => writer.add_check_version(path, version.unwrap_or(-1)),
                Op::Create(path, data, mode) => {
                    writer.add_create(path, data, &mode.with_acls(self.options.acls))
                }
                Op::Set(path, data, version) => writer.add_set_data(path, data, *version),
                Op::Delete(path, version) => writer.add_delete(path, *version),
            };
            added.map_err(|cause| self.error(op.path(), cause))?;
        }
        let request = writer.commit().map(|answer| match answer {
            Ok(results) => Ok(Ok(results)),
            Err(zk::MultiWriteError::OperationFailed { index, source }) => {
                Ok(Err(Conflict { index, cause: source }))
            }
            Err(zk::MultiWriteError::RequestFailed { source }) => Err(source),
        });
        let path_at = |index| ops.get(index).map_or("/", Op::path);
        match self.call_with(silence_limit.max(self.silence_limit), path_at(0), request).await? {
            Err(Conflict { index, cause })
                if !matches!(cause, NoNode | NodeExists | BadVersion | NotEmpty) =>
            {
                Err(self.error(path_at(index), cause))
            }
            written => Ok(written),
        }
    }
}

/// The state of the node after the last `Set` of a write.
pub(super) fn last_stat(results: &[zk::MultiWriteResult]) -> Result<zk::Stat> {
    let stat = results.iter().rev().find_map(|result| match result {
        zk::MultiWriteResult::SetData { stat } => Some(*stat),
        _ => None,
    });
    stat.ok_or_else(incomplete_answer)
}

fn unless_absent<T>(answer: Result<T, zk::Error>) -> Result<Option<T>, zk::Error> {
    match answer {
        Err(zk::Error::NoNode) => Ok(None),
        answer => answer.map(Some),
    }
}

/// A request without an answer yet. Giving up on it after a silence retires the session.
struct Waiting<'a> {
    session: &'a Session,
    sent: Moment,
}

impl Waiting<'_> {
    fn silent_since(&self) -> Moment {
        self.sent.max(*locked(&self.session.last_answer))
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        // A slow network lengthens both limits by the same amount.
        if self.silent_since().elapsed()
            >= SILENCE_LIMIT_WHEN_ABANDONED + (self.session.silence_limit - SILENCE_LIMIT)
        {
            self.session.retire();
        }
    }
}
