//! The `crosslock` command. The binary, the Python package and the Node package all call [`main`].

mod arguments;
mod doctor;
mod failure;
mod holders;
mod output;
mod run;

use std::env::VarError;
use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arguments::{Action, Arguments, Store};
use clap::CommandFactory;
use crosslock::internal::{self, Level, LogRecord, Variables, connect_moving};
use failure::{Failure, Outcome, code};
use run::Inherited;

/// Runs the command with `arguments`, which leave out the program's name, and returns its exit code.
///
/// It takes over the process's signals and children, so call it on the main thread and then exit. `run` passes
/// on the process's state as it finds it, so first undo what an interpreter has changed.
#[doc(hidden)]
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let inherited = Inherited::set_aside();
    let outcome = catch_unwind(AssertUnwindSafe(|| match Arguments::read(arguments) {
        Ok(arguments) => dispatch(arguments, inherited),
        Err(usage_or_help) => {
            drop(usage_or_help.print());
            Ok(if usage_or_help.use_stderr() { code::USAGE } else { 0 })
        }
    }));
    internal::finish_releases();
    outcome.unwrap_or(Ok(code::FAILED)).unwrap_or_else(|failure| {
        output::print_error(&failure.message);
        failure.code
    })
}

fn dispatch(Arguments { store, action }: Arguments, inherited: Inherited) -> Outcome {
    // The doctor has the same things to say as findings.
    if !matches!(action, Action::Doctor) {
        // The Python and Node packages set their own handlers only when they are used to lock.
        internal::set_log_handler(Level::WARN, print_warning);
    }
    let from_environment =
        || Some(std::env::var_os("CROSSLOCK_PREVIOUS_URL")?.to_string_lossy().into_owned());
    let previous = store.previous_url.clone().or_else(from_environment);
    let connect = |url: &str| connect_moving(url, previous.as_deref());
    match action {
        Action::Run(options) => run::run(&connect(&url(store)?)?, &options, inherited),
        Action::Status(options) => holders::status(&connect(&url(store)?)?, &options),
        Action::Break(options) => holders::break_lock(&connect(&url(store)?)?, &options),
        Action::ClearOnce { name } => holders::clear_once(&connect(&url(store)?)?, &name),
        Action::Doctor => url(store).and_then(|url| doctor::doctor(&connect(&url)?, &connect(&url)?)),
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "crosslock", &mut script);
            output::print(String::from_utf8_lossy(&script).trim_end()).map(|()| 0)
        }
    }
}

/// A loss, which is the only warning that is an event, is `run`'s to report.
fn print_warning(_: Level, record: LogRecord) {
    if record.event.is_none() {
        output::print_error(&record.message);
    }
}

fn url(store: Store) -> Result<String, Failure> {
    let unusable = |message: String| Failure::new(code::CONFIG, message);
    match (store.url, store.url_file, std::env::var("CROSSLOCK_URL")) {
        (Some(url), ..) => Ok(url),
        (_, Some(path), _) => std::fs::read_to_string(&path).map_err(|cause| {
            unusable(format!(
                "cannot read --url-file {}: {cause}",
                output::unless_secret(&path.to_string_lossy())
            ))
        }),
        (.., Err(VarError::NotPresent)) => {
            // Cron and sudo drop the variable, and every host would then take a lock of its own.
            output::print_error(
                "no store is configured, so these locks exclude only this user's processes on this machine; \
                 set CROSSLOCK_URL or --url to a shared store, or to local:// if that is what you want",
            );
            Ok("local://".into())
        }
        // The default client's error says that the variable is at fault.
        (.., variable) => {
            internal::default_client_given(|| Variables { previous: None, ..Variables::read() })?;
            Ok(variable.unwrap_or_default())
        }
    }
}
