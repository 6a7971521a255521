//! Deleting what dead holders and expired marks have left behind.

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Backend, CasStore, Stored};
use crate::store::report_progress;
use crate::stores::common::prelude::*;

pub(super) const GAP: Duration = Duration::from_secs(600);
const LONGEST_SWEEP: Duration = Duration::from_secs(60);
const DELETES_AT_ONCE: usize = 8;

impl<B: Backend> CasStore<B> {
    /// Other libraries' records are left to them.
    pub(super) async fn sweep(&self) -> Result<()> {
        let mut old = self.backend.sweepable().await?;
        old.retain(|stored| stored.has_run_out(&self.timing()) && !stored.record.is_foreign());
        let delete = |stored: Stored<B::Version>| async move {
            self.backend.delete(&stored.record.key(), stored.version).await.map(|_| report_progress())
        };
        stream::iter(old).map(Ok).try_for_each_concurrent(DELETES_AT_ONCE, delete).await
    }

    /// Called with each grant. A client's first sweep comes early if it has found that holders die.
    pub(super) fn sweep_if_due(self: &Arc<Self>, has_taken_over: bool) {
        let (due, has_swept) = &mut *locked(&self.next_sweep);
        if due.has_passed() || (has_taken_over && !*has_swept) {
            (*due, *has_swept) = (Moment::now() + GAP, true);
            let store = self.clone();
            // What it misses is left for the next.
            tokio::spawn(within(Moment::now() + LONGEST_SWEEP, async move { store.sweep().await }));
        }
    }
}
