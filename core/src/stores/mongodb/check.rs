//! What `crosslock doctor` reports about a deployment. Nothing is refused on connect.

use mongodb::bson::doc;
use mongodb::options::{HostInfo, Tls};

use super::MongoDb;
use crate::store::unique_token;
use crate::stores::cas::{Backend, Record};
use crate::stores::common::check::{pass, warn};
use crate::stores::common::prelude::*;

impl MongoDb {
    pub(super) async fn findings(&self) -> Result<Vec<Finding>> {
        let trial = Record::mark(&format!("trial-{}", unique_token()), Duration::ZERO);
        let key = trial.key();
        self.put(&key, trial, None).await?;
        if let Some(stored) = self.get(&key).await? {
            self.delete(&key, stored.version).await?;
        }
        let (build, hello) = (
            self.database.run(doc! { "buildInfo": 1 }).await?,
            self.database.run(doc! { "isMaster": 1 }).await?,
        );
        let (count, address) = (|field| hello.get_array(field).map_or(0, Vec::len), &self.options.address);
        Ok(vec![
            pass(
                "version",
                format!("MongoDB {}", build.get_str("version").unwrap_or("of an unknown version")),
            ),
            match (&address.tls, &address.host_info) {
                (Some(Tls::Enabled(tls)), _) if tls.allow_invalid_certificates == Some(true) => {
                    warn("TLS", "on, but any certificate is accepted; give tlsCAFile instead")
                }
                (Some(Tls::Enabled(_)), _) | (None, HostInfo::DnsRecord(_)) => {
                    pass("TLS", "on, and the certificate is verified")
                }
                _ => warn("TLS", "off; add ?tls=true to the URL"),
            },
            pass(
                "rights",
                format!("it may read and write {}.{}", self.options.database, self.options.collection),
            ),
            match (count("hosts") + count("passives"), count("arbiters")) {
                _ if hello.contains_key("msg") => {
                    pass("replica", "a sharded cluster; writes wait for a shard's majority")
                }
                (members @ 3.., _) => {
                    pass("replica", format!("{members} members with data; writes wait for a majority"))
                }
                (_, 0) => warn("replica", "with fewer than 3 members, locks stop when one does"),
                _ => warn(
                    "replica",
                    "an arbiter has no data, so locks stop when one of the other members does",
                ),
            },
        ])
    }
}
