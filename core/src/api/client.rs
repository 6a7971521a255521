//! A handle on one store, which survives a fork.

use std::env::var_os;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::oneshot;

use super::lock::{Lock, OneName};
use crate::base::{Error, Moment, Result, log};
use crate::engine::Engine;
use crate::runtime::{PerProcess, Process, block_on, with_room};
use crate::store::Target;
use crate::stores;

pub(super) const PREVIOUS_URL: &str = "CROSSLOCK_PREVIOUS_URL";

/// Makes a client for the store at `url`. There is no I/O until the first lock.
///
/// # Errors
///
/// [`Error::Config`] names what is wrong with the URL.
pub fn connect(url: impl AsRef<str>) -> Result<Client> {
    connect_moving(url.as_ref(), None)
}

/// Makes a client that takes each lock both at `url` and at `previous`, for a fleet that is moving to `url`.
/// It excludes the clients of either store, and loses a lock if either store does.
pub fn connect_with_previous(url: impl AsRef<str>, previous: impl AsRef<str>) -> Result<Client> {
    connect_moving(url.as_ref(), Some(previous.as_ref()))
}

/// Whichever of the two is meant.
pub fn connect_moving(url: &str, previous: Option<&str>) -> Result<Client> {
    let client = Client::at(url, previous)?;
    client.0.owes_warning.store(previous.is_none() && var_os(PREVIOUS_URL).is_some(), Ordering::Relaxed);
    Ok(client)
}

/// The way to one store. Clones share its connections and its queue of waiters, so make one and pass it around.
///
/// It displays as its URL without secrets or options. Holds stay valid when the client is dropped.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    target: Arc<Target>,
    engine: PerProcess<Engine>,
    closed: AtomicBool,
    /// That it ignores [`PREVIOUS_URL`]. The bindings pass logs on only from the first use.
    owes_warning: AtomicBool,
}

impl Client {
    pub(super) fn at(url: &str, previous: Option<&str>) -> Result<Client> {
        let target = || {
            let new = stores::target(url)?;
            let Some(previous) = previous else { return Ok(new) };
            let explain = |error: Error| error.reworded(|cause| format!("the previous URL: {cause}"));
            stores::moving::target(new, stores::target(previous).map_err(explain)?)
        };
        with_room(target).map(Client::new)
    }

    pub(crate) fn new(target: Target) -> Client {
        Client(Arc::new(Shared {
            target: Arc::new(target),
            engine: PerProcess::new(),
            closed: AtomicBool::new(false),
            owes_warning: AtomicBool::new(false),
        }))
    }

    /// The lock called `name`: any text of 1 to 1,024 bytes without NUL, taken exactly.
    pub fn lock(&self, name: impl AsRef<str>) -> Lock {
        Lock::new(Some(self.clone()), OneName(name.as_ref().into()))
    }

    /// Fails the waiters, makes every hold lost and releases it, and disconnects. Waits up to 2 s for the store.
    /// The closing starts with the call, and finishes whether or not the future is awaited.
    pub fn close(&self) -> impl Future<Output = ()> + Send + use<> {
        self.close_within(Duration::ZERO)
    }

    /// [`Client::close`] that first waits up to `timeout` for the holders to release. Meanwhile their locks stay
    /// valid, new calls are refused, and leaders resign. Instance ids are kept to the end, and not waited for.
    pub fn close_within(&self, timeout: Duration) -> impl Future<Output = ()> + Send + use<> {
        self.0.closed.store(true, Ordering::SeqCst);
        let closing = self.0.engine.get().map(|engine| {
            let (done, is_done) = oneshot::channel::<()>();
            let (process, client) = (engine.process, self.clone());
            process.start(async move {
                engine.close(Moment::now() + timeout).await;
                drop((client.0.engine.take(), done));
            });
            process.bind(is_done.map(Ok))
        });
        OptionFuture::from(closing).map(drop)
    }

    /// [`Client::close`] for blocking code.
    pub fn close_blocking(&self) {
        block_on(self.close());
    }

    /// [`Client::close_within`] for blocking code.
    pub fn close_within_blocking(&self, timeout: Duration) {
        block_on(self.close_within(timeout));
    }

    pub(crate) fn target(&self) -> &Target {
        &self.0.target
    }

    /// This process's engine, made on first use.
    pub(crate) fn engine(&self) -> Result<Arc<Engine>> {
        let check_open = || if self.0.closed.load(Ordering::SeqCst) { Err(Error::closed()) } else { Ok(()) };
        check_open()?;
        if self.0.owes_warning.load(Ordering::Relaxed) && self.0.owes_warning.swap(false, Ordering::Relaxed) {
            log!(
                warn,
                "{PREVIOUS_URL} does not apply to connect or configure, so this client does not exclude those \
                 of the previous store; pass it as `previous`"
            );
        }
        let process = Process::current()?;
        let engine = self.0.engine.get_or_init(process, || Engine::new(process, self.0.target.clone()));
        // Closing sets its flag and then looks for the engine, so it cannot miss one that is returned here.
        check_open().map(|()| engine)
    }

    /// Runs a request in the background, and words its failure as "cannot `action` lock `name` on ...".
    pub(crate) fn run<T, W, F>(
        &self,
        action: &'static str,
        name: Option<Arc<str>>,
        work: W,
    ) -> impl Future<Output = Result<T>> + Send + use<T, W, F>
    where
        T: Send + 'static,
        W: FnOnce(Arc<Engine>) -> F + Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let client = self.clone();
        async move {
            name.as_deref().map_or(Ok(()), crate::config::check_name)?;
            let result = async { client.engine()?.run(work).await };
            result.await.map_err(|error| client.target().explain(action, name.as_deref(), error))
        }
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.target.label)
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.0.target.label).finish()
    }
}
