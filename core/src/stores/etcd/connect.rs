//! Finding a member that is in touch with the majority, and logging in to it.

use serde_json::{Value, json};

use super::format::Layout;
use super::gateway::{answer, post};
use super::options::Options;
use crate::stores::cas::RecordKey;
use crate::stores::common::hedging::Hedging;
use crate::stores::common::http::{HttpConnector, HttpRequest, Pool, Reply, addressed};
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::Connector;

/// A login takes the server a tenth of a second of processor time, so it is not repeated in haste.
const HEDGING: Hedging = Hedging::new(Duration::from_secs(2), Duration::from_secs(4));

pub(super) struct Cluster(pub Arc<Options>);

pub(super) struct Member {
    pub pool: Pool,
    base: String,
    token: Option<String>,
}

impl Cluster {
    async fn open(&self, host: &Host) -> Result<Member> {
        let Options { tls, login, prefix, .. } = &*self.0;
        let base = format!("{}://{host}/v3", if tls.is_on() { "https" } else { "http" });
        let mut member = Member { pool: Pool::new(tls, &host.name).await?, base, token: None };
        if let Some((name, password)) = login {
            let login =
                member.ask("/auth/authenticate", json!({ "name": name, "password": password })).await?;
            member.token = login["token"].as_str().map(String::from);
        }
        // A read needs the majority.
        member.ask("/kv/range", Layout::new(prefix).keys_of(&RecordKey::Fence)).await?;
        Ok(member)
    }
}

impl Member {
    pub fn request(&self, path: &str, body: Value) -> Result<HttpRequest> {
        let request = post(path).body(body.to_string().into()).map_err(Error::refused)?;
        addressed(&request, &self.base, self.token.as_deref())
    }

    async fn ask(&self, path: &str, body: Value) -> Result<Value> {
        answer(&self.pool.send(self.request(path, body)?).await?)
    }
}

#[async_trait]
impl Connector for Cluster {
    type Connection = Member;

    async fn connect(&self) -> Result<Member> {
        let Options { hosts, connect_timeout, .. } = &*self.0;
        HEDGING.any_host(hosts.len(), *connect_timeout, |index| self.open(&hosts[index])).await
    }

    fn is_usable(_: &Member) -> bool {
        true
    }
}

#[async_trait]
impl HttpConnector for Cluster {
    async fn send(member: &Member, request: &HttpRequest) -> Result<Reply> {
        member.pool.send(addressed(request, &member.base, member.token.as_deref())?).await
    }

    /// A token lapses when it is not used, and when any user or role changes.
    fn rejects_login(&self, reply: &Reply) -> bool {
        let says = |words| String::from_utf8_lossy(&reply.body).contains(words);
        reply.status == 401 || (reply.status == 400 && says("revision of auth store is old"))
    }
}
