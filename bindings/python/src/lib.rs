//! The private native module of the Python package. `python/crosslock/_native.pyi` declares what it exports.
//!
//! No Rust thread ever enters Python. A call that waits returns an [`operation::Operation`], which a Python
//! thread polls; the core's thread only pushes to a [`wake_queue::WakeQueue`].

mod arguments;
mod client;
mod clock;
mod command;
mod election;
mod errors;
mod events;
mod exit;
mod hold;
mod interpreter;
mod leases;
mod operation;
mod request;
mod testing;
mod transaction;
mod wake_queue;
mod zookeeper;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    interpreter::refuse_subinterpreter(module.py())?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("MAX_NAMES", crosslock::internal::MAX_NAMES)?;
    arguments::register(module)?;
    client::register(module)?;
    clock::register(module)?;
    command::register(module)?;
    election::register(module)?;
    errors::register(module)?;
    events::register(module)?;
    exit::register(module)?;
    hold::register(module)?;
    leases::register(module)?;
    operation::register(module)?;
    request::register(module)?;
    testing::register(module)?;
    transaction::register(module)?;
    wake_queue::register(module)?;
    zookeeper::register(module)?;
    Ok(())
}
