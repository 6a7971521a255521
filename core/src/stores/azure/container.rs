//! The requests that this store makes, each one round trip. The SDK's own retries are off.

use std::num::NonZero;

use azure_core::http::headers::{ETAG, Headers};
use azure_core::http::{self, Etag, RequestContent, RetryOptions};
use azure_core::time::parse_rfc7231;
use azure_storage_blob::models::{
    BlobClientAcquireLeaseOptions, BlobClientBreakLeaseOptions, BlobClientDeleteOptions,
    BlobClientDownloadOptions, BlobClientGetPropertiesOptions, BlobClientRenewLeaseOptions,
    BlobClientUploadOptions, BlobContainerClientListBlobsOptions, HttpRange, LeaseStatus,
};
use azure_storage_blob::{BlobClient, BlobContainerClient, BlobContainerClientOptions};
use futures_util::TryStreamExt;
use tokio::sync::OnceCell;

use super::connection::Transport;
use super::credential::Credential;
use super::error::{Conflict, Outcome, explain, outcome};
use super::options::Account;
use super::tokens::Tokens;
use crate::stores::common::blocking;
use crate::stores::common::prelude::*;

/// It has all that this store uses. Azurite refuses the SDK's own, which is always the newest.
const API_VERSION: &str = "2021-12-02";
/// Several times the largest body that a lock can have. No more of a blob is read.
const MOST_BYTES: u64 = 256 * 1024;
/// Left unset, the SDK would count the processors for each request.
const ONE_PART: Option<NonZero<usize>> = NonZero::new(1);

pub(super) struct Container {
    account: Arc<Account>,
    may_create: bool,
    client: OnceCell<(BlobContainerClient, Arc<Transport>)>,
}

/// A blob as it was read.
pub(super) struct Blob {
    /// Changes with each write, but not with the lease.
    pub etag: Etag,
    pub is_leased: bool,
    pub content: Vec<u8>,
    /// The least time that has passed since its last write, by the service's clock, which shows whole seconds.
    pub age: Duration,
}

