//! The marks of `once`, as records that say how long they last.

use super::{Backend, CasStore, Record, RecordKey, Stored};
use crate::stores::common::prelude::*;

#[async_trait]
impl<B: Backend> Marks for CasStore<B> {
    async fn is_marked(&self, name: &str) -> Result<bool> {
        let stored = self.backend.get(&RecordKey::Mark(name.into())).await?;
        Ok(stored.is_some_and(|stored| !stored.has_run_out(&self.timing())))
    }

    async fn mark(&self, name: &str, lasts: Duration) -> Result<()> {
        let (key, mut version, mut left) = (RecordKey::Mark(name.into()), None, Duration::ZERO);
        while self.backend.put(&key, Record::mark(name, lasts.max(left)), version).await?.is_none() {
            let stored = self.backend.get(&key).await?;
            left = stored.as_ref().and_then(Stored::time_left).unwrap_or_default();
            version = stored.map(|stored| stored.version);
        }
        Ok(())
    }

    async fn unmark(&self, name: &str) -> Result<()> {
        let key = RecordKey::Mark(name.into());
        while let Some(stored) = self.backend.get(&key).await? {
            if self.backend.delete(&key, stored.version).await? {
                break;
            }
        }
        Ok(())
    }

    async fn sweep_marks(&self) -> Result<()> {
        self.sweep().await
    }
}
