//! Requests to etcd's JSON gateway. It writes bytes as base64 and numbers as text, and leaves out what is zero.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::connect::Cluster;
use super::format::Entry;
use super::options::Options;
use crate::stores::common::error::{incomplete_answer, unreadable};
use crate::stores::common::http::Reply;
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::Reconnecting;

const LONGEST_REVOKE: Duration = Duration::from_secs(10);

pub(super) struct Gateway {
    pub connection: Reconnecting<Cluster>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Header {
    #[serde(deserialize_with = "number")]
    pub revision: i64,
    #[serde(deserialize_with = "number")]
    pub raft_term: i64,
}

/// The fields that are needed of any answer.
#[derive(Deserialize)]
struct Answer {
    header: Header,
    #[serde(default)]
    kvs: Vec<Entry>,
    #[serde(default)]
    succeeded: bool,
    #[serde(default, rename = "ID", deserialize_with = "number")]
    lease: i64,
    #[serde(default, rename = "TTL", deserialize_with = "number")]
    ttl: i64,
}

pub(super) struct Range {
    pub header: Header,
    pub entries: Vec<Entry>,
    pub reply: Reply,
}

impl Gateway {
    pub fn new(options: Arc<Options>) -> Arc<Gateway> {
        Arc::new(Gateway { connection: Reconnecting::new(Cluster(options)) })
    }

    pub async fn ask(&self, path: &str, body: Value) -> Result<(Value, Reply)> {
        let (sent, reply) = (Moment::now(), self.connection.send(post(path), body.to_string()).await?);
        // The member may be cut off from the others.
        let leave_member = |error: &Error| {
            if error.is_retryable() {
                self.connection.discard_older_than(sent.elapsed());
            }
        };
        Ok((answer(&reply).inspect_err(leave_member)?, reply))
    }

    async fn call(&self, path: &str, body: Value) -> Result<(Answer, Reply)> {
        let (answer, reply) = self.ask(path, body).await?;
        Ok((serde_json::from_value(answer).map_err(unreadable)?, reply))
    }

    pub async fn range(&self, request: Value) -> Result<Range> {
        let (Answer { header, kvs, .. }, reply) = self.call("/kv/range", request).await?;
        Ok(Range { header, entries: kvs, reply })
    }

    /// Gives the revision of `action`, if `condition` held.
    pub async fn transact(&self, condition: Value, action: Value) -> Result<Option<i64>> {
        let (answer, _) =
            self.call("/kv/txn", json!({ "compare": [condition], "success": [action] })).await?;
        Ok(answer.succeeded.then_some(answer.header.revision))
    }

    /// A new lease of at least `lasts`, and the server's Unix time.
    pub async fn grant(&self, lasts: Duration) -> Result<(i64, Duration)> {
        let (answer, reply) =
            self.call("/lease/grant", json!({ "TTL": lasts.as_millis().div_ceil(1000) as u64 })).await?;
        // A key on lease 0 would never expire.
        if answer.lease == 0 { Err(incomplete_answer()) } else { Ok((answer.lease, reply.time("date")?)) }
    }

    /// If the lease is alive, gives the leader's term from before it was renewed.
    pub async fn keep_alive(&self, lease: i64) -> Result<Option<i64>> {
        let (answer, _) = self.call("/lease/keepalive", json!({ "ID": lease })).await?;
        Ok((answer.ttl > 0).then_some(answer.header.raft_term))
    }

    /// Deletes the lease's keys too.
    pub async fn revoke(&self, lease: i64) -> Result<()> {
        self.connection.send(post("/lease/revoke"), json!({ "ID": lease }).to_string()).await.map(drop)
    }

    /// For a lease that has no key left. If this fails, it runs out by itself.
    pub fn revoke_later(self: &Arc<Self>, lease: i64) {
        if lease != 0 {
            let gateway = self.clone();
            tokio::spawn(within(Moment::now() + LONGEST_REVOKE, async move { gateway.revoke(lease).await }));
        }
    }

    /// Resolves once `key` has changed after `revision`, and never if that cannot be told.
    pub async fn watch(&self, key: &[u8], revision: i64) {
        let body = json!({ "create_request": { "key": encode(key), "start_revision": revision + 1 } });
        if let Ok(member) = self.connection.get().await
            && let Ok(request) = member.request("/watch", body)
        {
            return member.pool.wait_for(request, |text| text.contains("\"events\"")).await;
        }
        std::future::pending().await
    }
}

/// The header makes a member that has no leader refuse at once.
pub(super) fn post(path: &str) -> http::request::Builder {
    http::Request::post(path).header("grpc-metadata-hasleader", "true")
}

/// A stream, such as that of a keep-alive, wraps its answers and has its errors under status 200.
pub(super) fn answer(reply: &Reply) -> Result<Value> {
    let first = serde_json::Deserializer::from_slice(&reply.body).into_iter::<Value>().next();
    let mut body = first.and_then(|body| body.ok()).unwrap_or_default();
    if reply.is_success() && body.is_object() && body.get("error").is_none() {
        return Ok(body.get_mut("result").map(Value::take).unwrap_or(body));
    }
    let failure = if body["error"].is_object() { &body["error"] } else { &body };
    let text = String::from_utf8_lossy(&reply.body[..reply.body.len().min(200)]);
    let message = failure["message"].as_str().unwrap_or(text.trim());
    let refused = |remedy| Error::refused(reply.failure(format!("{message}; {remedy}")));
    // The codes are gRPC's.
    Err(match (failure["code"].as_u64().or(failure["grpc_code"].as_u64()), reply.status) {
        _ if message.contains("CommonName") => {
            refused("use a certificate without a common name, and a password")
        }
        _ if message.contains("space exceeded") => {
            refused("compact and defragment etcd, and disarm its alarm")
        }
        _ if message.contains("user name is empty") => refused("put a user and password in the URL"),
        (Some(7), _) => refused("grant the user readwrite on the URL's prefix").denied_if(true),
        (Some(1 | 2 | 4 | 5 | 8 | 13 | 14), _) | (_, 200) => Error::unreachable(reply.failure(message)),
        (None, 404) => refused("turn on etcd's JSON gateway, with enable-grpc-gateway: true"),
        _ => reply.failure(message),
    })
}

pub(super) fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub(super) fn bytes<'a, D: Deserializer<'a>>(field: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(field)?).map_err(D::Error::custom)
}

pub(super) fn number<'a, D: Deserializer<'a>>(field: D) -> Result<i64, D::Error> {
    String::deserialize(field)?.parse().map_err(D::Error::custom)
}