/// The condition of a write.
pub(super) enum Condition<'a> {
    Absent,
    /// And without a lease.
    Unchanged(&'a Etag),
    LeasedTo(&'a str),
}

impl Container {
    pub fn new(account: Arc<Account>, may_create: bool) -> Container {
        Container { account, may_create, client: OnceCell::new() }
    }

    pub fn disconnect(&self) {
        self.client.get().inspect(|(_, transport)| transport.disconnect());
    }

    async fn client(&self) -> Result<&BlobContainerClient> {
        let open = || {
            let account = self.account.clone();
            blocking(move || new_client(account))
        };
        Ok(&self.client.get_or_try_init(open).await?.0)
    }

    async fn blob(&self, name: &str) -> Result<BlobClient> {
        Ok(self.client().await?.blob_client(name))
    }

    pub async fn read(&self, blob: &str) -> Result<Option<Blob>> {
        let range = Some(HttpRange::new(0, MOST_BYTES));
        let options = BlobClientDownloadOptions { range, parallel: ONE_PART, ..Default::default() };
        let Ok(found) = outcome(self.blob(blob).await?.download(Some(options)).await)? else {
            return Ok(None);
        };
        Ok(Some(Blob {
            etag: etag_in(&found.headers).map_err(|error| explain(&error))?,
            age: age_in(&found.headers).unwrap_or_default(),
            is_leased: found.properties.lease_status == Some(LeaseStatus::Locked),
            content: found.body.collect().await.map_err(|error| explain(&error))?.into(),
        }))
    }

    pub async fn write(&self, blob: &str, content: Vec<u8>, condition: Condition<'_>) -> Outcome<Etag> {
        let mut options = BlobClientUploadOptions { parallel: ONE_PART, ..Default::default() };
        match condition {
            Condition::Absent => options.if_none_match = Some("*".into()),
            Condition::Unchanged(etag) => options.if_match = Some(etag.clone()),
            Condition::LeasedTo(lease) => options.lease_id = Some(lease.into()),
        }
        let written = self.blob(blob).await?.upload(RequestContent::from(content), Some(options)).await;
        outcome(written.and_then(|written| etag_in(written.raw_response.headers())))
    }

    /// Makes the blob, and its container if need be. `None` if it exists, and then it is left alone.
    pub async fn create(&self, blob: &str, content: Vec<u8>) -> Result<Option<Blob>> {
        let mut written = self.write(blob, content.clone(), Condition::Absent).await?;
        if written == Err(Conflict::NoContainer) {
            self.create_container().await?;
            written = self.write(blob, content.clone(), Condition::Absent).await?;
        }
        match written {
            Err(Conflict::NoContainer) => Err(Error::unreachable("the container is being deleted")),
            written => {
                Ok(written.ok().map(|etag| Blob { etag, is_leased: false, content, age: Duration::ZERO }))
            }
        }
    }

    async fn create_container(&self) -> Result<()> {
        let name = &self.account.container;
        let missing = |cause: &str| {
            format!(
                "the container {name:?} does not exist (`az storage container create --name {name}` makes it), \
                 and {cause}"
            )
        };
        if !self.may_create {
            return Err(Error::refused(missing("the URL has create=false")));
        }
        let created = outcome(self.client().await?.create(None).await);
        created
            .map(drop)
            .map_err(|error| error.reworded(|cause| missing(&format!("creating it failed: {cause}"))))
    }

    pub async fn delete(&self, blob: &str, etag: Etag) -> Outcome<()> {
        let options = BlobClientDeleteOptions { if_match: Some(etag), ..Default::default() };
        outcome(self.blob(blob).await?.delete(Some(options)).await.map(drop))
    }

    /// Starts the lease, or starts it afresh if it is the blob's already.
    pub async fn lease(&self, blob: &str, lease: &str, ttl: Duration, etag: &Etag) -> Outcome<()> {
        let options = BlobClientAcquireLeaseOptions {
            proposed_lease_id: Some(lease.into()),
            if_match: Some(etag.clone()),
            ..Default::default()
        };
        outcome(self.blob(blob).await?.acquire_lease(ttl.as_secs() as i32, Some(options)).await.map(drop))
    }

    /// The blob's ETag, if `lease` is its live lease.
    pub async fn verify(&self, blob: &str, lease: &str) -> Outcome<Etag> {
        let options = BlobClientGetPropertiesOptions { lease_id: Some(lease.into()), ..Default::default() };
        let found = self.blob(blob).await?.get_properties(Some(options)).await;
        outcome(found.and_then(|found| etag_in(found.headers())))
    }

    pub async fn renew(&self, blob: &str, lease: &str, etag: &Etag) -> Outcome<()> {
        let options = BlobClientRenewLeaseOptions { if_match: Some(etag.clone()), ..Default::default() };
        outcome(self.blob(blob).await?.renew_lease(lease.into(), Some(options)).await.map(drop))
    }

    /// Afterwards the blob does not have this lease, whether or not it had.
    pub async fn release(&self, blob: &str, lease: &str) -> Result<()> {
        outcome(self.blob(blob).await?.release_lease(lease.into(), None).await).map(drop)
    }

    pub async fn break_lease(&self, blob: &str, etag: &Etag) -> Outcome<()> {
        let options = BlobClientBreakLeaseOptions {
            break_period: Some(0),
            if_match: Some(etag.clone()),
            ..Default::default()
        };
        outcome(self.blob(blob).await?.break_lease(Some(options)).await.map(drop))
    }

    pub async fn leased_blobs(&self, prefix: &str) -> Result<Vec<String>> {
        self.blobs(prefix, true).await
    }

    /// The names that start with `prefix`, and have a live lease or none. This takes a request per 5,000 blobs.
    pub async fn blobs(&self, prefix: &str, with_lease: bool) -> Result<Vec<String>> {
        let prefix = Some(prefix.to_owned()).filter(|prefix| !prefix.is_empty());
        let options = BlobContainerClientListBlobsOptions { prefix, ..Default::default() };
        let blobs = self.client().await?.list_blobs(Some(options)).map_err(|error| explain(&error))?;
        let names = blobs.try_filter_map(|blob| async move {
            let is_leased = blob.properties.and_then(|found| found.lease_status) == Some(LeaseStatus::Locked);
            Ok(blob.name.filter(|_| is_leased == with_lease))
        });
        Ok(outcome(names.try_collect().await)?.unwrap_or_default())
    }

    /// The headers that describe the account. `None` while there is no container.
    pub async fn describe(&self) -> Result<Option<Headers>> {
        let described = outcome(self.client().await?.get_account_info(None).await)?;
        Ok(described.ok().map(|answer| answer.headers().clone()))
    }
}

fn new_client(account: Arc<Account>) -> Result<(BlobContainerClient, Arc<Transport>)> {
    let tokens = match &account.credential {
        Credential::Entra(identity) => Some(Tokens::from(identity().map_err(Error::refused)?)),
        Credential::Key { .. } | Credential::Signature(_) => None,
    };
    let transport = Arc::new(Transport::new(account.clone())?);
    let mut options = BlobContainerClientOptions { version: API_VERSION.into(), ..Default::default() };
    options.client_options.retry = RetryOptions::none();
    options.client_options.transport = Some(http::Transport::new(transport.clone()));
    let client = BlobContainerClient::new(account.container_url.clone(), tokens, Some(options));
    Ok((client.map_err(Error::refused)?, transport))
}

fn etag_in(headers: &Headers) -> azure_core::Result<Etag> {
    headers.get_str(&ETAG).map(Etag::from)
}

fn age_in(headers: &Headers) -> Option<Duration> {
    let time = |header: &'static str| parse_rfc7231(headers.get_optional_str(&header.into())?).ok();
    Some(
        Duration::try_from(time("date")? - time("last-modified")?)
            .ok()?
            .saturating_sub(Duration::from_secs(1)),
    )
}
