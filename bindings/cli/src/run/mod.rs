//! `crosslock run`: take the lock, run the command, and never let it outlive the lock.

mod deadlines;
mod program;
mod progress;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::io::{ErrorKind, IsTerminal};
use std::pin::{Pin, pin};
use std::process::Command;
use std::task::{Context, Poll};
use std::time::Duration;

use crosslock::internal::{Guard, LockOptions, block_on, check_lock, fencing_token_if_allowed, uptime};
use crosslock::{Client, Error, Held};
use deadlines::{Deadlines, Step};
use progress::Progress;
pub use system::Inherited;
use system::{Job, Signals, Watchdog};

use crate::arguments::Run;
use crate::failure::{Failure, Outcome, code};
use crate::output::print_error;

/// How often to look at what cannot wake us: the holder of a busy lock, or the clock after a suspend.
const TICK: Duration = Duration::from_millis(100);
/// How long the command's children may outlive it before the wait for them is explained.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// What has become of the command and of the processes that it started.
enum State {
    Running,
    /// The command has exited, and others are left.
    Lingering,
    Gone(u8),
}

pub fn run(client: &Client, options: &Run, inherited: Inherited) -> Outcome {
    let acquiring = acquire(client, options)?;
    let signals = Signals::catch().map_err(cannot_supervise)?;

    let mut progress = Progress::new(client, options);
    let acquired = until_signalled(&signals, acquiring, || progress.show(&signals.waker()));
    drop(progress);
    let (why_not, usual_code) = match acquired {
        Err(signal) => return Ok(code::of_signal(signal)),
        Ok(Err(busy @ Error::Timeout { .. })) => (busy.to_string(), code::BUSY),
        Ok(Err(error)) => return Err(error.into()),
        Ok(Ok(None)) => (format!("skipped, because {:?} is done or is running elsewhere", options.name), 0),
        Ok(Ok(Some(guard))) => {
            let outcome = run_while_held(guard.held(), options, &signals, inherited);
            let released =
                if matches!(outcome, Ok(0)) { block_on(guard.finish()) } else { block_on(guard.release()) };
            return outcome.and_then(|code| Ok(released.map(|()| code)?));
        }
    };
    let code = options.conflict_exit_code.unwrap_or(usual_code);
    // Cron would mail a line from every host that lost the race.
    if std::io::stderr().is_terminal() { Err(Failure::new(code, why_not)) } else { Ok(code) }
}

/// It gives `None` if `--once` skips the command.
type Acquiring = Pin<Box<dyn Future<Output = crosslock::Result<Option<Guard>>>>>;

fn acquire(client: &Client, options: &Run) -> Result<Acquiring, Failure> {
    let lock = match options.limit {
        Some(limit) => client.semaphore(&options.name, limit),
        None => client.lock(&options.name),
    };
    let timeout = options.wait.or(options.no_wait.then_some(Duration::ZERO));
    let given =
        LockOptions { timeout, ttl: options.ttl, is_shared: options.shared, ..LockOptions::default() };
    let lock = given.apply(lock);
    if let Some(max_hold) = options.max_hold {
        // Only checked: `Deadlines` applies it, so that the hold stays valid while the command is stopped.
        check_lock(&lock.clone().max_hold(max_hold))?;
        if options.min_hold > options.max_hold {
            return Err(Failure::new(code::CONFIG, "--min-hold cannot be longer than --max-hold"));
        }
    }
    match options.once {
        None => Ok(Box::pin(async move { Ok(Some(Guard::One(lock.await?))) })),
        Some(_) if options.limit.is_some() => {
            Err(Failure::new(code::CONFIG, "--once cannot go with --limit"))
        }
        Some(within) => {
            let beginning = given.begin_once(client.once(&options.name, within));
            let beginning = beginning.map_err(|error| Failure::from(error).reworded("within", "--once"))?;
            Ok(Box::pin(async move { Ok(beginning.await?.map(Guard::Once)) }))
        }
    }
}

