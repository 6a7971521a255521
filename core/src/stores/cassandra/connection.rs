//! One session with one node. Each request runs in a task of its own, so its outcome is known even if the
//! caller has stopped waiting.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Mutex;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use scylla::client::session::Session;
use scylla::errors::ExecutionError;
use scylla::response::PagingState;
use scylla::response::query_result::QueryResult;
use scylla::statement::prepared::PreparedStatement;
use tokio::sync::{Notify, OnceCell, SetOnce};

use super::error::{self, Failure, Kind};
use super::rows::{Row, Values};
use crate::store::report_progress;
use crate::stores::common::error::unreadable;
use crate::stores::common::prelude::*;

/// After this long without an answer the node is pinged. After as long again it is replaced.
pub(super) const SILENCE: Duration = Duration::from_millis(150);

/// How long the other nodes may take to open a table that this connection has only just seen.
const TABLE_PROPAGATION: Duration = Duration::from_secs(30);

pub(super) type Answer = Result<Vec<Row>, Failure>;

pub(super) struct Connection {
    session: Session,
    prepared: Mutex<HashMap<Arc<str>, Arc<OnceCell<PreparedStatement>>>>,
    /// When each table was found to be there.
    pub lock_table_checked: OnceCell<Moment>,
    pub fence_table_checked: OnceCell<Moment>,
    pub mark_table_checked: OnceCell<Moment>,
    /// A request has gone unanswered for [`SILENCE`].
    pub overdue: Notify,
    /// The node has answered something.
    pub answered: Notify,
    /// A page of a long answer has come.
    paged: Notify,
    /// Set once no new request should use this connection.
    pub retired: SetOnce<()>,
    /// Set once nobody waits for this connection's answers, because it went silent and was replaced.
    pub abandoned: SetOnce<Error>,
    store_closed: Arc<SetOnce<()>>,
}

/// A request that is under way, or done.
#[derive(Clone)]
pub(super) struct Pending {
    outcome: Shared<BoxFuture<'static, Answer>>,
    connection: std::sync::Weak<Connection>,
}

impl Connection {
    pub fn new(session: Session, store_closed: Arc<SetOnce<()>>) -> Connection {
        Connection {
            session,
            prepared: Mutex::default(),
            lock_table_checked: OnceCell::new(),
            fence_table_checked: OnceCell::new(),
            mark_table_checked: OnceCell::new(),
            overdue: Notify::new(),
            answered: Notify::new(),
            paged: Notify::new(),
            retired: SetOnce::new(),
            abandoned: SetOnce::new(),
            store_closed,
        }
    }

    pub async fn query(self: &Arc<Self>, statement: impl Into<Arc<str>>, values: Values) -> Answer {
        self.send(statement.into(), values).answer().await
    }

    pub fn send(self: &Arc<Self>, statement: Arc<str>, values: Values) -> Pending {
        let connection = self.clone();
        let task = tokio::spawn(async move {
            tokio::select! {
                answer = connection.watch(connection.execute(statement, values)) => answer,
                _ = connection.store_closed.wait() => Err(Failure::unanswered(Error::closed())),
            }
        });
        let outcome =
            task.map(|ended| ended.unwrap_or_else(|cause| Err(Failure::unanswered(Error::refused(cause)))));
        Pending { outcome: outcome.boxed().shared(), connection: Arc::downgrade(self) }
    }

    /// Reports what becomes of a request to the connector, which replaces a connection that is silent or retired.
    async fn watch(&self, request: impl Future<Output = Result<Vec<QueryResult>, ExecutionError>>) -> Answer {
        let mut request = pin!(request);
        let result = loop {
            match within(Moment::now() + SILENCE, &mut request).await {
                Some(result) => break result,
                None => self.overdue.notify_waiters(),
            }
        };
        self.answered.notify_waiters();
        let pages = result.map_err(|cause| {
            let (failure, needs_another) = error::of_request(cause, self.has_just_seen_a_table());
            if needs_another {
                let _ = self.retired.set(());
            }
            failure
        })?;
        Row::all_of(pages).map_err(|error| Failure { kind: Kind::Failed, error })
    }

    fn has_just_seen_a_table(&self) -> bool {
        [&self.lock_table_checked, &self.fence_table_checked, &self.mark_table_checked]
            .into_iter()
            .filter_map(OnceCell::get)
            .any(|&seen| Moment::now() < seen + TABLE_PROPAGATION)
    }

    async fn execute(&self, statement: Arc<str>, values: Values) -> Result<Vec<QueryResult>, ExecutionError> {
        let slot = locked(&self.prepared).entry(statement.clone()).or_default().clone();
        let prepared = slot.get_or_try_init(|| self.session.prepare(&*statement)).await?;
        let value_of = |marker| values.iter().find(|(name, _)| *name == marker).map(|(_, value)| value);
        let values: Vec<_> =
            prepared.get_variable_col_specs().iter().map(|marker| value_of(marker.name())).collect();
        let (mut pages, mut position) = (Vec::new(), PagingState::start());
        loop {
            let (page, rest) = self.session.execute_single_page(prepared, &values, position).await?;
            pages.push(page);
            match rest.into_paging_control_flow() {
                ControlFlow::Continue(next) => position = next,
                ControlFlow::Break(()) => return Ok(pages),
            }
            self.paged.notify_waiters();
        }
    }

    /// The node's clock in Unix milliseconds. It involves no other node, so it also serves as a ping.
    pub async fn clock(self: &Arc<Self>) -> Result<i64> {
        let rows = self
            .query("SELECT toUnixTimestamp(now()) AS unix_ms FROM system.local WHERE key = 'local'", vec![])
            .await?;
        rows.first().and_then(|row| row.number("unix_ms")).ok_or_else(|| unreadable("it has no time"))
    }
}

impl Pending {
    /// The outcome, unless the connection is given up first. It may be asked for again.
    pub async fn answer(&self) -> Answer {
        let Some(connection) = self.connection.upgrade() else { return self.outcome().await };
        loop {
            tokio::select! {
                biased;
                answer = self.outcome() => return answer.inspect(|_| report_progress()),
                cause = connection.abandoned.wait() => return Err(Failure::unanswered(cause.clone())),
                () = connection.paged.notified() => report_progress(),
            }
        }
    }

    /// The outcome, however late.
    pub async fn outcome(&self) -> Answer {
        self.outcome.clone().await
    }
}
