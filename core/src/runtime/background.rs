//! The thread that drives the runtime, and lends it to a caller that would otherwise sleep beside it.
//!
//! A reply wakes whoever drives, and waking the caller from there takes as long again. So a thread that blocks
//! on one quick call after another, with no other thread blocked, drives while it waits. Each loan is short,
//! and ends by the clock: a caller that stops calling holds up no other work for longer than that.

use std::cell::Cell;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use tokio::runtime::{Handle, Runtime};
use tokio::sync::Notify;

use super::stack;
use crate::base::{Moment, locked, until};

const LOAN: Duration = Duration::from_millis(2);
/// Handing over costs wake-ups too, so it takes this many waits in a row, each within a [`LOAN`] of the last.
const QUICK_WAITS: u32 = 8;

thread_local! {
    static IS_DRIVING: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is running the runtime's tasks, all of which stop if it blocks.
pub(crate) fn is_driving() -> bool {
    IS_DRIVING.get()
}

#[derive(Default)]
pub(crate) struct Background {
    runtime: OnceLock<Runtime>,
    state: Mutex<State>,
    /// Tells whoever drives that `is_lent` has changed.
    changed: Notify,
    /// Tells the thread that the loan has ended early.
    returned: Condvar,
    /// Tells whoever waits for a turn to look again.
    turn_ended: Condvar,
}

#[derive(Default)]
struct State {
    blocked_callers: usize,
    quick_waits: u32,
    last_wait: Option<Moment>,
    is_lent: bool,
    is_driven: bool,
    /// Someone may be waiting for the turn to end. Notifying is a system call even when nobody is.
    is_turn_wanted: bool,
}

impl State {
    fn must_wait_for_turn(&mut self) -> bool {
        self.is_turn_wanted |= self.is_driven;
        self.is_driven
    }

    fn loan_left(&self) -> Duration {
        self.last_wait.map_or(Duration::ZERO, |began| (began + LOAN).remaining())
    }
}

/// Counts a caller as blocked until it is dropped.
pub(crate) struct Blocked<'a> {
    background: &'a Background,
    may_drive: bool,
}

/// The right to drive. tokio can queue a second driver itself, but does so with a thread-local, and panics on a
/// thread that is ending. A destructor there may well lock.
struct Turn<'a>(&'a Background);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        IS_DRIVING.set(false);
        let mut state = locked(&self.0.state);
        state.is_driven = false;
        if std::mem::take(&mut state.is_turn_wanted) {
            drop(state);
            self.0.turn_ended.notify_all();
        }
    }
}

impl Background {
    /// The thread's whole life.
    pub fn run(&self, runtime: Runtime) -> ! {
        let runtime = self.runtime.get_or_init(|| runtime);
        loop {
            let state = self.turn_ended.wait_while(locked(&self.state), State::must_wait_for_turn);
            let turn = self.take_turn(state.unwrap_or_else(PoisonError::into_inner));
            runtime.block_on(self.until_lent_is(true));
            drop(turn);
            let mut state = locked(&self.state);
            while let left = state.loan_left()
                && state.is_lent
                && !left.is_zero()
            {
                state = self.returned.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0;
            }
            (state.is_lent, state.quick_waits) = (false, 0);
            drop(state);
            self.changed.notify_waiters();
        }
    }

    pub fn block(&self) -> Blocked<'_> {
        // One runtime cannot be driven from within another.
        let is_able =
            stack::has_room() && Handle::try_current().is_err_and(|cause| cause.is_missing_context());
        let mut state = locked(&self.state);
        state.blocked_callers += 1;
        let is_quick = is_able && state.blocked_callers == 1 && !state.loan_left().is_zero();
        state.quick_waits = if is_quick { state.quick_waits.saturating_add(1) } else { 0 };
        state.last_wait = Some(Moment::now());
        let may_drive = state.quick_waits >= QUICK_WAITS;
        if std::mem::replace(&mut state.is_lent, may_drive) != may_drive {
            drop(state);
            self.changed.notify_waiters();
            self.returned.notify_one();
            self.turn_ended.notify_all();
        }
        Blocked { background: self, may_drive }
    }

    fn take_turn(&self, mut state: MutexGuard<State>) -> Option<Turn<'_>> {
        (!std::mem::replace(&mut state.is_driven, true)).then(|| {
            IS_DRIVING.set(true);
            Turn(self)
        })
    }

    async fn until_lent_is(&self, wanted: bool) {
        until(&self.changed, || (locked(&self.state).is_lent == wanted).then_some(())).await;
    }
}

