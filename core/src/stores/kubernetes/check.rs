//! What `crosslock doctor` reports about a cluster. Nothing is refused on connect.

use serde_json::{Value, json};

use super::Kubernetes;
use crate::stores::cas::{Backend, RecordKey};
use crate::stores::common::check::{fail, pass, warn};
use crate::stores::common::prelude::*;

/// Each verb, with what is missing without it if locks still work.
const VERBS: [(&str, Option<&str>); 6] = [
    ("get", None),
    ("create", None),
    ("update", None),
    ("delete", None),
    ("list", Some("holders cannot be listed, and old leases are not swept")),
    ("watch", Some("waiters poll")),
];

impl Kubernetes {
    pub(super) async fn findings(&self) -> Result<Vec<Finding>> {
        // Fails on a bad login, so that a later refusal is about one right alone.
        self.get(&RecordKey::Fence).await?;
        let connection = self.api.get().await?;
        let (access, version) = (&connection.access, connection.ask("/version", None).await?);
        let version: Value = version.json().unwrap_or_default();
        let version = version["gitVersion"].as_str().unwrap_or("of an unknown version");
        let mut findings = vec![
            pass(
                "version",
                format!("Kubernetes {version} at {}, namespace {}", access.server, access.namespace),
            ),
            access.tls.finding("use an https:// server, except through kubectl proxy"),
        ];
        for (verb, loss) in VERBS {
            let attributes = json!({
                "namespace": access.namespace, "group": "coordination.k8s.io", "resource": "leases", "verb": verb,
            });
            let review = Some(json!({ "spec": { "resourceAttributes": attributes } }));
            let review =
                connection.ask("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review).await?;
            let remedy = format!("allow the verb {verb} on leases");
            findings.extend(
                match (review.json::<Value>().unwrap_or_default()["status"]["allowed"].as_bool(), loss) {
                    (Some(true), _) => None,
                    (None, _) => {
                        Some(warn("rights", format!("the server does not say whether {verb} is allowed")))
                    }
                    (_, Some(loss)) => Some(warn("rights", format!("{loss}; {remedy}"))),
                    (_, None) => Some(fail("rights", remedy)),
                },
            );
        }
        if findings.iter().all(|finding| finding.subject != "rights") {
            findings.push(pass("rights", "it may get, list, watch, create, update and delete leases"));
        }
        Ok(findings)
    }
}
