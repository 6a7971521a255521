//! `memory://label`: a map in this process, for unit tests. Clients with the same label share it.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Notify;

use super::cas::{Backend, CasStore, Record, RecordKey, Stored, Watching};
use crate::base::until;
use crate::runtime::{PerProcess, Process};
use crate::stores::common::check::warn;
use crate::stores::common::prelude::*;

/// A forked child starts with no records, and so holds nothing.
static SHARED: PerProcess<Shared> = PerProcess::new();

pub(super) fn configure(url: &mut StoreUrl, _: &mut Settings) -> Result<Opener> {
    let label: Arc<str> = url.label().into();
    Ok(CasStore::opener(move || {
        let shared = Process::running().map(|process| SHARED.get_or_init(process, Shared::default));
        MemoryBackend { label: label.clone(), shared: shared.unwrap_or_default() }
    }))
}

pub(crate) struct MemoryBackend {
    label: Arc<str>,
    shared: Arc<Shared>,
}

/// The records of every label, so that a lease outlives its client.
#[derive(Default)]
struct Shared {
    entries: Mutex<HashMap<Place, Entry>>,
    last_version: AtomicU64,
    changed: Notify,
}

/// A label and a key. The one fence counter has no label, so that nothing stays behind for a label.
type Place = (Option<Arc<str>>, RecordKey);

struct Entry {
    record: Record,
    version: u64,
    written: Moment,
    /// With the token of each holder.
    notifiers: Vec<(String, LossNotifier)>,
}

impl Entry {
    fn read(&self) -> Stored<u64> {
        Stored::new(self.record.clone(), self.version, self.written.elapsed())
    }
}

impl MemoryBackend {
    fn place(&self, key: &RecordKey) -> Place {
        ((*key != RecordKey::Fence).then(|| self.label.clone()), key.clone())
    }

    /// Puts `record`, or nothing, in place of `if_version`. Gives the new version.
    fn replace(&self, key: &RecordKey, record: Option<Record>, if_version: Option<u64>) -> Option<u64> {
        let (place, mut entries) = (self.place(key), locked(&self.shared.entries));
        let (version, mut has_told) = (self.shared.last_version.fetch_add(1, Ordering::Relaxed), false);
        loop {
            if entries.get(&place).map(|entry| entry.version) != if_version {
                // A holder that has been told gives the lock back by itself.
                return (has_told && record.is_none()).then_some(version);
            }
            let Some(old) = entries.get_mut(&place) else { break };
            let kept: HashSet<_> = record.iter().flat_map(Record::tokens).collect();
            let losers: Vec<_> =
                old.notifiers.extract_if(.., |(token, _)| !kept.contains(&**token)).collect();
            if losers.is_empty() {
                break;
            }
            // A holder is told first, so that it is never valid beside its successor.
            drop(entries);
            losers.iter().for_each(|(_, notifier)| notifier.notify());
            (entries, has_told) = (locked(&self.shared.entries), true);
        }
        let notifiers = entries.remove(&place).map(|old| old.notifiers).unwrap_or_default();
        if let Some(record) = record {
            // Leases and marks that have run out are cleared before the map would grow.
            if entries.len() == entries.capacity() {
                entries.retain(|_, entry| !entry.read().has_run_out(&self.timing()));
                let room = entries.len();
                entries.reserve(room);
            }
            entries.insert(place, Entry { record, version, written: Moment::now(), notifiers });
        }
        drop(entries);
        self.shared.changed.notify_waiters();
        Some(version)
    }
}

#[async_trait]
impl Backend for MemoryBackend {
    type Version = u64;

    const GUARANTEES: &str =
        "Locks exclude only the threads and tasks of one process. This store is for unit tests.";

    fn resends(&self) -> bool {
        false
    }

    fn timing(&self) -> Timing {
        let (poll, hand_over) = (Duration::from_millis(100), Duration::from_millis(5));
        Timing { expires: false, poll: (poll, poll), hand_over, ..Timing::default() }
    }

    async fn get(&self, key: &RecordKey) -> Result<Option<Stored<u64>>> {
        Ok(locked(&self.shared.entries).get(&self.place(key)).map(Entry::read))
    }

    async fn put(&self, key: &RecordKey, record: Record, if_version: Option<u64>) -> Result<Option<u64>> {
        Ok(self.replace(key, Some(record), if_version))
    }

    async fn delete(&self, key: &RecordKey, if_version: u64) -> Result<bool> {
        Ok(self.replace(key, None, Some(if_version)).is_some())
    }

    async fn changed(&self, key: &RecordKey, version: &u64) {
        let current = || locked(&self.shared.entries).get(&self.place(key)).map(|entry| entry.version);
        until(&self.shared.changed, || (current() != Some(*version)).then_some(())).await;
    }

    fn on_loss(&self, name: &Arc<str>, token: &str, notifier: LossNotifier) -> Option<Watching> {
        let mut entries = locked(&self.shared.entries);
        let entry = entries.get_mut(&self.place(&RecordKey::Lock(name.clone())));
        match entry.filter(|entry| entry.record.tokens().any(|found| found == token)) {
            Some(entry) => entry.notifiers.push((token.into(), notifier)),
            None => {
                drop(entries);
                notifier.notify();
            }
        }
        None
    }

    async fn list(&self, _prefix: &str) -> Result<Vec<Stored<u64>>> {
        let entries = locked(&self.shared.entries);
        let ours = entries.iter().filter(|((label, _), _)| label.as_ref() == Some(&self.label));
        Ok(ours.map(|(_, entry)| entry.read()).collect())
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        Ok(vec![warn("scope", "no other process can see these locks; use another store")])
    }
}
