//! Requests to a server that speaks HTTP.

use std::error::Error as Cause;
use std::fmt::Display;
use std::io;
use std::net::IpAddr;

use bytes::Bytes;
use url::Url;

use super::blocking;
use super::error::{cannot_connect, connection_broke, unreadable};
use super::prelude::*;
use super::reconnect::{Connector, Reconnecting};
use super::tls::{OptionNames, Tls, handshake_error};
use crate::store::report_progress;

/// Well under the four minutes after which Azure's network forgets an idle connection, and AWS's six.
const LONGEST_IDLE: Duration = Duration::from_secs(30);
/// A lock's name can meet a user's large object.
const LARGEST_BODY: u64 = 64 << 20;

pub(crate) type HttpRequest = http::Request<Bytes>;

pub(crate) fn client_builder(tls: Option<&rustls::ClientConfig>) -> reqwest::ClientBuilder {
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    let builder = match tls {
        Some(tls) => builder.tls_backend_preconfigured(tls.clone()),
        None => builder.tls_certs_only([]),
    };
    builder.pool_idle_timeout(LONGEST_IDLE)
}

/// Connections to one server, which are opened as requests need them.
pub(crate) struct Pool {
    client: reqwest::Client,
    names: &'static OptionNames,
}

impl Pool {
    /// With TLS, the server's certificate must be for `host`.
    pub async fn new(tls: &Tls, host: &str) -> Result<Pool> {
        let (tls, host) = (tls.clone(), host.trim_matches(['[', ']']).to_owned());
        blocking(move || {
            let builder = client_builder(tls.client_config(&host)?.as_deref());
            let is_local =
                host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
            // Without TLS, a proxy would see the login, and could change the dates that locks run out by.
            let builder = if tls.is_on() && !is_local { builder } else { builder.no_proxy() };
            Ok(Pool { client: builder.build().map_err(Error::refused)?, names: tls.names })
        })
        .await
    }

    pub async fn send(&self, request: HttpRequest) -> Result<Reply> {
        let mut response = self.start(request).await?;
        if response.content_length().is_some_and(|length| length > LARGEST_BODY) {
            return Err(unreadable("it is far too large to be about a lock"));
        }
        let (status, headers) = (response.status().as_u16(), std::mem::take(response.headers_mut()));
        let body = response.bytes().await.map_err(|cause| self.unanswered(&cause))?;
        report_progress();
        Ok(Reply { status, headers, body })
    }

    /// Resolves once the endless answer to `request` has the sign in it, and never if it fails or ends first.
    pub async fn wait_for(&self, request: HttpRequest, has_sign: impl Fn(&str) -> bool) {
        if let Ok(mut response) = self.start(request).await {
            let mut text = String::new();
            while let Ok(Some(chunk)) = response.chunk().await {
                text += &String::from_utf8_lossy(&chunk);
                if has_sign(&text) {
                    return;
                }
            }
        }
        std::future::pending().await
    }

    async fn start(&self, request: HttpRequest) -> Result<reqwest::Response> {
        let request = request.try_into().map_err(|cause| self.unanswered(&cause))?;
        self.client.execute(request).await.map_err(|cause| self.unanswered(&cause))
    }

    /// Only the root cause is shown: the others quote the URL.
    fn unanswered(&self, error: &reqwest::Error) -> Error {
        let root = causes(error).last().unwrap_or(error);
        match () {
            _ if root.is::<rustls::Error>() => handshake_error(root, self.names),
            _ if error.is_builder() => Error::refused(root),
            _ if error.is_connect() => cannot_connect(root),
            _ => connection_broke(root),
        }
    }
}

