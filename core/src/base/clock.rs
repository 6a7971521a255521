//! Time on a clock that keeps counting while the machine sleeps.

use std::ops::Add;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::Sleep;

/// Timers stand still during a suspend, so a long sleep looks at the real clock this often.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

#[cfg(test)]
thread_local! {
    static SIMULATION_START: std::cell::Cell<Option<tokio::time::Instant>> = const { std::cell::Cell::new(None) };
}

/// Makes this thread read tokio's clock, which a test can pause.
#[cfg(test)]
pub(crate) fn simulate_time() {
    SIMULATION_START.set(Some(tokio::time::Instant::now()));
}

/// A point in time, in nanoseconds. Arithmetic saturates at [`Moment::NEVER`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    pub const NEVER: Moment = Moment(u64::MAX);

    pub fn now() -> Moment {
        #[cfg(test)]
        if let Some(start) = SIMULATION_START.get() {
            return Moment(0) + start.elapsed();
        }
        Moment(0) + uptime()
    }

    /// The moment `limit` from now; never, without a limit.
    pub fn after(limit: Option<Duration>) -> Moment {
        limit.map_or(Moment::NEVER, |limit| Moment::now() + limit)
    }

    pub fn since(self, earlier: Moment) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    pub fn elapsed(self) -> Duration {
        Moment::now().since(self)
    }

    pub fn remaining(self) -> Duration {
        self.since(Moment::now())
    }

    pub fn has_passed(self) -> bool {
        self <= Moment::now()
    }

    pub fn round_down(self, step: Duration) -> Moment {
        Moment(self.0 - self.0 % nanos(step).max(1))
    }
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, duration: Duration) -> Moment {
        Moment(self.0.saturating_add(nanos(duration)))
    }
}

fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// The clock's reading. It may be called between a fork and an exec.
#[cfg(unix)]
pub fn uptime() -> Duration {
    #[cfg(any(target_os = "linux", target_os = "android"))]
    const CLOCK: libc::clockid_t = libc::CLOCK_BOOTTIME;
    // On macOS this is the one that counts sleep.
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;

    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place to write to, and the call has no other effect.
    let status = unsafe { libc::clock_gettime(CLOCK, &mut time) };
    // Without a clock nothing can be vouched for: the end of time makes every hold lost.
    if status == 0 { Duration::new(time.tv_sec as u64, time.tv_nsec as u32) } else { Duration::MAX }
}

/// The performance counter behind `Instant` counts sleep on Windows.
#[cfg(not(unix))]
pub fn uptime() -> Duration {
    static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed()
}

/// From half of `pause` to all of it, so that rivals do not move in step.
pub(crate) fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64() / 2.0)
}

pub(crate) async fn sleep_until(moment: Moment) {
    within(moment, std::future::pending::<()>()).await;
}

/// The result of `work`, unless `deadline` comes first. Work that is ready wins.
pub(crate) fn within<W: Future>(deadline: Moment, work: W) -> Within<W> {
    Within { work, deadline, timer: None }
}

pin_project_lite::pin_project! {
    /// Not an `async fn`, which would have room for `work` twice, at every level of nesting.
    pub(crate) struct Within<W> {
        #[pin]
        work: W,
        deadline: Moment,
        #[pin]
        timer: Option<Sleep>,
    }
}

impl<W: Future> Future for Within<W> {
    type Output = Option<W::Output>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Poll::Ready(result) = this.work.poll(context) {
            return Poll::Ready(Some(result));
        }
        while *this.deadline != Moment::NEVER {
            if let Some(timer) = this.timer.as_mut().as_pin_mut() {
                ready!(timer.poll(context));
            }
            match this.deadline.remaining() {
                Duration::ZERO => return Poll::Ready(None),
                remaining => this.timer.set(Some(tokio::time::sleep(remaining.min(LONGEST_SLEEP)))),
            }
        }
        Poll::Pending
    }
}

/// A wait that is woken later than this was not running: the process was stopped, suspended or starved.
pub(crate) const NOTICED_PAUSE: Duration = Duration::from_millis(100);

/// Like [`within`], but time in which this process did not run puts `deadline` off, since a reply could not have
/// been read in it. Gives that time too.
pub(crate) fn within_running<W: Future>(deadline: Moment, work: W) -> WithinRunning<W> {
    WithinRunning { step: within(Moment::NEVER, work), deadline, paused: Duration::ZERO }
}

pin_project_lite::pin_project! {
    pub(crate) struct WithinRunning<W> {
        #[pin]
        step: Within<W>,
        deadline: Moment,
        paused: Duration,
    }
}

impl<W: Future> Future for WithinRunning<W> {
    type Output = (Option<W::Output>, Duration);

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let now = Moment::now();
        let step_end = this.step.as_mut().project().deadline;
        let late = now.since(*step_end);
        if late > NOTICED_PAUSE {
            (*this.deadline, *this.paused) = (*this.deadline + late, *this.paused + late);
        }
        *step_end = (now + NOTICED_PAUSE).min(*this.deadline).max(now);
        loop {
            let result = ready!(this.step.as_mut().poll(context));
            if result.is_some() || this.deadline.has_passed() {
                return Poll::Ready((result, *this.paused));
            }
            *this.step.as_mut().project().deadline = (Moment::now() + NOTICED_PAUSE).min(*this.deadline);
        }
    }
}
