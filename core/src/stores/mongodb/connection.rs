//! Running commands on the primary. The driver finds it, and keeps the connections.

use std::sync::OnceLock;

use mongodb::Client;
use mongodb::bson::{Document, doc};
use mongodb::options::ClientOptions;

use super::error::explain;
use super::options::Options;
use crate::stores::common::hedging::in_time;
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::{Connector, Reconnecting, without_panic};

/// The driver looks for a primary all the while. This only says how soon a request reports that there is none.
const SELECTION: Duration = Duration::from_millis(700);
/// A command is abandoned only long after its client was.
const LONGEST_COMMAND: Duration = Duration::from_secs(120);
const MOST_CONNECTIONS: u32 = 16;

pub(super) struct Database {
    pub client: Reconnecting<Driver>,
    is_replicated: OnceLock<bool>,
}

pub(super) struct Driver(Arc<Options>);

#[async_trait]
impl Connector for Driver {
    type Connection = Client;

    /// The only I/O is for `mongodb+srv://`, which asks DNS for the hosts.
    async fn connect(&self) -> Result<Client> {
        let parse = async { ClientOptions::parse(self.0.address.clone()).await.map_err(explain) };
        let mut options = in_time(self.0.connect_timeout, parse).await?;
        options.connect_timeout = Some(self.0.connect_timeout);
        options.server_selection_timeout = Some(SELECTION);
        options.max_pool_size = Some(MOST_CONNECTIONS);
        // The engine retries, within the caller's deadline.
        (options.retry_reads, options.retry_writes) = (Some(false), Some(false));
        Client::with_options(options).map_err(explain)
    }

    fn is_usable(_: &Client) -> bool {
        true
    }
}

impl Database {
    pub fn new(options: Arc<Options>) -> Database {
        Database { client: Reconnecting::new(Driver(options)), is_replicated: OnceLock::new() }
    }

    pub async fn run(&self, command: Document) -> Result<Document> {
        self.is_replicated().await?;
        self.start(command).await?.await
    }

    /// The first call also prepares the collection.
    pub async fn is_replicated(&self) -> Result<bool> {
        if let Some(known) = self.is_replicated.get() {
            return Ok(*known);
        }
        let Options { collection, create, .. } = &*self.client.connector().0;
        let hello = self.start(doc! { "isMaster": 1 }).await?.await?;
        if !create {
            let list = doc! { "listCollections": 1, "filter": { "name": collection }, "nameOnly": true, "authorizedCollections": true };
            let listed = self.start(list).await?.await?;
            if !listed
                .get_document("cursor")
                .and_then(|cursor| cursor.get_array("firstBatch"))
                .is_ok_and(|found| !found.is_empty())
            {
                return Err(Error::refused(format!(
                    "the collection is missing and create=false; run db.getCollection({collection:?}).createIndex(\
                     {{expiresAt: 1}}, {{expireAfterSeconds: 0}})"
                )));
            }
        }
        let is_replicated = hello.contains_key("setName") || hello.get_str("msg").ok() == Some("isdbgrid");
        if self.is_replicated.set(is_replicated).is_ok() && *create {
            // It only clears away what dead holders leave, so it is not waited for and may be refused.
            let index = doc! { "key": { "expiresAt": 1 }, "name": "expiresAt_1", "expireAfterSeconds": 0 };
            drop(self.start(doc! { "createIndexes": collection, "indexes": [index] }).await?);
        }
        Ok(is_replicated)
    }

    /// The command has a task of its own, because dropping one of the driver's futures can corrupt its state.
    async fn start(&self, command: Document) -> Result<impl Future<Output = Result<Document>> + use<>> {
        let database = self.client.get().await?.database(&self.client.connector().0.database);
        let run = async move { database.run_command(command).await.map_err(explain) };
        let task = tokio::spawn(in_time(LONGEST_COMMAND, without_panic(run)));
        Ok(async { task.await.map_err(|_| Error::closed())? })
    }
}
