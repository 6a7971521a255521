//! Opening a connection to a primary, and replacing one that has gone silent or whose server has been deposed.
//!
//! A silent connection is given up only once a new one has been answered. So a dropped connection is replaced
//! within a fraction of a second, while a server that is merely slow gets all the time that callers allow.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::sync::Notify;
use tokio::time::sleep;

use super::connection::Connection;
use super::eviction::watch_evictions;
use super::login::{Mode, Server, log_in};
use super::options::{Address, Options};
use super::replicas::LONGEST_WAIT;
use super::sentinel::Sentinels;
use crate::store::Verdict;
use crate::stores::common::hedging::{HEAD_START, Hedging};
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::Connector;

/// The bounds on how long a reply may take before another connection is tried.
const SILENCE_LIMIT: (Duration, Duration) = (Duration::from_millis(150), Duration::from_secs(1));
pub(super) const HEDGING: Hedging = Hedging::new(Duration::from_millis(250), Duration::from_secs(2));

/// Where the address of a primary comes from.
pub(super) enum Source {
    Url,
    Sentinels(Sentinels),
    /// A Cluster's map, which is to be read again whenever this node may have failed.
    Node(Address, Arc<Notify>),
}

pub(super) struct RedisConnector {
    options: Arc<Options>,
    pub source: Source,
    refused_replica: AtomicBool,
    has_warned: AtomicBool,
}

impl RedisConnector {
    pub fn new(options: Arc<Options>, source: Source) -> RedisConnector {
        RedisConnector { options, source, refused_replica: false.into(), has_warned: false.into() }
    }

    /// Whether the URL's own address led to a replica when it was last answered.
    pub fn refused_replica(&self) -> bool {
        self.refused_replica.load(Relaxed)
    }

    /// Logs in to the primary, or to any node of a Cluster. `place` picks one of the URL's addresses.
    pub async fn log_in(&self, place: usize) -> Result<(Connection, Server)> {
        let (epoch, address) = match &self.source {
            Source::Url => return log_in(&self.options, &self.options.addresses[place]).await,
            Source::Sentinels(sentinels) => sentinels.find_primary().await?,
            Source::Node(address, _) => (0, address.clone()),
        };
        let with_address =
            |error: Error| error.reworded(|cause| format!("the primary at {address}: {cause}"));
        match log_in(&self.options, &address).await {
            Ok((_, server)) if server.is_replica => {
                Err(Error::unreachable("it is a replica, so a failover is under way"))
            }
            Ok((mut connection, server)) => {
                connection.epoch = epoch;
                Ok((connection, server))
            }
            failure => failure,
        }
        .map_err(with_address)
    }

    pub fn places(&self) -> usize {
        if matches!(self.source, Source::Url) { self.options.addresses.len() } else { 1 }
    }

    async fn connect_and_check(&self, place: usize) -> Result<Connection> {
        let (began, checks) = (Moment::now(), &self.options.checks);
        let (mut connection, server) = self.log_in(place).await?;
        connection.is_cluster = server.mode == Mode::Cluster;
        if matches!(self.source, Source::Url) {
            if connection.is_cluster {
                return Ok(connection);
            } else if self.places() > 1 {
                return Err(Error::refused(
                    "the URL has several hosts, which are not a Cluster and so would not exclude each other; name \
                     the primary alone, or its sentinels as in redis+sentinel://h1,h2/service",
                ));
            }
        }
        self.refused_replica.store(server.is_replica && checks.is_enforced("replica"), Relaxed);
        checks.enforce(server.replication(None, 0))?;
        let eviction = server.eviction();
        let is_hidden = eviction.verdict == Verdict::Warn && checks.is_enforced("eviction");
        if is_hidden && !self.has_warned.swap(true, Relaxed) {
            log!(warn, "{}", eviction.detail);
        }
        connection.may_evict = eviction.verdict == Verdict::Fail;
        checks.enforce(eviction)?;
        let waits_for_replicas = if self.options.replicas > 0 { LONGEST_WAIT } else { Duration::ZERO };
        connection.silence_limit =
            began.elapsed().clamp(SILENCE_LIMIT.0, SILENCE_LIMIT.1) + waits_for_replicas;
        Ok(connection)
    }

    /// Has a Cluster's map read again for as long as `work` is slow, and if it fails.
    async fn doubting_the_map<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Source::Node(_, doubt) = &self.source else { return work.await };
        let mut work = std::pin::pin!(work);
        loop {
            match within(Moment::now() + HEAD_START, &mut work).await {
                Some(outcome) => return outcome.inspect_err(|_| doubt.notify_one()),
                None => doubt.notify_one(),
            }
        }
    }

    async fn replace_if_silent(&self, old: &Arc<Connection>) -> Option<Result<Connection>> {
        loop {
            old.closed_or_silent().await;
            if !old.is_open() {
                return None;
            }
            let outcome = self.connect().await;
            if !old.is_open() {
                return Some(outcome);
            }
            if outcome.is_ok() && old.is_silent() {
                old.abandon(Error::unreachable("the connection went silent"));
                return Some(outcome);
            }
            sleep(old.silence_limit).await;
        }
    }
}

#[async_trait]
impl Connector for RedisConnector {
    type Connection = Connection;

    async fn connect(&self) -> Result<Connection> {
        let attempt = |place| self.connect_and_check(place);
        self.doubting_the_map(HEDGING.any_host(self.places(), self.options.connect_timeout, attempt)).await
    }

    fn is_usable(connection: &Connection) -> bool {
        connection.is_open()
    }

    async fn replace(&self, old: Arc<Connection>) -> Option<Result<Connection>> {
        let is_deposed = async {
            let Source::Sentinels(sentinels) = &self.source else { return std::future::pending().await };
            sentinels.until_deposed(&old).await;
        };
        tokio::select! {
            replacement = self.replace_if_silent(&old) => return replacement,
            () = is_deposed => old.abandon(Error::unreachable("the sentinels have chosen another primary")),
            never = watch_evictions(&old), if old.may_evict => match never {},
        }
        None
    }
}
