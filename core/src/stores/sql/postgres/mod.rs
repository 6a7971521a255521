//! Postgres: session-level advisory locks on `hashtext(name)`, directly or through a pooler.

mod calls;
pub(crate) mod check;
mod connect;
mod connection;
mod error;
mod format;
mod holders;
mod keys;
mod libpq;
mod options;
mod pin;
mod query;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};

use self::connection::{MARKER, PgSession};
pub(crate) use self::error::is_transient;
use self::error::server_error;
use self::format::hashtext;
pub(crate) use self::keys::KeyRule;
use self::options::Options;
use super::dialect::{Dialect, Product, Session, require_primary};
use super::error::from_driver;
use super::table;
use crate::stores::common::check::Checks;
use crate::stores::common::hedging::in_time;
use crate::stores::common::prelude::*;

/// The server's lock table is shared and small: at its defaults, some 12,000 locks make other sessions fail.
const DEFAULT_MAX_HELD: usize = 500;

pub(in crate::stores) fn configure(url: &mut StoreUrl, settings: &mut Settings) -> Result<Opener> {
    let table = table::Options::take_from(url, settings)?;
    let keys = KeyRule::take_from(url, settings)?;
    if table.is_none() {
        settings.max_held.get_or_insert(DEFAULT_MAX_HELD);
    }
    if !settings.layout.is_empty() {
        settings.allow_unsafe = settings.allow_unsafe.and("hashtext");
    }
    let options = Arc::new(Options::take_from(url, settings)?);
    super::opener(url, settings, table, move || Postgres {
        keys,
        last_host: 0.into(),
        is_pooled: options.says_pooled.into(),
        options: options.clone(),
    })
}

struct Postgres {
    options: Arc<Options>,
    keys: KeyRule,
    /// The place of the host that was last found to be the primary.
    last_host: AtomicUsize,
    /// Once a pooler has been seen, later connections do not look for one.
    is_pooled: AtomicBool,
}

impl Postgres {
    /// Of several hosts only the primary will do, whatever else `allow_unsafe` lets pass.
    async fn try_host(&self, host: &Host, was_primary: bool) -> Result<PgSession> {
        let session = self.connect_to(host).await?;
        require_primary(Checks::new(&self.options.settings), check::primary(&session.role), was_primary)?;
        if session.role == "standby" && self.options.hosts.len() > 1 {
            let error = if was_primary { Error::unreachable } else { Error::refused };
            return Err(error("this server is a standby"));
        }
        self.is_pooled.fetch_or(session.is_pooled, Ordering::Relaxed);
        Ok(session)
    }

    async fn connect_to(&self, host: &Host) -> Result<PgSession> {
        let driver = self.options.driver_options(host)?;
        let checks = Checks::new(&self.options.settings);
        if !self.is_pooled.load(Ordering::Relaxed) {
            match driver.clone().options([(MARKER, "0")]).connect().await {
                Ok(connection) => return PgSession::begin(connection, false, checks, self.keys).await,
                Err(sqlx::Error::Database(error)) if rejects_options(error.message()) => {
                    self.is_pooled.store(true, Ordering::Relaxed);
                }
                Err(error) => return Err(from_driver(error, server_error).error),
            }
        }
        let connection = driver.connect().await.map_err(|error| from_driver(error, server_error))?;
        PgSession::begin(connection, true, checks, self.keys).await
    }
}

fn rejects_options(message: &str) -> bool {
    message.contains("startup parameter") || message.contains("options")
}

#[async_trait]
impl Dialect for Postgres {
    fn product(&self) -> Product {
        Product::Postgres
    }

    fn guarantees(&self) -> &'static str {
        "Locks exclude every client of this database, and last as long as their connection. After a restart or \
         failover a rival can get the lock before its holder notices; fencing tokens survive a restart, and a \
         failover to a synchronous standby."
    }

    fn key(&self, name: &Arc<str>) -> Key {
        Key::Number(self.keys.key(name))
    }

    fn parse_key(&self, text: &str) -> Result<Key> {
        let example = self.keys.arguments(self.keys.key("example"));
        let bad = || Error::config(format!("a key here is like {example}, not {text:?}"));
        self.keys.parse(text).map(Key::Number).ok_or_else(bad)
    }

    fn known_keys(&self, names: &[Arc<str>]) -> Option<Vec<Key>> {
        Some(names.iter().map(|name| self.key(name)).collect())
    }

    fn lease_step(&self) -> Duration {
        Duration::from_millis(1)
    }

    fn is_pooled(&self) -> bool {
        self.is_pooled.load(Ordering::Relaxed)
    }

    /// Takes the first host that is a primary. If one may yet become so, the error is that one's.
    async fn connect(&self, was_primary: bool) -> Result<Box<dyn Session>> {
        let hosts = &self.options.hosts;
        let share = self.options.settings.connect_timeout / hosts.len() as u32;
        let mut errors = Vec::new();
        for (place, host) in hosts.iter().enumerate() {
            match in_time(share, self.try_host(host, was_primary)).await {
                Ok(session) => {
                    self.last_host.store(place, Ordering::Relaxed);
                    return Ok(Box::new(session));
                }
                Err(error) => errors.push(error),
            }
        }
        if let [error] = &errors[..] {
            return Err(error.clone());
        }
        let causes: Vec<String> =
            hosts.iter().zip(&errors).map(|(host, error)| format!("{host}: {error}")).collect();
        let error = if errors.iter().any(Error::is_retryable) { Error::unreachable } else { Error::refused };
        Err(error(causes.join("; ")))
    }

    async fn listen(&self, channel: &'static str) -> Result<BoxStream<'static, String>> {
        let login =
            self.options.driver_options(&self.options.hosts[self.last_host.load(Ordering::Relaxed)])?;
        let listener = login.listen(channel).await.map_err(|error| from_driver(error, server_error))?;
        let next = async |mut listener: sqlx::postgres::PgListener| {
            Some((listener.try_recv().await.ok()??.payload().to_owned(), listener))
        };
        Ok(stream::unfold(listener, next).boxed())
    }
}
