//! Seeing who holds a lock, breaking it, and checking a store.

use std::sync::Arc;

use crate::api::{Client, default_client};
use crate::base::{Error, Result};
use crate::engine::{Engine, retrying};
use crate::store::{Finding, Holder};

/// Limits on what [`Client::force_release`] may break.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ForceRelease {
    /// Break the lock only if it still has this [`Holder::id`].
    pub holder_id: Option<String>,
    /// Go ahead even though other locks go too: on SQL stores those on the holder's connection, and on files those of
    /// the other readers.
    pub whole_connection: bool,
}

impl Client {
    /// Who holds `name`, or `None` if it is free. Of several readers it gives one.
    pub fn holder(&self, name: &str) -> impl Future<Output = Result<Option<Holder>>> + Send + use<> {
        let name: Arc<str> = name.into();
        self.run("look up", Some(name.clone()), |engine| async move {
            let prefixed = engine.prefixed(&name);
            Ok(retrying!(engine, engine.store.holder(&prefixed))?.map(|holder| named(holder, &name)))
        })
    }

    /// Every holder on the store, leaving out locks that are known to be outside this client's `lock_prefix`.
    pub fn holders(&self) -> impl Future<Output = Result<Vec<Holder>>> + Send + use<> {
        self.run("list the locks", None, |engine| async move {
            let prefix = &engine.target.settings.lock_prefix;
            let without_prefix = |mut holder: Holder| {
                if let Some(name) = &holder.name {
                    holder.name = Some(name.strip_prefix(prefix)?.to_owned());
                }
                Some(holder)
            };
            let all = engine.long_call(|| engine.store.holders(prefix)).await?;
            let mut holders: Vec<Holder> = all.into_iter().filter_map(without_prefix).collect();
            holders.sort_by(|a, b| (&a.name, &a.key).cmp(&(&b.name, &b.key)));
            Ok(holders)
        })
    }

    /// Takes `name` from its holder, and returns who that was, or `None` if it was free.
    /// Without a `holder_id`, it takes a shared lock from all its readers, and returns the first.
    /// The lock is free at once, while the holder may take a third of its `ttl` to learn of it.
    ///
    /// # Errors
    ///
    /// [`Error::Store`], not retryable, if the holder has changed or other locks would go too.
    pub fn force_release(
        &self,
        name: &str,
        limits: ForceRelease,
    ) -> impl Future<Output = Result<Option<Holder>>> + Send + use<> {
        self.break_holders(name, limits.holder_id.map(|id| vec![id]), limits.whole_connection)
    }

    /// Breaks the holders that have one of `ids`, or without them all.
    fn break_holders(
        &self,
        name: &str,
        ids: Option<Vec<String>>,
        whole_connection: bool,
    ) -> impl Future<Output = Result<Option<Holder>>> + Send + use<> {
        let name: Arc<str> = name.into();
        self.run("break", Some(name.clone()), move |engine| async move {
            let mut holders = find_holders(&engine, &name).await?;
            if holders.is_empty() {
                return Ok(None);
            }
            holders.retain(|holder| ids.as_ref().is_none_or(|ids| ids.contains(&holder.id)));
            let (name, mut first_broken) = (engine.prefixed(&name), None);
            for holder in holders {
                if retrying!(engine, engine.store.force_release(&name, &holder, whole_connection))? {
                    first_broken.get_or_insert(holder);
                }
            }
            first_broken.map(Some).ok_or_else(changed)
        })
    }
}

/// Breaks those of the holders from [`holders_of`] that are still there. False if the lock is free.
pub async fn force_release_shown(
    client: &Client,
    name: &str,
    shown: Vec<Holder>,
    whole_connection: bool,
) -> Result<bool> {
    let ids = shown.into_iter().map(|holder| holder.id).collect();
    Ok(client.break_holders(name, Some(ids), whole_connection).await?.is_some())
}

fn changed() -> Error {
    Error::refused("its holder has changed; look again before breaking it")
}

/// The holder that has this [`Holder::key`].
pub async fn holder_of_key(client: &Client, key: String) -> Result<Option<Holder>> {
    crate::config::check_text("a key", &key, 4 * crate::config::MAX_NAME_BYTES)?;
    let find =
        |engine: Arc<Engine>| async move { engine.long_call(|| engine.store.holder_of_key(&key)).await };
    client.run("look up a key", None, find).await
}

/// Breaks the lock that [`holder_of_key`] found.
pub async fn force_release_key(client: &Client, holder: Holder, whole_connection: bool) -> Result<()> {
    let free = move |engine: Arc<Engine>| async move {
        let broken = retrying!(engine, engine.store.force_release_key(&holder, whole_connection))?;
        if broken { Ok(()) } else { Err(changed()) }
    };
    client.run("break a key", None, free).await
}

/// The one holder of `name`, or every reader.
pub async fn holders_of(client: &Client, name: &str) -> Result<Vec<Holder>> {
    let name: Arc<str> = name.into();
    client
        .run("look up", Some(name.clone()), |engine| async move { find_holders(&engine, &name).await })
        .await
}

async fn find_holders(engine: &Engine, name: &Arc<str>) -> Result<Vec<Holder>> {
    let prefixed = engine.prefixed(name);
    let holders = retrying!(engine, engine.store.holders_of(&prefixed))?;
    Ok(holders.into_iter().map(|holder| named(holder, name)).collect())
}

fn named(holder: Holder, name: &str) -> Holder {
    Holder { name: Some(name.into()), ..holder }
}

/// [`Client::holder`] on the default store.
pub async fn holder(name: &str) -> Result<Option<Holder>> {
    default_client()?.holder(name).await
}

/// [`Client::holders`] on the default store.
pub async fn holders() -> Result<Vec<Holder>> {
    default_client()?.holders().await
}

/// [`Client::force_release`] on the default store.
pub async fn force_release(name: &str, limits: ForceRelease) -> Result<Option<Holder>> {
    default_client()?.force_release(name, limits).await
}

/// The store's own checks of its server, and a statement of its guarantees.
pub fn check_store(
    client: &Client,
) -> impl Future<Output = Result<(Vec<Finding>, &'static str)>> + Send + use<> {
    client.run("check the store", None, |engine| async move {
        Ok((engine.long_call(|| engine.store.check()).await?, engine.store.guarantees()))
    })
}
