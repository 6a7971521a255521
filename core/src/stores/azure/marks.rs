//! The marks of `once`, as a blob each. The service shows whole seconds, so a mark lasts up to two longer.

use super::Azure;
use super::container::{Blob, Condition};
use super::error::Conflict;
use super::format::{MARKS, mark_of};
use crate::stores::common::prelude::*;

fn time_left(mark: &Blob) -> Option<Duration> {
    let lasts_ms = str::from_utf8(&mark.content).ok()?.parse().ok()?;
    Some(Duration::from_millis(lasts_ms).saturating_sub(mark.age))
}

fn has_run_out(mark: &Blob) -> bool {
    time_left(mark) == Some(Duration::ZERO)
}

#[async_trait]
impl Marks for Azure {
    async fn is_marked(&self, name: &str) -> Result<bool> {
        let mark = self.container.read(&mark_of(&self.account.directory, name)).await?;
        Ok(mark.is_some_and(|mark| !has_run_out(&mark)))
    }

    async fn mark(&self, name: &str, lasts: Duration) -> Result<()> {
        let (blob, mut seen) = (mark_of(&self.account.directory, name), None::<Blob>);
        loop {
            let lasts = lasts.max(seen.as_ref().and_then(time_left).unwrap_or_default());
            let condition = seen.as_ref().map_or(Condition::Absent, |mark| Condition::Unchanged(&mark.etag));
            match self.container.write(&blob, (lasts.as_millis() + 1).to_string().into(), condition).await? {
                Ok(_) => return Ok(()),
                Err(Conflict::Leased | Conflict::NoContainer) => {
                    let cause = format!("the blob {blob:?} has a lease, or its container is gone");
                    return Err(Error::refused(cause));
                }
                Err(_) => seen = self.container.read(&blob).await?,
            }
        }
    }

    async fn unmark(&self, name: &str) -> Result<()> {
        // The condition keeps a request that arrives twice from hitting a later mark.
        let blob = mark_of(&self.account.directory, name);
        let Some(mark) = self.container.read(&blob).await? else { return Ok(()) };
        self.container.delete(&blob, mark.etag).await.map(drop)
    }

    async fn sweep_marks(&self) -> Result<()> {
        let mut blobs = self.container.blobs(MARKS, false).await?;
        // A short job ends before its sweep does, and must not always look at the same ones.
        fastrand::shuffle(&mut blobs);
        for blob in blobs {
            if let Some(mark) = self.container.read(&blob).await?.filter(has_run_out) {
                _ = self.container.delete(&blob, mark.etag).await?;
            }
        }
        Ok(())
    }
}
