//! Work that one caller in the fleet does per period: a plain lock, and a durable mark that the work is done.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;

use crate::api::{Client, Held, Lock, default_client};
use crate::base::{Error, Moment, Result, within};
use crate::config::check_within;
use crate::engine::{Engine, Hold, retrying};
use crate::runtime::block_on;
use crate::store::unique_token;

/// How many bytes of a name begin that of its trial mark, which must not be too long itself.
const KEPT_IN_TRIAL: usize = 900;

impl Client {
    /// Work called `name`, which one caller in the fleet does per `within` (up to 5 years). See [`Once`].
    pub fn once(&self, name: impl AsRef<str>, within: Duration) -> Once {
        Once::new(self.lock(name), within)
    }

    /// Removes the mark of `name`, so that the next caller does the work. False if there was none.
    pub fn clear_once(&self, name: &str) -> impl Future<Output = Result<bool>> + Send + use<> {
        let name: Arc<str> = name.into();
        self.run("clear the mark of", Some(name.clone()), |engine| async move {
            let (was_marked, name) = (is_marked(&engine, &name).await?, engine.prefixed(&name));
            retrying!(engine, engine.store.unmark(&name)).map(|()| was_marked)
        })
    }
}

/// [`Client::once`] on the default store.
pub fn once(name: impl AsRef<str>, within: Duration) -> Once {
    Once::new(crate::api::lock(name), within)
}

/// [`Client::clear_once`] on the default store.
pub async fn clear_once(name: &str) -> Result<bool> {
    default_client()?.clear_once(name).await
}

/// Takes the plain lock of its name, and looks for a *mark*. If the lock is busy or the mark is there, the work is
/// skipped. Otherwise the work runs, and if it succeeds the mark is written before the release.
///
/// The mark lasts until `within` after the start of the run, by the store's clock. No process need stay alive for it.
#[derive(Debug, Clone)]
#[must_use = "it does nothing until it is run"]
pub struct Once {
    lock: Lock,
    within: Duration,
    retry: bool,
}

impl Once {
    fn new(lock: Lock, within: Duration) -> Once {
        Once { lock: lock.timeout(Duration::ZERO), within, retry: true }
    }

    /// By default, the next caller does the work after a failure or crash. With false the mark is written first,
    /// so that the work never runs twice.
    pub fn retry(self, retry: bool) -> Once {
        Once { retry, ..self }
    }

    /// How long to wait for a run that is under way, before skipping. The default is zero.
    pub fn timeout(self, timeout: Duration) -> Once {
        self.with_lock(|lock| lock.timeout(timeout))
    }

    /// As [`Lock::ttl`].
    pub fn ttl(self, ttl: Duration) -> Once {
        self.with_lock(|lock| lock.ttl(ttl))
    }

    /// As [`Lock::max_hold`].
    pub fn max_hold(self, max_hold: Duration) -> Once {
        self.with_lock(|lock| lock.max_hold(max_hold))
    }

    /// As [`Lock::metadata`].
    pub fn metadata(self, metadata: impl AsRef<str>) -> Once {
        self.with_lock(|lock| lock.metadata(metadata))
    }

    /// Gives what `work` gave, or `None` if it was skipped.
    ///
    /// # Errors
    ///
    /// That of `work`. [`Error::Store`] if the store fails, also if the work is done but its mark cannot be written.
    /// [`Error::Lost`] if the lock was lost meanwhile, so that the work may have run elsewhere too.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future counts as a failure of the work, unless that has already succeeded.
    pub async fn run<T, E: From<Error>>(
        &self,
        work: impl AsyncFnOnce(&Held) -> Result<T, E>,
    ) -> Result<Option<T>, E> {
        let Some(run) = self.clone().begin().await? else { return Ok(None) };
        match work(&run.held).await {
            Ok(value) => Ok(run.finish().await.map(|()| Some(value))?),
            Err(error) => run.held.release().map(|_| Err(error)).await,
        }
    }

