//! Leader election: standing for a plain lock in the background, again and again.

use std::fmt::{self, Display};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::Notify;

use crate::api::{Client, Held, Lock};
use crate::base::{Error, Holder, Moment, Result, jittered, locked, log, sleep_until, until, within};
use crate::config::RELEASE_WAIT;
use crate::engine::Engine;
use crate::runtime::{ProcessBound, block_on};

/// After the store has failed. Each attempt has itself gone on for `connect_timeout`, unless it was refused.
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
/// Between two terms, however quick the store is.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// The pause after `lead` has failed doubles up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

impl Client {
    /// A candidate for the leadership called `name`. The leader is whoever holds the plain lock of that name.
    pub fn elect(&self, name: impl AsRef<str>) -> Candidate {
        Candidate(self.lock(name))
    }
}

/// [`Client::elect`] on the default store.
pub fn elect(name: impl AsRef<str>) -> Candidate {
    Candidate(crate::api::lock(name))
}

/// The options of an [`Election`], and the ways to start one. Each fails at once for a bad name, option or URL.
/// From then on, outages and errors of `lead` are logged, and tried again after a pause.
#[derive(Debug, Clone)]
#[must_use = "a candidate does nothing until it is started"]
pub struct Candidate(pub(crate) Lock);

impl Candidate {
    /// As [`Lock::ttl`]: how long it takes to replace a leader that has died.
    pub fn ttl(self, ttl: Duration) -> Candidate {
        Candidate(self.0.ttl(ttl))
    }

    /// A note that [`Election::leader`] shows to the others, such as this instance's address.
    pub fn metadata(self, metadata: impl AsRef<str>) -> Candidate {
        Candidate(self.0.metadata(metadata))
    }

    /// Stands in the background, for a program that only asks [`Election::is_leader`].
    pub fn start(self) -> Result<Election> {
        self.stand(false)
    }

    /// Calls `lead` for each term, on a thread of its own. It should return once its hold is lost.
    pub fn spawn<E: Display>(
        self,
        mut lead: impl FnMut(&Held) -> Result<(), E> + Send + 'static,
    ) -> Result<Election> {
        let election = self.stand(true)?;
        let terms = election.terms();
        let serve = move || {
            while let Some(held) = block_on(terms.next()) {
                let outcome =
                    catch_unwind(AssertUnwindSafe(|| lead(&held).map_err(|error| error.to_string())));
                terms.end(has_failed(&held, outcome.unwrap_or_else(|_| Err("it panicked".into()))));
            }
        };
        let thread = std::thread::Builder::new().name("crosslock-lead".into()).spawn(serve);
        thread
            .map(|_| election)
            .map_err(|cause| Error::unreachable(format!("cannot start a thread: {cause}")))
    }

    /// Also gives a future for you to spawn or await, which runs `lead` for each term and drops it on a loss.
    /// That future ends when the election is closed, and dropping it closes the election.
    pub fn lead<E: Display, F: Future<Output = Result<(), E>>, L: FnMut(Arc<Held>) -> F>(
        self,
        mut lead: L,
    ) -> Result<(Election, impl Future<Output = ()> + use<E, F, L>)> {
        let election = self.stand(true)?;
        let terms = election.terms();
        let serve = async move {
            while let Some(held) = terms.next().await {
                let has_failed = tokio::select! {
                    biased;
                    _ = held.wait_lost() => false,
                    outcome = lead(held.clone()) => has_failed(&held, outcome),
                };
                terms.end(has_failed);
            }
        };
        Ok((election, serve))
    }

    pub(crate) fn stand(self, has_lead: bool) -> Result<Election> {
        self.0.check_exclusive("an election")?;
        let (client, name) = (self.0.client()?, self.0.name());
        let engine =
            client.engine().map_err(|error| client.target().explain("stand for", Some(name), error))?;
        let shared = Arc::new(Shared { state: Mutex::default(), changed: Notify::new(), has_lead });
        let process = engine.process;
        process.start(shared.clone().campaign(self.0.on(client.clone()), engine));
        Ok(Election { client, name: name.into(), shared: ProcessBound::new(process, shared) })
    }
}

/// An error after the end of the term is only how `lead` has stopped.
fn has_failed(held: &Held, outcome: Result<(), impl Display>) -> bool {
    let error = outcome.err().filter(|_| !held.is_lost());
    error.inspect(|error| log!(warn, "the leader of {:?} failed: {error}", held.name())).is_some()
}

