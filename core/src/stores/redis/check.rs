//! Whether the server can keep a lock. A replica and a server that evicts keys are refused on connect.

use futures_util::StreamExt;

use super::Redis;
use super::cluster::Map;
use super::connect::{HEDGING, Source};
use super::connection::Connection;
use super::format::{DRAW_FENCE, FENCE_KEY, eval, is_laravel_owner};
use super::login::{Info, Mode, Server, log_in};
use super::options::Address;
use super::sentinel::Sentinels;
use crate::store::Verdict::{Fail, Pass, Warn};
use crate::store::unique_token;
use crate::stores::common::check::{clock, fail, pass, warn};
use crate::stores::common::prelude::*;

const NOTABLE_SKEW: Duration = Duration::from_secs(5);
const SCANS_FOR_LARAVEL: usize = 10;

impl Server {
    /// It has `replicas`, if that is known, and the URL asks for `wanted`.
    pub fn replication(&self, replicas: Option<usize>, wanted: usize) -> Finding {
        let may_lose = "a failover can lose locks that are held";
        match replicas {
            _ if self.is_replica => fail("replica", "this server is a replica; point the URL at the primary"),
            Some(found) if found < wanted => fail(
                "replicas",
                format!(
                    "the URL has replicas={wanted}, and the primary has {found}, so no lock can be granted"
                ),
            ),
            Some(0) => pass("replica", "a primary without replicas"),
            Some(found) if found == wanted => pass(
                "replica",
                format!("all {found} replica(s) confirm each write, so a failover loses no lock"),
            ),
            Some(found) => warn(
                "replica",
                format!("a primary with replicas; {may_lose}, unless the URL has replicas={found}"),
            ),
            None if wanted > 0 => warn(
                "replica",
                format!("a primary that hides its replicas; {may_lose} if it has over {wanted}"),
            ),
            None => warn("replica", format!("a primary that hides its replicas; {may_lose} if it has any")),
        }
    }

    pub fn eviction(&self) -> Finding {
        let hidden =
            "the server does not show its eviction policy; see to it that maxmemory-policy is noeviction";
        let evicts =
            "this server evicts keys when it is full, and a lock that is evicted lets a second holder in";
        match (self.memory.field("maxmemory"), self.memory.field("maxmemory_policy")) {
            (Some("0"), _) | (_, Some("noeviction")) => pass("eviction", "keys are never evicted"),
            (_, None) => warn("eviction", hidden),
            (_, Some(policy)) => fail(
                "eviction",
                format!("{evicts} (maxmemory-policy {policy}); set maxmemory-policy to noeviction"),
            ),
        }
    }
}

impl Redis {
    /// On connections of its own, since the usual ones refuse what this is to report.
    pub(super) async fn findings(&self) -> Result<Vec<Finding>> {
        let (connector, options) = (self.nodes.entry.connector(), &self.options);
        let hedged =
            HEDGING.any_host(connector.places(), options.connect_timeout, |place| connector.log_in(place));
        let (connection, server) = hedged.await?;
        let probe = format!("{}crosslock-doctor-{}", options.lock_prefix, unique_token());
        if server.mode != Mode::Cluster {
            let mut findings = self.findings_on(connection, server, &probe).await?;
            if let Source::Sentinels(sentinels) = &connector.source {
                findings.push(agreement(sentinels, options.connect_timeout / 4).await);
            }
            return Ok(findings);
        }
        let primaries = Map::read(options, &[]).await?.primaries();
        let mut worst = vec![pass(
            "cluster",
            format!("{} primaries; fencing tokens all depend on one of them", primaries.len()),
        )];
        for address in primaries {
            let (connection, server) = log_in(options, &address).await?;
            for mut finding in self.findings_on(connection, server, &probe).await? {
                if finding.verdict != Pass {
                    finding.detail = format!("{address}: {}", finding.detail);
                }
                match worst.iter_mut().find(|known| known.subject == finding.subject) {
                    Some(known) if finding.verdict as u8 > known.verdict as u8 => *known = finding,
                    Some(_) => {}
                    None => worst.push(finding),
                }
            }
        }
        Ok(worst)
    }

