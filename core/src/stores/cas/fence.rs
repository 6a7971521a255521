//! The store's one fence counter.

use super::{Backend, Record, RecordKey, Resending};
use crate::stores::common::fence_after;
use crate::stores::common::prelude::*;

/// Raises the counter.
///
/// Whoever loses a race takes the winner's number instead of trying again. That number was written after this
/// draw began, which is all that a draw promises.
pub(super) async fn draw<B: Backend>(backend: &Arc<Resending<B>>, above: u64) -> Result<u64> {
    let (last, mut version) = read(backend).await?;
    let last = last.max(above);
    loop {
        let fence = fence_after(last);
        if backend.put(&RecordKey::Fence, Record::Counter { fence }, version).await?.is_some() {
            return Ok(fence);
        }
        version = match read(backend).await? {
            (winners, _) if winners > last => return Ok(winners),
            (_, version) => version,
        };
    }
}

async fn read<B: Backend>(backend: &Resending<B>) -> Result<(u64, Option<B::Version>)> {
    let Some(stored) = backend.get(&RecordKey::Fence).await? else { return Ok((0, None)) };
    match stored.record {
        Record::Counter { fence } if fence < i64::MAX as u64 => Ok((fence, Some(stored.version))),
        _ => Err(Error::refused("the fence counter holds something that is no number")),
    }
}
