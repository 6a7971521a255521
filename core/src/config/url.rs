//! A store's URL taken apart. Stores take the options they know; any left over is an error.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::Url;

use super::parse_duration;
use crate::base::{Error, Result};

const MAX_URL_BYTES: usize = 64 * 1024;
const ENCODE_HINT: &str = "if the password contains / ? or #, write them as %2F %3F %23";

/// One server of a URL. `name` is a host name, an IP address without brackets, or a socket path.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Host {
    pub name: String,
    pub port: Option<u16>,
}

impl Host {
    fn parse(text: &str) -> Result<Host> {
        // The text is not echoed: with a stray character in it, it may be half a password.
        let bad = |cause| Error::config(format!("the URL has a bad host or port ({cause}); {ENCODE_HINT}"));
        let url = Url::parse(&format!("host://{}", text.trim())).map_err(bad)?;
        let name = url.host_str().ok_or_else(|| bad(url::ParseError::EmptyHost))?;
        Ok(Host { name: decode("host", name.trim_matches(['[', ']']))?, port: url.port() })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.contains(':') && !self.name.starts_with('/') {
            write!(f, "[{}]", self.name)
        } else {
            f.write_str(&self.name)
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// Every part is percent-decoded. It has no `Debug`, because it holds secrets.
#[derive(Default)]
pub(crate) struct StoreUrl {
    /// Lower case, with any `+driver` suffix.
    pub scheme: String,
    pub user: Option<String>,
    /// Empty after a colon with nothing behind it.
    pub password: Option<String>,
    pub hosts: Vec<Host>,
    /// Empty, or starting with `/`.
    pub path: String,
    /// Text to blank out of drivers' messages, besides the password.
    pub secrets: Vec<String>,
    pub options: BTreeMap<String, String>,
    /// The option `host` may be repeated. These are its values before the last.
    pub earlier_hosts: Vec<String>,
    /// For the label: the server's address, where the host names something else.
    pub endpoint: Option<String>,
}

impl StoreUrl {
    pub fn parse(text: &str) -> Result<StoreUrl> {
        if text.len() > MAX_URL_BYTES || text.contains(char::is_control) {
            return Err(Error::config(
                "the URL is over 64 KiB, or has a line break or control character in it",
            ));
        }
        let is_scheme = |scheme: &str| {
            scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c))
        };
        let Some((scheme, rest)) = text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) else {
            return Err(Error::config(
                "the URL must start with a scheme, as in postgres://user@host/db or file:///path/to/folder, \
                 with no quotes around it and no jdbc: before it",
            ));
        };

        // `Url` knows neither host lists nor a user without a host, so the hosts are lifted out first.
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let url = Url::parse(&format!("store://{login}@host{tail}"))
            .map_err(|cause| Error::config(format!("the URL is malformed: {cause}")))?;
        if url.fragment().is_some() {
            return Err(Error::config(format!("the URL contains a #; {ENCODE_HINT}")));
        }
        // An unescaped password can end up spread over the host, path and options, all of which get shown.
        let may_have_at =
            |part: &str| ["user=", "username=", "password="].iter().any(|name| part.starts_with(name));
        if !authority.is_empty()
            && tail.split(['?', '&']).any(|part| part.contains('@') && !may_have_at(part))
        {
            return Err(Error::config(format!(
                "the URL has an @ after its host: write it as %40, or {ENCODE_HINT}"
            )));
        }

        refuse_misplaced_password(login, hosts, tail)?;

        // `Url` removes `..` from the text, but to the system it means the parent of a link's target.
        let is_on_disk = matches!(
            scheme.to_ascii_lowercase().rsplit('+').next().unwrap_or_default(),
            "file" | "unix" | "socket"
        );
        let path = if is_on_disk { tail.split('?').next().unwrap_or_default() } else { url.path() };

        let present = |part: &&str| !part.is_empty();
        let password = url.password().or(login.contains(':').then_some(""));
        let mut parsed = StoreUrl {
            scheme: scheme.to_ascii_lowercase(),
            user: Some(url.username()).filter(present).map(|user| decode("user", user)).transpose()?,
            password: password.map(|password| decode("password", password)).transpose()?,
            hosts: hosts.split(',').filter(present).map(Host::parse).collect::<Result<_>>()?,
            path: decode("path", path)?,
            ..StoreUrl::default()
        };
        parsed.add_options(url.query().unwrap_or_default())?;
        Ok(parsed)
    }