    /// `probe` is a key that nobody uses.
    async fn findings_on(&self, connection: Connection, server: Server, probe: &str) -> Result<Vec<Finding>> {
        let info = Info(connection.send(&redis::cmd("INFO")).await?.into().unwrap_or_default());
        let replicas = info.field("connected_slaves").and_then(|count| count.parse().ok());
        let mut findings = vec![
            pass("version", &server.version),
            match connection.address {
                Address::Socket(_) => pass("TLS", "not needed on a Unix socket"),
                Address::Tcp { .. } => {
                    self.options.tls.finding("use rediss:// unless the network is trusted")
                }
            },
            self.options.checks.as_accepted(server.replication(replicas, self.options.replicas)),
            self.options.checks.as_accepted(server.eviction()),
            persistence(&connection, &info).await?,
        ];
        if !server.is_replica {
            findings.push(self.rights(&connection, probe).await?);
        }
        if let Ok((seconds, micros)) = connection.send(&redis::cmd("TIME")).await?.into() {
            let remedy = "correct it gradually, since a step forward on the server ends locks early";
            findings.push(clock(
                Duration::from_secs(seconds) + Duration::from_micros(micros),
                NOTABLE_SKEW,
                remedy,
            ));
        }
        findings.extend(self.laravels_keys(&connection).await);
        Ok(findings)
    }

    /// Laravel puts `<application>_database_` before every key. Only a lock that is held shows the rest of the prefix.
    async fn laravels_keys(&self, connection: &Connection) -> Option<Finding> {
        let (mut cursor, mut keys) = (0_u64, Vec::<String>::new());
        for _ in 0..SCANS_FOR_LARAVEL {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg(("MATCH", "*[-_]database[-_]*")).arg(("COUNT", 1000));
            let found: Vec<Vec<u8>>;
            (cursor, found) = connection.call(&scan).await.ok()?;
            keys.extend(found.into_iter().filter_map(|key| String::from_utf8(key).ok()));
            if cursor == 0 {
                break;
            }
        }
        let own = &self.options.lock_prefix;
        for key in keys.iter().take(100) {
            let start = connection.call::<Vec<u8>>(redis::cmd("GETRANGE").arg(key).arg(0).arg(32)).await;
            if let Some(prefix) =
                laravel_prefix(key).filter(|_| start.is_ok_and(|start| is_laravel_owner(&start)))
            {
                let advice =
                    format!("Laravel holds {key:?}; lock_prefix={prefix} would probably share its locks");
                return (prefix != own).then(|| pass("sharing", advice));
            }
        }
        let advice = "to share its locks, take one with Cache::lock and run this again for the lock_prefix";
        let key = keys.first().filter(|_| !own.contains("database"))?;
        Some(pass("sharing", format!("{key:?} looks like a key of Laravel's; {advice}")))
    }