/// One instance's candidacy. A *term* is one hold of the lock. When `lead` ends or the lock is lost, the instance
/// gives the lock back and stands again; it never runs two terms at once. Dropping the election closes it.
#[must_use = "the candidate withdraws when this is dropped"]
pub struct Election {
    client: Client,
    name: Arc<str>,
    shared: ProcessBound<Arc<Shared>>,
}

struct Shared {
    state: Mutex<State>,
    changed: Notify,
    has_lead: bool,
}

#[derive(Default)]
struct State {
    /// From the grant until the release.
    term: Option<Arc<Held>>,
    lead: Lead,
    is_closed: bool,
    has_withdrawn: bool,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Lead {
    #[default]
    Idle,
    Due,
    Running,
    Returned,
    Failed,
}

impl Election {
    /// Whether this instance leads. Like [`Held::is_lost`] it reads the clock, so it is right straight after a pause.
    pub fn is_leader(&self) -> bool {
        self.shared.get().and_then(|shared| shared.term()).is_some_and(|held| held.check().is_ok())
    }

    /// Asks the store who leads.
    pub fn leader(&self) -> impl Future<Output = Result<Option<Holder>>> + Send + use<> {
        self.client.holder(&self.name)
    }

    /// Ends this instance's term, if it leads, and stands again once others have had time to win.
    ///
    /// The hold counts as lost from the call on. The lock is given back when `lead` has ended, or after `ttl`, and the
    /// future waits up to 2 s for that.
    pub fn resign(&self) -> impl Future<Output = ()> + Send + use<> {
        let term = self.shared.get().and_then(|shared| shared.resign());
        self.wait(RELEASE_WAIT, move |state| {
            term.as_ref().zip(state.term.as_ref()).is_none_or(|(a, b)| !Arc::ptr_eq(a, b))
        })
    }

    /// Resigns, and stands no more. The future waits until the lock has been given back.
    pub fn close(&self) -> impl Future<Output = ()> + Send + use<> {
        let term = self.shared.get().and_then(|shared| shared.close());
        self.wait(term.map_or(Duration::ZERO, |held| held.ttl()) + RELEASE_WAIT, |state| state.has_withdrawn)
    }

    /// [`Election::close`] for blocking code.
    pub fn close_blocking(&self) {
        block_on(self.close());
    }

    /// Resolves once it has been closed, also by its client, and has given the lock back.
    pub(crate) fn withdrawn(&self) -> impl Future<Output = ()> + Send + use<> {
        self.wait(Duration::MAX, |state| state.has_withdrawn)
    }

    pub(crate) fn terms(&self) -> Terms {
        Terms(self.shared.get().cloned().map(|shared| ProcessBound::new(self.shared.process(), shared)))
    }

    fn wait<F: Fn(&State) -> bool + Send + Sync + 'static>(
        &self,
        limit: Duration,
        is_done: F,
    ) -> impl Future<Output = ()> + Send + use<F> {
        let waiting = self.shared.get().cloned().map(|shared| {
            self.shared
                .process()
                .run(async move { Ok(within(Moment::now() + limit, shared.until(is_done)).await) })
        });
        OptionFuture::from(waiting).map(drop)
    }
}

impl Drop for Election {
    fn drop(&mut self) {
        self.shared.get().map(|shared| shared.close());
    }
}

impl fmt::Debug for Election {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Election").field("name", &self.name).field("is_leader", &self.is_leader()).finish()
    }
}

/// The side of an election that calls `lead`. Dropping it ends any term, and closes the election.
pub struct Terms(Option<ProcessBound<Arc<Shared>>>);

impl Terms {
    fn shared(&self) -> Option<&Arc<Shared>> {
        self.0.as_ref()?.get()
    }

    /// The hold of the next term, after which [`Terms::end`] is owed. `None` once the election is closed.
    pub fn next(&self) -> impl Future<Output = Option<Arc<Held>>> + Send + use<> {
        let next = self.0.as_ref().zip(self.shared().cloned()).map(|(bound, shared)| {
            bound
                .process()
                .bind(Box::pin(async move { Ok(until(&shared.changed, || shared.begin_lead()).await) }))
        });
        async move { next?.await.ok()? }
    }

