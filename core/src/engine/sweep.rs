//! Sweeping away the marks of `once` that have run out, in passing.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use crate::base::{Moment, locked, log};

const SHORTEST_GAP: Duration = Duration::from_secs(1);
/// A sweep may read every mark, so it takes at most this fraction of the time.
const GAP_PER_SWEEP: u32 = 100;

impl Engine {
    /// Starts a sweep, unless there was one lately. An exit waits for it, or a short job would never finish one.
    pub fn sweep_marks_if_due(self: &Arc<Self>) {
        let mut next_sweep = locked(&self.next_sweep);
        if !next_sweep.has_passed() {
            return;
        }
        *next_sweep = Moment::NEVER;
        let (engine, unfinished, began) = (self.clone(), self.process.releases.begin(), Moment::now());
        self.process.runtime.spawn(async move {
            let sweep =
                engine.run(|engine| async move { engine.long_call(|| engine.store.sweep_marks()).await });
            if let Err(error) = sweep.await
                && !error.is_closed()
            {
                log!(info, "{}", engine.target.explain("remove old marks", None, error));
            }
            *locked(&engine.next_sweep) = Moment::now() + (began.elapsed() * GAP_PER_SWEEP).max(SHORTEST_GAP);
            drop(unfinished);
        });
    }
}
