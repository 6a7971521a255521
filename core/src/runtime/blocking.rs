//! Blocking a caller's thread on one of this crate's futures.

use std::pin::pin;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::task::AtomicWaker;

use crate::base::locked;
use crate::runtime::Process;

/// A waker that one thread can sleep on.
#[derive(Default)]
pub struct Sleeper {
    state: Mutex<State>,
    sleeping: Condvar,
    driving: AtomicWaker,
}

#[derive(Default)]
struct State {
    is_woken: bool,
    /// Notifying is a system call even when nobody waits.
    is_asleep: bool,
}

impl Sleeper {
    /// Returns once it has been woken since the last call, or after about `limit`.
    pub fn sleep(&self, limit: Duration) {
        let process = Process::running().filter(|_| !limit.is_zero() && !locked(&self.state).is_woken);
        let blocked = process.map(|process| process.background.block());
        if let Some(blocked) = &blocked {
            blocked.drive_until(self.woken());
            drop(self.driving.take());
        }
        let mut state = locked(&self.state);
        state.is_asleep = true;
        let slept = self.sleeping.wait_timeout_while(state, limit, |state| !state.is_woken);
        *slept.unwrap_or_else(PoisonError::into_inner).0 = State::default();
    }

    fn woken(&self) -> impl Future<Output = ()> {
        std::future::poll_fn(|context| {
            self.driving.register(context.waker());
            if locked(&self.state).is_woken { Poll::Ready(()) } else { Poll::Pending }
        })
    }
}

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        let was = std::mem::replace(&mut *locked(&self.state), State { is_woken: true, is_asleep: false });
        if was.is_asleep { self.sleeping.notify_one() } else { self.driving.wake() }
    }
}

/// Blocks this thread on one of this crate's futures, even on a thread of some async runtime.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    let mut work = pin!(tokio::task::coop::unconstrained(work));
    let sleeper = Arc::<Sleeper>::default();
    let waker = Waker::from(sleeper.clone());
    loop {
        match work.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(result) => return result,
            Poll::Pending => sleeper.sleep(Duration::MAX),
        }
    }
}

#[test]
fn a_wake_up_reaches_a_sleeper_that_is_driving() {
    let (sleeper, driver) = (Arc::<Sleeper>::default(), Arc::<Sleeper>::default());
    let (mut woken, waker) = (pin!(sleeper.woken()), Waker::from(driver.clone()));
    let mut poll = || woken.as_mut().poll(&mut Context::from_waker(&waker));
    assert!(poll().is_pending());
    sleeper.wake_by_ref();
    assert!(locked(&driver.state).is_woken);
    assert!(poll().is_ready());
}
