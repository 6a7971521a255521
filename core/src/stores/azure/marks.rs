//! The marks of `once`, as a blob each. The service shows whole seconds, so a mark lasts up to two longer.

use super::Azure;
use super::container::{Blob, Condition};
use super::format::{MARKS, mark_of};
use crate::stores::common::prelude::*;

fn has_run_out(mark: &Blob) -> bool {
    let lasts_ms = str::from_utf8(&mark.content).ok().and_then(|text| text.parse().ok());
    lasts_ms.is_some_and(|lasts_ms| mark.age >= Duration::from_millis(lasts_ms))
}

#[async_trait]
impl Marks for Azure {
    async fn is_marked(&self, name: &str) -> Result<bool> {
        let mark = self.container.read(&mark_of(&self.account.directory, name)).await?;
        Ok(mark.is_some_and(|mark| !has_run_out(&mark)))
    }

    async fn mark(&self, name: &str, lasts: Duration) -> Result<()> {
        let (blob, content) = (mark_of(&self.account.directory, name), (lasts.as_millis() + 1).to_string());
        let written = self.container.write(&blob, content.into(), Condition::None).await?;
        written
            .map(drop)
            .map_err(|_| Error::refused(format!("the blob {blob:?} has a lease, or its container is gone")))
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