    /// Tries, on a key that expires at once, what the doctor's own locks would not show to be missing.
    async fn rights(&self, connection: &Connection, key: &str) -> Result<Finding> {
        let channel = self.channel_of(key);
        let script = "redis.call('SET',KEYS[1],'','PX',1000) redis.call('GET',KEYS[1]) redis.call('PTTL',KEYS[1]) \
                      redis.call('PEXPIRE',KEYS[1],1000) redis.call('DEL',KEYS[1])";
        let locking = "locks do not work; they need +get +set +del +pexpire +pttl on their keys";
        let fencing = "there are no fencing tokens; they need +time +incr ~crosslock:fence";
        let polling =
            "waiters poll, which delays each hand-over; grant +publish +subscribe +unsubscribe &crosslock:*";
        let listing = "holders cannot be listed; grant +scan +getrange";
        let line = "redis.call('RPUSH',KEYS[1],'') redis.call('PEXPIRE',KEYS[1],1000) redis.call('LPOS',KEYS[1],'') \
                    redis.call('LINDEX',KEYS[1],0) redis.call('LPOP',KEYS[1]) redis.call('LREM',KEYS[1],1,'')";
        let order = "waiters are not served in order; grant +rpush +lpos +lindex +lpop +lrem";
        for (command, verdict, remedy) in [
            (eval(script, key), Fail, locking),
            (eval(DRAW_FENCE, FENCE_KEY).arg(0).take(), Fail, fencing),
            (redis::cmd("PUBLISH").arg(&channel).arg("").take(), Warn, polling),
            (redis::cmd("SUBSCRIBE").arg(&channel).take(), Warn, polling),
            (redis::cmd("UNSUBSCRIBE").arg(&channel).take(), Warn, polling),
            (redis::cmd("SCAN").arg(0).take(), Warn, listing),
            (redis::cmd("GETRANGE").arg(key).arg(0).arg(0).take(), Warn, listing),
            (eval(line, key), Warn, order),
        ] {
            // Another node has the key, and is asked too.
            let reply = connection.send(&command).await?;
            if reply.redirection().is_none()
                && let Err(error) = reply.into::<()>()
            {
                return Ok(Finding::new("rights", verdict, format!("{remedy} ({error})")));
            }
        }
        Ok(pass("rights", "all that locks, fencing tokens and listing need"))
    }
}

async fn agreement(sentinels: &Sentinels, limit: Duration) -> Finding {
    let (mut answers, limit, mut primaries) = (sentinels.answers(), Moment::now() + limit, Vec::new());
    let count = answers.len();
    while let Some(Some(answer)) = within(limit, answers.next()).await {
        primaries.extend(answer.ok().map(|(_, primary)| primary.to_string()));
    }
    let answered = primaries.len();
    primaries.dedup();
    let detail = format!("{answered} of the URL's {count} answer, and name {}", primaries.join(" and "));
    match (primaries.len(), answered == count, count) {
        (1, true, 2..) => pass("sentinels", detail),
        (1, true, _) => warn("sentinels", format!("{detail}; list them all, to hear of a failover at once")),
        _ => warn("sentinels", detail),
    }
}

async fn persistence(connection: &Connection, info: &Info) -> Result<Finding> {
    let sync = connection.send(redis::cmd("CONFIG").arg("GET").arg("appendfsync"));
    let sync: Vec<(String, String)> = sync.await?.into().unwrap_or_default();
    if info.field("aof_enabled") == Some("1") && sync.iter().any(|(_, value)| value == "always") {
        return Ok(pass("persistence", "every write is synced, so locks survive a restart"));
    }
    let detail =
        "unless appendonly is yes and appendfsync is always, a restart can forget locks that are held";
    Ok(warn("persistence", detail))
}

/// The start of `key` that Laravel's default settings would have put there.
fn laravel_prefix(key: &str) -> Option<&str> {
    let after = |word: &str| key.find(word).map(|at| at + word.len());
    let connection = after("_database_").or(after("-database-"))?;
    let application = &key[..connection - "_database_".len()];
    let endings =
        ["_cache_:", "_cache:", "_cache_", "-cache-"].map(|ending| format!("{application}{ending}"));
    let cache = endings.iter().find(|ending| key[connection..].starts_with(*ending));
    Some(&key[..connection + cache.map_or(0, String::len)])
}

#[test]
fn the_prefix_of_each_of_laravels_skeletons_is_found() {
    for prefix in [
        "shop_database_shop_cache:",
        "shop_database_shop_cache_:",
        "shop_database_",
        "shop_database_shop_cache_",
        "shop-database-shop-cache-",
    ] {
        assert_eq!(laravel_prefix(&format!("{prefix}invoice:42")), Some(prefix));
    }
}
