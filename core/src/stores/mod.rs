//! The only list of stores.

#[cfg(feature = "azure")]
mod azure;
pub(crate) mod cas;
#[cfg(feature = "cassandra")]
mod cassandra;
pub(crate) mod common;
#[cfg(feature = "etcd")]
mod etcd;
#[cfg(feature = "file")]
mod file;
#[cfg(feature = "kubernetes")]
mod kubernetes;
#[cfg(feature = "memory")]
pub(crate) mod memory;
#[cfg(feature = "mongodb")]
mod mongodb;
pub(crate) mod moving;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "s3")]
mod s3;
#[cfg(any(feature = "postgres", feature = "mysql"))]
pub(crate) mod sql;
#[cfg(feature = "zookeeper")]
pub(crate) mod zookeeper;

use crate::base::{Error, Result};
use crate::config::{Settings, StoreUrl};
use crate::store::{Opener, Target};

/// Blanking out anything shorter would garble messages, and no driver repeats a password by design.
const SHORTEST_SECRET: usize = 4;

/// The options that can lead to other locks at the same address.
const PLACES: &[&str] = &[
    "collection",
    "context",
    "db",
    "hostaddr",
    "kubeconfig",
    "layout",
    "master_name",
    "options",
    "search_path",
    "service",
    "table",
];

/// Checks a URL in full, without any I/O.
pub(crate) fn target(text: &str) -> Result<Target> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    if text.is_empty() {
        return Err(Error::config("the URL is empty; give one such as postgres://user@host/db, or local://"));
    }
    // Some stores' own tools write an address that is not quite a URL.
    let special = None;
    #[cfg(feature = "azure")]
    let special = special.or_else(|| azure::as_url(text));
    #[cfg(feature = "redis")]
    let special = special.or_else(|| redis::as_url(text));
    let mut url = special.unwrap_or_else(|| StoreUrl::parse(text))?;

    macro_rules! store {
        ($feature:literal, $configure:path) => {{
            #[cfg(not(feature = $feature))]
            return Err(Error::unsupported(concat!("this build lacks the Cargo feature `", $feature, "`")));
            #[cfg(feature = $feature)]
            {
                url.translate_options($feature)?;
                let mut settings = Settings::take_from(&mut url)?;
                let mut options = url.options.clone();
                options.retain(|option, _| PLACES.contains(&&**option));
                ($configure(&mut url, &mut settings)?, settings, $feature, options)
            }
        }};
    }
    // SQLAlchemy names its driver after a `+`. django-environ and Doctrine name theirs in front.
    let scheme = url.scheme.split('+').next().unwrap_or_default().to_owned();
    let (open, settings, kind, options) = match scheme
        .trim_start_matches("prometheus_")
        .trim_start_matches("pdo-")
        .trim_end_matches("-sentinel")
    {
        "file" | "local" => store!("file", file::configure),
        "azure" => store!("azure", azure::configure),
        "cassandra" | "scylla" => store!("cassandra", cassandra::configure),
        "etcd" => store!("etcd", etcd::configure),
        "kubernetes" | "k8s" => store!("kubernetes", kubernetes::configure),
        "mongodb" => store!("mongodb", mongodb::configure),
        "s3" => store!("s3", s3::configure),
        "memory" => store!("memory", memory::configure),
        "redis" | "rediss" | "valkey" | "valkeys" | "rediscache" | "tcp" | "tls" | "unix" | "sentinel" => {
            store!("redis", redis::configure)
        }
        "zookeeper" => store!("zookeeper", zookeeper::configure),
        "postgres" | "postgresql" | "pgsql" | "psql" | "postgis" | "timescale" | "timescalegis" => {
            store!("postgres", sql::postgres::configure)
        }
        "mysql" | "mysql2" | "mariadb" | "mysqlgis" | "mysql-connector" | "trilogy" => {
            store!("mysql", sql::mysql::configure)
        }
        _ => {
            return Err(Error::config(format!(
                "unknown store {scheme:?}; use postgres, mysql, mariadb, redis, cassandra, scylla, zookeeper, \
                 etcd, kubernetes, mongodb, s3, azure, file, local or memory"
            )));
        }
    };
    url.refuse_unknown_options()?;

    let label = url.label();
    let secrets =
        url.secrets.into_iter().chain(url.password).filter(|secret| secret.len() >= SHORTEST_SECRET);
    Ok(Target { kind, label, options, previous: None, secrets: secrets.collect(), settings, open })
}

/// A store that is not on the list. Its URL has only the options of every store.
pub(crate) fn custom_target(text: &str, open: Opener) -> Result<Target> {
    let mut url = StoreUrl::parse(text)?;
    let settings = Settings::take_from(&mut url)?;
    url.refuse_unknown_options()?;
    let (label, options, secrets) = (url.label(), url.options, Vec::new());
    Ok(Target { kind: "custom", label, options, previous: None, secrets, settings, open })
}

#[cfg(test)]
mod url_tests;
