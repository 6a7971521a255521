//! What to acquire, and on which terms.

use std::sync::Arc;
use std::time::Duration;

use crosslock::Lock;
use crosslock::internal::{check_lock, client_id};
use pyo3::prelude::*;

use crate::arguments::{count, duration, text};
use crate::client::Client;
use crate::errors::{config_error, to_python};
use crate::hold::{Guard, Hold};
use crate::operation::Operation;

enum Subject {
    Lock(String),
    All(Vec<String>),
    Semaphore(String, u32),
    InstanceId(String, u32),
}

/// A checked description of a lock. It finds its client at each acquisition.
#[pyclass(frozen, module = "crosslock._native")]
struct Request {
    client: Client,
    subject: Subject,
    timeout: Option<Duration>,
    ttl: Option<Duration>,
    max_hold: Option<Duration>,
    metadata: Option<String>,
}

impl Request {
    fn with_terms<G: Send + 'static>(&self, mut lock: Lock<G>) -> Lock<G> {
        if let Some(timeout) = self.timeout {
            lock = lock.timeout(timeout);
        }
        if let Some(ttl) = self.ttl {
            lock = lock.ttl(ttl);
        }
        if let Some(max_hold) = self.max_hold {
            lock = lock.max_hold(max_hold);
        }
        if let Some(metadata) = &self.metadata {
            lock = lock.metadata(metadata);
        }
        lock
    }

    fn check(&self) -> crosslock::Result<()> {
        match &self.subject {
            Subject::Lock(name) => check_lock(&self.with_terms(crosslock::lock(name))),
            Subject::All(names) => check_lock(&self.with_terms(crosslock::lock_all(names))),
            Subject::Semaphore(name, limit) => {
                check_lock(&self.with_terms(crosslock::semaphore(name, *limit)))
            }
            Subject::InstanceId(name, limit) => {
                check_lock(&self.with_terms(crosslock::instance_id(name, *limit)))
            }
        }
    }

    fn start<G: Send + 'static>(
        &self,
        lock: Lock<G>,
        guard: fn(G) -> Guard,
        id: usize,
        once: bool,
    ) -> Operation {
        let (lock, hold) = (self.with_terms(lock), move |held| Hold::new(guard(held), id));
        match once {
            true => Operation::new(async move { Ok(lock.try_acquire().await?.map(hold)) }),
            false => Operation::new(async move { lock.await.map(hold) }),
        }
    }
}

type Any<'py> = Bound<'py, PyAny>;

#[pymethods]
impl Request {
    /// `terms` are the timeout, ttl, max_hold and metadata.
    #[new]
    fn new<'py>(
        client: &Client,
        kind: &str,
        subject: &Any<'py>,
        limit: &Any<'py>,
        terms: (Option<Any<'py>>, Option<Any<'py>>, Option<Any<'py>>, Option<Any<'py>>),
    ) -> PyResult<Request> {
        let name = |value: &Any<'py>| text("a lock name", value).map(str::to_owned);
        let subject = match kind {
            "lock" => Subject::Lock(name(subject)?),
            "lock_all" => {
                Subject::All(subject.try_iter()?.map(|each| name(&each?)).collect::<PyResult<_>>()?)
            }
            "semaphore" => Subject::Semaphore(name(subject)?, count("limit", limit)?),
            "instance_id" => Subject::InstanceId(name(subject)?, count("limit", limit)?),
            _ => return Err(config_error(format!("there is no lock of the kind {kind:?}"))),
        };
        let (timeout, ttl, max_hold, metadata) = terms;
        let request = Request {
            client: client.clone(),
            subject,
            timeout: timeout.map(|value| duration("timeout", &value)).transpose()?,
            ttl: ttl.map(|value| duration("ttl", &value)).transpose()?,
            max_hold: max_hold.map(|value| duration("max_hold", &value)).transpose()?,
            metadata: metadata.map(|value| text("metadata", &value).map(str::to_owned)).transpose()?,
        };
        request.check().map_err(to_python)?;
        Ok(request)
    }

    /// With `once`, it makes one attempt and gives `None` if the lock is taken.
    fn acquire(&self, once: bool) -> PyResult<Operation> {
        let client = self.client.resolve()?;
        let id = client_id(&client);
        Ok(match &self.subject {
            Subject::Lock(name) => self.start(client.lock(name), Guard::One, id, once),
            Subject::All(names) => {
                self.start(client.lock_all(names), |all| Guard::All(Arc::new(all)), id, once)
            }
            Subject::Semaphore(name, limit) => {
                self.start(client.semaphore(name, *limit), Guard::One, id, once)
            }
            Subject::InstanceId(name, limit) => {
                self.start(client.instance_id(name, *limit), Guard::One, id, once)
            }
        })
    }

    #[getter]
    fn waits_for_ever(&self) -> bool {
        self.timeout.is_none_or(|timeout| timeout == Duration::MAX)
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Request>()
}