pub(crate) struct Reply {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(unreadable)
    }

    /// The Unix time in a header, which is in whole seconds.
    pub fn time(&self, name: &str) -> Result<Duration> {
        let time = self.header(name).and_then(|text| httpdate::parse_http_date(text).ok());
        let time = time.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        time.ok_or_else(|| unreadable(format_args!("it has no {name} header")))
    }

    /// The least time that can have passed since the server's clock showed `second`.
    pub fn time_since(&self, second: Duration) -> Result<Duration> {
        Ok(self.time("date")?.saturating_sub(second + Duration::from_secs(1)))
    }

    /// For a status that means nothing particular to the store.
    pub fn failure(&self, detail: impl Display) -> Error {
        let said = format!("the server answered {} {detail}", self.status).replace(char::is_control, " ");
        if is_transient(self.status) { Error::unreachable(said) } else { Error::refused(said) }
    }
}

/// A [`Connector`] whose connection is a [`Pool`] and a login.
#[async_trait]
pub(crate) trait HttpConnector: Connector {
    /// Puts the address and the login into a copy of `request`, which has only a path, and sends that.
    async fn send(connection: &Self::Connection, request: &HttpRequest) -> Result<Reply>;

    /// Whether `reply` says that the login is no good. It is then forgotten.
    fn rejects_login(&self, reply: &Reply) -> bool;
}

impl<C: HttpConnector> Reconnecting<C> {
    /// A broken connection takes its whole pool with it. A login that has lapsed is renewed once.
    pub async fn send(&self, request: http::request::Builder, body: impl Into<Bytes>) -> Result<Reply> {
        let request = request.body(body.into()).map_err(Error::refused)?;
        let mut may_repeat = true;
        loop {
            let (connection, sent) = (self.get().await?, Moment::now());
            let reply = C::send(&connection, &request).await;
            let is_rejected = reply.as_ref().is_ok_and(|reply| self.connector().rejects_login(reply));
            if is_rejected || reply.is_err() {
                self.discard_older_than(sent.elapsed());
            }
            if !is_rejected || !std::mem::take(&mut may_repeat) {
                return reply;
            }
        }
    }
}

/// `request`, whose path is put behind `base`, with an `Authorization` header if there is one.
pub(crate) fn addressed(request: &HttpRequest, base: &str, login: Option<&str>) -> Result<HttpRequest> {
    let mut request = request.clone();
    *request.uri_mut() = format!("{base}{}", request.uri()).parse().map_err(Error::refused)?;
    if let Some(login) = login {
        let login = login.parse().map_err(|_| Error::refused("the token has a control character in it"))?;
        request.headers_mut().insert(http::header::AUTHORIZATION, login);
    }
    Ok(request)
}

/// A server's address, which `what` names. It is not echoed, since it may hold a login.
pub(crate) fn parse_endpoint(what: &str, text: &str) -> Result<Url> {
    let is_plain = |endpoint: &Url| {
        ["http", "https"].contains(&endpoint.scheme())
            && endpoint.username().is_empty()
            && (endpoint.password(), endpoint.query(), endpoint.fragment()) == (None, None, None)
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        Error::config(format!("{what} must be an address such as https://host:443, with no query or login"))
    })
}

/// Takes the option `endpoint`, and has the URL's label show it.
pub(crate) fn take_endpoint(url: &mut StoreUrl) -> Result<Option<Url>> {
    let endpoint = url.take("endpoint").map(|text| parse_endpoint("the endpoint", &text)).transpose()?;
    url.endpoint = endpoint.as_ref().map(|endpoint| base_of(endpoint).into());
    Ok(endpoint)
}

/// What to put a path behind.
pub(crate) fn base_of(endpoint: &Url) -> &str {
    endpoint.as_str().trim_end_matches('/')
}

pub(crate) fn is_transient(status: u16) -> bool {
    [408, 429, 500, 502, 503, 504].contains(&status)
}

/// An `io::Error` hides what it wraps from `source`.
pub(crate) fn causes<'a>(
    error: &'a (dyn Cause + 'static),
) -> impl Iterator<Item = &'a (dyn Cause + 'static)> {
    std::iter::successors(Some(error), |&cause| match cause.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => cause.source(),
    })
}
