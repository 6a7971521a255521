//! Warns when a server that may evict keys really starts to.

use std::convert::Infallible;

use super::connection::Connection;
use super::login::Info;
use crate::stores::common::prelude::*;

const LOOK_EVERY: Duration = Duration::from_secs(2);
const WARN_EVERY: Duration = Duration::from_secs(60);

/// It asks only while the connection is in use.
pub(super) async fn watch_evictions(connection: &Connection) -> Infallible {
    let (mut reported, mut next_warning) = (None, Moment::now());
    loop {
        let commands = connection.commands_sent() + 1;
        let stats = Info(connection.call(redis::cmd("INFO").arg("stats")).await.unwrap_or_default());
        let evicted: Option<u64> = stats.field("evicted_keys").and_then(|count| count.parse().ok());
        match evicted.zip(reported) {
            Some((now, before)) if now > before && !next_warning.has_passed() => {}
            Some((now, before)) if now > before => {
                let (address, count) = (&connection.address, now - before);
                log!(
                    warn,
                    "Redis at {address} is full and has evicted {count} key(s); a lock that is evicted is free while its holder still works"
                );
                (reported, next_warning) = (evicted, Moment::now() + WARN_EVERY);
            }
            _ => reported = evicted,
        }
        sleep_until(Moment::now() + LOOK_EVERY).await;
        while connection.commands_sent() <= commands {
            sleep_until(Moment::now() + LOOK_EVERY).await;
        }
    }
}
