//! What to acquire, and with which options.

use std::time::Duration;

use crosslock::Lock;
use crosslock::internal::{Guard, LockOptions, check_lock, client_id};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::{count, duration, flag, lock_name, text};
use crate::client::Client;
use crate::errors::{config_error, to_python};
use crate::hold::Hold;
use crate::operation::Operation;

enum Subject {
    Lock(String),
    All(Vec<String>),
    Semaphore(String, u32),
    InstanceId(String, u32),
    /// With `within` and `retry`.
    Once(String, Duration, bool),
}

/// A checked description of a lock. It finds its client at each acquisition.
#[pyclass(frozen, module = "crosslock._native")]
struct Request {
    client: Client,
    subject: Subject,
    options: LockOptions,
}

impl Request {
    fn check(&self) -> crosslock::Result<()> {
        match &self.subject {
            Subject::Lock(name) => check_lock(&self.options.apply(crosslock::lock(name))),
            Subject::All(names) => check_lock(&self.options.apply(crosslock::lock_all(names))),
            Subject::Semaphore(name, limit) => {
                check_lock(&self.options.apply(crosslock::semaphore(name, *limit)))
            }
            Subject::InstanceId(name, limit) => {
                check_lock(&self.options.apply(crosslock::instance_id(name, *limit)))
            }
            Subject::Once(name, within, _) => {
                self.options.begin_once(crosslock::once(name, *within)).map(drop)
            }
        }
    }

    fn start<G: Send + 'static>(
        &self,
        lock: Lock<G>,
        guard: fn(G) -> Guard,
        id: usize,
        try_once: bool,
    ) -> Operation {
        let (lock, hold) = (self.options.apply(lock), move |held| Hold::new(guard(held), id));
        match try_once {
            true => Operation::new(async move { Ok(lock.try_acquire().await?.map(hold)) }),
            false => Operation::new(async move { lock.await.map(hold) }),
        }
    }
}

type Any<'py> = Bound<'py, PyAny>;

/// From the timeout, ttl, max_hold and metadata, and then perhaps `shared`.
pub fn lock_options(options: &Any<'_>) -> PyResult<LockOptions> {
    let options = options.cast::<PyTuple>()?;
    let given = |index: usize| {
        (index < options.len())
            .then(|| options.get_item(index).ok())
            .flatten()
            .filter(|value| !value.is_none())
    };
    Ok(LockOptions {
        timeout: given(0).map(|value| duration("timeout", &value)).transpose()?,
        ttl: given(1).map(|value| duration("ttl", &value)).transpose()?,
        max_hold: given(2).map(|value| duration("max_hold", &value)).transpose()?,
        metadata: given(3).map(|value| text("metadata", &value).map(str::to_owned)).transpose()?,
        is_shared: given(4).map_or(Ok(false), |value| flag("shared", &value))?,
    })
}

#[pymethods]
impl Request {
    /// `options` are those of [`lock_options`]. After them, `once` has `within` and `retry`.
    #[new]
    fn new<'py>(
        client: &Client,
        kind: &str,
        subject: &Any<'py>,
        limit: &Any<'py>,
        options: &Any<'py>,
    ) -> PyResult<Request> {
        let name = |value: &Any<'py>| lock_name(value).map(str::to_owned);
        let subject = match kind {
            "lock" => Subject::Lock(name(subject)?),
            "lock_all" => {
                Subject::All(subject.try_iter()?.map(|each| name(&each?)).collect::<PyResult<_>>()?)
            }
            "semaphore" => Subject::Semaphore(name(subject)?, count("limit", limit)?),
            "instance_id" => Subject::InstanceId(name(subject)?, count("limit", limit)?),
            "once" => {
                let (within, retry) = (options.get_item(5)?, options.get_item(6)?);
                Subject::Once(name(subject)?, duration("within", &within)?, flag("retry", &retry)?)
            }
            _ => return Err(config_error(format!("there is no lock of the kind {kind:?}"))),
        };
        let options = lock_options(options)?;
        let request = Request { client: client.clone(), subject, options };
        request.check().map_err(to_python)?;
        Ok(request)
    }

    /// With `try_once`, it makes one attempt and gives `None` if the lock is taken.
    fn acquire(&self, try_once: bool) -> PyResult<Operation> {
        let client = self.client.resolve()?;
        let id = client_id(&client);
        Ok(match &self.subject {
            Subject::Lock(name) => self.start(client.lock(name), Guard::One, id, try_once),
            Subject::All(names) => self.start(client.lock_all(names), Guard::all, id, try_once),
            Subject::Semaphore(name, limit) => {
                self.start(client.semaphore(name, *limit), Guard::One, id, try_once)
            }
            Subject::InstanceId(name, limit) => {
                self.start(client.instance_id(name, *limit), Guard::One, id, try_once)
            }
            Subject::Once(name, within, retry) => {
                let beginning =
                    self.options.begin_once(client.once(name, *within).retry(*retry)).map_err(to_python)?;
                Operation::new(async move { Ok(beginning.await?.map(|run| Hold::new(Guard::Once(run), id))) })
            }
        })
    }

    #[getter]
    fn waits_for_ever(&self) -> bool {
        self.options.timeout.is_none_or(|timeout| timeout == Duration::MAX)
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Request>()
}
