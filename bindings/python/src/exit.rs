//! The end of a `with` block, and the start and end of the process.

use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};

use crate::hold::Hold;
use crate::interpreter;

/// The `__exit__` of one `with` block; `_blocks.py` says how it gets its hold.
///
/// It is native because a `KeyboardInterrupt` can be raised in a Python function before its first line.
#[pyclass(weakref, module = "crosslock._native")]
struct BlockExit {
    finish: Py<PyAny>,
    /// The context manager, unless the method was looked up on its class.
    manager: Py<PyAny>,
    /// The context manager that `held` and `hold` came from.
    #[pyo3(get, set)]
    entered: Option<Py<PyAny>>,
    #[pyo3(get, set)]
    held: Option<Py<PyAny>>,
    #[pyo3(get, set)]
    hold: Option<Py<Hold>>,
    called: bool,
}

#[pymethods]
impl BlockExit {
    #[new]
    fn new(finish: Py<PyAny>, manager: Py<PyAny>) -> BlockExit {
        BlockExit { finish, manager, entered: None, held: None, hold: None, called: false }
    }

    /// Whether a block of `manager` may end with this.
    fn is_for(&self, manager: &Bound<'_, PyAny>) -> bool {
        !self.called && (self.manager.is(manager) || self.manager.is_none(manager.py()))
    }

    /// Starts the release, then returns `finish(manager, held, release, error)`.
    #[pyo3(signature = (*arguments))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        arguments: &Bound<'py, pyo3::types::PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        let mut exit = this.try_borrow_mut()?;
        exit.called = true;
        let (entered, held, hold) = (exit.entered.take(), exit.held.take(), exit.hold.take());
        let (finish, manager) = (exit.finish.bind(py).clone(), exit.manager.bind(py).clone());
        drop(exit);
        let (manager, error) = match manager.is_none() {
            true => (arguments.get_item(0)?, arguments.get_item(2)?),
            false => (manager, arguments.get_item(1)?),
        };
        // `ExitStack.push` looks the method up and enters nothing, so another manager's block may have taken it.
        let is_own = entered.is_some_and(|entered| entered.as_ptr() == manager.as_ptr());
        let (held, hold) = if is_own { (held, hold) } else { (None, None) };
        let release = hold.map(|hold| hold.get().end_block(py, error.is_none()));
        interpreter::call(&finish, &(manager, held, release, error).into_pyobject(py)?)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.manager)?;
        visit.call(&self.entered)?;
        visit.call(&self.held)
    }
}

/// The key of this thread in `sys._current_frames()`. gevent makes `threading.get_ident` name a greenlet.
#[pyfunction]
fn thread_id() -> std::ffi::c_ulong {
    // SAFETY: it takes no arguments, and may be called on any thread.
    unsafe { pyo3::ffi::PyThread_get_thread_ident() }
}

/// A failure is left to the call that needs the runtime, which can name its lock.
#[pyfunction]
fn start_runtime() {
    drop(crosslock::internal::runtime());
}

#[pyfunction]
fn finish_releases(py: Python<'_>) {
    py.detach(crosslock::internal::finish_releases);
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<BlockExit>()?;
    module.add_function(wrap_pyfunction!(thread_id, module)?)?;
    module.add_function(wrap_pyfunction!(start_runtime, module)?)?;
    module.add_function(wrap_pyfunction!(finish_releases, module)?)
}
