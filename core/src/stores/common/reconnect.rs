//! Keeps one working connection, opened when it is first needed and again after it has failed.
//!
//! Connecting runs in a task of its own, so it survives a caller who gives up, and all who wait share its outcome.
//! A failure is handed to them and not retried: whether to ask again is the engine's decision.

use std::panic::AssertUnwindSafe;
use std::sync::Mutex;

use futures_util::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;

use super::prelude::*;

/// A store's side of [`Reconnecting`].
#[async_trait]
pub(crate) trait Connector: Send + Sync + 'static {
    type Connection: Send + Sync + 'static;

    /// Connects, logs in and refuses an unsafe server, all within `connect_timeout`.
    async fn connect(&self) -> Result<Self::Connection>;

    /// Whether new requests may go to `connection`. It is asked before each of them.
    fn is_usable(connection: &Self::Connection) -> bool;

    /// Watches `current`, to replace it before a caller asks, as when it has gone silent. It must return soon after
    /// `current` becomes unusable. `None` leaves it to the next caller to ask for a new one.
    async fn replace(&self, _current: Arc<Self::Connection>) -> Option<Result<Self::Connection>> {
        None
    }
}

/// Dropping it ends its task.
pub(crate) struct Reconnecting<C: Connector> {
    shared: Arc<Shared<C>>,
    task: AbortHandle,
}

struct Shared<C: Connector> {
    connector: C,
    /// The outcome of the last attempt to connect, or `None` once closed.
    latest: watch::Sender<Option<Result<Arc<C::Connection>>>>,
    wanted: Notify,
    /// When `latest` was published.
    opened: Mutex<Moment>,
}

impl<C: Connector> Reconnecting<C> {
    pub fn new(connector: C) -> Self {
        let latest = watch::Sender::new(Some(Err(Error::no_answer())));
        let shared =
            Arc::new(Shared { connector, latest, wanted: Notify::new(), opened: Mutex::new(Moment::NEVER) });
        Reconnecting { task: tokio::spawn(shared.clone().run()).abort_handle(), shared }
    }

    pub fn connector(&self) -> &C {
        &self.shared.connector
    }

    /// The current connection if it is usable, and else the outcome of the next attempt to connect.
    pub async fn get(&self) -> Result<Arc<C::Connection>> {
        match self.shared.usable() {
            Some(connection) => Ok(connection),
            // Boxed, to keep the future of every request small.
            None => Box::pin(self.next()).await,
        }
    }

    async fn next(&self) -> Result<Arc<C::Connection>> {
        let mut latest = self.shared.latest.subscribe();
        if latest.borrow().is_some() && self.shared.usable().is_none() {
            self.shared.wanted.notify_one();
            latest.changed().await.map_err(|_| Error::closed())?;
        }
        latest.borrow().clone().unwrap_or_else(|| Err(Error::closed()))
    }

    /// Gives new requests a new connection, unless the current one is younger than `age`.
    pub fn discard_older_than(&self, age: Duration) {
        let mut discarded = Err(Error::no_answer());
        self.shared.latest.send_if_modified(|latest| {
            if let Some(latest @ Ok(_)) = latest
                && locked(&self.shared.opened).elapsed() >= age
            {
                std::mem::swap(latest, &mut discarded);
            }
            // Those who wait for a connection go on waiting.
            false
        });
    }

    /// Fails every caller, now and later, and gives the last connection for the store to end.
    pub fn close(&self) -> Option<Arc<C::Connection>> {
        self.task.abort();
        self.shared.latest.send_replace(None)?.ok()
    }
}

impl<C: Connector> Drop for Reconnecting<C> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl<C: Connector> Shared<C> {
    fn usable(&self) -> Option<Arc<C::Connection>> {
        self.latest.borrow().as_ref()?.as_ref().ok().filter(|connection| C::is_usable(connection)).cloned()
    }

    async fn run(self: Arc<Self>) {
        loop {
            self.wanted.notified().await;
            if let Some(recovered) = self.usable() {
                self.publish(Ok(recovered));
            } else if let Err(error) = without_panic(self.connect_and_watch().map(Ok)).await {
                self.publish(Err(error));
            }
        }
    }

    async fn connect_and_watch(&self) {
        let mut next = Some(self.connector.connect().await);
        while let Some(outcome) = next {
            let outcome = outcome.map(Arc::new);
            self.publish(outcome.clone());
            let Ok(connection) = outcome else { return };
            next = self.connector.replace(connection).await;
        }
    }

    fn publish(&self, mut outcome: Result<Arc<C::Connection>>) {
        // This answers all who have asked so far, so they must not cause another attempt.
        self.wanted.notified().now_or_never();
        self.latest.send_modify(|latest| {
            if let Some(latest) = latest {
                std::mem::swap(latest, &mut outcome);
                *locked(&self.opened) = Moment::now();
            }
        });
    }
}

/// Turns a driver's panic into an error, so that those who wait for `work` hear of it.
pub(crate) async fn without_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(Error::refused(format!("the driver panicked: {}", cause.unwrap_or("no message"))))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::atomic::{AtomicBool, AtomicU32};

    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Counts its attempts, which take a second. The first fails, and the second panics.
    #[async_trait]
    impl Connector for AtomicU32 {
        type Connection = AtomicBool;

        async fn connect(&self) -> Result<AtomicBool> {
            sleep(SECOND).await;
            match self.fetch_add(1, Relaxed) {
                0 => Err(Error::no_answer()),
                1 => panic!("on purpose"),
                _ => Ok(true.into()),
            }
        }

        fn is_usable(connection: &AtomicBool) -> bool {
            connection.load(Relaxed)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_one_attempt_and_only_a_caller_starts_another() {
        let connection = Reconnecting::new(AtomicU32::new(0));
        let late = async { sleep(SECOND / 2).then(|()| connection.get()).await };
        assert!(matches!(tokio::join!(connection.get(), late), (Err(_), Err(_))));
        sleep(SECOND * 9).await;
        assert_eq!(connection.connector().load(Relaxed), 1);
        assert!(connection.get().await.unwrap_err().to_string().contains("on purpose"));

        assert!(timeout(SECOND / 2, connection.get()).await.is_err());
        sleep(SECOND).await;
        connection.get().now_or_never().expect("it outlives its caller").unwrap().store(false, Relaxed);
        let (waiting, _) = tokio::join!(connection.get(), sleep(SECOND / 2).map(|()| connection.close()));
        for error in [waiting.unwrap_err(), connection.get().await.unwrap_err()] {
            assert!(error.to_string().contains("closed"));
        }
    }
}
