//! Which node of a Cluster has a key, and a connection to each.
//!
//! The driver's own Cluster client holds up every command while it reads the map again, so that one frozen node would
//! keep the locks on all the others from being renewed.

use std::collections::HashMap;
use std::sync::Mutex;

use redis::Value;
use tokio::sync::Notify;

use super::connect::{HEDGING, RedisConnector, Source};
use super::connection::Connection;
use super::format::slot_of;
use super::login::{greet, open};
use super::options::{Address, Options};
use crate::stores::common::hedging::Hedging;
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::{Connector, Reconnecting};

/// The shortest gap between two readings of the map.
const READ_EVERY: Duration = Duration::from_millis(200);
/// A node that is receiving its first slot is not on the map yet.
const NEW_NODE_LASTS: Duration = Duration::from_secs(5);

pub(super) struct Cluster(Reconnecting<MapReader>);

pub(super) struct Map {
    /// In order: the first and last slot of each run, and its primary.
    runs: Vec<(u16, u16, Address)>,
    /// Replicas too.
    nodes: Vec<Address>,
}

type Node = Arc<Reconnecting<RedisConnector>>;

struct MapReader {
    options: Arc<Options>,
    /// Says that the map may be out of date.
    doubt: Arc<Notify>,
    /// Each with the time of its first use.
    nodes: Mutex<HashMap<Address, (Node, Moment)>>,
}

impl Map {
    /// Asks any of `nodes`, or else of the URL's.
    pub async fn read(options: &Options, nodes: &[Address]) -> Result<Map> {
        let mut nodes = nodes.to_vec();
        fastrand::shuffle(&mut nodes);
        nodes.extend_from_slice(&options.addresses);
        let hedging = Hedging { outlasts_errors: true, ..HEDGING };
        hedging
            .any_host(nodes.len(), options.connect_timeout, |place| Map::read_from(options, &nodes[place]))
            .await
    }

    async fn read_from(options: &Options, asked: &Address) -> Result<Map> {
        let connection = greet(open(options, asked).await?, asked, options, &options.login).await?;
        let slots: Vec<Vec<Value>> = connection.call(redis::cmd("CLUSTER").arg("SLOTS")).await?;
        let address = |node: &Value| {
            let [host, port, ..] = node.as_sequence()? else { return None };
            let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
            Some(beside(asked, &host.unwrap_or_default(), redis::from_redis_value_ref(port).ok()?))
        };
        let run = |run: &Vec<Value>| {
            let slot = |place| redis::from_redis_value_ref(run.get(place)?).ok();
            Some((slot(0)?, slot(1)?, address(run.get(2)?)?))
        };
        let mut map = Map {
            runs: slots.iter().filter_map(run).collect(),
            nodes: slots.iter().flat_map(|run| run.iter().skip(2)).filter_map(address).collect(),
        };
        map.runs.sort();
        map.nodes.sort();
        map.nodes.dedup();
        if map.runs.is_empty() { Err(Error::unreachable("the Cluster has no slots yet")) } else { Ok(map) }
    }

    pub fn primaries(&self) -> Vec<Address> {
        self.nodes
            .iter()
            .filter(|node| self.runs.iter().any(|(.., primary)| primary == *node))
            .cloned()
            .collect()
    }

    fn primary_of(&self, slot: u16) -> Option<&Address> {
        let (first, _, primary) = self.runs.get(self.runs.partition_point(|(_, last, _)| *last < slot))?;
        (*first <= slot).then_some(primary)
    }
}

/// An address that the node at `speaker` gave out. Without a host, it means its own.
pub(super) fn beside(speaker: &Address, host: &str, port: u16) -> Address {
    match speaker {
        Address::Tcp { host: own, .. } if matches!(host, "" | "?") => {
            Address::Tcp { host: own.clone(), port }
        }
        _ => Address::Tcp { host: host.trim_matches(['[', ']']).into(), port },
    }
}

#[async_trait]
impl Connector for MapReader {
    type Connection = Map;

    async fn connect(&self) -> Result<Map> {
        Map::read(&self.options, &[]).await
    }

    fn is_usable(_: &Map) -> bool {
        true
    }

    /// The old map stays in use meanwhile.
    async fn replace(&self, old: Arc<Map>) -> Option<Result<Map>> {
        loop {
            sleep_until(Moment::now() + READ_EVERY).await;
            self.doubt.notified().await;
            let Ok(map) = Map::read(&self.options, &old.nodes).await else { continue };
            let (primaries, was_primary) = (map.primaries(), old.primaries());
            let is_needed = |address: &Address, since: &Moment| {
                primaries.contains(address)
                    || !was_primary.contains(address) && since.elapsed() < NEW_NODE_LASTS
            };
            let deposed: Vec<_> =
                locked(&self.nodes).extract_if(|address, (_, since)| !is_needed(address, since)).collect();
            deposed
                .iter()
                .filter_map(|(_, (node, _))| node.close())
                .for_each(|connection| connection.abandon(moved_away()));
            return Some(Ok(map));
        }
    }
}

fn moved_away() -> Error {
    Error::unreachable("the node is no longer a primary")
}

impl Cluster {
    pub fn new(options: Arc<Options>) -> Cluster {
        Cluster(Reconnecting::new(MapReader { options, doubt: Arc::default(), nodes: Mutex::default() }))
    }

    pub fn doubt_the_map(&self) {
        self.0.connector().doubt.notify_one();
    }

    pub async fn connection_for(&self, key: &str) -> Result<Arc<Connection>> {
        let map = self.0.get().await?;
        let unserved = || Error::unreachable("no node of the Cluster serves the slot of this key");
        self.connection_to(
            map.primary_of(slot_of(key)).ok_or_else(unserved).inspect_err(|_| self.doubt_the_map())?,
        )
        .await
    }

    pub async fn connection_to(&self, address: &Address) -> Result<Arc<Connection>> {
        let MapReader { options, doubt, nodes } = self.0.connector();
        let known = locked(nodes).get(address).map(|(node, _)| node.clone());
        let node = known.unwrap_or_else(|| {
            let connector =
                RedisConnector::new(options.clone(), Source::Node(address.clone(), doubt.clone()));
            let node = || (Arc::new(Reconnecting::new(connector)), Moment::now());
            locked(nodes).entry(address.clone()).or_insert_with(node).0.clone()
        });
        node.get().await.map_err(|error| if error.is_closed() { moved_away() } else { error })
    }

    /// By a new map, since nothing else would show that a shard has been added.
    pub async fn primaries(&self) -> Result<Vec<Address>> {
        Ok(Map::read(&self.0.connector().options, &self.0.get().await?.nodes).await?.primaries())
    }

    pub fn close(&self) {
        self.0.close();
        for (node, _) in std::mem::take(&mut *locked(&self.0.connector().nodes)).into_values() {
            node.close().inspect(|connection| connection.retire(Error::closed()));
        }
    }
}