    /// Says that `lead` has ended.
    pub fn end(&self, has_failed: bool) {
        let Some(shared) = self.shared() else { return };
        shared.change(|state| {
            if state.lead == Lead::Running {
                state.lead = if has_failed { Lead::Failed } else { Lead::Returned };
            }
        });
    }
}

impl Drop for Terms {
    fn drop(&mut self) {
        self.end(false);
        self.shared().map(|shared| shared.close());
    }
}

impl Shared {
    fn term(&self) -> Option<Arc<Held>> {
        locked(&self.state).term.clone()
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut locked(&self.state));
        self.changed.notify_waiters();
        result
    }

    async fn until(&self, is_done: impl Fn(&State) -> bool) {
        until(&self.changed, || is_done(&locked(&self.state)).then_some(())).await;
    }

    fn resign(&self) -> Option<Arc<Held>> {
        self.term().inspect(|held| held.hold().into_iter().for_each(|hold| hold.resign()))
    }

    fn close(&self) -> Option<Arc<Held>> {
        let is_leading = self.change(|state| {
            state.is_closed = true;
            state.lead == Lead::Running
        });
        // The release begins here where it can, so that an exit waits for it.
        self.resign().inspect(|held| drop((!is_leading).then(|| held.release())))
    }

    /// `Some(None)` if there will be no further term. One that is lost before `lead` has begun is left out.
    fn begin_lead(&self) -> Option<Option<Arc<Held>>> {
        let valid = self.term().filter(|held| !held.is_lost());
        let mut state = locked(&self.state);
        if state.is_closed {
            return Some(None);
        }
        let is_due = |held: &Arc<Held>| {
            state.lead == Lead::Due && state.term.iter().any(|term| Arc::ptr_eq(term, held))
        };
        let held = valid.filter(is_due)?;
        state.lead = Lead::Running;
        Some(Some(held))
    }

    async fn campaign(self: Arc<Self>, lock: Lock, engine: Arc<Engine>) {
        // Enough for a rival that only polls.
        let others_turn = engine.timing.hand_over * 2;
        let (mut pause, mut back_off) = (Duration::ZERO, Duration::ZERO);
        loop {
            let won = tokio::select! {
                biased;
                () = self.until(|state| state.is_closed) => break,
                () = engine.closing() => break,
                won = sleep_until(Moment::now() + pause).then(|()| lock.acquire()) => won,
            };
            pause = match won {
                Ok(held) => {
                    let began = Moment::now();
                    back_off = match self.serve_term(Arc::new(held), &engine).await {
                        Lead::Failed if began.elapsed() < LONGEST_PAUSE => {
                            (back_off * 2).clamp(PAUSE_AFTER_ERROR, LONGEST_PAUSE)
                        }
                        Lead::Failed => PAUSE_AFTER_ERROR,
                        _ => Duration::ZERO,
                    };
                    jittered(back_off).max(others_turn).max(SHORTEST_PAUSE)
                }
                Err(error) if error.is_closed() => break,
                Err(error) => {
                    log!(warn, "{error}; standing for election again");
                    jittered(PAUSE_AFTER_ERROR)
                }
            };
        }
        self.change(|state| (state.is_closed, state.has_withdrawn) = (true, true));
    }

    /// Gives what became of `lead`.
    async fn serve_term(&self, held: Arc<Held>, engine: &Engine) -> Lead {
        let is_closed = self.change(|state| {
            state.lead = if self.has_lead { Lead::Due } else { Lead::Idle };
            state.term = (!state.is_closed).then(|| held.clone());
            state.is_closed
        });
        if !is_closed {
            log!(info, "this instance now leads {:?}", held.name());
            tokio::select! {
                _ = held.wait_lost() => {}
                () = self.until(|state| matches!(state.lead, Lead::Returned | Lead::Failed)) => {}
                () = engine.closing() => drop(self.close()),
            }
        }
        let stop_lead = || {
            let mut state = locked(&self.state);
            (state.lead != Lead::Running).then(|| std::mem::take(&mut state.lead))
        };
        let lead = until(&self.changed, stop_lead).await;
        // Only the first call of `release` waits, and `close` or `lead` may have made that.
        drop(held.release());
        OptionFuture::from(held.hold().ok().map(|hold| hold.settled())).await;
        log!(info, "this instance no longer leads {:?}", held.name());
        self.change(|state| state.term = None);
        lead
    }
}
