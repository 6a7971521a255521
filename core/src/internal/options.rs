//! Options as the bindings get them: all at once, and each perhaps absent.

use std::time::Duration;

use crate::api::{ForceRelease, Lock};
use crate::base::Result;
use crate::recipes::election::{Candidate, Election, Terms};
use crate::recipes::once::{Once, Run};

#[derive(Default)]
pub struct LockOptions {
    pub timeout: Option<Duration>,
    pub ttl: Option<Duration>,
    pub max_hold: Option<Duration>,
    pub metadata: Option<String>,
    pub is_shared: bool,
}

impl LockOptions {
    pub fn apply<G: Send + 'static>(&self, lock: Lock<G>) -> Lock<G> {
        let lock = self.timeout.into_iter().fold(lock, Lock::timeout);
        let lock = self.ttl.into_iter().fold(lock, Lock::ttl);
        let lock = self.max_hold.into_iter().fold(lock, Lock::max_hold);
        let lock = if self.is_shared { lock.shared() } else { lock };
        self.metadata.iter().fold(lock, Lock::metadata)
    }

    /// Checks `once` with these options. The future gives `None` if the work is to be skipped.
    pub fn begin_once(&self, once: Once) -> Result<impl Future<Output = Result<Option<Run>>> + Send + use<>> {
        let once = once.with_lock(|lock| self.apply(lock));
        once.check().map(|()| once.begin())
    }

    /// Starts an election with these options. If it `has_lead`, its terms wait for the caller.
    pub fn stand(&self, candidate: Candidate, has_lead: bool) -> Result<(Election, Option<Terms>)> {
        let election = Candidate(self.apply(candidate.0)).stand(has_lead)?;
        let terms = has_lead.then(|| election.terms());
        Ok((election, terms))
    }
}

/// Another crate cannot write this struct as a literal.
pub fn force_release_limits(holder_id: Option<String>, whole_connection: bool) -> ForceRelease {
    ForceRelease { holder_id, whole_connection }
}
