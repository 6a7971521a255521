//! Postgres: session-level advisory locks on `hashtext(name)`, directly or through a pooler.

mod hashtext;
mod inspect;
mod session;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use sqlx::ConnectOptions;
use sqlx::error::DatabaseError;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

pub(crate) use self::hashtext::hashtext;
use self::session::{MARKER, PgSession};
use super::dialect::{Dialect, Session};
use super::options::{self, NO, YES, take, take_choice};
use super::tls::{Mode, Tls};
use super::wire;
use crate::clock::{Moment, within};
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::store::{Key, Opener};
use crate::store_url::{Host, StoreUrl};

/// The server's lock table is shared and small: at its defaults, some 12,000 locks make other sessions fail.
const DEFAULT_MAX_HELD: usize = 500;
const APPLICATION_NAME_BYTES: usize = 63;

pub(in crate::stores) fn configure(url: &mut StoreUrl, settings: &mut Settings) -> Result<Opener> {
    settings.max_held.get_or_insert(DEFAULT_MAX_HELD);
    options::normalise(url)?;
    take_choice(url, "target_session_attrs", &[("read-write", ()), ("primary", ()), ("any", ())])?;
    let bad_address = |_| Error::config("hostaddr must be one IP address");
    let from_environment = |option: &str| std::env::var(format!("PG{}", option.to_ascii_uppercase())).ok();
    let config = Arc::new(Config {
        tls: Tls::take_from(url, |option| from_environment(option).filter(|value| !value.is_empty()))?,
        address: take(url, &["hostaddr"])?.map(|text| text.parse().map_err(bad_address)).transpose()?,
        // Most programs write a space in a URL's option as a plus.
        server_options: take(url, &["options"])?.map(|text| text.replace("-c+", "-c ").replace("+-", " -")),
        application: take(url, &["applicationname"])?.or(take(url, &["fallbackapplicationname"])?),
        says_pooled: take_choice(url, "pgbouncer", &[(YES, true), (NO, false)])?.unwrap_or(false),
        hosts: if url.hosts.is_empty() {
            vec![Host { name: String::new(), port: None }]
        } else {
            url.hosts.clone()
        },
        user: url.user.clone(),
        password: url.password.clone(),
        database: options::database(url),
        settings: settings.clone(),
    });
    super::opener(url, settings, move || Postgres {
        is_pooled: config.says_pooled.into(),
        config: config.clone(),
    })
}

/// What is left out comes from libpq's environment variables and password file.
struct Config {
    hosts: Vec<Host>,
    address: Option<IpAddr>,
    user: Option<String>,
    password: Option<String>,
    database: Option<String>,
    server_options: Option<String>,
    application: Option<String>,
    says_pooled: bool,
    tls: Tls,
    settings: Settings,
}

impl Config {
    fn driver_options(&self, host: &Host) -> Result<PgConnectOptions> {
        // Only by way of a URL does the driver take raw `options`, and look up the password for this host.
        let mut url = Url::parse("postgres://").map_err(Error::config)?;
        let parts = [
            ("host", Some(host.name.clone()).filter(|name| !name.is_empty())),
            ("port", host.port.map(|port| port.to_string())),
            ("hostaddr", self.address.map(|address| address.to_string())),
            ("user", self.user.clone()),
            ("password", self.password.clone()),
            ("dbname", self.database.clone()),
            ("options", self.server_options.clone()),
        ];
        url.query_pairs_mut()
            .extend_pairs(parts.into_iter().filter_map(|(part, value)| Some((part, value?))));
        let mut options = PgConnectOptions::from_url(&url)
            .map_err(Error::config)?
            .application_name(&application_name(self.application.as_deref(), &wire::signature()))
            // PgBouncer rejects this setting.
            .extra_float_digits(None)
            .disable_statement_logging();

        // As in libpq, TLS does not apply to a Unix socket.
        if options.get_socket().is_some() || options.get_host().starts_with('/') {
            return Ok(options.ssl_mode(PgSslMode::Disable));
        }
        self.tls.check_files()?;
        if let Some(authority) = &self.tls.authority {
            options = options.ssl_root_cert(authority);
        } else {
            // Or the driver would take `PGSSLROOTCERT=system` for a file.
            options = options.ssl_root_cert_from_pem(Vec::new());
        }
        if let Some((certificate, key)) = &self.tls.client {
            options = options.ssl_client_cert(certificate).ssl_client_key(key);
        }
        Ok(options.ssl_mode(match self.tls.mode {
            Mode::Off => PgSslMode::Disable,
            Mode::IfOffered => PgSslMode::Prefer,
            Mode::Required => PgSslMode::Require,
            Mode::Verified => PgSslMode::VerifyFull,
        }))
    }
}

