//! What an `etcd://` URL says.

use crate::stores::common::options::login;
use crate::stores::common::prelude::*;
use crate::stores::common::tls::Tls;

const DEFAULT_PORT: u16 = 2379;

pub(super) struct Options {
    pub hosts: Vec<Host>,
    /// Empty, or ending in a slash.
    pub prefix: String,
    pub login: Option<(String, String)>,
    pub tls: Tls,
    pub connect_timeout: Duration,
}

impl Options {
    pub fn take_from(url: &mut StoreUrl, settings: &Settings) -> Result<Options> {
        if url.hosts.is_empty() {
            return Err(Error::config("name at least one host, as in etcd://etcd1,etcd2,etcd3/locks"));
        }
        let with_port = |host: &Host| Host { port: host.port.or(Some(DEFAULT_PORT)), ..host.clone() };
        let is_secure = url.scheme.ends_with("+https");
        Ok(Options {
            hosts: url.hosts.iter().map(with_port).collect(),
            prefix: match url.path.as_str() {
                "" | "/" => String::new(),
                path => format!("{}/", path.trim_end_matches('/')),
            },
            login: login(url)?,
            tls: Tls::take_from(url, is_secure)?,
            connect_timeout: settings.connect_timeout,
        })
    }
}
