//! A description of what to acquire, and the ways to acquire it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::BoxFuture;

use crate::api::{Client, Held, default_client};
use crate::base::{Error, Moment, Result, events};
use crate::config::{check_metadata, check_name, check_positive, check_ttl};
use crate::engine::{Engine, Wait, acquire};
use crate::runtime::block_on;

/// A lock to acquire, with its options. It holds nothing itself, and can be acquired any number of times.
///
/// Awaiting it is the same as [`Lock::acquire`]. `G` is the guard that it gives.
#[must_use = "a lock does nothing until it is awaited or acquired"]
pub struct Lock<G = Held> {
    /// None finds the default client at each acquisition.
    client: Option<Client>,
    lockable: Arc<dyn Lockable<G>>,
    timeout: Option<Duration>,
    options: HoldOptions,
}

/// The options that apply to each hold.
#[derive(Debug, Clone, Default)]
pub(crate) struct HoldOptions {
    pub ttl: Option<Duration>,
    pub max_hold: Option<Duration>,
    pub metadata: Option<Arc<str>>,
    pub is_instance_id: bool,
    pub is_shared: bool,
}

impl HoldOptions {
    pub fn refuse_shared(&self, what: &str) -> Result<()> {
        match self.is_shared {
            true => {
                Err(Error::config(format!("{what} cannot be shared; only a plain lock or a set of them can")))
            }
            false => Ok(()),
        }
    }
}

/// What a [`Lock`] acquires: one name, or a recipe built on several.
pub(crate) trait Lockable<G>: Send + Sync {
    /// The name for errors and events.
    fn name(&self) -> &str;

    fn check(&self, options: &HoldOptions) -> Result<()>;

    /// Runs in the background. The [`Lock`] delivers the guard, and explains errors.
    fn acquire(
        self: Arc<Self>,
        engine: Arc<Engine>,
        options: HoldOptions,
        deadline: Moment,
    ) -> BoxFuture<'static, Result<G>>;

    fn holds<'a>(&self, guard: &'a G) -> &'a [Held];
}

pub(crate) struct OneName(pub Arc<str>);

impl Lockable<Held> for OneName {
    fn name(&self) -> &str {
        &self.0
    }

    fn check(&self, _: &HoldOptions) -> Result<()> {
        check_name(&self.0)
    }

    fn acquire(
        self: Arc<Self>,
        engine: Arc<Engine>,
        options: HoldOptions,
        deadline: Moment,
    ) -> BoxFuture<'static, Result<Held>> {
        Box::pin(take(&engine, &self.0, &self.0, &options, Wait::until(deadline)))
    }

    fn holds<'a>(&self, held: &'a Held) -> &'a [Held] {
        std::slice::from_ref(held)
    }
}

/// Waits for `lock_name`, which the caller knows as `name`. The hold is renewed from its grant on.
pub(crate) fn take(
    engine: &Arc<Engine>,
    name: &Arc<str>,
    lock_name: &Arc<str>,
    options: &HoldOptions,
    wait: Wait,
) -> impl Future<Output = Result<Held>> + Send + use<> {
    let mut request = engine.request(lock_name, options.ttl);
    (request.metadata, request.is_instance_id) = (options.metadata.clone(), options.is_instance_id);
    request.is_shared = options.is_shared;
    acquire(engine.clone(), name.clone(), request, wait).map_ok(Held::new)
}

/// The last step before a caller gets its holds, which starts their `max_hold`. False if one is already lost,
/// as after a pause; the acquisition then begins again.
fn deliver(holds: &[Held], max_hold: Option<Duration>, began: Moment) -> bool {
    let deliver_one = |held: &Held| {
        let Some(hold) = held.hold().ok().filter(|hold| hold.deliver(max_hold)) else { return false };
        events::acquired(&hold.engine.target.label, &hold.name, began.elapsed());
        true
    };
    // Looking first spares the others an event for a hold that nobody gets.
    !holds[1..].iter().any(Held::is_lost) && holds.iter().all(deliver_one)
}

