//! `mongodb://`: a document that expires by the server's clock, with the fields of .NET's DistributedLock.

mod check;
mod connection;
mod error;
mod format;
mod options;

use mongodb::bson::{Bson, Document, doc};

use self::connection::Database;
use self::options::Options;
use super::cas::{Backend, CasStore, Record, RecordKey, Stored};
use crate::store::report_progress;
use crate::stores::common::error::unreadable;
use crate::stores::common::prelude::*;

const PAGE: i32 = 1000;

pub(super) fn configure(url: &mut StoreUrl, settings: &mut Settings) -> Result<Opener> {
    let options = Arc::new(Options::take_from(url, settings)?);
    Ok(CasStore::opener(move || MongoDb {
        database: Database::new(options.clone()),
        options: options.clone(),
    }))
}

struct MongoDb {
    database: Database,
    options: Arc<Options>,
}

impl MongoDb {
    async fn find(&self, filter: Document, limit: i32, read_concern: &str) -> Result<Vec<Document>> {
        let find = doc! {
            "find": &self.options.collection, "filter": filter, "projection": format::fields(), "sort": { "_id": 1 },
            "limit": limit, "batchSize": limit, "singleBatch": true, "readConcern": { "level": read_concern },
            "maxTimeMS": self.options.limit_ms(),
        };
        let answer = self.database.run(find).await?;
        let batch = answer.get_document("cursor").and_then(|cursor| cursor.get_array("firstBatch"));
        Ok(batch.map_err(unreadable)?.iter().filter_map(Bson::as_document).cloned().collect())
    }

    /// Whether the one statement of `command` has changed a document, on a majority of the members.
    async fn write(&self, mut command: Document) -> Result<bool> {
        command.insert("writeConcern", doc! { "w": "majority", "wtimeout": self.options.limit_ms() });
        let answer = self.database.run(command).await?;
        let refusal = answer.get_array("writeErrors").ok().and_then(|errors| errors.first()?.as_document());
        if let Some(failure) = refusal.or(answer.get_document("writeConcernError").ok()) {
            return Err(error::of_write(failure));
        }
        let changed = answer.get_i32("nModified").or_else(|_| answer.get_i32("n")).map_err(unreadable)?;
        Ok(changed > 0 || answer.contains_key("upserted"))
    }

    async fn update(&self, statement: Document) -> Result<bool> {
        self.write(doc! { "update": &self.options.collection, "updates": [statement] }).await
    }
}

#[async_trait]
impl Backend for MongoDb {
    /// A filter that matches the document as it was read or written.
    type Version = Document;

    const POLL: Duration = Duration::from_millis(200);
    const GUARANTEES: &str = "One holder at a time, kept by a majority of the replica set, if its members' clocks \
        agree. A forced reconfiguration, or restoring from a backup, can forget the locks that are held.";

    async fn get(&self, key: &RecordKey) -> Result<Option<Stored<Document>>> {
        // A deposed primary would answer any weaker read. A lone server has no such level, and no need of it.
        let level = if self.database.is_replicated().await? { "linearizable" } else { "local" };
        let found = self.find(doc! { "_id": format::id_of(key) }, 1, level).await?;
        found.first().map(format::stored).transpose()
    }

    async fn put(
        &self,
        key: &RecordKey,
        record: Record,
        if_version: Option<Document>,
    ) -> Result<Option<Document>> {
        let (fields, version) = format::write(key, &record);
        let statement = match if_version {
            Some(version) => doc! { "q": version, "u": [{ "$set": fields }] },
            None => format::creation(key, fields),
        };
        Ok(self.update(statement).await?.then_some(version))
    }

    /// One that arrives late does not bring the lock back.
    async fn renew(
        &self,
        key: &RecordKey,
        record: Record,
        mut version: Document,
    ) -> Result<Option<Document>> {
        version.insert("$expr", doc! { "$gt": ["$expiresAt", "$$NOW"] });
        self.put(key, record, Some(version)).await
    }

    async fn delete(&self, _key: &RecordKey, if_version: Document) -> Result<bool> {
        self.write(doc! { "delete": &self.options.collection, "deletes": [{ "q": if_version, "limit": 1 }] })
            .await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Stored<Document>>> {
        let (mut found, mut from) = (Vec::new(), doc! { "$gte": prefix });
        loop {
            let page = self.find(doc! { "_id": from }, PAGE, "local").await?;
            report_progress();
            let names = page
                .iter()
                .map_while(|lock| lock.get_str("_id").ok().filter(|name| name.starts_with(prefix)));
            found.extend(names.clone().zip(&page).filter_map(|(_, lock)| format::stored(lock).ok()));
            let Some(last) = page.len().checked_sub(1).and_then(|last| names.clone().nth(last)) else {
                return Ok(found);
            };
            from = doc! { "$gt": last };
        }
    }

    async fn sweepable(&self) -> Result<Vec<Stored<Document>>> {
        let found = self.find(format::expired(), PAGE, "local").await?;
        Ok(found.iter().filter_map(|document| format::stored(document).ok()).collect())
    }

    fn reconnect(&self, silence: Duration) {
        self.database.reconnect(silence);
    }

    fn close(&self) {
        self.database.client.close();
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.findings().await
    }
}
