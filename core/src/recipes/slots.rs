//! Semaphores and instance ids: the lowest free one of a numbered set of locks. The locks' names are stored data.

use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};

use crate::api::{Client, Held, HoldOptions, Lock, Lockable, take};
use crate::base::{Error, Moment, Result, within_running};
use crate::config::check_name;
use crate::engine::{Engine, Wait};
use crate::store::Key;

/// A semaphore's first waiter waits for every slot at once.
const MAX_SEMAPHORE_LIMIT: u32 = 1024;
const MAX_INSTANCE_IDS: u32 = 65_536;
/// How many slots are tried one by one before the store is asked which of the next are taken.
const ATTEMPTS_PER_LOOK: u32 = 4;
const LARGEST_LOOK: u32 = 1024;

impl Client {
    /// A lock for up to `limit` holders (1 to 1,024). [`Held::slot`] is the lowest number found free.
    ///
    /// Where callers differ in `limit`, the largest wins. Fencing tokens order the holders of one slot.
    /// Slot 1 is the plain lock `name`, so a lock is a semaphore of one; slot `n` is the lock `name#n`.
    pub fn semaphore(&self, name: impl AsRef<str>, limit: u32) -> Lock {
        Lock::new(Some(self.clone()), Slots { name: name.as_ref().into(), limit, kind: Kind::Semaphore })
    }

    /// The lowest free id from 1 to `limit` (at most 65,536) among the instances of `service`, as [`Held::slot`].
    ///
    /// Acquiring it never waits: with all ids taken it fails with [`Error::LimitExceeded`]. Keep the guard for as
    /// long as the id is in use, and stop using the id if it is lost. Id `n` is the lock `service/n`.
    pub fn instance_id(&self, service: impl AsRef<str>, limit: u32) -> Lock {
        Lock::new(Some(self.clone()), Slots { name: service.as_ref().into(), limit, kind: Kind::InstanceId })
    }
}

/// [`Client::semaphore`] on the default store.
pub fn semaphore(name: impl AsRef<str>, limit: u32) -> Lock {
    Lock::new(None, Slots { name: name.as_ref().into(), limit, kind: Kind::Semaphore })
}

/// [`Client::instance_id`] on the default store.
pub fn instance_id(service: impl AsRef<str>, limit: u32) -> Lock {
    Lock::new(None, Slots { name: service.as_ref().into(), limit, kind: Kind::InstanceId })
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Semaphore,
    InstanceId,
}

struct Slots {
    name: Arc<str>,
    limit: u32,
    kind: Kind,
}

impl Slots {
    fn lock_name(&self, slot: u32) -> Arc<str> {
        match (self.kind, slot) {
            (Kind::Semaphore, 1) => self.name.clone(),
            (Kind::Semaphore, _) => format!("{}#{slot}", self.name).into(),
            (Kind::InstanceId, _) => format!("{}/{slot}", self.name).into(),
        }
    }

