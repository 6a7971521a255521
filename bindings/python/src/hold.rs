//! The core's guards.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use crosslock::internal::{Guard, locked};
use pyo3::exceptions::PyKeyError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::duration;
use crate::errors::to_python;
use crate::operation::Operation;

/// One hold, or all those of a `lock_all`. Dropping it releases them.
#[pyclass(frozen, module = "crosslock._native")]
pub struct Hold {
    pub guard: Guard,
    #[pyo3(get)]
    client_id: usize,
    released: AtomicBool,
    /// The garbage collector is not told of these, so a hold that is listed lives even as the interpreter ends.
    entries: Mutex<Vec<Entry>>,
}

struct Entry {
    table: Py<PyDict>,
    key: Py<PyAny>,
    value: Py<PyAny>,
}

impl Hold {
    pub fn new(guard: Guard, client_id: usize) -> Hold {
        Hold { guard, client_id, released: AtomicBool::new(false), entries: Mutex::default() }
    }
}

#[pymethods]
impl Hold {
    #[getter]
    fn name(&self) -> &str {
        match &self.guard {
            Guard::Member(_, name) => name,
            _ => self.guard.held().name(),
        }
    }

    #[getter]
    fn names(&self) -> Vec<&str> {
        self.guard.holds().into_iter().map(|(name, _)| name).collect()
    }

    #[getter]
    fn ttl(&self) -> f64 {
        self.guard.held().ttl().as_secs_f64()
    }

    #[getter]
    fn slot(&self) -> Option<u32> {
        self.guard.held().slot()
    }

    #[getter]
    fn lost(&self) -> bool {
        self.guard.is_lost()
    }

    #[getter]
    fn released(&self) -> bool {
        self.released.load(Ordering::Relaxed)
    }

    /// Whether the lock called `name` is part of this hold, and is neither lost nor released.
    fn still_has(&self, name: &str) -> bool {
        let held = match &self.guard {
            Guard::All(all) => all.get(name),
            _ => Some(self.guard.held()),
        };
        held.is_some_and(|held| held.check().is_ok())
    }

    fn member(&self, name: String) -> PyResult<Hold> {
        let member = self.guard.member(&name).ok_or_else(|| PyKeyError::new_err(name))?;
        Ok(Hold::new(member, self.client_id))
    }

    fn check(&self) -> PyResult<()> {
        self.guard.check().map_err(to_python)
    }

    fn set_max_hold(&self, limit: &Bound<'_, PyAny>) -> PyResult<()> {
        let limit = match limit.is_none() {
            true => std::time::Duration::MAX,
            false => duration("max_hold", limit)?,
        };
        self.guard.set_max_hold(limit).map_err(to_python)
    }

    fn wait_lost(&self) -> Operation {
        Operation::new(self.guard.wait_lost())
    }

    fn fencing_token(&self) -> Operation {
        Operation::new(self.guard.held().fencing_token())
    }

    /// Sets `table[key] = value` until the release. Python code that undid it could be interrupted.
    fn list_in(&self, table: Bound<'_, PyDict>, key: Py<PyAny>, value: Py<PyAny>) -> PyResult<()> {
        if !self.released() {
            table.set_item(&key, &value)?;
            let mut entries = locked(&self.entries);
            // Most holds have two, and the first push would make room for four.
            let usual = 2_usize.saturating_sub(entries.len());
            entries.reserve_exact(usual);
            entries.push(Entry { table: table.unbind(), key, value });
        }
        Ok(())
    }

    /// Undoes each `list_in`, except where the key has been given another value since.
    fn unlist(&self, py: Python<'_>) {
        let entries = std::mem::take(&mut *locked(&self.entries));
        for Entry { table, key, value } in entries {
            let table = table.bind(py);
            if matches!(table.get_item(&key), Ok(Some(listed)) if listed.is(&value)) {
                drop(table.del_item(key));
            }
        }
    }

    /// Starts the release, which goes on whatever becomes of the operation.
    pub fn release(&self, py: Python<'_>) -> Operation {
        self.end_block(py, false)
    }

    /// `release` at the end of a block. If that has succeeded, `once` first writes its mark.
    pub fn end_block(&self, py: Python<'_>, has_succeeded: bool) -> Operation {
        self.released.store(true, Ordering::Relaxed);
        let release = if has_succeeded {
            Operation::unit(self.guard.finish())
        } else {
            Operation::unit(self.guard.release())
        };
        self.unlist(py);
        release
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Hold>()
}
