//! What `crosslock doctor` reports about a cluster. Nothing is refused on connect.

use serde_json::json;

use super::Etcd;
use crate::store::unique_token;
use crate::stores::cas::{Backend, Record};
use crate::stores::common::check::{pass, warn};
use crate::stores::common::prelude::*;

/// The first versions in which a former leader cannot revoke leases that are alive.
const SOUND_LEASES: [[u32; 3]; 2] = [[3, 4, 31], [3, 5, 13]];

impl Etcd {
    pub(super) async fn findings(&self) -> Result<Vec<Finding>> {
        let trial = Record::mark(&format!("trial-{}", unique_token()), Duration::ZERO);
        self.put(&trial.key(), trial, None).await?;
        let mut findings = vec![
            self.gateway.connection.connector().0.tls.finding("add ?tls=true or tls_ca to the URL"),
            pass("rights", "it may read and write under the prefix"),
        ];
        // Later versions tell these two only to the root user.
        if let Ok((status, _)) = self.gateway.ask("/maintenance/status", json!({})).await {
            findings.insert(0, version(status["version"].as_str().unwrap_or_default()));
        }
        if let Ok((list, _)) = self.gateway.ask("/cluster/member/list", json!({})).await {
            findings.push(match list["members"].as_array().map_or(0, Vec::len) {
                count @ 3.. => pass("members", count.to_string()),
                count => warn("members", format!("{count}; with fewer than 3, locks stop when one does")),
            });
        }
        Ok(findings)
    }
}

fn version(text: &str) -> Finding {
    let numbers: Vec<u32> = text.split('.').map_while(|number| number.parse().ok()).collect();
    match SOUND_LEASES.iter().find(|sound| numbers.starts_with(&sound[..2]) && numbers[..] < sound[..]) {
        Some([major, minor, patch]) => warn(
            "version",
            format!(
                "etcd {text}; a leader that was paused can end locks early, so upgrade to {major}.{minor}.{patch}"
            ),
        ),
        None => pass("version", format!("etcd {text}")),
    }
}
