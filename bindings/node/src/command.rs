//! The `crosslock` command.

use napi_derive::napi;

#[napi(catch_unwind)]
pub fn run_command(words: Vec<String>) -> u8 {
    crosslock_cli::main(words.into_iter().map(Into::into))
}
