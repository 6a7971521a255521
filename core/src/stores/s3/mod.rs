//! `s3://`: an object that is written conditionally. Its ETag is its version.

mod check;
mod connect;
mod credentials;
mod format;
mod objects;
mod options;

use futures_util::{StreamExt, TryStreamExt, stream};

use self::check::Probe;
use self::objects::{Objects, Position};
use self::options::Options;
use super::cas::{Backend, CasStore, Record, RecordKey, Stored};
use crate::stores::common::check::Checks;
use crate::stores::common::error::not_a_lock;
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::Reconnecting;
use crate::stores::common::round_up;

const READS_AT_ONCE: usize = 32;
/// Of locks, and as many of marks. Each costs a request.
const READS_PER_SWEEP: usize = 64;

pub(super) fn configure(url: &mut StoreUrl, settings: &mut Settings) -> Result<Opener> {
    let (options, checks) = (Arc::new(Options::take_from(url, settings)?), Checks::new(settings));
    Ok(CasStore::opener(move || {
        let objects = Arc::new(Objects::new(options.clone()));
        S3 { probe: Reconnecting::new(Probe { objects: objects.clone(), checks }), objects }
    }))
}

struct S3 {
    objects: Arc<Objects>,
    /// It comes before the first write, so that a client that may only read can still look.
    probe: Reconnecting<Probe>,
}

impl S3 {
    fn object_of(&self, key: &RecordKey) -> String {
        format::object_of(&self.objects.options.folder, key)
    }

    /// The inner `None` is an object that is not a record.
    async fn read(&self, object: &str) -> Result<Option<Option<Stored<String>>>> {
        let Some((reply, etag)) = self.objects.get(object).await? else { return Ok(None) };
        let age = reply.time_since(reply.time("last-modified")?)?;
        Ok(Some(Record::from_json(&reply.body).map(|record| Stored::new(record, etag, age))))
    }

    async fn read_all(&self, objects: Vec<String>) -> Result<Vec<Stored<String>>> {
        let reads = stream::iter(objects).map(|object| async move { self.read(&object).await });
        reads
            .buffer_unordered(READS_AT_ONCE)
            .try_filter_map(async |stored| Ok(stored.flatten()))
            .try_collect()
            .await
    }
}

#[async_trait]
impl Backend for S3 {
    type Version = String;

    /// Every request is billed.
    const POLL: Duration = Duration::from_millis(250);
    const GUARANTEES: &str = "One holder at a time, kept by the server's conditional writes, which are tested before \
        the first lock. A replica of the bucket in another region is another store, and excludes nobody here.";

    fn ttl_in_force(&self, ttl: Duration) -> Duration {
        round_up(ttl, Duration::from_secs(1))
    }

    fn key_of(&self, name: &str) -> String {
        self.object_of(&RecordKey::Lock(name.into()))
    }

    async fn get(&self, key: &RecordKey) -> Result<Option<Stored<String>>> {
        let object = self.object_of(key);
        self.read(&object)
            .await?
            .map(|stored| stored.ok_or_else(|| not_a_lock("object", &object)))
            .transpose()
    }

    async fn put(
        &self,
        key: &RecordKey,
        record: Record,
        if_version: Option<String>,
    ) -> Result<Option<String>> {
        self.probe.get().await?;
        self.objects.put(&self.object_of(key), &record, if_version.as_deref()).await
    }

    async fn delete(&self, key: &RecordKey, if_version: String) -> Result<bool> {
        let object = self.object_of(key);
        if !self.probe.get().await?.refuses_to_delete_nothing
            && self.objects.get(&object).await?.is_none_or(|(_, etag)| etag != if_version)
        {
            return Ok(false);
        }
        self.objects.delete(&object, &if_version).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Stored<String>>> {
        let mut objects = Vec::new();
        for start in format::starts_of_locks(&self.objects.options.folder, prefix) {
            let mut page = self.objects.list(&start, None).await?;
            objects.append(&mut page.objects);
            while page.next.is_some() {
                page = self.objects.list(&start, page.next.as_ref()).await?;
                objects.append(&mut page.objects);
            }
        }
        objects.sort();
        objects.dedup();
        self.read_all(objects).await
    }

    async fn sweepable(&self) -> Result<Vec<Stored<String>>> {
        let folder = &self.objects.options.folder;
        let marks = format!("{folder}{}", format::MARKS);
        let mut page = self.objects.list(&marks, None).await?;
        if page.next.is_some() {
            // Their names are hashes, so this gives each the same chance.
            let from = Position::After(format!("{marks}{:04x}", fastrand::u16(..)));
            page = self.objects.list(&marks, Some(&from)).await?;
        }
        let mut chosen = fastrand::choose_multiple(page.objects, READS_PER_SWEEP);
        chosen.extend(fastrand::choose_multiple(
            self.objects.list(folder, None).await?.objects,
            READS_PER_SWEEP,
        ));
        self.read_all(chosen).await
    }

    fn reconnect(&self, silence: Duration) {
        self.objects.connection.discard_older_than(silence);
    }

    fn close(&self) {
        self.probe.close();
        self.objects.connection.close();
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.probe.connector().findings().await
    }
}
