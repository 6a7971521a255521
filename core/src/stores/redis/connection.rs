//! One pipelined connection, for commands and release notices alike.
//!
//! The driver's own connection takes commands through a task. Here a lone caller writes to the socket itself,
//! which saves a change of threads, and a command can be queued from `Drop`, in order.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::{Mutex, OnceLock};
use std::task::{Context, Poll, Waker, ready};

use futures_util::FutureExt;
use redis::{Cmd, FromRedisValue, PushKind, Value};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, oneshot};
use tokio::task::AbortHandle;

use super::error::{Reply, text_of};
use super::options::Address;
use super::replicas::LastWait;
use crate::stores::common::error::connection_broke;
use crate::stores::common::prelude::*;

/// What a burst of commands may leave allocated.
const KEPT_CAPACITY: usize = 256 * 1024;
/// How long a replaced connection stays open, so that its abandoned acquires can be followed by releases.
const LINGER: Duration = Duration::from_secs(5);

pub(super) struct Connection {
    shared: Arc<Shared>,
    task: AbortHandle,
    /// How long a reply may take before the connection counts as silent.
    pub silence_limit: Duration,
    pub address: Address,
    /// The epoch in which the sentinels named its server.
    pub epoch: u64,
    pub is_cluster: bool,
    pub may_evict: bool,
    pub last_wait: LastWait,
    /// What it is called in lines, once it has joined one.
    pub waiter_id: OnceLock<String>,
}

struct Shared {
    state: Mutex<State>,
    /// Signals the first command after a pause, and the end.
    activity: Notify,
    ended: Notify,
}

struct State {
    writer: Pin<Box<dyn AsyncWrite + Send>>,
    writing_task: Option<Waker>,
    unwritten: Vec<u8>,
    written: usize,
    /// One per unanswered command, in order.
    callers: VecDeque<Option<oneshot::Sender<Result<Value>>>>,
    answered: u64,
    /// When the server was last heard from, while a reply is due.
    quiet_since: Option<Moment>,
    /// By channel, or by the message that they wait for.
    listeners: HashMap<Vec<u8>, Arc<Notify>>,
    error: Option<Error>,
}

impl Connection {
    pub fn over(stream: impl AsyncRead + AsyncWrite + Send + 'static, address: &Address) -> Connection {
        let (reader, writer) = tokio::io::split(stream);
        let state = State {
            writer: Box::pin(writer),
            writing_task: None,
            unwritten: Vec::new(),
            written: 0,
            callers: VecDeque::new(),
            answered: 0,
            quiet_since: None,
            listeners: HashMap::new(),
            error: None,
        };
        let shared =
            Arc::new(Shared { state: Mutex::new(state), activity: Notify::new(), ended: Notify::new() });
        let task = tokio::spawn(shared.clone().serve(reader)).abort_handle();
        Connection {
            shared,
            task,
            silence_limit: Duration::MAX,
            address: address.clone(),
            epoch: 0,
            is_cluster: false,
            may_evict: false,
            last_wait: LastWait::default(),
            waiter_id: OnceLock::new(),
        }
    }

    /// Sends `command` now. The outer error means that no reply came, and so that its effect is unknown.
    pub fn send(&self, command: &Cmd) -> impl Future<Output = Result<Reply>> + Send + use<> {
        self.send_after(None, command)
    }

    /// [`Connection::send`] straight after `first`, whose reply is ignored.
    pub fn send_after(
        &self,
        first: Option<&Cmd>,
        command: &Cmd,
    ) -> impl Future<Output = Result<Reply>> + Send + use<> {
        let (caller, reply) = oneshot::channel();
        let mut state = locked(&self.shared.state);
        match &state.error {
            Some(error) => drop(caller.send(Err(error.clone()))),
            None => {
                first.inspect(|first| self.shared.enqueue(&mut state, first, None));
                self.shared.enqueue(&mut state, command, Some(caller));
            }
        }
        reply.map(|reply| reply.unwrap_or_else(|_| Err(Error::no_answer())).map(Reply))
    }

    pub fn call<T: FromRedisValue>(&self, command: &Cmd) -> impl Future<Output = Result<T>> + Send + use<T> {
        self.send(command).map(|reply| reply?.into())
    }

    /// Sends `command` after all earlier ones, even on a retired connection, and ignores the reply.
    pub fn send_and_forget(&self, command: &Cmd) {
        self.forget_after(None, command);
    }

    pub fn forget_after(&self, first: Option<&Cmd>, command: &Cmd) {
        let mut state = locked(&self.shared.state);
        first.into_iter().chain([command]).for_each(|command| self.shared.enqueue(&mut state, command, None));
    }

    /// Listens to `channel` for good, from before any later command runs.
    pub fn listen(&self, channel: &str, notice: Arc<Notify>) {
        locked(&self.shared.state).listeners.insert(channel.into(), notice);
        self.send_and_forget(redis::cmd("SUBSCRIBE").arg(channel));
    }

    /// Listens to `channel`, which nobody else here may.
    pub fn subscribe(self: &Arc<Self>, channel: String) -> Subscription {
        let notice = Arc::new(Notify::new());
        self.listen(&channel, notice.clone());
        Subscription { connection: self.clone(), subject: channel, is_channel: true, notice }
    }

    /// Waits for `message` on a channel that is already listened to.
    pub fn expect(self: &Arc<Self>, message: String) -> Subscription {
        let notice = Arc::new(Notify::new());
        locked(&self.shared.state).listeners.insert(message.clone().into(), notice.clone());
        Subscription { connection: self.clone(), subject: message, is_channel: false, notice }
    }

    pub fn commands_answered(&self) -> u64 {
        locked(&self.shared.state).answered
    }

