//! A client, and looking at its store's holders.

use std::time::UNIX_EPOCH;

use crosslock::Holder;
use crosslock::internal::{
    Variables, chosen_client, client_id, connect_moving, default_client, duration_from_seconds,
    force_release_limits, swap_configured,
};
use pyo3::prelude::*;

use crate::arguments::{lock_name, text};
use crate::errors::to_python;
use crate::operation::Operation;

/// Without a client of its own it stands for the default store, whichever that is at each call.
#[pyclass(frozen, module = "crosslock._native")]
#[derive(Clone)]
pub struct Client(Option<crosslock::Client>);

impl Client {
    pub fn resolve(&self) -> PyResult<crosslock::Client> {
        self.0.clone().map_or_else(default_client, Ok).map_err(to_python)
    }

    /// Like `resolve`, but it does not fall back on `local://`.
    pub fn chosen(&self) -> PyResult<Option<crosslock::Client>> {
        match self.0.clone() {
            None => chosen_client(Variables::read()).map_err(to_python),
            client => Ok(client),
        }
    }
}

/// In the order of the fields of `crosslock.Holder`, with `since` in seconds from the epoch.
pub type HolderFields =
    (String, String, Option<String>, Option<String>, Option<u32>, Option<f64>, Option<String>);

pub fn fields(holder: Holder) -> HolderFields {
    let since = holder.since.and_then(|since| since.duration_since(UNIX_EPOCH).ok());
    let since = since.map(|since| since.as_secs_f64());
    (holder.id, holder.key, holder.name, holder.host, holder.pid, since, holder.metadata)
}

#[pymethods]
impl Client {
    #[new]
    fn new(url: &Bound<'_, PyAny>, previous: Option<&Bound<'_, PyAny>>) -> PyResult<Client> {
        let previous = previous.map(|url| text("the previous URL", url)).transpose()?;
        Ok(Client(Some(connect_moving(text("the store's URL", url)?, previous).map_err(to_python)?)))
    }

    #[staticmethod]
    fn default() -> Client {
        Client(None)
    }

    /// Makes this the configured client (the default one unsets it), and returns the one before.
    fn configure(&self) -> Client {
        Client(swap_configured(self.0.clone()))
    }

    #[getter]
    fn is_default(&self) -> bool {
        self.0.is_none()
    }

    #[getter]
    fn id(&self) -> PyResult<usize> {
        Ok(client_id(&self.resolve()?))
    }

    /// The URL without secrets or options.
    #[getter]
    fn label(&self) -> PyResult<String> {
        Ok(self.resolve()?.to_string())
    }

    #[pyo3(signature = (seconds = 0.0))]
    fn close(&self, seconds: f64) -> PyResult<Operation> {
        let timeout = duration_from_seconds("timeout", seconds).map_err(to_python)?;
        Ok(Operation::infallible(self.resolve()?.close_within(timeout)))
    }

    fn clear_once(&self, name: &Bound<'_, PyAny>) -> PyResult<Operation> {
        Ok(Operation::new(self.resolve()?.clear_once(lock_name(name)?)))
    }

    fn holder(&self, name: &Bound<'_, PyAny>) -> PyResult<Operation> {
        let holder = self.resolve()?.holder(lock_name(name)?);
        Ok(Operation::new(async { Ok(holder.await?.map(fields)) }))
    }

    fn holders(&self) -> PyResult<Operation> {
        let holders = self.resolve()?.holders();
        Ok(Operation::new(async { Ok(holders.await?.into_iter().map(fields).collect::<Vec<_>>()) }))
    }

    fn force_release(
        &self,
        name: &Bound<'_, PyAny>,
        holder_id: Option<&Bound<'_, PyAny>>,
        whole_connection: bool,
    ) -> PyResult<Operation> {
        let holder_id = holder_id.map(|id| text("holder_id", id).map(str::to_owned)).transpose()?;
        let limits = force_release_limits(holder_id, whole_connection);
        let broken = self.resolve()?.force_release(lock_name(name)?, limits);
        Ok(Operation::new(async { Ok(broken.await?.map(fields)) }))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Client>()
}
