//! The driver's multiplexed connection, for commands and release notices alike.
//!
//! This adds what a lock needs of it: commands go out in the order of the calls, even from `Drop` and whether or not
//! anyone waits for their replies, and a connection that owes a reply for too long counts as silent.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, OnceLock};
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use futures_util::task::AtomicWaker;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, ProtocolVersion, PushInfo, PushKind, RedisConnectionInfo,
    RedisResult, Value,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::task::unconstrained;

use super::error::{Reply, text_of};
use super::options::{Address, Login};
use super::replicas::LastWait;
use crate::runtime::task;
use crate::stores::common::error::connection_broke;
use crate::stores::common::prelude::*;

/// How long a replaced connection stays open, so that its abandoned acquires can be followed by releases.
const LINGER: Duration = Duration::from_secs(5);
/// How long after two commands have overlapped their callers count as a crowd. Callers that sent their own commands
/// would be too slow to overlap again, and so to be noticed.
const CROWD_LASTS: Duration = Duration::from_millis(10);

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

type Caller = oneshot::Sender<Result<Value>>;
type DriverReply = BoxFuture<'static, RedisResult<Value>>;

pub(super) struct Connection {
    shared: Arc<Shared>,
    driver: MultiplexedConnection,
    /// Dropping it ends the task.
    _in_use: oneshot::Sender<()>,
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
    /// Wakes the task for unsent commands.
    sender: AtomicWaker,
}

struct State {
    /// For each unanswered command in order, whoever waits for its reply.
    callers: VecDeque<Option<Caller>>,
    /// The older of those commands, which the driver has.
    replies: VecDeque<DriverReply>,
    /// The newer ones, which it has yet to be given.
    unsent: Vec<Cmd>,
    crowded_until: Moment,
    answered: u64,
    /// When the server was last heard from, while a reply is due.
    quiet_since: Option<Moment>,
    /// By channel, or by the message that they wait for.
    listeners: HashMap<Vec<u8>, Arc<Notify>>,
    error: Option<Error>,
}

impl Connection {
    pub async fn over(socket: Box<dyn Socket>, address: &Address, login: &Login) -> RedisResult<Connection> {
        let state = State {
            callers: VecDeque::new(),
            replies: VecDeque::new(),
            unsent: Vec::new(),
            crowded_until: Moment::now(),
            answered: 0,
            quiet_since: None,
            listeners: HashMap::new(),
            error: None,
        };
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            activity: Notify::new(),
            ended: Notify::new(),
            sender: AtomicWaker::new(),
        });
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
        let (in_use, mut dropped) = oneshot::channel();
        let for_task = driver.clone();
        task::spawn(async move {
            let mut running = std::pin::pin!(running);
            std::future::poll_fn(|context| {
                // First, so that a command from just before the drop still goes out.
                let dropped = dropped.poll_unpin(context).map(drop);
                serving.sender.register(context.waker());
                serving.pass_on_commands(&for_task);
                // Replies come only while the driver runs, so they need no waker of their own.
                let running = running.as_mut().poll(context);
                serving.retire(match serving.pass_on_replies() {
                    Ok(()) if running.is_pending() => return dropped,
                    Ok(()) => connection_broke("the server closed it"),
                    Err(error) => error,
                });
                Poll::Ready(())
            })
            .await;
        });
        Ok(Connection {
            shared,
            driver,
            _in_use: in_use,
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
                first.inspect(|first| self.enqueue(&mut state, first, None));
                self.enqueue(&mut state, command, Some(caller));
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
        first.into_iter().chain([command]).for_each(|command| self.enqueue(&mut state, command, None));
    }

    fn enqueue(&self, state: &mut State, command: &Cmd, caller: Option<Caller>) {
        let now = Moment::now();
        if !state.callers.is_empty() {
            state.crowded_until = now + CROWD_LASTS;
        }
        // A lone command goes out from its caller's thread. Those of a crowd go out together.
        if now < state.crowded_until {
            state.unsent.push(command.clone());
            task::wake_in_background(|| self.shared.sender.wake());
        } else {
            state.replies.push_back(hand_over(&self.driver, command.clone()));
        }
        state.callers.push_back(caller);
        if state.quiet_since.is_none() {
            state.quiet_since = Some(now);
            self.shared.activity.notify_one();
        }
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

impl Shared {
    fn pass_on_commands(&self, driver: &MultiplexedConnection) {
        let unsent = std::mem::take(&mut locked(&self.state).unsent);
        // No command can overtake these, since they still count among the callers.
        let replies: Vec<_> = unsent.into_iter().map(|command| hand_over(driver, command)).collect();
        locked(&self.state).replies.extend(replies);
    }

    /// Hands the replies that the driver has read to their callers.
    fn pass_on_replies(&self) -> Result<()> {
        loop {
            let mut state = locked(&self.state);
            let Some(reply) = state.replies.front_mut().and_then(FutureExt::now_or_never) else {
                return Ok(());
            };
            let value = reply.map_err(connection_broke).and_then(require_primary)?;
            state.replies.pop_front();
            let caller = state.callers.pop_front().flatten();
            state.answered += 1;
            state.quiet_since = (!state.callers.is_empty()).then(Moment::now);
            drop(state);
            if let Some(caller) = caller {
                drop(caller.send(Ok(value)));
            }
        }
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

fn hand_over(driver: &MultiplexedConnection, command: Cmd) -> DriverReply {
    let mut driver = driver.clone();
    let mut reply = unconstrained(async move { driver.send_packed_command(&command).await }).boxed();
    // The first poll queues it, since the driver's queue has no limit. That fixes the order.
    (&mut reply).now_or_never().map_or(reply, |early| ready(early).boxed())
}

/// Fails if the primary has been demoted. The same address may by now lead to its successor.
fn require_primary(reply: Value) -> Result<Value> {
    match &reply {
        Value::ServerError(error) if text_of(error).contains("READONLY ") => {
            Err(Error::unreachable("the server is a read-only replica; point the URL at the primary"))
        }
        _ => Ok(reply),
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
