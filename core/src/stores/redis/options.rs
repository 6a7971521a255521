//! What a Redis URL says: where the server is, and how to log in.

use std::fmt;

use crate::stores::common::check::Checks;
use crate::stores::common::prelude::*;
use crate::stores::common::tls::{Mode, OWN_OPTIONS, OptionNames, Tls};

const DEFAULT_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Address {
    Tcp { host: String, port: u16 },
    Socket(String),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::Tcp { host, port } => Host { name: host.clone(), port: Some(*port) }.fmt(f),
            Address::Socket(path) => f.write_str(path),
        }
    }
}

/// User and password.
pub(super) type Login = Option<(String, String)>;

/// It has no `Debug`, because it holds a password.
pub(super) struct Options {
    /// One server, some nodes of a Cluster, or the sentinels.
    pub addresses: Vec<Address>,
    pub sentinel: Option<SentinelOptions>,
    pub tls: Tls,
    pub login: Login,
    pub database: usize,
    /// How many must have a write before it counts.
    pub replicas: usize,
    pub connect_timeout: Duration,
    pub checks: Checks,
    pub lock_prefix: String,
}

pub(super) struct SentinelOptions {
    /// Without one, the sentinels must watch exactly one primary.
    pub service: Option<String>,
    pub login: Login,
}

/// Celery's list of sentinels is whole URLs joined by `;`. Lettuce may name the service after a `#`.
pub(in crate::stores) fn as_url(text: &str) -> Option<Result<StoreUrl>> {
    if let Some((url, service)) = text.rsplit_once('#').filter(|_| text.contains("-sentinel://")) {
        let with_service = |mut url: StoreUrl| {
            url.options.insert("master_name".into(), service.into());
            url
        };
        return service
            .chars()
            .all(|c| c.is_alphanumeric() || "-_.".contains(c))
            .then(|| StoreUrl::parse(url).map(with_service));
    }
    let parts = text.strip_prefix("sentinel://")?.trim_end_matches(';').split(";sentinel://");
    let join = |all: Result<StoreUrl>, next: Result<StoreUrl>| {
        let (mut all, next) = (all?, next?);
        all.hosts.extend(next.hosts);
        all.options.extend(next.options);
        (all.user, all.password) = (all.user.or(next.user), all.password.or(next.password));
        all.path = if all.path.len() > 1 { all.path } else { next.path };
        Ok(all)
    };
    parts.map(|part| StoreUrl::parse(&format!("sentinel://{part}"))).reduce(join)
}

impl Options {
    pub fn take_from(url: &mut StoreUrl, settings: &Settings) -> Result<Options> {
        let words: Vec<_> = url.scheme.split(['+', '-']).map(String::from).collect();
        let says = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&&**word));
        let variants = ["unix", "socket", "ssl", "tls", "sentinel", "cluster"];
        if !words[1..].iter().all(|word| variants.contains(&&**word)) {
            return Err(Error::config(format!(
                "unknown scheme {}://; use redis:// or rediss://",
                url.scheme
            )));
        }
        // django-environ writes a socket as a path without a host.
        let is_socket =
            says(&["unix", "socket"]) || url.hosts.is_empty() && url.path.trim_matches('/').contains('/');
        let tls = take_tls(url, says(&["rediss", "valkeys", "tls", "ssl"]))?;
        let sentinel = (says(&["sentinel"]) || url.options.contains_key("master_name"))
            .then(|| take_sentinel(url))
            .transpose()?;

        let port = if sentinel.is_some() { SENTINEL_PORT } else { DEFAULT_PORT };
        let address = |host: &Host| Address::Tcp { host: host.name.clone(), port: host.port.unwrap_or(port) };
        let addresses = match (&url.hosts[..], is_socket) {
            ([], true) if !url.path.is_empty() && !tls.is_on() && sentinel.is_none() => {
                vec![Address::Socket(url.path.clone())]
            }
            (_, true) => {
                return Err(Error::config("write a socket as unix:///path/to/redis.sock, without TLS"));
            }
            ([], _) => return Err(Error::config("the URL has no host; write it as redis://host:6379/0")),
            (hosts, _) => hosts.iter().map(address).collect(),
        };
        let database = take_database(url, is_socket)?;
        if let Some(service) = sentinel.as_ref().and_then(|sentinel| sentinel.service.as_ref()) {
            url.path = format!("/{service}{}", url.path);
        }
        Ok(Options {
            addresses,
            sentinel,
            tls,
            login: take_login(url),
            database,
            replicas: url.take_count("replicas", 0)?.unwrap_or(0),
            connect_timeout: settings.connect_timeout,
            checks: Checks::new(settings),
            lock_prefix: settings.lock_prefix.clone(),
        })
    }
}