    pub fn commands_sent(&self) -> u64 {
        let state = locked(&self.shared.state);
        state.answered + state.callers.len() as u64
    }

    pub fn is_open(&self) -> bool {
        locked(&self.shared.state).error.is_none()
    }

    pub fn is_silent(&self) -> bool {
        locked(&self.shared.state).quiet_since.is_some_and(|since| since.elapsed() >= self.silence_limit)
    }

    /// Resolves when the connection has ended, or is silent. For one caller at a time.
    pub async fn closed_or_silent(&self) {
        while self.is_open() && !self.is_silent() {
            let quiet_since = locked(&self.shared.state).quiet_since;
            match quiet_since {
                None => self.shared.activity.notified().await,
                Some(since) => drop(within(since + self.silence_limit, self.shared.ended.notified()).await),
            }
        }
    }

    /// Fails every caller, now and later. The socket stays open until the connection is dropped.
    pub fn retire(&self, error: Error) {
        self.shared.retire(error);
    }

    /// [`Connection::retire`] for one that has been replaced.
    pub fn abandon(self: &Arc<Self>, error: Error) {
        self.retire(error);
        let connection = self.clone();
        tokio::spawn(sleep_until(Moment::now() + LINGER).map(|()| drop(connection)));
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Shared {
    fn enqueue(&self, state: &mut State, command: &Cmd, caller: Option<oneshot::Sender<Result<Value>>>) {
        let is_alone = state.callers.is_empty() && caller.is_some();
        command.write_packed_command(&mut state.unwritten);
        state.callers.push_back(caller);
        let was_idle = state.quiet_since.is_none();
        state.quiet_since.get_or_insert_with(Moment::now);
        // Commands that come while others are under way are left to the task, which writes them all at once.
        let is_written = is_alone
            && matches!(state.poll_write(&mut Context::from_waker(Waker::noop())), Poll::Ready(Ok(())));
        if !is_written && let Some(task) = state.writing_task.take() {
            task.wake();
        }
        if was_idle {
            self.activity.notify_one();
        }
    }

    async fn serve(self: Arc<Self>, mut reader: impl AsyncRead + Unpin) {
        let write = std::future::poll_fn(|context| {
            let mut state = locked(&self.state);
            state.writing_task = Some(context.waker().clone());
            ready!(state.poll_write(context))
                .err()
                .map_or(Poll::Pending, |cause| Poll::Ready(connection_broke(cause)))
        });
        let read = async {
            let mut decoder = Default::default();
            loop {
                let value = redis::parse_redis_value_async(&mut decoder, &mut reader).await;
                if let Err(error) = value.map_err(connection_broke).and_then(|value| self.receive(value)) {
                    break error;
                }
            }
        };
        self.retire(tokio::select! {
            biased;
            error = read => error,
            error = write => error,
        });
    }

    fn receive(&self, value: Value) -> Result<()> {
        let mut state = locked(&self.state);
        match &value {
            Value::Push { kind: PushKind::Message, data } => {
                if let [Value::BulkString(channel), Value::BulkString(message)] = &data[..]
                    && let Some(notice) = state.listeners.get(channel).or(state.listeners.get(message))
                {
                    notice.notify_one();
                }
                return Ok(());
            }
            Value::Push { kind, .. } if !matches!(kind, PushKind::Subscribe | PushKind::Unsubscribe) => {
                return Ok(());
            }
            // The primary has been demoted, and the same address may by now lead to its successor.
            Value::ServerError(error) if text_of(error).contains("READONLY ") => {
                return Err(Error::unreachable(
                    "the server is a read-only replica; point the URL at the primary",
                ));
            }
            _ => {}
        }
        let Some(caller) = state.callers.pop_front() else {
            // A server that turns a client away says why without being asked.
            return Reply(value).into::<Value>().and(Err(connection_broke("a reply to nothing")));
        };
        state.answered += 1;
        state.quiet_since = (!state.callers.is_empty()).then(Moment::now);
        drop(state);
        if let Some(caller) = caller {
            drop(caller.send(Ok(value)));
        }
        Ok(())
    }

    fn retire(&self, error: Error) {
        let mut state = locked(&self.state);
        for caller in state.callers.iter_mut().filter_map(Option::take) {
            drop(caller.send(Err(error.clone())));
        }
        state.listeners.values().for_each(|notice| notice.notify_one());
        state.error.get_or_insert(error);
        self.activity.notify_one();
        self.ended.notify_one();
    }
}

impl State {
    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.unwritten.len() {
            match ready!(self.writer.as_mut().poll_write(context, &self.unwritten[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        self.written = 0;
        self.unwritten.clear();
        self.unwritten.shrink_to(KEPT_CAPACITY);
        self.writer.as_mut().poll_flush(context)
    }
}

/// Dropping it stops listening.
pub(super) struct Subscription {
    pub connection: Arc<Connection>,
    subject: String,
    is_channel: bool,
    notice: Arc<Notify>,
}

impl Subscription {
    pub fn is_open(&self) -> bool {
        self.connection.is_open()
    }

    /// Resolves on a message since the last call, or at the end of the connection.
    pub async fn notice(&self) {
        self.notice.notified().await;
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut state = locked(&self.connection.shared.state);
        // The next waiter for the same lock may have taken its place already.
        if state
            .listeners
            .get(self.subject.as_bytes())
            .is_some_and(|notice| Arc::ptr_eq(notice, &self.notice))
        {
            state.listeners.remove(self.subject.as_bytes());
            drop(state);
            if self.is_channel {
                self.connection.send_and_forget(redis::cmd("UNSUBSCRIBE").arg(&self.subject));
            }
        }
    }
}
