//! Signs and sends the SDK's requests, over connections that are dropped together when one goes bad.
//!
//! A request that stays unanswered is sent again on a new connection, and the first answer counts. So every
//! request of this store must be harmless when it arrives twice, or late.

use std::fmt;
use std::sync::Mutex;

use azure_core::error::ErrorKind;
use azure_core::http::{AsyncRawResponse, HttpClient, Request};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::Semaphore;

use super::error::unanswered;
use super::options::Account;
use crate::store::report_progress;
use crate::stores::common::hedging::Hedging;
use crate::stores::common::http::client_builder;
use crate::stores::common::prelude::*;

const HEDGING: Hedging = Hedging::new(Duration::from_secs(1), Duration::MAX);
const REQUESTS_AT_ONCE: usize = 64;
/// What the SDK leaves bare in a path and the service might not, which would spoil the signature.
const RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'%').remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) struct Transport {
    account: Arc<Account>,
    tls: Option<Arc<rustls::ClientConfig>>,
    pool: Mutex<Option<Arc<reqwest::Client>>>,
    permits: Semaphore,
}

impl Transport {
    /// Reads certificates, and so may block.
    pub fn new(account: Arc<Account>) -> Result<Transport> {
        let tls = account.tls.client_config(account.host())?;
        Ok(Transport { account, tls, pool: Mutex::new(None), permits: Semaphore::new(REQUESTS_AT_ONCE) })
    }

    pub fn disconnect(&self) {
        locked(&self.pool).take();
    }

    fn pool(&self) -> Result<Arc<reqwest::Client>> {
        let mut pool = locked(&self.pool);
        if let Some(pool) = &*pool {
            return Ok(pool.clone());
        }
        Ok(pool
            .insert(Arc::new(client_builder(self.tls.as_deref()).build().map_err(Error::refused)?))
            .clone())
    }

    /// Drops the connections of `pool`, unless it has been replaced already.
    fn discard(&self, pool: Option<Arc<reqwest::Client>>) {
        locked(&self.pool).take_if(|current| pool.is_some_and(|pool| Arc::ptr_eq(current, &pool)));
    }

    async fn first_answer(&self, request: &Request) -> Result<AsyncRawResponse> {
        let _permit = self.permits.acquire().await;
        let mut last_pool = None;
        let send = || {
            self.discard(last_pool.take());
            let pool = self.pool().inspect(|pool| last_pool = Some(pool.clone()));
            async move { exchange(pool?, request).await.map_err(unanswered) }
        };
        HEDGING
            .first_outcome(send)
            .await
            .inspect(|_| report_progress())
            .inspect_err(|_| self.discard(last_pool))
    }
}

async fn exchange(pool: Arc<reqwest::Client>, request: &Request) -> azure_core::Result<AsyncRawResponse> {
    let (status, headers, body) = pool.execute_request(request).await?.deconstruct();
    Ok(AsyncRawResponse::from_bytes(status, headers, body.collect().await?))
}

#[async_trait]
impl HttpClient for Transport {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let mut request = request.clone();
        let path = utf8_percent_encode(request.url().path(), RESERVED).to_string();
        request.url_mut().set_path(&path);
        self.account.credential.sign(&mut request)?;
        self.first_answer(&request).await.map_err(|error| azure_core::Error::new(ErrorKind::Other, error))
    }
}

impl fmt::Debug for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transport").finish_non_exhaustive()
    }
}
