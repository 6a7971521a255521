//! A mark is written on both stores, and counts if either has it.

use futures_util::future::try_join_all;

use super::Moving;
use crate::stores::common::prelude::*;

#[async_trait]
impl Marks for Moving {
    async fn is_marked(&self, name: &str) -> Result<bool> {
        let looks = self
            .sides
            .each_ref()
            .map(async |side| side.explained(side.store.is_marked(&side.name(name)).await));
        Ok(try_join_all(looks).await?.contains(&true))
    }

    async fn mark(&self, name: &str, lasts: Duration) -> Result<()> {
        // One store's failure must not keep the mark from the other.
        let [old, new] = self
            .sides
            .each_ref()
            .map(async |side| side.explained(side.store.mark(&side.name(name), lasts).await));
        let (old, new) = tokio::join!(old, new);
        old.and(new)
    }

    async fn unmark(&self, name: &str) -> Result<()> {
        let removals =
            self.sides.each_ref().map(async |side| side.explained(side.store.unmark(&side.name(name)).await));
        try_join_all(removals).await.map(drop)
    }

    async fn sweep_marks(&self) -> Result<()> {
        let sweeps = self.sides.each_ref().map(async |side| side.explained(side.store.sweep_marks().await));
        try_join_all(sweeps).await.map(drop)
    }
}
