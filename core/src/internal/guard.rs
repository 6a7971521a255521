//! One type for every kind of hold, since a binding hands them all out as one kind of handle.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use crate::api::Held;
use crate::base::Result;
use crate::recipes::lock_all::HeldAll;
use crate::recipes::once::Run;

/// A set is released when it and all its members have been dropped.
pub enum Guard {
    One(Held),
    All(Arc<HeldAll>),
    /// One name of a set.
    Member(Arc<HeldAll>, String),
    Once(Run),
    /// The election releases it.
    Term(Arc<Held>),
}

/// Calls a method that `Held` and `HeldAll` both have. Their futures differ in type, so those are wrapped.
macro_rules! delegate {
    ($guard:ident.$method:ident($($argument:expr)?) $(, $left:ident, $right:ident)?) => {
        match $guard {
            Guard::All(all) => all.$method($($argument)?)$(.$left())?,
            _ => $guard.held().$method($($argument)?)$(.$right())?,
        }
    };
}

impl Guard {
    pub fn all(all: HeldAll) -> Guard {
        Guard::All(Arc::new(all))
    }

    /// The one hold; of a set, that of its first name.
    pub fn held(&self) -> &Held {
        match self {
            Guard::One(held) => held,
            Guard::All(all) => &all[all.names().next().unwrap_or_default()],
            Guard::Member(all, name) => &all[name],
            Guard::Once(Run { held, .. }) | Guard::Term(held) => held,
        }
    }

    /// Each name with its hold.
    pub fn holds(&self) -> Vec<(&str, &Held)> {
        match self {
            Guard::All(all) => all.names().map(|name| (name, &all[name])).collect(),
            Guard::Member(all, name) => vec![(name, &all[name])],
            _ => vec![(self.held().name(), self.held())],
        }
    }

    /// The guard of `name`, if this is a set that has it.
    pub fn member(&self, name: &str) -> Option<Guard> {
        let Guard::All(all) = self else { return None };
        all.get(name).map(|_| Guard::Member(all.clone(), name.into()))
    }

    pub fn is_lost(&self) -> bool {
        delegate!(self.is_lost())
    }

    pub fn check(&self) -> Result<()> {
        delegate!(self.check())
    }

    pub fn set_max_hold(&self, limit: Duration) -> Result<()> {
        delegate!(self.set_max_hold(limit))
    }

    pub fn wait_lost(&self) -> impl Future<Output = Result<bool>> + Send + use<> {
        delegate!(self.wait_lost(), left_future, right_future).map(Ok)
    }

    pub fn release(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        delegate!(self.release(), left_future, right_future)
    }

    /// [`Guard::release`] after work that has succeeded.
    pub fn finish(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        match self {
            Guard::Once(run) => run.finish().left_future(),
            _ => self.release().right_future(),
        }
    }
}
