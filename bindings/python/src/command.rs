//! The `crosslock` command.

use std::ffi::OsString;

use pyo3::prelude::*;

#[pyfunction]
fn run_command(words: Vec<OsString>) -> u8 {
    crosslock_cli::main(words)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(run_command, module)?)
}