    /// A `+` stays a `+`, as in libpq: it is far more often part of a password or signature than a space.
    fn add_options(&mut self, query: &str) -> Result<()> {
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            // It would be named as an unknown option.
            if !pair.contains('=')
                && self.options.keys().any(|option| option.to_lowercase().contains("passw"))
            {
                return Err(Error::config(
                    "the URL has an option without a value; in a password, write & as %26",
                ));
            }
            let (option, value) = pair.split_once('=').unwrap_or((pair, ""));
            let (option, value) = (decode("options", option)?, decode("options", value)?);
            match self.options.insert(option.clone(), value.clone()).filter(|earlier| *earlier != value) {
                Some(earlier) if option == "host" => self.earlier_hosts.push(earlier),
                // MongoDB's URLs repeat it, and it is ignored.
                Some(_) if option == "readPreferenceTags" => {}
                Some(_) => {
                    return Err(Error::config(format!(
                        "option {option:?} is given twice, with different values"
                    )));
                }
                None => {}
            }
        }
        Ok(())
    }

    /// The URL without its password or options, for messages.
    pub fn label(&self) -> String {
        let user = self.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
        let hosts: Vec<String> = self.hosts.iter().map(Host::to_string).collect();
        let endpoint =
            self.endpoint.as_ref().map(|endpoint| format!("?endpoint={endpoint}")).unwrap_or_default();
        format!("{}://{user}{}{}{endpoint}", self.scheme, hosts.join(","), self.path)
    }

    pub fn take(&mut self, option: &str) -> Option<String> {
        self.options.remove(option)
    }

    pub fn take_duration(&mut self, option: &str) -> Result<Option<Duration>> {
        self.take(option).map(|text| parse_duration(option, &text)).transpose()
    }

    pub fn take_count(&mut self, option: &str, least: usize) -> Result<Option<usize>> {
        let parse = |text: String| {
            text.parse().ok().filter(|count| *count >= least).ok_or_else(|| {
                Error::config(format!("{option} must be a whole number of at least {least}, not {text:?}"))
            })
        };
        self.take(option).map(parse).transpose()
    }

    pub fn take_flag(&mut self, option: &str) -> Result<Option<bool>> {
        let parse = |text: String| {
            parse_flag(&text)
                .ok_or_else(|| Error::config(format!("{option} must be true or false, not {text:?}")))
        };
        self.take(option).map(parse).transpose()
    }

    pub fn refuse_unknown_options(&self) -> Result<()> {
        match self.options.keys().next() {
            Some(option) => Err(Error::config(format!("unknown option {option:?} for {}://", self.scheme))),
            None => Ok(()),
        }
    }
}

/// One wrong separator puts a password in the user, host, path or another option's value, all of which get shown.
fn refuse_misplaced_password(login: &str, hosts: &str, tail: &str) -> Result<()> {
    if !login.contains(':') && login.to_ascii_uppercase().contains("%3A") {
        return Err(Error::config(
            "the URL's login has %3A for its colon; write user:password, or user: if there is no password",
        ));
    }
    let (path, query) = tail.split_once('?').unwrap_or((tail, ""));
    let first_segment = path.trim_start_matches('/').split('/').next().unwrap_or_default();
    if first_segment.contains(':') && first_segment.contains('@') {
        return Err(Error::config("the URL has a login in its path; write only two slashes before the user"));
    }
    let values = query.split('&').filter_map(|pair| pair.split_once('=')).map(|(_, value)| value);
    if [hosts, path].into_iter().chain(values).any(|part| part.to_ascii_lowercase().contains("password=")) {
        return Err(Error::config(
            "the URL's password is not an option of its own; start the options with ? and separate them with &",
        ));
    }
    Ok(())
}

pub(super) fn parse_flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Some(true),
        "false" | "0" | "no" | "off" => Some(false),
        _ => None,
    }
}

fn decode(part: &str, text: &str) -> Result<String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if !decoded.contains('\0') => Ok(decoded.into_owned()),
        _ => {
            Err(Error::config(format!("a %-escape in the URL's {part} is not text; write a plain % as %25")))
        }
    }
}

#[test]
fn every_part_of_a_url_is_decoded() {
    let mut url =
        StoreUrl::parse("Store+Driver://us%40er:p@ss%2F:w@h1:1,[::1]:2,h3/a%20b?x=1+%26&flag=YES").unwrap();
    assert_eq!((url.user.as_deref(), url.password.as_deref()), (Some("us@er"), Some("p@ss/:w")));
    assert_eq!(url.label(), "store+driver://us@er@h1:1,[::1]:2,h3/a b");
    assert_eq!(url.hosts[1], Host { name: "::1".into(), port: Some(2) });
    assert_eq!(url.take("x").as_deref(), Some("1+&"));
    assert_eq!(url.take_flag("flag").unwrap(), Some(true));
}

#[test]
fn a_socket_can_stand_for_the_host_or_leave_it_out() {
    assert_eq!(StoreUrl::parse("s://%2Frun%2Fpg/db").unwrap().hosts[0].name, "/run/pg");
    let url = StoreUrl::parse("s://me:pw@/db?host=/run/pg").unwrap();
    assert_eq!((url.hosts.len(), url.user.as_deref()), (0, Some("me")));
}
