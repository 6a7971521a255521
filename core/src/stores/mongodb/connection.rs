//! Running commands on the primary. The driver finds it, and keeps the connections.

use std::sync::{Mutex, OnceLock};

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
/// A new client's first commands are slow because it has to log in, and that is no reason for another. This doubles
/// while clients follow each other closely, since opening them adds to the load of a server that is only slow.
const GRACE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(16));
const MOST_CONNECTIONS: u32 = 16;

pub(super) struct Database {
    pub client: Reconnecting<Driver>,
    is_replicated: OnceLock<bool>,
}

pub(super) struct Driver {
    options: Arc<Options>,
    /// With when it starts from the shortest again.
    grace: Mutex<(Duration, Moment)>,
}

#[async_trait]
impl Connector for Driver {
    type Connection = Client;

    /// The only I/O is for `mongodb+srv://`, which asks DNS for the hosts.
    async fn connect(&self) -> Result<Client> {
        let parse = async { ClientOptions::parse(self.options.address.clone()).await.map_err(explain) };
        let mut options = in_time(self.options.connect_timeout, parse).await?;
        options.connect_timeout = Some(self.options.connect_timeout);
        options.server_selection_timeout = Some(SELECTION);
        options.max_pool_size = Some(MOST_CONNECTIONS);
        // The engine retries, within the caller's deadline.
        (options.retry_reads, options.retry_writes) = (Some(false), Some(false));
        let (grace, calm_at) = &mut *locked(&self.grace);
        *grace = if calm_at.has_passed() { GRACE.0 } else { GRACE.1.min(*grace * 2) };
        *calm_at = Moment::now() + *grace * 4;
        Client::with_options(options).map_err(explain)
    }

    fn is_usable(_: &Client) -> bool {
        true
    }
}

impl Database {
    pub fn new(options: Arc<Options>) -> Database {
        Database {
            client: Reconnecting::new(Driver { options, grace: Mutex::new((GRACE.0, Moment::now())) }),
            is_replicated: OnceLock::new(),
        }
    }

    /// The driver itself would wait for a silent connection for ever.
    pub fn reconnect(&self, silence: Duration) {
        let (grace, _) = *locked(&self.client.connector().grace);
        self.client.discard_older_than(silence + grace);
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
        let Options { collection, create, .. } = &*self.client.connector().options;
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
                    "the collection is missing and create=false; run db.createCollection({collection:?})"
                )));
            }
        }
        let is_replicated = hello.contains_key("setName") || hello.get_str("msg").ok() == Some("isdbgrid");
        if self.is_replicated.set(is_replicated).is_ok() && *create {
            // It only clears away what dead holders leave, so it is not waited for and may be refused.
            let index = doc! {
                "key": { "expiresAt": 1 }, "name": "crosslock_expiry", "expireAfterSeconds": 0,
                "partialFilterExpression": { "crosslock": { "$exists": true } },
            };
            drop(self.start(doc! { "createIndexes": collection, "indexes": [index] }).await?);
        }
        Ok(is_replicated)
    }

    /// The command has a task of its own, because dropping one of the driver's futures can corrupt its state.
    async fn start(&self, command: Document) -> Result<impl Future<Output = Result<Document>> + use<>> {
        let database = self.client.get().await?.database(&self.client.connector().options.database);
        let run = async move { database.run_command(command).await.map_err(explain) };
        let task = tokio::spawn(in_time(LONGEST_COMMAND, without_panic(run)));
        Ok(async { task.await.map_err(|_| Error::closed())? })
    }
}