fn run_while_held(held: &Held, options: &Run, signals: &Signals, inherited: Inherited) -> Outcome {
    let began = uptime();
    // Before the fence, whose connection it would otherwise keep open.
    let watchdog = Watchdog::start().map_err(cannot_supervise)?;
    let fence = match until_signalled(signals, fencing_token_if_allowed(held), || ()) {
        Ok(fence) => fence?,
        Err(signal) => return Ok(code::of_signal(signal)),
    };
    let mut command = Command::new(program::find(&options.command[0]));
    command.args(&options.command[1..]);
    command.env("CROSSLOCK_NAME", &options.name);
    let fence = fence.inspect_err(|denial| print_error(&format!("CROSSLOCK_FENCE is left out: {denial}")));
    for (variable, value) in [("CROSSLOCK_FENCE", fence.ok()), ("CROSSLOCK_SLOT", held.slot().map(u64::from))]
    {
        match value {
            Some(value) => command.env(variable, value.to_string()),
            // That of an outer `run` would be taken for this lock's.
            None => command.env_remove(variable),
        };
    }

    let mut deadlines = Deadlines::new(held, options.max_hold);
    deadlines.next_step(false);
    deadlines.check("the command was not started")?;
    watchdog.kill_at(deadlines.kill_at());
    let mut job = Job::start(command, watchdog, inherited).map_err(|cause| {
        let code = if cause.kind() == ErrorKind::NotFound { code::NOT_FOUND } else { code::NOT_EXECUTABLE };
        Failure::new(code, format!("cannot run {:?}: {cause}", options.command[0]))
    })?;
    let code = supervise(&mut job, held, &mut deadlines, signals);
    let was_interrupted = job.was_interrupted();
    drop(job);
    deadlines.check("the command was stopped")?;

    let keep_until = began.saturating_add(options.min_hold.filter(|_| !was_interrupted).unwrap_or_default());
    while uptime() < keep_until && !held.is_lost() {
        if signals.wait(keep_until.saturating_sub(uptime()).min(TICK)).any(Signals::is_fatal) {
            break;
        }
    }
    Ok(code)
}

/// Returns the command's exit code once it and its children are gone.
fn supervise(job: &mut Job, held: &Held, deadlines: &mut Deadlines, signals: &Signals) -> u8 {
    let mut loss = Some(Box::pin(held.wait_lost()));
    let mut explain_at = None;
    loop {
        // It only serves to wake this loop.
        loss.take_if(|loss| poll(loss.as_mut(), &signals.waker()).is_ready());
        let is_lingering = match job.state() {
            State::Running => false,
            State::Lingering => true,
            State::Gone(code) => return code,
        };
        // After Ctrl-C nobody wants to wait for background children, which a shell starts with it ignored.
        let must_stop = is_lingering && job.was_interrupted();
        if is_lingering && !must_stop && uptime() >= *explain_at.get_or_insert(uptime() + QUIET_WAIT) {
            explain_at = Some(Duration::MAX);
            print_error("the command has exited; keeping the lock until the processes that it started end");
        }
        match deadlines.next_step(must_stop) {
            Step::CarryOn => {}
            Step::Terminate => job.terminate(),
            Step::Kill => job.kill(),
        }
        job.watchdog().kill_at(deadlines.kill_at());
        let pause = deadlines.longest_pause().min(if is_lingering { TICK } else { Duration::MAX });
        signals.wait(pause).for_each(|signal| job.handle(signal));
    }
}

/// Waits for `work`, or drops it and returns the signal that came first.
fn until_signalled<T>(
    signals: &Signals,
    work: impl Future<Output = T>,
    mut tick: impl FnMut(),
) -> Result<T, i32> {
    let mut work = pin!(work);
    loop {
        let result = poll(work.as_mut(), &signals.waker());
        let pause = if result.is_ready() { Duration::ZERO } else { TICK };
        if let Some(signal) = signals.wait(pause).find(|signal| Signals::is_fatal(*signal)) {
            return Err(signal);
        }
        match result {
            Poll::Ready(result) => return Ok(result),
            Poll::Pending => tick(),
        }
    }
}

fn poll<F: Future + ?Sized>(work: Pin<&mut F>, waker: &std::task::Waker) -> Poll<F::Output> {
    work.poll(&mut Context::from_waker(waker))
}

fn cannot_supervise(cause: std::io::Error) -> Failure {
    Failure::new(code::NOT_EXECUTABLE, format!("cannot watch over a command: {cause}"))
}
