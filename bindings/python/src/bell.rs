//! How the core's thread tells a Python thread that there is something to poll.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Wake, Waker};
use std::time::Duration;

use pyo3::prelude::*;

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Collects the keys that were rung. A thread can block on it, and an event loop can watch its descriptor.
#[pyclass(frozen, module = "crosslock._native")]
#[derive(Clone)]
pub struct Bell(Arc<Shared>);

#[derive(Default)]
struct Shared {
    keys: Mutex<Vec<u64>>,
    rung: Condvar,
    /// Holds one byte while there are keys, and else none, so neither end ever blocks.
    pipe: Option<(PipeReader, PipeWriter)>,
    /// A forked child shares the pipe, and must leave the byte to the process that made it.
    pipe_owner: u32,
}

struct Ringer(Bell, u64);

impl Wake for Ringer {
    fn wake(self: Arc<Self>) {
        self.0.ring(self.1);
    }
}

impl Bell {
    pub fn waker(&self, key: u64) -> Waker {
        Arc::new(Ringer(self.clone(), key)).into()
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new(with_descriptor: bool) -> PyResult<Bell> {
        let pipe = with_descriptor.then(std::io::pipe).transpose()?;
        Ok(Bell(Arc::new(Shared { pipe, pipe_owner: std::process::id(), ..Shared::default() })))
    }

    #[cfg(unix)]
    fn fileno(&self) -> Option<i32> {
        self.0.pipe.as_ref().map(|(reader, _)| std::os::fd::AsRawFd::as_raw_fd(reader))
    }

    pub fn ring(&self, key: u64) {
        let mut keys = locked(&self.0.keys);
        if let (true, Some((_, writer))) = (keys.is_empty(), &self.0.pipe) {
            drop((&*writer).write_all(&[0]));
        }
        keys.push(key);
        drop(keys);
        // Signalling is a system call even if nobody waits.
        if self.0.pipe.is_none() {
            self.0.rung.notify_one();
        }
    }

    /// Blocks, without the GIL, until there is a key to take or `seconds` have passed.
    pub fn wait(&self, py: Python<'_>, seconds: f64) {
        let limit = Duration::try_from_secs_f64(seconds).unwrap_or_default();
        py.detach(|| {
            drop(self.0.rung.wait_timeout_while(locked(&self.0.keys), limit, |keys| keys.is_empty()))
        });
    }

    /// The keys rung since the last call.
    fn take(&self) -> PyResult<Vec<u64>> {
        if self.0.pipe.is_some() && self.0.pipe_owner != std::process::id() {
            return Ok(Vec::new());
        }
        let mut keys = locked(&self.0.keys);
        if let (false, Some((reader, _))) = (keys.is_empty(), &self.0.pipe) {
            (&*reader).read_exact(&mut [0])?;
        }
        Ok(std::mem::take(&mut keys))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Bell>()
}
