//! The flags, and their help.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueHint};

use crate::output::{escaped, unless_secret};

const EXAMPLES: &str = "\
Examples:
  export CROSSLOCK_URL=postgres://app@db/app
  crosslock doctor
  crosslock run deploy -- ./deploy.sh
  crosslock status
  crosslock break deploy";

const RUN_EXAMPLES: &str = "\
Durations are seconds (5, 0.5) or have a unit (500ms, 30s, 10m, 2h).
The command gets CROSSLOCK_NAME, CROSSLOCK_FENCE and, with --limit, CROSSLOCK_SLOT.

Exit codes:
  the command's own, or 128 + n if signal n ended it
  75 busy   69 store error   70 lock lost   78 bad configuration
  2 bad flags   126 command not executable   127 command not found

Examples:
  crosslock run migrations -- ./manage.py migrate
  crosslock run -w 30 --max-hold 10m deploy -- ./deploy.sh
  crosslock run --once 20h nightly -- ./report.sh    # in cron, on every host
  crosslock run -s catalogue -- ./export.sh
  crosslock run --limit 3 encoders -- ffmpeg -i in.mov out.mp4";

const STATUS_EXAMPLES: &str = "\
Examples:
  crosslock status
  crosslock status --match 'invoice:*'
  crosslock status --json deploy | jq '.holders[0].host'";

const BREAK_EXAMPLES: &str = "\
The lock is free at once, while its holder may take a third of its ttl to notice.
Where you can, stop the holder instead.

Examples:
  crosslock break deploy
  crosslock break --yes --whole-connection deploy";

const CLEAR_ONCE_EXAMPLES: &str = "\
Examples:
  crosslock clear-once nightly";

const DOCTOR_EXAMPLES: &str = "\
Exits with 69 if a check fails.

Examples:
  crosslock doctor --url redis://cache
  crosslock doctor --url-file /run/secrets/lock-url";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  source <(crosslock completions bash)
  crosslock completions fish > ~/.config/fish/completions/crosslock.fish";

/// Run a command under a distributed lock; see and break locks
#[derive(Parser)]
#[command(name = "crosslock", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    pub store: Store,
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Args)]
#[command(next_help_heading = "Store")]
pub struct Store {
    /// The store [default: $CROSSLOCK_URL, else local://]
    #[arg(long, global = true)]
    pub url: Option<String>,
    /// Read the URL from a file, which keeps its password out of `ps`
    #[arg(long, global = true, value_name = "PATH")]
    pub url_file: Option<PathBuf>,
    /// The store that the fleet is moving from; locks are taken on both [default: $CROSSLOCK_PREVIOUS_URL]
    #[arg(long, global = true, value_name = "URL")]
    pub previous_url: Option<String>,
}

#[derive(Subcommand)]
pub enum Action {
    /// Run a command while holding a lock
    #[command(after_help = RUN_EXAMPLES)]
    Run(Run),
    /// Show who holds a lock, or all locks
    #[command(after_help = STATUS_EXAMPLES)]
    Status(Status),
    /// Take a lock away from its holder
    #[command(after_help = BREAK_EXAMPLES)]
    Break(Break),
    /// Remove the mark of `run --once`, so that the next call runs the command
    #[command(after_help = CLEAR_ONCE_EXAMPLES)]
    ClearOnce {
        /// The lock
        name: String,
    },
    /// Check that a store is safe to lock on
    #[command(after_help = DOCTOR_EXAMPLES)]
    Doctor,
    /// Print a shell's completion script
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Run {
    /// Do not wait if the lock is taken
    #[arg(short = 'n', long, alias = "nonblock", conflicts_with = "wait")]
    pub no_wait: bool,
    /// Wait this long at most [default: for ever, or 0 with --once]
    #[arg(short, long, alias = "timeout", value_name = "SECONDS", value_parser = duration)]
    pub wait: Option<Duration>,
    /// Exit with this code if the lock stays taken [default: 75, or 0 with --once]
    #[arg(short = 'E', long, value_name = "CODE")]
    pub conflict_exit_code: Option<u8>,
    /// Share the lock with other readers
    #[arg(short, long)]
    pub shared: bool,
    /// Skip the command if it is running, or has succeeded in a run that began less than this long ago
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub once: Option<Duration>,
    /// How long others wait if this host dies or is cut off [default: the URL's, else 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub ttl: Option<Duration>,
    /// Stop the command after this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub max_hold: Option<Duration>,
    /// Keep the lock this long even if the command ends sooner
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub min_hold: Option<Duration>,
    /// Let up to N commands run at once
    #[arg(long, value_name = "N")]
    pub limit: Option<u32>,
    /// The lock
    pub name: String,
    /// The command and its arguments
    #[arg(last = true, required = true, value_hint = ValueHint::CommandName)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Status {
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Only the locks whose name fits, with * for any text and ? for one character
    #[arg(long = "match", value_name = "GLOB", conflicts_with = "name")]
    pub pattern: Option<String>,
    /// The lock [default: all]
    pub name: Option<String>,
}

#[derive(Args)]
pub struct Break {
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
    /// Go ahead even if other locks go too: those on a SQL holder's connection, or a file's other readers
    #[arg(long)]
    pub whole_connection: bool,
    /// The lock that has this key, as status prints it
    #[arg(long, allow_hyphen_values = true, conflicts_with = "name")]
    pub key: Option<String>,
    /// The lock
    #[arg(required_unless_present = "key")]
    pub name: Option<String>,
}

fn duration(text: &str) -> Result<Duration, String> {
    crosslock::internal::parse_duration("it", &unless_secret(text)).map_err(|error| error.to_string())
}

impl Arguments {
    pub fn read(arguments: impl IntoIterator<Item = OsString>) -> Result<Arguments, clap::Error> {
        let arguments: Vec<OsString> = arguments.into_iter().collect();
        let mut command = Arguments::command().no_binary_name(true).bin_name("crosslock");
        let matches = command.try_get_matches_from_mut(&arguments).map_err(|mut error| {
            let action = arguments.iter().find_map(|word| command.find_subcommand(word));
            // Clap leaves the usage out when it is a flag's value that is wrong.
            if error.get(ContextKind::Usage).is_none() {
                let usage = action.unwrap_or(&command).clone().render_usage();
                error.insert(ContextKind::Usage, ContextValue::StyledStr(usage));
            }
            // flock(1) needs no `--`, so people leave it out.
            if error.kind() == ErrorKind::UnknownArgument
                && action.is_some_and(|action| action.get_name() == "run")
                && !arguments.iter().any(|word| word == "--")
            {
                let tip = "put '--' between the lock's name and the command".into();
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip]));
            }
            make_printable(error)
        })?;
        let arguments = Arguments::from_arg_matches(&matches)?;
        // Clap's own check misses a flag on each side of the action.
        if arguments.store.url.is_some() && arguments.store.url_file.is_some() {
            return Err(command.error(ErrorKind::ArgumentConflict, "give --url or --url-file, not both"));
        }
        Ok(arguments)
    }
}

/// An error repeats the word that it did not expect, which may be a misplaced URL.
fn make_printable(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
        let Some(ContextValue::String(word)) = error.get(kind) else { continue };
        let printable = escaped(&unless_secret(word));
        if printable != *word {
            error.insert(kind, ContextValue::String(printable));
            error.remove(ContextKind::Suggested);
        }
    }
    error
}
