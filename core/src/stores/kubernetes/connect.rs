//! Reaching the API server, with a login that is read again each minute because pods' tokens are replaced.

use std::sync::{Mutex, OnceLock};

use http::Method;
use serde_json::Value;
use url::Url;

use super::kubeconfig::Context;
use super::options::Options;
use crate::stores::common::blocking;
use crate::stores::common::hedging::in_time;
use crate::stores::common::http::{
    HttpConnector, HttpRequest, Pool, Reply, addressed, base_of, parse_endpoint,
};
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::Connector;
use crate::stores::common::tls::{Mode, OWN_OPTIONS, OptionNames, Tls};

const LOGIN_LASTS: Duration = Duration::from_secs(60);
const TLS_FIELDS: OptionNames = OptionNames {
    ca: "the kubeconfig's certificate-authority",
    certificate: "client-certificate",
    key: "client-key",
    ..OWN_OPTIONS
};
/// Ignoring one of these would reach the server as someone else, or by another way.
const UNSUPPORTED_FIELDS: &[&str] = &["auth-provider", "username", "as", "proxy-url"];

#[derive(Clone)]
pub(super) struct Api(Arc<Shared>);

struct Shared {
    options: Arc<Options>,
    /// The first context and its namespace, so that `kubectl config use-context` does not move a running client.
    chosen: OnceLock<(Option<String>, String)>,
    /// What the login command printed. It is kept until the server rejects it.
    printed_login: Mutex<Option<Value>>,
}

pub(super) struct Connection {
    pool: Pool,
    pub access: Access,
    ends: Moment,
}

pub(super) struct Access {
    pub server: Url,
    pub namespace: String,
    pub tls: Tls,
    certified_host: String,
    login: Option<String>,
}

impl Api {
    pub fn new(options: Arc<Options>) -> Api {
        Api(Arc::new(Shared { options, chosen: OnceLock::new(), printed_login: Mutex::default() }))
    }

    fn find_access(&self) -> Result<Access> {
        let Shared { options, chosen, printed_login } = &*self.0;
        let name = chosen.get().map_or(&options.context, |(name, _)| name);
        let Context { name, namespace, cluster, user } = Context::find(options, name.as_deref())?;
        let (_, namespace) = chosen.get_or_init(|| (name, options.namespace.clone().unwrap_or(namespace)));
        let is_set =
            |field: &&&str| [&user, &cluster].iter().any(|entry| entry.fields.get(**field).is_some());
        if let Some(field) = UNSUPPORTED_FIELDS.iter().find(is_set) {
            return Err(Error::config(format!("the kubeconfig's {field} is not supported")));
        }
        let server = match &options.endpoint {
            Some(endpoint) => endpoint.clone(),
            None => parse_endpoint("the kubeconfig's server", cluster.text("server").unwrap_or_default())?,
        };
        let mut token = user.file("tokenFile")?.or(user.text("token").map(String::from));
        let mut identity = user.pem("client-certificate")?.zip(user.pem("client-key")?);
        if token.is_none() && user.fields["exec"].is_object() {
            let known = locked(printed_login).clone();
            let login = known.map_or_else(|| user.run_login_command(), Ok)?;
            let text = |field| login[field].as_str().map(String::from);
            (token, identity) =
                (text("token"), text("clientCertificateData").zip(text("clientKeyData")).or(identity));
            *locked(printed_login) = Some(login);
        }
        let mode = match server.scheme() {
            "http" => Mode::Off,
            _ if cluster.fields["insecure-skip-tls-verify"] == true => Mode::Required,
            _ => Mode::Verified,
        };
        let ca = cluster.pem("certificate-authority")?;
        Ok(Access {
            tls: Tls { mode, ca, identity, names: &TLS_FIELDS, is_lenient: true, is_inline: true },
            certified_host: cluster.text("tls-server-name").or(server.host_str()).unwrap_or_default().into(),
            // As with kubectl, a token is never sent in the clear.
            login: token.filter(|_| mode != Mode::Off).map(|token| format!("Bearer {}", token.trim())),
            namespace: namespace.clone(),
            server,
        })
    }
}

#[async_trait]
impl Connector for Api {
    type Connection = Connection;

    async fn connect(&self) -> Result<Connection> {
        let api = self.clone();
        let access = in_time(self.0.options.connect_timeout, blocking(move || api.find_access())).await?;
        let pool = Pool::new(&access.tls, &access.certified_host).await?;
        Ok(Connection { pool, access, ends: Moment::now() + LOGIN_LASTS })
    }

    fn is_usable(connection: &Connection) -> bool {
        !connection.ends.has_passed()
    }
}

#[async_trait]
impl HttpConnector for Api {
    async fn send(connection: &Connection, request: &HttpRequest) -> Result<Reply> {
        connection.pool.send(connection.addressed(request)?).await
    }

    fn rejects_login(&self, reply: &Reply) -> bool {
        locked(&self.0.printed_login).take_if(|_| reply.status == 401);
        reply.status == 401
    }
}

/// `path` is what follows the namespace's leases.
pub(super) fn request(method: Method, path: &str) -> http::request::Builder {
    // The user agent names the writer in `managedFields`.
    let builder = http::Request::builder().method(method).uri(format!("/leases{path}"));
    builder.header("content-type", "application/json").header("user-agent", "crosslock")
}

impl Connection {
    fn addressed(&self, request: &HttpRequest) -> Result<HttpRequest> {
        let Access { server, namespace, login, .. } = &self.access;
        let base = format!("{}/apis/coordination.k8s.io/v1/namespaces/{namespace}", base_of(server));
        addressed(request, &base, login.as_deref())
    }

    /// Resolves at the first change that the watch `query` reports.
    pub async fn watch(&self, query: &str) {
        let request = request(Method::GET, query).body(Default::default()).map_err(Error::refused);
        let Ok(request) = request.and_then(|request| self.addressed(&request)) else {
            return std::future::pending().await;
        };
        let is_change = |text: &str| {
            text.starts_with(r#"{"type":"MODIFIED""#) || text.starts_with(r#"{"type":"DELETED""#)
        };
        self.pool.wait_for(request, is_change).await;
    }

    /// A request to another part of the API. With a body, it is a POST.
    pub async fn ask(&self, path: &str, body: Option<Value>) -> Result<Reply> {
        let builder = request(if body.is_some() { Method::POST } else { Method::GET }, "").uri(path);
        let request = builder.body(body.map(|body| body.to_string()).unwrap_or_default().into());
        let Access { server, login, .. } = &self.access;
        self.pool.send(addressed(&request.map_err(Error::refused)?, base_of(server), login.as_deref())?).await
    }
}