/// It leaves only the database in the path. In Celery's and Lettuce's URLs the path is nothing else.
fn take_sentinel(url: &mut StoreUrl) -> Result<SentinelOptions> {
    let (named, path) = (url.take("master_name"), url.path.trim_matches('/'));
    let is_database =
        path.bytes().all(|byte| byte.is_ascii_digit()) && (named.is_some() || !url.scheme.contains('+'));
    let (in_path, database) =
        if is_database { ("", path) } else { path.split_once('/').unwrap_or((path, "")) };
    let in_path = Some(String::from(in_path)).filter(|service| !service.is_empty());
    if in_path.as_ref().zip(named.as_ref()).is_some_and(|(one, other)| one != other) {
        return Err(Error::config(
            "the URL names two services; write it as redis+sentinel://h1,h2/service/0",
        ));
    }
    url.path = if database.is_empty() { String::new() } else { format!("/{database}") };
    let (user, password) = (url.take("sentinel_username"), url.take("sentinel_password"));
    url.secrets.extend(password.clone());
    Ok(SentinelOptions { service: in_path.or(named), login: login(user, password) })
}

fn login(user: Option<String>, password: Option<String>) -> Login {
    (user.is_some() || password.is_some())
        .then(|| (user.unwrap_or("default".into()), password.unwrap_or_default()))
}

const OPTION_NAMES: OptionNames =
    OptionNames { any_host: "ssl_check_hostname=false", unverified: "ssl_cert_reqs=none", ..OWN_OPTIONS };

fn take_tls(url: &mut StoreUrl, implied: bool) -> Result<Tls> {
    // redis-py looks for the key in the certificate's file.
    if let Some(both) = url.options.get("tls_cert").cloned() {
        url.options.entry("tls_key".into()).or_insert(both);
    }
    let verifies = match url.take("ssl_cert_reqs").map(|text| text.to_ascii_lowercase()).as_deref() {
        None | Some("required" | "cert_required" | "optional" | "cert_optional") => true,
        Some("none" | "cert_none") => false,
        Some(other) => {
            return Err(Error::config(format!("ssl_cert_reqs must be required or none, not {other:?}")));
        }
    };
    let most = match (url.take_flag("skip_verify")?, url.take_flag("ssl_check_hostname")?) {
        (skips, _) if skips == Some(true) || !verifies => Mode::Required,
        (_, Some(false)) => Mode::Authority,
        _ => Mode::Verified,
    };
    let tls = Tls::take_from(url, implied)?;
    Ok(Tls { mode: tls.mode.min(most), names: &OPTION_NAMES, ..tls })
}

fn take_login(url: &mut StoreUrl) -> Login {
    url.secrets.extend(url.password.clone());
    // As for redis-cli, a lone word before the `@` is a password, which must stay out of messages.
    url.password = url.take("password").or(url.password.take()).or_else(|| url.user.take());
    url.password.take_if(|password| password.is_empty());
    url.user = url.take("username").or(url.user.take());
    login(url.user.clone(), url.password.clone())
}

