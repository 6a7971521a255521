//! Python values as the core's. An unusable one is a `ConfigError` that names the argument, but not the value.

use std::time::Duration;

use crosslock::internal::{self, duration_from_seconds};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString, PyTuple};

use crate::errors::{config_error, to_python};
use crate::interpreter;

pub fn wrong_type(what: &str, expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    match value.get_type().name() {
        Ok(found) => config_error(format!("{what} must be {expected}, not {found}")),
        Err(error) => error,
    }
}

pub fn text<'a>(what: &str, value: &'a Bound<'_, PyAny>) -> PyResult<&'a str> {
    let text = value.cast::<PyString>().map_err(|_| wrong_type(what, "a str", value))?;
    text.to_str().map_err(|_| config_error(format!("{what} must be valid Unicode, without lone surrogates")))
}

/// Checked at once, so that nothing copies a name of any length.
pub fn lock_name<'a>(value: &'a Bound<'_, PyAny>) -> PyResult<&'a str> {
    let name = text("a lock name", value)?;
    internal::check_name(name).map(|()| name).map_err(to_python)
}

pub fn count(what: &str, value: &Bound<'_, PyAny>) -> PyResult<u32> {
    match value.extract() {
        Ok(count) if !value.is_instance_of::<PyBool>() => Ok(count),
        _ => Err(config_error(format!("{what} must be a whole number from 1, not {value:?}"))),
    }
}

/// Not by truth, which would take the text "false" for true.
pub fn flag(what: &str, value: &Bound<'_, PyAny>) -> PyResult<bool> {
    value.extract().map_err(|_| wrong_type(what, "True or False", value))
}

/// From seconds or a `timedelta`.
pub fn duration(what: &str, value: &Bound<'_, PyAny>) -> PyResult<Duration> {
    let py = value.py();
    let seconds = value.extract::<f64>().or_else(|_| {
        interpreter::call(&value.getattr("total_seconds")?, &PyTuple::empty(py))?.extract::<f64>()
    });
    match seconds {
        Ok(seconds) if !value.is_instance_of::<PyBool>() => {
            duration_from_seconds(what, seconds).map_err(to_python)
        }
        Err(interrupt) if !interrupt.is_instance_of::<PyException>(py) => Err(interrupt),
        _ => Err(wrong_type(what, "a number of seconds or a timedelta", value)),
    }
}

/// Checks a duration that the package counts down itself.
#[pyfunction]
fn seconds(what: &str, value: &Bound<'_, PyAny>) -> PyResult<f64> {
    duration(what, value).map(|duration| duration.as_secs_f64())
}

#[pyfunction]
fn check_name(value: &Bound<'_, PyAny>) -> PyResult<()> {
    lock_name(value).map(drop)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(check_name, module)?)?;
    module.add_function(wrap_pyfunction!(seconds, module)?)
}
