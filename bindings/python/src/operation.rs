//! One of the core's futures, polled by Python. `_waiting.py` blocks on it or awaits it.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crosslock::internal::{Sleeper, locked};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::errors::to_python;
use crate::hold::Hold;
use crate::wake_queue::WakeQueue;

type Work = Pin<Box<dyn Future<Output = crosslock::Result<Box<dyn Value>>> + Send>>;

trait Value: Send {
    fn into_python(self: Box<Self>, py: Python<'_>) -> PyResult<Py<PyAny>>;
}

impl<T: for<'py> IntoPyObject<'py> + Send> Value for T {
    fn into_python(self: Box<Self>, py: Python<'_>) -> PyResult<Py<PyAny>> {
        (*self).into_py_any(py)
    }
}

/// Does nothing until it is polled. Dropping it cancels it.
#[pyclass(frozen, module = "crosslock._native")]
pub struct Operation(Mutex<State>);

enum State {
    Running(Work),
    Done(Py<PyAny>),
    Failed(crosslock::Error),
    Cancelled,
}

impl Operation {
    pub fn new<T>(work: impl Future<Output = crosslock::Result<T>> + Send + 'static) -> Operation
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let work = async { work.await.map(|value| Box::new(value) as Box<dyn Value>) };
        Operation(Mutex::new(State::Running(Box::pin(work))))
    }

    /// For work whose result has no value: Python sees `None`.
    pub fn unit(work: impl Future<Output = crosslock::Result<()>> + Send + 'static) -> Operation {
        Operation::new(async { work.await.map(|()| None::<bool>) })
    }

    pub fn infallible(work: impl Future<Output = ()> + Send + 'static) -> Operation {
        Operation::unit(async {
            work.await;
            Ok(())
        })
    }

    fn advance(&self, py: Python<'_>, waker: &Waker) -> PyResult<bool> {
        let result = match &mut *locked(&self.0) {
            State::Running(work) => match work.as_mut().poll(&mut Context::from_waker(waker)) {
                Poll::Ready(result) => result,
                Poll::Pending => return Ok(false),
            },
            State::Done(_) | State::Failed(_) => return Ok(true),
            State::Cancelled => return Ok(false),
        };
        // Making an object can run Python code, so the mutex is free meanwhile.
        *locked(&self.0) = State::Cancelled;
        let state = match result {
            Ok(value) => State::Done(value.into_python(py)?),
            Err(error) => State::Failed(error),
        };
        *locked(&self.0) = state;
        Ok(true)
    }
}

#[pymethods]
impl Operation {
    /// Whether it is done.
    fn poll(&self, py: Python<'_>) -> PyResult<bool> {
        self.advance(py, Waker::noop())
    }

    /// Whether it is done. If not, `key` is pushed to `wake_queue` when it is worth polling again.
    fn poll_with(&self, py: Python<'_>, wake_queue: &WakeQueue, key: i64) -> PyResult<bool> {
        self.advance(py, &wake_queue.inner.waker(key))
    }

    /// Whether it is done after blocking, without the GIL, for `seconds` at most.
    fn block(&self, py: Python<'_>, seconds: f64) -> PyResult<bool> {
        let sleeper = Arc::<Sleeper>::default();
        if self.advance(py, &sleeper.clone().into())? {
            return Ok(true);
        }
        py.detach(|| sleeper.sleep(Duration::try_from_secs_f64(seconds).unwrap_or_default()));
        self.poll(py)
    }

    fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let error = match &*locked(&self.0) {
            State::Done(value) => return Ok(value.clone_ref(py)),
            State::Failed(error) => error.clone(),
            _ => return Err(PyRuntimeError::new_err("the operation is not done")),
        };
        Err(to_python(error))
    }

    /// Stops the work, and releases any hold that it gave. It is never done afterwards.
    fn cancel(&self, py: Python<'_>) {
        let state = std::mem::replace(&mut *locked(&self.0), State::Cancelled);
        if let State::Done(value) = state
            && let Ok(hold) = value.bind(py).cast::<Hold>()
        {
            drop(hold.get().release(py));
        }
    }

    /// `cancel` for anyone but the caller, who may already be using a result.
    fn cancel_unless_done(&self) {
        let mut state = locked(&self.0);
        if matches!(*state, State::Running(_)) {
            *state = State::Cancelled;
        }
    }

    #[getter]
    fn cancelled(&self) -> bool {
        matches!(*locked(&self.0), State::Cancelled)
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Operation>()
}
