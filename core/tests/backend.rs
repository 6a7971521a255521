//! `check_backend` passes a sound store, and catches each way to be unsound.

#![cfg(feature = "testing")]

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crosslock::Result;
use crosslock::backend::{Backend, Record, RecordKey, Stored, async_trait};
use crosslock::testing::check_backend;

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    CreatesOverARecord,
    WritesOverAnyVersion,
    WritesOverNothing,
    DeletesAnyVersion,
    RepeatsVersions,
    AgesTooFast,
    KeepsTheAge,
    FoldsCase,
}

type Records = HashMap<RecordKey, (Record, String, Instant)>;

struct Map(Arc<Mutex<Records>>, Flaw);

impl Map {
    fn place(&self, key: &RecordKey) -> RecordKey {
        match key {
            RecordKey::Lock(name) if self.1 == Flaw::FoldsCase => RecordKey::Lock(name.to_lowercase().into()),
            key => key.clone(),
        }
    }
}

#[async_trait]
impl Backend for Map {
    type Version = String;

    async fn get(&self, key: &RecordKey) -> Result<Option<Stored<String>>> {
        let extra = Duration::from_secs((self.1 == Flaw::AgesTooFast).into());
        let found = self.0.lock().unwrap().get(&self.place(key)).cloned();
        Ok(found.map(|(record, version, written)| Stored::new(record, version, written.elapsed() + extra)))
    }

    async fn put(&self, key: &RecordKey, record: Record, wanted: Option<String>) -> Result<Option<String>> {
        let mut records = self.0.lock().unwrap();
        let old = records.get(&self.place(key));
        let is_allowed = match (old, &wanted) {
            (None, None) => true,
            (Some(_), None) => self.1 == Flaw::CreatesOverARecord,
            (None, Some(_)) => self.1 == Flaw::WritesOverNothing,
            (Some((_, version, _)), Some(wanted)) => {
                version == wanted || self.1 == Flaw::WritesOverAnyVersion
            }
        };
        let version =
            if self.1 == Flaw::RepeatsVersions { wanted.unwrap_or_default() + "+" } else { record.to_json() };
        let written = old.filter(|_| self.1 == Flaw::KeepsTheAge).map_or(Instant::now(), |old| old.2);
        Ok(is_allowed
            .then(|| records.insert(self.place(key), (record, version.clone(), written)))
            .map(|_| version))
    }

    async fn delete(&self, key: &RecordKey, wanted: String) -> Result<bool> {
        let (mut records, place) = (self.0.lock().unwrap(), self.place(key));
        let is_allowed =
            records.get(&place).is_some_and(|old| old.1 == wanted || self.1 == Flaw::DeletesAnyVersion);
        Ok(is_allowed && records.remove(&place).is_some())
    }
}

fn check(flaw: Flaw) {
    let records = Arc::<Mutex<Records>>::default();
    check_backend(move || Map(records.clone(), flaw));
}

#[test]
fn a_sound_store_passes() {
    check(Flaw::None);
}

#[test]
fn each_flaw_is_caught_with_its_rule() {
    for (flaw, rule) in [
        (Flaw::CreatesOverARecord, "must not be created"),
        (Flaw::WritesOverAnyVersion, "exactly one"),
        (Flaw::WritesOverNothing, "over a deleted record"),
        (Flaw::DeletesAnyVersion, "an old version"),
        (Flaw::RepeatsVersions, "even after a delete"),
        (Flaw::AgesTooFast, "too high"),
        (Flaw::KeepsTheAge, "start the age again"),
        (Flaw::FoldsCase, "different names"),
    ] {
        let panic = std::panic::catch_unwind(|| check(flaw)).expect_err(rule);
        let said =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied()).unwrap();
        assert!(said.contains(rule), "{said}");
    }
}
