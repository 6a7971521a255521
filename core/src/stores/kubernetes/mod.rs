//! `kubernetes://`: a `Lease` object, as client-go's leader election has it.

mod check;
mod connect;
mod format;
mod kubeconfig;
mod options;

use std::collections::HashMap;
use std::sync::Mutex;

use http::Method;
use serde_json::{Value, json};

use self::connect::{Api, request};
use self::format::{Lease, Version};
use self::options::Options;
use super::cas::{Backend, CasStore, Record, RecordKey, Stored};
use crate::stores::common::http::Reply;
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::Reconnecting;
use crate::stores::common::round_up;

const SECOND: Duration = Duration::from_secs(1);
/// One API server may have dated a write, and another the answer.
const CLOCKS_DIFFER_BY: Duration = SECOND;
const PAGE: &str = "500";

pub(super) fn configure(url: &mut StoreUrl, settings: &mut Settings) -> Result<Opener> {
    let options = Arc::new(Options::take_from(url, settings)?);
    Ok(CasStore::opener(move || Kubernetes {
        api: Reconnecting::new(Api::new(options.clone())),
        undated: Mutex::default(),
    }))
}

struct Kubernetes {
    api: Reconnecting<Api>,
    /// The leases that the server has not dated, each with when its version was first seen.
    undated: Mutex<HashMap<String, (Version, Moment)>>,
}

impl Kubernetes {
    /// `None` if the lease is missing, or is not at the version that was named.
    async fn send(&self, verb: &str, path: &str, body: Option<Value>) -> Result<Option<Reply>> {
        let method = match verb {
            "create" => Method::POST,
            "update" => Method::PUT,
            "delete" => Method::DELETE,
            _ => Method::GET,
        };
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let reply = self.api.send(request(method, path), body).await?;
        if reply.is_success() {
            return Ok(Some(reply));
        }
        let status: Value = reply.json().unwrap_or_default();
        let message = status["message"].as_str().unwrap_or_default();
        // A missing namespace is a 404 too.
        let is_lease = |kind| matches!(kind, "leases" | "Lease");
        match reply.status {
            404 | 409 if status["details"]["kind"].as_str().is_some_and(is_lease) => Ok(None),
            401 => Err(reply.failure("Unauthorized; the token or certificate is wrong, or has expired")),
            403 => {
                let remedy = format!("allow the verb {verb} on leases in the API group coordination.k8s.io");
                let denial = reply.failure(format!("{message}; {remedy}"));
                // A server that is starting denies everything until it has read its roles.
                let is_ready = self.api.get().await?.ask("/readyz", None).await?.is_success();
                Err(if is_ready { denial.denied_if(true) } else { Error::unreachable(denial) })
            }
            _ => Err(reply.failure(message)),
        }
    }

    fn stored(&self, lease: Lease, reply: &Reply) -> Result<Stored<Version>> {
        let version = lease.version();
        let age = match lease.written() {
            Some(second) => reply.time_since(second)?.saturating_sub(CLOCKS_DIFFER_BY),
            None => {
                let (mut undated, now) = (locked(&self.undated), (version.clone(), Moment::now()));
                let seen = undated.entry(lease.name().into()).or_insert(now.clone());
                if seen.0 != version {
                    *seen = now;
                }
                seen.1.elapsed()
            }
        };
        Ok(Stored::new(lease.into_record(), version, age))
    }

    async fn select(&self, labels: &str) -> Result<Vec<Stored<Version>>> {
        let (mut found, mut next) = (Vec::new(), String::new());
        loop {
            let query = [("limit", PAGE), ("labelSelector", labels), ("continue", &next)];
            let Some(reply) = self.send("list", &with_query(&query), None).await? else { return Ok(found) };
            let mut page: Value = reply.json()?;
            for lease in page["items"].as_array_mut().into_iter().flatten() {
                found.push(self.stored(Lease(lease.take()), &reply)?);
            }
            next = page["metadata"]["continue"].as_str().unwrap_or_default().into();
            if next.is_empty() {
                return Ok(found);
            }
        }
    }
}

fn with_query(pairs: &[(&str, &str)]) -> String {
    format!("?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}

#[async_trait]
impl Backend for Kubernetes {
    type Version = Version;

    const GUARANTEES: &str = "One holder at a time, kept by the cluster's etcd, if the API servers' clocks agree \
        within a second. Restoring etcd from a backup, or deleting the namespace, forgets the locks that are held.";

    fn timing(&self) -> Timing {
        Timing::watching()
    }

    fn ttl_in_force(&self, ttl: Duration) -> Duration {
        round_up(ttl, SECOND)
    }

    fn key_of(&self, name: &str) -> String {
        format::name_of(&RecordKey::Lock(name.into()))
    }

    async fn get(&self, key: &RecordKey) -> Result<Option<Stored<Version>>> {
        let reply = self.send("get", &format!("/{}", format::name_of(key)), None).await?;
        reply.map(|reply| self.stored(Lease(reply.json()?), &reply)).transpose()
    }

    async fn put(
        &self,
        key: &RecordKey,
        record: Record,
        if_version: Option<Version>,
    ) -> Result<Option<Version>> {
        let lease = Lease::new(key, &record, if_version.as_ref());
        let reply = match if_version {
            Some(_) => self.send("update", &format!("/{}", lease.name()), Some(lease.0)).await?,
            None => self.send("create", "", Some(lease.0)).await?,
        };
        reply.map(|reply| Ok(Lease(reply.json()?).version())).transpose()
    }

    async fn delete(&self, key: &RecordKey, if_version: Version) -> Result<bool> {
        let (name, body) = (format::name_of(key), json!({ "preconditions": if_version }));
        locked(&self.undated).remove(&name);
        Ok(self.send("delete", &format!("/{name}"), Some(body)).await?.is_some())
    }

    async fn list(&self, _prefix: &str) -> Result<Vec<Stored<Version>>> {
        self.select(format::LOCKS).await
    }

    async fn sweepable(&self) -> Result<Vec<Stored<Version>>> {
        self.select(format::OURS).await
    }

    async fn changed(&self, key: &RecordKey, version: &Version) {
        let name = format!("metadata.name={}", format::name_of(key));
        let query =
            [("watch", "1"), ("fieldSelector", &name), ("resourceVersion", &version.resource_version)];
        match self.api.get().await {
            Ok(connection) => connection.watch(&with_query(&query)).await,
            Err(_) => std::future::pending().await,
        }
    }

    fn reconnect(&self, silence: Duration) {
        self.api.discard_older_than(silence);
    }

    fn close(&self) {
        self.api.close();
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.findings().await
    }
}