/// `crosslock 4242@web-1`. The server cuts it short, so a long application gives way to the signature.
fn application_name(application: Option<&str>, signature: &str) -> String {
    let application = application.unwrap_or("crosslock");
    let room = APPLICATION_NAME_BYTES.saturating_sub(signature.len() + 1).max("crosslock".len());
    format!("{} {signature}", &application[..application.floor_char_boundary(room)])
}

struct Postgres {
    config: Arc<Config>,
    /// Once a pooler has been seen, later connections do not look for one.
    is_pooled: AtomicBool,
}

impl Postgres {
    async fn connect_to(&self, host: &Host) -> Result<PgSession> {
        let options = self.config.driver_options(host)?;
        let allow_unsafe = self.config.settings.allow_unsafe;
        if !self.is_pooled.load(Ordering::Relaxed) {
            match options.clone().options([(MARKER, "0")]).connect().await {
                Ok(connection) => return PgSession::begin(connection, false, allow_unsafe).await,
                Err(sqlx::Error::Database(error)) if rejects_options(error.message()) => {
                    self.is_pooled.store(true, Ordering::Relaxed);
                }
                Err(error) => return Err(wire::fault(error, server_error).error),
            }
        }
        let connection = options.connect().await.map_err(|error| wire::fault(error, server_error))?;
        PgSession::begin(connection, true, allow_unsafe).await
    }
}

fn rejects_options(message: &str) -> bool {
    message.contains("startup parameter") || message.contains("options")
}

#[async_trait]
impl Dialect for Postgres {
    fn guarantees(&self) -> &'static str {
        "Locks exclude every client of this database, and last as long as their connection. After a restart or \
         failover a rival can get the lock before its holder notices; fencing tokens survive a restart, and a \
         failover to a synchronous standby."
    }

    fn key(&self, name: &Arc<str>) -> Key {
        Key::Number(hashtext(name).into())
    }

    fn known_keys(&self, names: &[Arc<str>]) -> Option<Vec<Key>> {
        Some(names.iter().map(|name| self.key(name)).collect())
    }

    fn lease_step(&self) -> Duration {
        Duration::from_millis(1)
    }

    /// Takes the first host that is a primary. If one may yet become so, the error is that one's.
    async fn connect(&self) -> Result<Box<dyn Session>> {
        let hosts = &self.config.hosts;
        let share = self.config.settings.connect_timeout / hosts.len() as u32;
        let mut errors = Vec::new();
        for host in hosts {
            match within(Moment::now() + share, self.connect_to(host)).await {
                Some(Ok(session)) => return Ok(Box::new(session)),
                Some(Err(error)) => errors.push(error),
                None => errors.push(Error::no_answer()),
            }
        }
        if let [error] = &errors[..] {
            return Err(error.clone());
        }
        let causes: Vec<String> =
            hosts.iter().zip(&errors).map(|(host, error)| format!("{host}: {error}")).collect();
        let causes = causes.join("; ");
        Err(if errors.iter().any(Error::is_retryable) {
            Error::unreachable(causes)
        } else {
            Error::refused(causes)
        })
    }
}

fn server_error(error: &dyn DatabaseError) -> Error {
    let (code, message) = (error.code().unwrap_or_default(), error.message());
    // PgBouncer gives all its errors this one code.
    let needs_a_person = ["authentication", "no such", "startup parameter", "SSL required", "not allowed"];
    match (&*code, code.get(..2).unwrap_or_default()) {
        ("08P01", _) if needs_a_person.iter().any(|words| message.contains(words)) => Error::refused(message),
        ("53200", _) if message.contains("shared memory") => Error::refused(format!(
            "the server's lock table is full ({message}); hold fewer locks, or raise max_locks_per_transaction"
        )),
        ("25P03" | "25P04" | "55P03", _) | (_, "08" | "40" | "53" | "57" | "58") => {
            Error::unreachable(message)
        }
        _ => Error::refused(message),
    }
}

#[cfg(test)]
mod tests {
    use super::application_name;

    #[test]
    fn a_long_application_name_gives_way_to_the_host_and_pid() {
        assert_eq!(application_name(None, "42@web-1"), "crosslock 42@web-1");
        assert_eq!(application_name(Some("billing"), "42@web-1"), "billing 42@web-1");
        assert_eq!(application_name(Some(&"é".repeat(40)), "42@web-1"), "é".repeat(27) + " 42@web-1");
    }
}
