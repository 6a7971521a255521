//! When to try a failed request again, and when to stop.

use std::time::Duration;

use futures_util::FutureExt;

use crate::clock::{Moment, sleep_until, within};
use crate::error::{Error, Result};

/// Failures put down to a connection that went stale while idle, and retried at once.
const STALE_CONNECTIONS: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// A run of attempts that have not been answered yet.
pub(crate) struct Retry {
    pub gives_up_at: Moment,
    failures: u32,
    last_fault: Option<Error>,
}

impl Retry {
    pub fn until(gives_up_at: Moment) -> Retry {
        Retry { gives_up_at, failures: 0, last_fault: None }
    }

    /// One attempt, cut off at `limit`. Silence is blamed on the last real fault, which says more.
    pub fn attempt<T>(
        &mut self,
        limit: Moment,
        request: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        within(limit.min(self.gives_up_at), request).map(|result| {
            let result =
                result.unwrap_or_else(|| Err(self.last_fault.take().unwrap_or_else(Error::no_answer)));
            result.inspect_err(|fault| {
                self.failures += 1;
                self.last_fault = Some(fault.clone());
            })
        })
    }

    pub fn is_hopeless(&self, fault: &Error) -> bool {
        !fault.is_retryable() || self.gives_up_at.has_passed()
    }

    pub fn may_be_stale_connection(&self) -> bool {
        self.failures <= STALE_CONNECTIONS
    }

    /// Waits before the next attempt, up to `limit`.
    pub async fn pause(&self, limit: Moment) {
        if !self.may_be_stale_connection() {
            let pause = (FIRST_PAUSE * (1 << (self.failures - STALE_CONNECTIONS).min(10))).min(LONGEST_PAUSE);
            sleep_until((Moment::now() + jittered(pause)).min(limit).min(self.gives_up_at)).await;
        }
    }
}

/// From half of `pause` to all of it, so that rivals do not move in step.
pub(crate) fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// Repeats a request until it is answered, refused, or has failed for the engine's `connect_timeout`.
macro_rules! retrying {
    ($engine:expr, $request:expr) => {{
        use $crate::clock::Moment;
        let mut retry = $crate::keeper::Retry::until(Moment::now() + $engine.connect_timeout());
        loop {
            match retry.attempt(Moment::NEVER, $request).await {
                Err(fault) if !retry.is_hopeless(&fault) => retry.pause(Moment::NEVER).await,
                result => break result,
            }
        }
    }};
}
pub(crate) use retrying;