fn take_database(url: &mut StoreUrl, is_socket: bool) -> Result<usize> {
    // Celery's `virtual_host` may begin with a slash.
    url.options.entry("db".into()).and_modify(|number| *number = number.trim_start_matches('/').into());
    let in_path = Some(url.path.trim_matches('/')).filter(|path| !is_socket && !path.is_empty());
    let in_path = in_path.map(str::parse).transpose().map_err(|_| {
        Error::config(
            "the path of a Redis URL is a database number, as in redis://host/0; see also lock_prefix",
        )
    })?;
    match (in_path, url.take_count("db", 0)?) {
        (Some(one), Some(other)) if one != other => {
            Err(Error::config(format!("the URL names two databases, {one} and {other}")))
        }
        (None, Some(database)) if !is_socket => {
            url.path = format!("/{database}");
            Ok(database)
        }
        (in_path, in_option) => Ok(in_path.or(in_option).unwrap_or(0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<(Options, String)> {
        let mut url = as_url(text).unwrap_or_else(|| StoreUrl::parse(text))?;
        url.translate_options("redis")?;
        let settings = Settings::take_from(&mut url)?;
        let options = Options::take_from(&mut url, &settings)?;
        url.refuse_unknown_options()?;
        Ok((options, url.label()))
    }

    #[test]
    fn urls_of_other_clients_mean_the_same_here() {
        for (text, login, database, is_tls, label) in [
            ("redis://cache", None, 0, false, "redis://cache"),
            ("redis://:s3cret@cache/2", Some(("default", "s3cret")), 2, false, "redis://cache/2"),
            ("redis://s3cret@cache/", Some(("default", "s3cret")), 0, false, "redis://cache/"),
            (
                "rediss://app:s%2F@cache?ssl_cert_reqs=CERT_NONE",
                Some(("app", "s/")),
                0,
                true,
                "rediss://app@cache",
            ),
            (
                "redis://cache?db=3&username=app&password=x",
                Some(("app", "x")),
                3,
                false,
                "redis://app@cache/3",
            ),
            ("valkeys://cache?socket_timeout=5&family=0", None, 0, true, "valkeys://cache"),
            ("redis://app:@cache", Some(("app", "")), 0, false, "redis://app@cache"),
            ("redis://:@cache", None, 0, false, "redis://cache"),
            ("rediscache://cache/1?client_class=a.B&KEY_PREFIX=x", None, 1, false, "rediscache://cache/1"),
            ("redis://cache?virtual_host=/2", None, 2, false, "redis://cache/2"),
            ("tls://cache?database=1", None, 1, true, "tls://cache/1"),
            ("redis://cache?ssl=true", None, 0, true, "redis://cache"),
        ] {
            let (options, shown) = parse(text).unwrap();
            assert_eq!(options.addresses, [Address::Tcp { host: "cache".into(), port: 6379 }], "{text}");
            assert_eq!(
                options.login.as_ref().map(|(user, password)| (&**user, &**password)),
                login,
                "{text}"
            );
            assert_eq!((options.database, options.tls.is_on(), &*shown), (database, is_tls, label));
        }
        for text in [
            "unix:///run/redis.sock?db=4",
            "redis+socket:///run/redis.sock?virtual_host=4",
            "rediscache:///run/redis.sock?db=4",
        ] {
            let (options, _) = parse(text).unwrap();
            assert_eq!(
                (options.addresses, options.database),
                (vec![Address::Socket("/run/redis.sock".into())], 4)
            );
        }
    }

    #[test]
    fn every_spelling_of_a_sentinel_url_means_the_same() {
        for text in [
            "redis+sentinel://:data@one,two:26380/main/2?sentinel_password=watch",
            "rediss+sentinel://:data@one:26379,two:26380/main?db=2&sentinelPassword=watch",
            "sentinel://:data@one:26379/2;sentinel://:data@two:26380/2?master_name=main&sentinel_password=watch",
            "sentinel://:data@one;sentinel://two:26380/2?master_name=main&sentinel_password=watch",
            "redis-sentinel://data@one,two:26380/2?sentinelMasterId=main&sentinel_password=watch",
            "redis-sentinel://data@one,two:26380/2?sentinel_password=watch#main",
        ] {
            let (options, label) = parse(text).unwrap();
            let (sentinel, addresses) =
                (options.sentinel.unwrap(), options.addresses.iter().map(Address::to_string));
            assert_eq!(Vec::from_iter(addresses), ["one:26379", "two:26380"], "{text}");
            assert_eq!((sentinel.service.as_deref(), options.database), (Some("main"), 2), "{text}");
            assert_eq!([options.login, sentinel.login].map(|login| login.unwrap().1), ["data", "watch"]);
            assert!(label.ends_with("two:26380/main/2") && !label.contains("data"), "{label}");
        }
        assert!(parse("sentinel://one;sentinel://two/0").unwrap().0.sentinel.unwrap().service.is_none());
    }

    #[test]
    fn an_unusable_url_is_refused_with_its_cause() {
        for (text, cause) in [
            ("redis://", "no host"),
            ("redis://cache/locks", "database number"),
            ("redis://cache/1?db=2", "two databases"),
            ("rediss://cache?ssl_ca_certs=/a.pem&tls_ca=/b.pem", "contradict"),
            ("rediss://cache?ssl_cert_reqs=maybe", "required or none"),
            ("rediss://cache?ssl_keyfile=/key.pem", "go together"),
            ("redis://cache?prefix=x", "lock_prefix"),
            ("redis+sentinel://one/main?master_name=other", "two services"),
            ("redis+sentinel://one/main/locks", "database number"),
            ("redis+ring://one", "unknown scheme"),
            ("redis://cache?replicas=all", "whole number"),
        ] {
            let message = parse(text).err().expect(text).to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
