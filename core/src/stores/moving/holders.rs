//! The holders on both stores as one list, and breaking a lock on both.

use std::collections::HashSet;

use super::{Moving, Side};
use crate::stores::common::prelude::*;

fn process_of(holder: &Holder) -> Option<(&String, u32)> {
    holder.host.as_ref().zip(holder.pid)
}

impl Side {
    async fn holder(&self, name: &str) -> Result<Option<Holder>> {
        self.explained(self.store.holder(&self.name(name)).await)
    }

    async fn holders_of(&self, name: &str) -> Result<Vec<Holder>> {
        self.explained(self.store.holders_of(&self.name(name)).await)
    }

    /// Its own prefix is replaced by the one in use.
    async fn holders(&self) -> Result<Vec<Holder>> {
        let prefix = &self.target.settings.lock_prefix;
        let renamed = |mut holder: Holder| {
            if let Some(name) = &holder.name {
                holder.name = Some(self.prefix_in_use.clone() + name.strip_prefix(prefix)?);
            }
            Some(holder)
        };
        Ok(self.explained(self.store.holders(prefix).await)?.into_iter().filter_map(renamed).collect())
    }
}

#[async_trait]
impl Inspect for Moving {
    async fn holder(&self, name: &str) -> Result<Option<Holder>> {
        match self.sides[1].holder(name).await? {
            None => self.sides[0].holder(name).await,
            holder => Ok(holder),
        }
    }

    async fn holders_of(&self, name: &str) -> Result<Vec<Holder>> {
        let (mut new, mut old) =
            (self.sides[1].holders_of(name).await?, self.sides[0].holders_of(name).await?);
        // Only readers can be on the old store alone while others are on the new one.
        let is_listed = |holder: &Holder| {
            new.iter().any(|other| !other.status.is_shared || process_of(other) == process_of(holder))
        };
        old.retain(|holder| !is_listed(holder));
        new.extend(old);
        Ok(new)
    }

    async fn are_taken(&self, names: &[Arc<str>]) -> Result<Vec<bool>> {
        let [old, new] = &self.sides;
        let on_old = old.explained(old.store.are_taken(&old.names(names)).await)?;
        let on_new = new.store.are_taken(&new.names(names)).await?;
        Ok(on_old.into_iter().zip(on_new).map(|(old, new)| old || new).collect())
    }

    /// A process that holds on both stores is listed once, from the store that knows the names.
    async fn holders(&self, _prefix: &str) -> Result<Vec<Holder>> {
        let (mut first, mut second) = (self.sides[1].holders().await?, self.sides[0].holders().await?);
        if first.iter().any(|holder| holder.name.is_none()) {
            std::mem::swap(&mut first, &mut second);
        }
        let names: HashSet<_> = first.iter().filter_map(|holder| holder.name.as_ref()).collect();
        let processes: HashSet<_> = first.iter().filter_map(process_of).collect();
        second.retain(|holder| match &holder.name {
            Some(name) => !names.contains(name),
            None => process_of(holder).is_none_or(|process| !processes.contains(&process)),
        });
        Ok([first, second].concat())
    }

    async fn force_release(&self, name: &str, holder: &Holder, whole_connection: bool) -> Result<bool> {
        let found = [self.sides[0].holders_of(name).await?, self.sides[1].holders_of(name).await?];
        if !found.iter().flatten().any(|found| found.id == holder.id) {
            return Ok(false);
        }
        let mut is_broken = false;
        // The other store may not know the process, or which of its readers is meant. Its lock then goes when the holder learns of the loss.
        let is_same = |found: &Holder| {
            found.id == holder.id
                || !found.status.is_shared
                    && process_of(found).is_some_and(|process| Some(process) == process_of(holder))
        };
        for (side, found) in self.sides.iter().zip(found) {
            if let Some(found) = found.into_iter().find(is_same) {
                let broken = side.store.force_release(&side.name(name), &found, whole_connection).await;
                is_broken |= side.explained(broken)?;
            }
        }
        Ok(is_broken)
    }

    async fn holder_of_key(&self, _key: &str) -> Result<Option<Holder>> {
        Err(Error::unsupported(
            "a key belongs to one store; give that store's URL alone, and unset CROSSLOCK_PREVIOUS_URL",
        ))
    }
}