    /// `None` if the slot stayed taken for the whole wait.
    async fn take_slot(
        &self,
        engine: &Arc<Engine>,
        slot: u32,
        options: &HoldOptions,
        wait: Wait,
    ) -> Result<Option<Held>> {
        match take(engine, &self.name, &self.lock_name(slot), options, wait).await {
            Ok(mut held) => {
                held.slot = Some(slot);
                Ok(Some(held))
            }
            Err(Error::Timeout { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// One attempt at each slot that may be free, from the lowest. Trying several at once would make the
    /// surplus look taken to others, so runs of taken slots are skipped by reading them, ever more at a time.
    async fn take_lowest_free(
        &self,
        engine: &Arc<Engine>,
        options: &HoldOptions,
        deadline: Moment,
    ) -> Result<Option<Held>> {
        let wait = Wait { is_one_attempt: true, ..Wait::until(deadline) };
        let (mut next, mut look) = (1, ATTEMPTS_PER_LOOK);
        while next <= self.limit {
            let end = (next + look).min(self.limit + 1);
            let mut free = self.maybe_free(engine, next..end).await?.into_iter();
            for slot in free.by_ref().take(ATTEMPTS_PER_LOOK as usize) {
                if let Some(held) = self.take_slot(engine, slot, options, wait).await? {
                    return Ok(Some(held));
                }
            }
            (next, look) = (free.next().unwrap_or(end), (look * 8).min(LARGEST_LOOK));
        }
        Ok(None)
    }

    /// Leaves out the slots that the store shows as taken. If it refuses to show them, all are tried.
    async fn maybe_free(&self, engine: &Engine, slots: Range<u32>) -> Result<Vec<u32>> {
        let mut taken = Vec::new();
        if slots.len() > ATTEMPTS_PER_LOOK as usize {
            let names: Vec<_> = slots.clone().map(|slot| engine.prefixed(&self.lock_name(slot))).collect();
            let limit = Moment::now() + engine.connect_timeout();
            let (answer, _) = within_running(limit, engine.store.are_taken(&names)).await;
            taken = answer.ok_or_else(Error::no_answer)?.unwrap_or_default();
        }
        let mut taken = taken.into_iter();
        Ok(slots.filter(|_| taken.next() != Some(true)).collect())
    }

    /// Waits for all the slots at once. Dropping the other waits gives back any second grant.
    async fn take_first_freed(
        &self,
        engine: &Arc<Engine>,
        options: &HoldOptions,
        deadline: Moment,
    ) -> Result<Held> {
        let wait = Wait { is_first: false, ..Wait::until(deadline) };
        let mut waits: FuturesUnordered<_> =
            (1..=self.limit).map(|slot| self.take_slot(engine, slot, options, wait)).collect();
        let mut store_is_answering = false;
        while let Some(answer) = waits.next().await {
            match answer {
                Ok(Some(held)) => return Ok(held),
                Ok(None) => store_is_answering = true,
                // The last attempts go out together, and a healthy store may be late with some.
                Err(error) if error.is_retryable() && store_is_answering => {}
                Err(error) => return Err(error),
            }
        }
        Err(self.all_taken())
    }

    async fn take_semaphore(
        &self,
        engine: &Arc<Engine>,
        options: &HoldOptions,
        deadline: Moment,
    ) -> Result<Held> {
        // Waiters line up as for a lock, under a key that no lock can have, so only the first asks the store.
        let mut waiter =
            engine.queue.join(Key::Text(format!("\0{}\0{}", self.limit, self.name).into()), false);
        waiter.wait_turn(engine, Wait::until(deadline)).await?;
        waiter.report_asking();
        let began = Moment::now();
        let has_time = || !deadline.has_passed() && began.elapsed() < engine.connect_timeout();
        let limit = match waiter.follows_an_error {
            true => deadline.max(began + engine.slow_reply()),
            false => Moment::NEVER,
        };
        let (first_pass, _) = within_running(limit, self.take_lowest_free(engine, options, deadline)).await;
        let result = match first_pass.unwrap_or_else(|| Err(Error::no_answer())) {
            Ok(Some(held)) => Ok(held),
            Ok(None) if deadline.has_passed() => Err(self.all_taken()),
            Ok(None) => {
                waiter.report_taken();
                self.take_first_freed(engine, options, deadline).await
            }
            // One attempt does not ride out an outage, but a wait does.
            Err(error) if error.is_retryable() && has_time() => {
                waiter.report_error(&error);
                self.take_first_freed(engine, options, deadline).await
            }
            Err(error) => Err(error),
        };
        match &result {
            Err(error @ Error::Store { .. }) if !deadline.has_passed() => waiter.report_giving_up(error),
            Err(error @ Error::Store { .. }) => waiter.report_error(error),
            Err(Error::Timeout { .. }) => waiter.report_taken(),
            _ => waiter.report_asking(),
        }
        result
    }

    fn all_taken(&self) -> Error {
        match self.kind {
            Kind::Semaphore => Error::busy().reworded(|_| format!("all {} slots are taken", self.limit)),
            Kind::InstanceId => Error::limit_exceeded(format!("all {} instance ids are taken", self.limit)),
        }
    }
}

impl Lockable<Held> for Slots {
    fn name(&self) -> &str {
        &self.name
    }

    fn check(&self, options: &HoldOptions) -> Result<()> {
        check_name(&self.name)?;
        let (what, most) = match self.kind {
            Kind::Semaphore => ("a semaphore", MAX_SEMAPHORE_LIMIT),
            Kind::InstanceId => ("an instance id", MAX_INSTANCE_IDS),
        };
        options.refuse_shared(what).map_err(|error| error.named(&self.name))?;
        if (1..=most).contains(&self.limit) {
            return Ok(());
        }
        Err(Error::config(format!("limit must be from 1 to {most}, not {}", self.limit)).named(&self.name))
    }

    fn acquire(
        self: Arc<Self>,
        engine: Arc<Engine>,
        mut options: HoldOptions,
        deadline: Moment,
    ) -> BoxFuture<'static, Result<Held>> {
        options.is_instance_id = self.kind == Kind::InstanceId;
        Box::pin(async move {
            match self.kind {
                Kind::Semaphore => self.take_semaphore(&engine, &options, deadline).await,
                Kind::InstanceId => self
                    .take_lowest_free(&engine, &options, Moment::now())
                    .await?
                    .ok_or_else(|| self.all_taken()),
            }
        })
    }

    fn holds<'a>(&self, held: &'a Held) -> &'a [Held] {
        std::slice::from_ref(held)
    }
}