    /// [`Once::run`] for blocking code.
    pub fn run_blocking<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&Held) -> Result<T, E>,
    ) -> Result<Option<T>, E> {
        block_on(self.run(async |held| work(held)))
    }

    pub(crate) fn with_lock(self, change: impl FnOnce(Lock) -> Lock) -> Once {
        Once { lock: change(self.lock), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.lock.check_exclusive("once")?;
        check_within(self.within).map_err(|error| error.named(self.lock.name()))
    }

    /// `None` if the work is to be skipped.
    pub(crate) async fn begin(self) -> Result<Option<Run>> {
        self.check()?;
        let (client, name) = (self.lock.client()?, Arc::<str>::from(self.lock.name()));
        let look = || {
            let name = name.clone();
            client.run("read the mark of", Some(name.clone()), |engine| async move {
                is_marked(&engine, &name).await
            })
        };
        // Most calls end here, after one request and without making the lock look busy to anyone.
        if self.lock.is_one_attempt() && look().await? {
            return Ok(None);
        }
        let held = loop {
            let held = match self.lock.on(client.clone()).await {
                Err(Error::Timeout { .. }) => return Ok(None),
                held => held?,
            };
            match look().await {
                Ok(false) if held.is_lost() => {}
                Ok(false) => break held,
                Ok(true) => return held.release().map(|_| Ok(None)).await,
                Err(error) => return Err(error),
            }
        };
        let (hold, ends) = (held.hold()?.clone(), Moment::now() + self.within);
        hold.engine.sweep_marks_if_due();
        if !self.retry {
            let marking = async move { hold.confirmed_after(mark(&hold, ends)).await };
            let explain = |error| client.target().explain("write the mark of", Some(&name), error);
            let marked = held.hold()?.engine.process.run(marking).await;
            marked.map_err(|error| {
                explain(with_outcome(error, "the work was not started, and may stay marked"))
            })?;
        } else if !hold.engine.can_mark.load(Ordering::Relaxed) {
            let trial = client.run("write the mark of", Some(name.clone()), {
                let name = name.clone();
                |engine| try_marking(engine, name)
            });
            trial.await.map_err(|error| with_outcome(error, "the work was not started"))?;
            held.check()?;
        }
        Ok(Some(Run { held: Arc::new(held), ends, owes_mark: self.retry.into() }))
    }
}

/// Work that is under way. Unless it is finished, it has failed.
pub struct Run {
    /// Its lock.
    pub held: Arc<Held>,
    ends: Moment,
    owes_mark: AtomicBool,
}

impl Run {
    /// Writes the mark and releases. That starts with the call, and goes on whether or not the future is awaited.
    pub fn finish(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        let (held, ends) = (self.held.clone(), self.ends);
        let Some(hold) = held.hold().ok().filter(|_| self.owes_mark.swap(false, Ordering::Relaxed)).cloned()
        else {
            return held.release().left_future();
        };
        let (process, (reply, outcome)) = (hold.engine.process, oneshot::channel());
        let unfinished = process.releases.begin();
        process.start(async move {
            let marked = mark(&hold, ends).await.map_err(|error| {
                let error = with_outcome(error, "the work is done, and may be done again");
                hold.engine.target.explain("write the mark of", Some(&hold.name), error)
            });
            drop((reply.send(marked.and(held.release().await)), unfinished));
        });
        process
            .bind(outcome.map(|outcome| outcome.unwrap_or_else(|_| Err(Error::no_answer()))))
            .right_future()
    }
}

fn with_outcome(error: Error, outcome: &str) -> Error {
    error.reworded(|cause| format!("{cause}; {outcome}"))
}

async fn is_marked(engine: &Engine, name: &Arc<str>) -> Result<bool> {
    let name = engine.prefixed(name);
    retrying!(engine, engine.store.is_marked(&name))
}

/// A client that may read marks and not write them would do the work on every call, so it writes a trial mark first.
/// That begins like the real one, since rights can go by how a name begins.
async fn try_marking(engine: Arc<Engine>, name: Arc<str>) -> Result<()> {
    let start = &name[..name.floor_char_boundary(KEPT_IN_TRIAL)];
    let name = engine.prefixed(&format!("{start}-trial-{}", unique_token()).into());
    retrying!(engine, engine.store.mark(&name, Duration::ZERO))?;
    engine.can_mark.store(true, Ordering::Relaxed);
    // If this fails, the mark is swept like any that has run out.
    within(Moment::now() + engine.slow_reply(), engine.store.unmark(&name)).await;
    Ok(())
}

/// Work that has taken all of its period needs no mark.
async fn mark(Hold { engine, name, .. }: &Hold, ends: Moment) -> Result<()> {
    let name = engine.prefixed(name);
    let write = || async {
        if ends.has_passed() { Ok(()) } else { engine.store.mark(&name, ends.remaining()).await }
    };
    retrying!(engine, write())
}
