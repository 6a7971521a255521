//! Finding the bucket's address, and signing requests to it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use reqsign_aws_v4::{Credential, SharedConfig};
use reqsign_core::Signer;
use sha2::{Digest, Sha256};

use super::credentials::{context, no_credentials, signer};
use super::objects::error_code;
use super::options::Options;
use crate::stores::common::hedging::in_time;
use crate::stores::common::http::{
    HttpConnector, HttpRequest, Pool, Reply, addressed, base_of, parse_endpoint,
};
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::Connector;
use crate::stores::common::tls::{Mode, Tls};

/// The credentials may have been replaced where they came from.
const STALE_CREDENTIALS: &[&str] =
    &["ExpiredToken", "InvalidToken", "InvalidAccessKeyId", "TokenRefreshRequired"];

pub(super) struct Bucket {
    pub options: Arc<Options>,
    /// It outlasts connections, since finding credentials can be slow.
    pub signer: Mutex<Option<Signer<Credential>>>,
    pub has_had_credentials: AtomicBool,
}

pub(super) struct Connection {
    pool: Pool,
    signer: Signer<Credential>,
    /// The bucket's address, with no slash at the end.
    pub base: String,
    pub tls: Tls,
}

impl Bucket {
    async fn open(&self) -> Result<Connection> {
        let (options, context) = (&self.options, context());
        let config = options.profile.iter().fold(SharedConfig::new(), SharedConfig::with_profile);
        let unreadable = |cause| Error::config(format!("cannot read AWS's configuration: {cause}"));
        let profile = config.load(&context).await.map_err(unreadable)?;
        let region = options.region.as_deref().or(profile.region()).unwrap_or("us-east-1");
        let configured = context.env_var("AWS_ENDPOINT_URL_S3").or(profile.endpoint_url().map(String::from));
        let base = match (&options.endpoint, configured) {
            (Some(endpoint), _) => format!("{}/{}", base_of(endpoint), options.bucket),
            (_, Some(endpoint)) => format!("{}/{}", endpoint.trim_end_matches('/'), options.bucket),
            _ => address_at_amazon(&options.bucket, region),
        };
        let address = parse_endpoint("AWS's endpoint_url", &base)?;
        let mode = if address.scheme() == "http" { Mode::Off } else { Mode::Verified };
        let tls = Tls { mode, ..options.tls.clone() };
        let pool = Pool::new(&tls, address.host_str().unwrap_or_default()).await?;
        let signer = locked(&self.signer).get_or_insert_with(|| signer(options, region)).clone();
        signer
            .credential_for(None)
            .await
            .map_err(|cause| no_credentials(cause, self.has_had_credentials.load(Relaxed)))?;
        self.has_had_credentials.store(true, Relaxed);
        Ok(Connection { pool, signer, base: base_of(&address).into(), tls })
    }
}

fn address_at_amazon(bucket: &str, region: &str) -> String {
    let server = format!("s3.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" });
    // Amazon's certificates cover only one more part of a host's name.
    if bucket.contains(['.', '_']) {
        format!("https://{server}/{bucket}")
    } else {
        format!("https://{bucket}.{server}")
    }
}

#[async_trait]
impl Connector for Bucket {
    type Connection = Connection;

    async fn connect(&self) -> Result<Connection> {
        in_time(self.options.connect_timeout, self.open()).await
    }

    fn is_usable(_: &Connection) -> bool {
        true
    }
}

#[async_trait]
impl HttpConnector for Bucket {
    async fn send(connection: &Connection, request: &HttpRequest) -> Result<Reply> {
        let (mut head, body) = addressed(request, &connection.base, None)?.into_parts();
        let hash = hex::encode(Sha256::digest(&body)).parse().map_err(Error::refused)?;
        head.headers.insert("x-amz-content-sha256", hash);
        connection.signer.sign(&mut head, None).await.map_err(|cause| no_credentials(cause, true))?;
        connection.pool.send(HttpRequest::from_parts(head, body)).await
    }

    fn rejects_login(&self, reply: &Reply) -> bool {
        let is_stale = matches!(reply.status, 400 | 403) && STALE_CREDENTIALS.contains(&&*error_code(reply));
        locked(&self.signer).take_if(|_| is_stale);
        is_stale
    }
}

#[test]
fn a_bucket_is_part_of_amazons_host_name_unless_it_has_a_dot() {
    assert_eq!(address_at_amazon("locks", "eu-west-1"), "https://locks.s3.eu-west-1.amazonaws.com");
    assert_eq!(address_at_amazon("a.b", "cn-north-1"), "https://s3.cn-north-1.amazonaws.com.cn/a.b");
}
