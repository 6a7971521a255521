//! Locks that belong to a named owner, outlive the process, and are renewed only on request.

use std::sync::Arc;
use std::time::Duration;

use crate::api::{Client, default_client};
use crate::base::{Error, Moment, Result};
use crate::config::{MAX_NAME_BYTES, check_text, check_ttl};
use crate::engine::{Engine, release_claim, retrying};
use crate::runtime::block_on;
use crate::store::{Claim, Released, Request};

impl Client {
    /// Leases of `ttl` for `owner`: the way to take a lock in one process and release it in another.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] on files and on SQL stores without a `layout`, where a lock ends with its process;
    /// [`Error::Config`] for an empty owner or a `ttl` that the store cannot keep.
    pub fn leases(&self, owner: impl AsRef<str>, ttl: Duration) -> Result<Leases> {
        let owner: Arc<str> = owner.as_ref().into();
        if owner.is_empty() {
            return Err(Error::config("a lease's owner cannot be empty"));
        }
        check_text("a lease's owner", &owner, MAX_NAME_BYTES)?;
        check_ttl(ttl)?;
        let leases = self.engine().and_then(|engine| {
            let in_force = engine.store.ttl_in_force(ttl);
            // Rounding to milliseconds is harmless, but a caller must not count on time that it does not have.
            if in_force + Duration::from_millis(1) <= ttl {
                return Err(Error::config(format!("a lease here lasts {in_force:?} at most, not {ttl:?}")));
            }
            if !engine.timing.has_leases {
                return Err(Error::unsupported(
                    "here a lock ends with its process; leases need a SQL URL with ?layout=table, or a server \
                     of any other kind",
                ));
            }
            Ok(Leases { client: self.clone(), owner, ttl: in_force })
        });
        leases.map_err(|error| self.target().explain("use leases", None, error))
    }
}

/// [`Client::leases`] on the default store.
pub fn leases(owner: impl AsRef<str>, ttl: Duration) -> Result<Leases> {
    default_client()?.leases(owner, ttl)
}

/// One owner's leases. A lease excludes other leases and ordinary locks of its name.
///
/// Nothing renews it for you: it lasts for [`Leases::ttl`] from the *start* of the call that took or renewed it.
/// Everyone who uses the same owner is the same holder.
#[derive(Debug, Clone)]
pub struct Leases {
    client: Client,
    owner: Arc<str>,
    ttl: Duration,
}

impl Leases {
    /// Whom the leases belong to.
    pub fn owner(&self) -> &str {
        &self.owner
    }

    /// How long each lease lasts, which the store may have rounded up.
    pub fn ttl(&self) -> Duration {
        self.ttl
    }

