//! The core's guards.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crosslock::{Held, HeldAll};
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;

use crate::arguments::duration;
use crate::errors::to_python;
use crate::operation::Operation;

pub enum Guard {
    One(Held),
    All(Arc<HeldAll>),
    /// One name of a set.
    Member(Arc<HeldAll>, String),
}

/// One hold, or all those of a `lock_all`. Dropping it releases them.
#[pyclass(frozen, module = "crosslock._native")]
pub struct Hold {
    guard: Guard,
    #[pyo3(get)]
    client_id: usize,
    released: AtomicBool,
}

/// For the methods that `Held` and `HeldAll` both have.
macro_rules! on_guard {
    ($hold:expr, $guard:ident => $call:expr) => {
        match &$hold.guard {
            Guard::All($guard) => $call,
            _ => {
                let $guard = $hold.single();
                $call
            }
        }
    };
}

impl Hold {
    pub fn new(guard: Guard, client_id: usize) -> Hold {
        Hold { guard, client_id, released: AtomicBool::new(false) }
    }

    pub fn each(&self) -> Vec<&Held> {
        match &self.guard {
            Guard::All(all) => all.names().map(|name| &all[name]).collect(),
            _ => vec![self.single()],
        }
    }

    /// The core's guard; of a set, that of its first name.
    pub fn single(&self) -> &Held {
        match &self.guard {
            Guard::One(held) => held,
            Guard::All(all) => &all[all.names().next().unwrap_or_default()],
            Guard::Member(all, name) => &all[name],
        }
    }
}

#[pymethods]
impl Hold {
    #[getter]
    fn name(&self) -> &str {
        match &self.guard {
            Guard::Member(_, name) => name,
            _ => self.single().name(),
        }
    }

    #[getter]
    fn names(&self) -> Vec<&str> {
        match &self.guard {
            Guard::All(all) => all.names().collect(),
            _ => vec![self.name()],
        }
    }

    #[getter]
    fn ttl(&self) -> f64 {
        self.single().ttl().as_secs_f64()
    }

    #[getter]
    fn slot(&self) -> Option<u32> {
        self.single().slot()
    }

    #[getter]
    fn lost(&self) -> bool {
        on_guard!(self, guard => guard.is_lost())
    }

    #[getter]
    fn released(&self) -> bool {
        self.released.load(Ordering::Relaxed)
    }

    /// Whether the lock called `name` is part of this hold, and is neither lost nor released.
    fn still_has(&self, name: &str) -> bool {
        let held = match &self.guard {
            Guard::All(all) => all.get(name),
            _ => Some(self.single()),
        };
        held.is_some_and(|held| held.check().is_ok())
    }

    fn member(&self, name: String) -> PyResult<Hold> {
        match &self.guard {
            Guard::All(all) if all.get(&name).is_some() => {
                Ok(Hold::new(Guard::Member(all.clone(), name), self.client_id))
            }
            _ => Err(PyKeyError::new_err(name)),
        }
    }

    fn check(&self) -> PyResult<()> {
        on_guard!(self, guard => guard.check()).map_err(to_python)
    }

    fn set_max_hold(&self, limit: &Bound<'_, PyAny>) -> PyResult<()> {
        let limit = match limit.is_none() {
            true => std::time::Duration::MAX,
            false => duration("max_hold", limit)?,
        };
        on_guard!(self, guard => guard.set_max_hold(limit)).map_err(to_python)
    }

    fn wait_lost(&self) -> Operation {
        on_guard!(self, guard => {
            let ended = guard.wait_lost();
            Operation::new(async { Ok(ended.await) })
        })
    }

    fn fencing_token(&self) -> Operation {
        Operation::new(self.single().fencing_token())
    }

    /// Starts the release, which goes on whatever becomes of the operation.
    pub fn release(&self) -> Operation {
        self.released.store(true, Ordering::Relaxed);
        on_guard!(self, guard => Operation::unit(guard.release()))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Hold>()
}
