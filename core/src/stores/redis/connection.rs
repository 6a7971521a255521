//! The driver's multiplexed connection, for commands and release notices alike.
//!
//! This adds what a lock needs of it: commands go out in the order of the calls, even from `Drop` and whether or not
//! anyone waits for their replies, and a connection that owes a reply for too long counts as silent.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, OnceLock};

use futures_util::future::maybe_done;
use futures_util::{FutureExt, StreamExt, stream};
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, ProtocolVersion, PushInfo, PushKind, RedisConnectionInfo,
    RedisResult, Value,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};
use tokio::task::AbortHandle;

use super::error::{Reply, text_of};
use super::options::{Address, Login};
use super::replicas::LastWait;
use crate::stores::common::error::connection_broke;
use crate::stores::common::prelude::*;

/// How long a replaced connection stays open, so that its abandoned acquires can be followed by releases.
const LINGER: Duration = Duration::from_secs(5);

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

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
    commands: mpsc::UnboundedSender<Cmd>,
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
    pub async fn over(socket: Box<dyn Socket>, address: &Address, login: &Login) -> RedisResult<Connection> {
        let (commands, queued) = mpsc::unbounded_channel();
        let state = State {
            commands,
            callers: VecDeque::new(),
            answered: 0,
            quiet_since: None,
            listeners: HashMap::new(),
            error: None,
        };
        let shared =
            Arc::new(Shared { state: Mutex::new(state), activity: Notify::new(), ended: Notify::new() });
        let mut setup =
            RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name();
        if let Some((user, password)) = login {
            setup = setup.set_username(user).set_password(password);
        }
        let (listener, serving) = (shared.clone(), shared.clone());
        let config = AsyncConnectionConfig::new()
            .set_response_timeout(None)
            .set_pipeline_buffer_size(Semaphore::MAX_PERMITS)
            .set_push_sender(move |push| {
                listener.hear(push);
                Ok::<_, ()>(())
            });
        let (driver, running) = MultiplexedConnection::new_with_config(&setup, socket, config).await?;
        let task = tokio::spawn(async move {
            let mut replies = std::pin::pin!(serving.serve(driver, queued));
            serving.retire(tokio::select! {
                biased;
                error = &mut replies => error,
                // The last replies may say why.
                () = running => tokio::task::unconstrained(replies).now_or_never().unwrap_or_else(|| connection_broke("the server closed it")),
            });
        })
        .abort_handle();
        Ok(Connection {
            shared,
            task,
            silence_limit: Duration::MAX,
            address: address.clone(),
            epoch: 0,
            is_cluster: false,
            may_evict: false,
            last_wait: LastWait::default(),
            waiter_id: OnceLock::new(),
        })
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
        drop(state.commands.send(command.clone()));
        state.callers.push_back(caller);
        if state.quiet_since.is_none() {
            state.quiet_since = Some(Moment::now());
            self.activity.notify_one();
        }
    }

    /// Hands the commands to the driver, and the replies to their callers.
    async fn serve(&self, driver: MultiplexedConnection, mut queued: mpsc::UnboundedReceiver<Cmd>) -> Error {
        let hand_over = |command: Cmd| {
            let mut driver = driver.clone();
            // The first poll queues it, since the driver's queue has no limit. That fixes the order.
            let sending = async move { driver.send_packed_command(&command).await };
            let mut sending = Box::pin(maybe_done(tokio::task::unconstrained(sending)));
            (&mut sending).now_or_never();
            async move {
                (&mut sending).await;
                sending.as_mut().take_output()
            }
        };
        let mut replies =
            stream::poll_fn(|context| queued.poll_recv(context)).map(hand_over).buffered(usize::MAX);
        while let Some(Some(reply)) = replies.next().await {
            if let Err(error) = reply.map_err(connection_broke).and_then(|value| self.receive(value)) {
                return error;
            }
        }
        Error::no_answer()
    }

    fn hear(&self, PushInfo { kind, data }: PushInfo) {
        let state = locked(&self.state);
        if let (PushKind::Message, [Value::BulkString(channel), Value::BulkString(message)]) =
            (kind, &data[..])
            && let Some(notice) = state.listeners.get(channel).or(state.listeners.get(message))
        {
            notice.notify_one();
        }
    }

    fn receive(&self, value: Value) -> Result<()> {
        // The primary has been demoted, and the same address may by now lead to its successor.
        if matches!(&value, Value::ServerError(error) if text_of(error).contains("READONLY ")) {
            return Err(Error::unreachable(
                "the server is a read-only replica; point the URL at the primary",
            ));
        }
        let mut state = locked(&self.state);
        let caller = state.callers.pop_front().flatten();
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
