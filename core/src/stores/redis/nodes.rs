//! Sends a command to the server that has its key, whether that is the only one, the sentinels' choice or a shard.

use std::sync::OnceLock;

use redis::{Cmd, FromRedisValue};

use super::cluster::{Cluster, beside};
use super::connect::{RedisConnector, Source};
use super::connection::Connection;
use super::error::Reply;
use super::options::Options;
use super::sentinel::Sentinels;
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::Reconnecting;

const MOST_REDIRECTIONS: usize = 5;

pub(super) struct Nodes {
    options: Arc<Options>,
    /// On a Cluster it only finds out that it is one.
    pub entry: Reconnecting<RedisConnector>,
    cluster: OnceLock<Cluster>,
}

/// The way to one key.
pub(super) struct Route {
    pub connection: Arc<Connection>,
    /// The key's slot is on its way to this node, which takes each command for it only after `ASKING`.
    is_asking: bool,
}

impl Route {
    fn send(&self, command: &Cmd) -> impl Future<Output = Result<Reply>> + Send + use<> {
        self.connection.send_after(self.is_asking.then(|| redis::cmd("ASKING")).as_ref(), command)
    }

    pub fn send_and_forget(&self, command: &Cmd) {
        self.connection.forget_after(self.is_asking.then(|| redis::cmd("ASKING")).as_ref(), command);
    }
}

/// A reply, and where it came from.
pub(super) struct Answer {
    pub reply: Reply,
    pub route: Route,
    /// When the command was sent.
    pub sent: Moment,
}

/// Sends what undoes a command, unless that is answered first.
struct Undo<'a, F: Fn() -> Option<Cmd>>(&'a Route, &'a F);

impl<F: Fn() -> Option<Cmd>> Drop for Undo<'_, F> {
    fn drop(&mut self) {
        self.1().inspect(|undo| self.0.send_and_forget(undo));
    }
}

impl Nodes {
    pub fn new(options: Arc<Options>) -> Nodes {
        let source = if options.sentinel.is_some() {
            Source::Sentinels(Sentinels::new(&options))
        } else {
            Source::Url
        };
        Nodes {
            entry: Reconnecting::new(RedisConnector::new(options.clone(), source)),
            options,
            cluster: OnceLock::new(),
        }
    }

    pub fn is_cluster(&self) -> bool {
        self.cluster.get().is_some()
    }

    /// The connection to the only primary, or else the Cluster.
    async fn entry(&self) -> Result<Result<Arc<Connection>, &Cluster>> {
        if let Some(cluster) = self.cluster.get() {
            return Ok(Err(cluster));
        }
        let connection = self.entry.get().await;
        if connection.as_ref().is_ok_and(|connection| connection.is_cluster) {
            self.cluster.get_or_init(|| Cluster::new(self.options.clone()));
            self.entry.close();
        }
        self.cluster.get().map_or_else(|| connection.map(Ok), |cluster| Ok(Err(cluster)))
    }

    pub async fn route(&self, key: &str) -> Result<Route> {
        let connection = match self.entry().await? {
            Ok(connection) => connection,
            Err(cluster) => Box::pin(cluster.connection_for(key)).await?,
        };
        Ok(Route { connection, is_asking: false })
    }

    pub async fn primaries(&self) -> Result<Vec<Arc<Connection>>> {
        match self.entry().await? {
            Ok(connection) => Ok(vec![connection]),
            Err(cluster) => {
                let primaries = cluster.primaries().await?;
                futures_util::future::try_join_all(
                    primaries.iter().map(|address| cluster.connection_to(address)),
                )
                .await
            }
        }
    }

    pub async fn send(&self, key: &str, command: &Cmd) -> Result<Answer> {
        self.send_on(self.route(key).await?, command, &|| None).await
    }

    pub async fn call<T: FromRedisValue>(&self, key: &str, command: &Cmd) -> Result<T> {
        self.send(key, command).await?.reply.into()
    }

    /// Follows a Cluster's redirections. If `command` goes unanswered, `undo` follows it on the same connection.
    pub async fn send_on(
        &self,
        mut route: Route,
        command: &Cmd,
        undo: &impl Fn() -> Option<Cmd>,
    ) -> Result<Answer> {
        for _ in 0..MOST_REDIRECTIONS {
            let (sent, reply, unanswered) = (Moment::now(), route.send(command), Undo(&route, undo));
            let reply = reply.await?;
            std::mem::forget(unanswered);
            let Some(cluster) = self.cluster.get() else { return Ok(Answer { reply, route, sent }) };
            if reply.is_error("MOVED") || reply.is_error("CLUSTERDOWN") {
                cluster.doubt_the_map();
            }
            let Some((is_asking, host, port)) = reply.redirection() else {
                return Ok(Answer { reply, route, sent });
            };
            let address = beside(&route.connection.address, host, port);
            route = Route { connection: Box::pin(cluster.connection_to(&address)).await?, is_asking };
        }
        Err(Error::unreachable("the nodes of the Cluster disagree on who has this key"))
    }

    /// Waits for the replicas that the URL asks for to have all that has been written by way of `route`.
    pub async fn replicate(&self, route: &Route) -> Result<()> {
        match self.options.replicas {
            0 => Ok(()),
            wanted => Box::pin(route.connection.require_replicas(wanted)).await,
        }
    }

    /// [`Nodes::call`] for a write that must outlast a failover.
    pub async fn write<T: FromRedisValue>(&self, key: &str, command: &Cmd) -> Result<T> {
        let Answer { reply, route, .. } = self.send(key, command).await?;
        let value = reply.into()?;
        self.replicate(&route).await.map(|()| value)
    }

    pub fn close(&self) {
        self.entry.close().inspect(|connection| connection.retire(Error::closed()));
        self.cluster.get().inspect(|cluster| cluster.close());
        if let Source::Sentinels(sentinels) = &self.entry.connector().source {
            sentinels.close();
        }
    }
}
