//! `azure://`: a lease on a blob, as DistributedLocks has it.
//!
//! Each name has a blob, which stays. The service's lease on it is the lock, and its body says who the holder is.

mod check;
mod claim;
mod connection;
mod connection_string;
mod container;
mod credential;
mod error;
mod fence;
mod format;
mod holders;
mod marks;
mod options;
mod tokens;

use self::claim::BlobClaim;
pub(super) use self::connection_string::as_url;
use self::container::Container;
use self::options::Account;
use crate::stores::common::prelude::*;
use crate::stores::common::round_up;

/// The shortest and longest finite lease that the service grants.
const LEASE: (Duration, Duration) = (Duration::from_secs(15), Duration::from_secs(60));

pub(super) fn configure(url: &mut StoreUrl, settings: &mut Settings) -> Result<Opener> {
    let account = Arc::new(Account::take_from(url, |variable| std::env::var(variable).ok())?);
    let create = settings.create;
    Ok(Box::new(move || {
        Arc::new(Azure { container: Container::new(account.clone(), create), account: account.clone() })
    }))
}

struct Azure {
    account: Arc<Account>,
    container: Container,
}

impl Azure {
    fn blob_of(&self, name: &str) -> String {
        format::blob_of(&self.account.directory, name)
    }
}

#[async_trait]
impl Store for Azure {
    /// Every request is billed, and an attempt takes several.
    fn timing(&self) -> Timing {
        Timing {
            poll: (Duration::from_millis(25), Duration::from_millis(250)),
            hand_over: Duration::from_millis(400),
            slow_reply: Duration::from_secs(2),
            has_leases: true,
            ..Timing::default()
        }
    }

    fn guarantees(&self) -> &'static str {
        "One holder at a time, kept by the service's own lease of 15 to 60 s. A failover to another region, or \
         deleting the container, can forget a lock and let a second holder in before the first has noticed."
    }

    fn ttl_in_force(&self, ttl: Duration) -> Duration {
        round_up(ttl, Duration::from_secs(1)).clamp(LEASE.0, LEASE.1)
    }

    fn claim(self: Arc<Self>, request: &Request) -> Box<dyn Claim> {
        Box::new(BlobClaim::new(self, request))
    }

    async fn draw_fence(&self, above: u64) -> Result<u64> {
        fence::draw(&self.container, above).await
    }

    async fn check(&self) -> Result<Vec<Finding>> {
        self.findings().await
    }

    async fn close(&self) {
        self.container.disconnect();
    }
}