impl Blocked<'_> {
    /// Drives the runtime, if this caller has it on loan, until `woken` resolves or the loan ends.
    pub fn drive_until(&self, woken: impl Future<Output = ()>) {
        let Some(runtime) = self.background.runtime.get().filter(|_| self.may_drive) else { return };
        let Background { turn_ended, state, .. } = self.background;
        let waited = turn_ended
            .wait_timeout_while(locked(state), LOAN, |state| state.is_lent && state.must_wait_for_turn());
        let Some(_turn) = self.background.take_turn(waited.unwrap_or_else(PoisonError::into_inner).0) else {
            return;
        };
        runtime.block_on(async {
            tokio::select! {
                biased;
                () = woken => {}
                () = self.background.until_lent_is(false) => {}
            }
        });
    }
}

impl Drop for Blocked<'_> {
    fn drop(&mut self) {
        locked(&self.background.state).blocked_callers -= 1;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, mpsc};
    use std::thread::{self, ThreadId};

    use futures_util::FutureExt;
    use tokio::runtime::Builder;

    use super::*;

    const STUCK: Duration = Duration::from_secs(60);

    fn started() -> (Arc<Background>, Handle) {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (background, handle) = (Arc::<Background>::default(), runtime.handle().clone());
        let driver = background.clone();
        thread::spawn(move || driver.run(runtime));
        (background, handle)
    }

    /// Blocks for a task, and gives the thread that ran it.
    fn call(background: &Background, runtime: &Handle) -> ThreadId {
        let task = runtime.spawn(async { thread::current().id() }).map(Result::unwrap).shared();
        let blocked = background.block();
        blocked.drive_until(task.clone().map(drop));
        crate::runtime::block_on(task)
    }

    fn call_until_driving(background: &Background, runtime: &Handle) {
        let gives_up_at = Moment::now() + STUCK;
        while call(background, runtime) != thread::current().id() {
            assert!(!gives_up_at.has_passed(), "the runtime was never lent");
        }
    }

    #[test]
    fn work_goes_on_after_a_borrower_stops_calling() {
        let (background, runtime) = started();
        for _ in 0..20 {
            call_until_driving(&background, &runtime);
            let (report, reported) = mpsc::channel();
            runtime.spawn(async move {
                tokio::time::sleep(Duration::from_millis(1)).await;
                report.send(()).unwrap();
            });
            reported.recv_timeout(STUCK).unwrap();
        }
    }

    #[test]
    fn a_long_wait_does_not_keep_the_runtime() {
        let (background, runtime) = started();
        let (report, reported) = mpsc::channel();
        thread::spawn(move || {
            call_until_driving(&background, &runtime);
            let loan = std::iter::repeat_with(|| background.block()).find(|blocked| blocked.may_drive);
            loan.unwrap().drive_until(std::future::pending());
            report.send(()).unwrap();
        });
        reported.recv_timeout(STUCK).unwrap();
    }

    #[test]
    #[cfg_attr(windows, ignore = "no thread can start while such a destructor runs")]
    fn a_caller_borrows_in_the_destructor_of_a_thread_local() {
        struct BorrowsOnDrop;
        impl Drop for BorrowsOnDrop {
            fn drop(&mut self) {
                let (background, runtime) = started();
                for _ in 0..20 {
                    // The background thread is still driving when the loan begins.
                    runtime.spawn(async { thread::sleep(LOAN * 2) });
                    thread::sleep(LOAN);
                    let loan =
                        std::iter::repeat_with(|| background.block()).find(|blocked| blocked.may_drive);
                    loan.unwrap().drive_until(async {});
                    call_until_driving(&background, &runtime);
                }
            }
        }
        thread_local!(static LAST: BorrowsOnDrop = const { BorrowsOnDrop });
        // Locals are destroyed in reverse order: what tokio parks a thread with, ours, and then tokio's context.
        let ends = thread::spawn(|| {
            drop(Handle::try_current());
            LAST.with(|_| ());
            started().1.block_on(async {});
        });
        ends.join().unwrap();
    }

    #[test]
    #[cfg_attr(windows, ignore = "Wine gives no thread so small a stack")]
    fn a_caller_with_a_small_stack_never_drives() {
        let (background, _) = started();
        let never_drives = move || (0..1000).all(|_| !background.block().may_drive);
        assert!(thread::Builder::new().stack_size(256 * 1024).spawn(never_drives).unwrap().join().unwrap());
    }

    #[test]
    fn a_caller_does_not_drive_beside_another_or_within_a_runtime() {
        let (background, runtime) = started();
        let never_drives = || (0..100).all(|_| !background.block().may_drive);
        call_until_driving(&background, &runtime);
        assert!(Builder::new_current_thread().build().unwrap().block_on(async { never_drives() }));
        call_until_driving(&background, &runtime);
        let _other = background.block();
        assert!(never_drives());
    }
}