    /// One attempt to take `name`.
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`] if it is taken, by this owner too.
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, a lease that it took is released in the background.
    pub fn acquire(&self, name: &str) -> impl Future<Output = Result<()>> + Send + use<> {
        let taking =
            self.run("lease", name, |leases, engine, name| async move { leases.take(&engine, &name).await });
        async move { taking.await.map(Undelivered::deliver) }
    }

    /// Starts this owner's lease of `name` afresh.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the lease has run out or is someone else's.
    pub fn renew(&self, name: &str) -> impl Future<Output = Result<()>> + Send + use<> {
        self.run("renew", name, |leases, engine, name| async move {
            if leases.extend(&engine, &name).await? { Ok(()) } else { Err(not_leased(&name)) }
        })
    }

    /// Renews `name` if this owner has it, and acquires it otherwise.
    ///
    /// # Errors
    ///
    /// [`Error::Timeout`], naming the holder, if someone else has it.
    ///
    /// # Cancel safety
    ///
    /// A claim that is dropped or fails may leave this owner with the lease.
    pub fn claim(&self, name: &str) -> impl Future<Output = Result<()>> + Send + use<> {
        // A cancelled claim is not undone: another process of this owner may already be relying on the lease.
        self.run("claim", name, |leases, engine, name| async move {
            // The last step covers such a process having taken it between the first two.
            if leases.extend(&engine, &name).await?
                || leases.take_without_undo(&engine, &name).await?
                || leases.extend(&engine, &name).await?
            {
                return Ok(());
            }
            let prefixed = engine.prefixed(&name);
            Err(match retrying!(engine, engine.store.holder(&prefixed))? {
                Some(holder) => {
                    let cause = format!("{:?} holds it", holder.id);
                    Error::held_by(Some(holder)).reworded(|_| cause)
                }
                None => Error::busy(),
            })
        })
    }

    /// Ends this owner's lease of `name`.
    ///
    /// # Errors
    ///
    /// [`Error::Lost`] if the lease had run out or is someone else's, which is then left alone.
    pub fn release(&self, name: &str) -> impl Future<Output = Result<()>> + Send + use<> {
        self.run("release", name, |leases, engine, name| async move {
            let mut claim = leases.new_claim(&engine, &name);
            match retrying!(engine, claim.release())? {
                Released::Freed => Ok(()),
                Released::NotHeld => Err(not_leased(&name)),
            }
        })
    }

    /// [`Leases::acquire`] for blocking code.
    pub fn acquire_blocking(&self, name: &str) -> Result<()> {
        block_on(self.acquire(name))
    }

    /// [`Leases::renew`] for blocking code.
    pub fn renew_blocking(&self, name: &str) -> Result<()> {
        block_on(self.renew(name))
    }

    /// [`Leases::claim`] for blocking code.
    pub fn claim_blocking(&self, name: &str) -> Result<()> {
        block_on(self.claim(name))
    }

    /// [`Leases::release`] for blocking code.
    pub fn release_blocking(&self, name: &str) -> Result<()> {
        block_on(self.release(name))
    }

    fn run<T, W, F>(
        &self,
        action: &'static str,
        name: &str,
        work: W,
    ) -> impl Future<Output = Result<T>> + Send + use<T, W, F>
    where
        T: Send + 'static,
        W: FnOnce(Leases, Arc<Engine>, Arc<str>) -> F + Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (leases, name) = (self.clone(), Arc::<str>::from(name));
        self.client.run(action, Some(name.clone()), move |engine| work(leases, engine, name))
    }

    fn new_claim(&self, engine: &Engine, name: &Arc<str>) -> Box<dyn Claim> {
        let owner = Some(self.owner.to_string());
        engine.store.clone().claim(&Request { owner, ..engine.request(name, Some(self.ttl)) })
    }

    async fn take(&self, engine: &Arc<Engine>, name: &Arc<str>) -> Result<Undelivered> {
        let mut lease = Undelivered { engine: engine.clone(), claim: None, ttl: self.ttl };
        let claim = lease.claim.insert(self.new_claim(engine, name));
        let granted = self.unexpired(retrying!(engine, claim.acquire())?)?;
        if granted { Ok(lease) } else { Err(Error::held_by(claim.rival())) }
    }

    async fn take_without_undo(&self, engine: &Engine, name: &Arc<str>) -> Result<bool> {
        let mut claim = self.new_claim(engine, name);
        self.unexpired(retrying!(engine, claim.acquire())?)
    }

    async fn extend(&self, engine: &Engine, name: &Arc<str>) -> Result<bool> {
        let mut claim = self.new_claim(engine, name);
        self.unexpired(retrying!(engine, claim.renew())?)
    }

    fn unexpired(&self, sent: Option<Moment>) -> Result<bool> {
        match sent {
            Some(sent) if sent.elapsed() >= self.ttl => {
                Err(Error::unreachable("the lease ran out before the store's answer came"))
            }
            sent => Ok(sent.is_some()),
        }
    }
}

fn not_leased(name: &str) -> Error {
    Error::lost(name, "this owner's lease has run out, was released, or was never taken")
}

/// A lease that the store may have granted, and that is released unless its caller gets to hear of it.
struct Undelivered {
    engine: Arc<Engine>,
    claim: Option<Box<dyn Claim>>,
    ttl: Duration,
}

impl Undelivered {
    fn deliver(mut self) {
        self.claim = None;
    }
}

impl Drop for Undelivered {
    fn drop(&mut self) {
        let Some(mut claim) = self.claim.take() else { return };
        let (engine, ttl) = (self.engine.clone(), self.ttl);
        let releasing = engine.process.releases.begin();
        self.engine.process.start(async move {
            // If this fails too, the lease runs out by itself.
            drop(retrying!(engine, release_claim(&mut *claim, ttl)));
            drop(releasing);
        });
    }
}
