//! `etcd://`: a key under a lease, as `etcdctl lock` has it. Of the keys under `NAME/`, the oldest holds the lock.

mod check;
mod connect;
mod format;
mod gateway;
mod line;
mod options;

use serde_json::json;

use self::format::{Entry, Layout};
use self::gateway::{Gateway, Range, encode};
use self::line::EtcdLine;
use self::options::Options;
use super::cas::{Backend, CasStore, Record, RecordKey, Stored};
use crate::stores::common::prelude::*;
use crate::stores::common::round_up;

/// With etcd's default election timeout, it grants no shorter lease.
const SHORTEST_LEASE: Duration = Duration::from_secs(2);
const PAGE: usize = 1000;

pub(super) fn configure(url: &mut StoreUrl, settings: &mut Settings) -> Result<Opener> {
    let options = Arc::new(Options::take_from(url, settings)?);
    Ok(CasStore::opener(move || Etcd {
        layout: Layout::new(&options.prefix),
        gateway: Gateway::new(options.clone()),
    }))
}

struct Etcd {
    gateway: Arc<Gateway>,
    layout: Layout,
}

#[derive(Clone)]
pub(super) struct Version {
    entry: Entry,
    /// The store's revision when the entry was current.
    seen_at: i64,
}

impl PartialEq for Version {
    fn eq(&self, other: &Version) -> bool {
        self.entry.mod_revision == other.entry.mod_revision
    }
}

impl Etcd {
    fn stored(&self, key: &RecordKey, mut entry: Entry, range: &Range) -> Result<Stored<Version>> {
        let (record, written) = self.layout.read(key, &entry)?;
        // A new leader starts every lease afresh, which would draw out a mark of days.
        let age = written.map(|second| range.reply.time_since(second)).transpose()?;
        let is_reserved = self.layout.is_waiter(&entry) && entry.value != self.layout.waiter.as_bytes();
        // Another program may have more keys on its lease, so that is never revoked.
        if record.is_foreign() && !self.layout.is_waiter(&entry) {
            entry.lease = 0;
        }
        entry.value = Vec::new();
        Ok(Stored { record, version: Version { entry, seen_at: range.header.revision }, age, is_reserved })
    }
}

#[async_trait]
impl Backend for Etcd {
    type Version = Version;

    const GUARANTEES: &str = "One holder at a time, kept by a majority of etcd's members and their own leases. \
        Restoring from a snapshot forgets the locks that are held.";

    fn timing(&self) -> Timing {
        // Waiters are in a line, so nobody needs the lock to be left free.
        Timing { hand_over: Duration::from_millis(20), ..Timing::watching() }
    }

    fn ttl_in_force(&self, ttl: Duration) -> Duration {
        round_up(ttl, Duration::from_secs(1)).max(SHORTEST_LEASE)
    }

    fn key_of(&self, name: &str) -> String {
        self.layout.start_of(&RecordKey::Lock(name.into())).trim_end_matches('/').into()
    }

    async fn get(&self, key: &RecordKey) -> Result<Option<Stored<Version>>> {
        let mut request = self.layout.keys_of(key);
        (request["sort_target"], request["sort_order"], request["limit"]) =
            ("CREATE".into(), "ASCEND".into(), 1.into());
        let mut range = self.gateway.range(request).await?;
        range.entries.pop().map(|entry| self.stored(key, entry, &range)).transpose()
    }

    /// Each write has a lease of its own, so that ending the one before cannot take the key along.
    async fn put(
        &self,
        key: &RecordKey,
        record: Record,
        if_version: Option<Version>,
    ) -> Result<Option<Version>> {
        let (lease, now) = match record.lasts() {
            Some(lasts) => self.gateway.grant(lasts).await.map(|(lease, now)| (lease, Some(now)))?,
            None => (0, None),
        };
        let (place, condition) = match &if_version {
            // The key keeps its create revision, and so stays the oldest.
            Some(Version { entry, .. }) => (entry.key.clone(), entry.is_unchanged()),
            None => (self.layout.new_key(key, lease).into_bytes(), self.layout.is_empty(key)),
        };
        let put =
            json!({ "key": encode(&place), "value": encode(format::value_of(&record, now)), "lease": lease });
        let revision = self.gateway.transact(condition, json!({ "request_put": put })).await?;
        let unused = if revision.is_some() { if_version.map_or(0, |old| old.entry.lease) } else { lease };
        self.gateway.revoke_later(unused);
        Ok(revision.map(|revision| Version {
            entry: Entry { key: place, mod_revision: revision, lease, ..Entry::default() },
            seen_at: revision,
        }))
    }

    async fn renew(&self, _key: &RecordKey, _record: Record, version: Version) -> Result<Option<Version>> {
        let Some(term) = self.gateway.keep_alive(version.entry.lease).await? else { return Ok(None) };
        // The lease may have outlived its key, and a deposed leader may have answered for it.
        let range =
            self.gateway.range(json!({ "key": encode(&version.entry.key), "keys_only": true })).await?;
        if range.header.raft_term != term {
            return Err(Error::unreachable("etcd's leader changed during the renewal"));
        }
        Ok(range
            .entries
            .iter()
            .any(|entry| entry.mod_revision == version.entry.mod_revision)
            .then_some(version))
    }

    async fn delete(&self, _key: &RecordKey, Version { entry, .. }: Version) -> Result<bool> {
        let delete = json!({ "request_delete_range": { "key": encode(&entry.key) } });
        let is_deleted = self.gateway.transact(entry.is_unchanged(), delete).await?.is_some();
        if is_deleted {
            self.gateway.revoke_later(entry.lease);
        }
        Ok(is_deleted)
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Stored<Version>>> {
        let (mut request, mut found) =
            (self.layout.keys_of_locks(prefix), Vec::<(RecordKey, i64, Stored<Version>)>::new());
        request["limit"] = PAGE.into();
        loop {
            let mut range = self.gateway.range(request.clone()).await?;
            let entries = std::mem::take(&mut range.entries);
            let next = entries.get(PAGE - 1).map(|last| encode([&last.key[..], &[0]].concat()));
            for entry in entries {
                let (Some(key), created) = (self.layout.lock_of(&entry), entry.create_revision) else {
                    continue;
                };
                // One lock's keys are listed together.
                found.pop_if(|(last, last_created, _)| *last == key && *last_created > created);
                if found.last().is_none_or(|(last, ..)| *last != key) {
                    let stored = self.stored(&key, entry, &range)?;
                    found.push((key, created, stored));
                }
            }
            let Some(next) = next else { return Ok(found.into_iter().map(|(.., stored)| stored).collect()) };
            request["key"] = next.into();
        }
    }

    /// Their leases take them away.
    async fn sweepable(&self) -> Result<Vec<Stored<Version>>> {
        Ok(Vec::new())
    }

    async fn changed(&self, _key: &RecordKey, version: &Version) {
        self.gateway.watch(&version.entry.key, version.seen_at).await;
    }

    fn line(&self, name: &str) -> Option<Box<dyn Line>> {
        Some(Box::new(EtcdLine::new(&self.gateway, &self.layout, name)))
    }

    fn reconnect(&self, silence: Duration) {
        self.gateway.connection.discard_older_than(silence);
    }

    fn close(&self) {
        self.gateway.connection.close();
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.findings().await
    }
}