impl<G: Send + 'static> Lock<G> {
    pub(crate) fn new(client: Option<Client>, lockable: impl Lockable<G> + 'static) -> Self {
        Lock { client, lockable: Arc::new(lockable), timeout: None, options: HoldOptions::default() }
    }

    /// How long to wait. The default is for ever; zero is one attempt.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// How long others wait after this holder dies, freezes or is cut off: from 1 s to 7 days.
    /// The default is the URL's `ttl`, or 30 s.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.options.ttl = Some(ttl);
        self
    }

    /// How long a live holder may keep the lock before it counts as lost. There is no limit by default.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.options.max_hold = Some(max_hold);
        self
    }

    /// A note of up to 4,096 bytes for those who look up the holder, on stores that have room for one.
    pub fn metadata(mut self, metadata: impl AsRef<str>) -> Self {
        self.options.metadata = Some(metadata.as_ref().into());
        self
    }

    /// Takes the lock as a *reader*. Any number of readers can hold it together, but none beside a plain holder,
    /// which is then called a *writer*. A writer that waits for readers keeps later ones out.
    ///
    /// Acquiring fails with [`Error::Unsupported`] on a store where readers could not overlap.
    pub fn shared(mut self) -> Self {
        self.options.is_shared = true;
        self
    }

    /// The client that an acquisition would use now.
    pub(crate) fn client(&self) -> Result<Client> {
        self.client.clone().map_or_else(default_client, Ok)
    }

    pub(crate) fn on(&self, client: Client) -> Self {
        Lock { client: Some(client), ..self.clone() }
    }

    pub(crate) fn name(&self) -> &str {
        self.lockable.name()
    }

    pub(crate) fn is_one_attempt(&self) -> bool {
        self.timeout == Some(Duration::ZERO)
    }

    /// [`Lock::check`] for the recipe `what`, which has one holder by its nature.
    pub(crate) fn check_exclusive(&self, what: &str) -> Result<()> {
        self.check().and_then(|()| self.options.refuse_shared(what).map_err(|error| error.named(self.name())))
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.lockable.check(&self.options)?;
        let HoldOptions { ttl, max_hold, metadata, .. } = &self.options;
        ttl.map_or(Ok(()), check_ttl)
            .and_then(|()| max_hold.map_or(Ok(()), |limit| check_positive("max_hold", limit)))
            .and_then(|()| metadata.as_deref().map_or(Ok(()), check_metadata))
            .map_err(|error| error.named(self.lockable.name()))
    }

    /// Waits up to `timeout` for the lock, and returns a guard that keeps it renewed.
    /// Callers that share a client are served in the order in which their futures were first polled.
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`] if others held the lock throughout; [`Error::Store`] if the store did not answer or
    /// refused; [`Error::Config`] for a bad name or option; [`Error::LimitExceeded`] at `max_held`.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up your turn. If the store had already granted the lock,
    /// it is released in the background.
    pub fn acquire(&self) -> impl Future<Output = Result<G>> + Send + use<G> {
        self.clone().acquire_once()
    }

    async fn acquire_once(self) -> Result<G> {
        self.check()?;
        let client = self.client()?;
        let (began, name) = (Moment::now(), self.lockable.name());
        let deadline = self.timeout.map_or(Moment::NEVER, |timeout| began + timeout);
        let result = async {
            let mut round = 0;
            loop {
                let acquiring = self.start(&client.engine()?, deadline, round);
                round += 1;
                let guard = acquiring.await?;
                if deliver(self.lockable.holds(&guard), self.options.max_hold, began) {
                    return Ok::<_, Error>(guard);
                }
            }
        };
        result.await.map_err(|error| {
            let name = error.name().unwrap_or(name).to_owned();
            if matches!(error, Error::Timeout { .. }) {
                events::timed_out(&client.target().label, &name, began.elapsed());
            }
            client.target().explain("take", Some(&name), error)
        })
    }

    /// A grant waits one `ttl` for a caller whose event loop is blocked. That doubles with each `round`, up to
    /// `max_hold`, so that a loop which is slow at every turn still gets its lock.
    fn start(
        &self,
        engine: &Arc<Engine>,
        deadline: Moment,
        round: u32,
    ) -> impl Future<Output = Result<G>> + use<G> {
        let (lockable, options) = (self.lockable.clone(), self.options.clone());
        engine.run(move |engine| async move {
            let longest = options.max_hold.unwrap_or(Duration::MAX);
            let guard = lockable.clone().acquire(engine, options, deadline).await?;
            for hold in lockable.holds(&guard).iter().flat_map(Held::hold) {
                hold.await_caller((hold.ttl * (1 << round.min(16))).min(longest).max(hold.ttl));
            }
            Ok(guard)
        })
    }

    /// One attempt, whatever the `timeout`: `None` if the lock is taken. Otherwise like [`Lock::acquire`].
    pub fn try_acquire(&self) -> impl Future<Output = Result<Option<G>>> + Send + use<G> {
        let attempt = self.clone().timeout(Duration::ZERO).acquire_once();
        async move {
            match attempt.await {
                Err(Error::Timeout { .. }) => Ok(None),
                result => result.map(Some),
            }
        }
    }

    /// [`Lock::acquire`] for blocking code.
    pub fn acquire_blocking(&self) -> Result<G> {
        block_on(self.acquire())
    }

    /// [`Lock::try_acquire`] for blocking code.
    pub fn try_acquire_blocking(&self) -> Result<Option<G>> {
        block_on(self.try_acquire())
    }
}

impl<G: Send + 'static> IntoFuture for Lock<G> {
    type Output = Result<G>;
    type IntoFuture = BoxFuture<'static, Result<G>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.acquire_once())
    }
}

impl<G> Clone for Lock<G> {
    fn clone(&self) -> Self {
        Lock {
            client: self.client.clone(),
            lockable: self.lockable.clone(),
            timeout: self.timeout,
            options: self.options.clone(),
        }
    }
}

impl<G> std::fmt::Debug for Lock<G> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lock")
            .field("name", &self.lockable.name())
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
