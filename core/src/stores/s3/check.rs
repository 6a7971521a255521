//! Proof that the server honours conditions. Many that speak S3 accept them and write anyway.

use super::format::object_of;
use super::objects::Objects;
use crate::store::unique_token;
use crate::stores::cas::Record;
use crate::stores::common::check::{Checks, fail, pass, warn};
use crate::stores::common::error::incomplete_answer;
use crate::stores::common::hedging::{Hedging, in_time};
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::Connector;

const SUBJECT: &str = "conditions";
const HEDGING: Hedging = Hedging::new(Duration::from_secs(3), Duration::MAX);
const WRONG_ETAG: &str = "\"00000000000000000000000000000000\"";
/// The trial object is a mark, so that it is swept if it is left behind.
const TRIAL_LASTS: Duration = Duration::from_secs(60);

pub(super) struct Probe {
    pub objects: Arc<Objects>,
    pub checks: Checks,
}

#[derive(Default)]
pub(super) struct Behaviour {
    /// If not, a delete does not show whether the lock was still there, and a read goes before it.
    pub refuses_to_delete_nothing: bool,
}

impl Probe {
    async fn run(&self) -> Result<(Finding, Behaviour)> {
        let (objects, record) =
            (&self.objects, Record::mark(&format!("trial-{}", unique_token()), TRIAL_LASTS));
        let object = object_of(&objects.options.folder, &record.key());
        let (began, mut ignored) = (Moment::now(), Vec::new());
        let created = objects.put(&object, &record, None).await?;
        let ((reply, mut etag), _) =
            objects.get(&object).await?.zip(created).ok_or_else(incomplete_answer)?;
        let is_aged_early = reply.time_since(reply.time("last-modified")?)? > began.elapsed();
        for (condition, if_match) in
            [("If-None-Match on a write", None), ("If-Match on a write", Some(WRONG_ETAG))]
        {
            if let Some(written) = twice(|| objects.put(&object, &record, if_match)).await? {
                etag = written;
                ignored.push(condition);
            }
        }
        if twice(|| objects.delete(&object, WRONG_ETAG)).await? {
            ignored.push("If-Match on a delete");
        } else if !objects.delete(&object, &etag).await? {
            return Err(Error::unreachable("the server refused to delete an object by its own ETag"));
        }
        if let Some(written) = objects.put(&object, &record, Some(&etag)).await? {
            etag = written;
            ignored.push("If-Match on a write to a missing object");
        }
        let behaviour =
            Behaviour { refuses_to_delete_nothing: !twice(|| objects.delete(&object, &etag)).await? };
        if is_aged_early {
            let detail = "the server dates its answers later than its objects, so locks would run out early; \
                          correct the clock of the server or of the proxy in front of it";
            return Ok((fail(SUBJECT, detail), behaviour));
        }
        if ignored.is_empty() {
            return Ok((pass(SUBJECT, "conditional writes and deletes are honoured"), behaviour));
        }
        let ignored = ignored.join(" and ");
        let detail =
            format!("the server ignores {ignored}, so a lock could have two holders; use another server");
        Ok((fail(SUBJECT, detail), behaviour))
    }

    pub async fn findings(&self) -> Result<Vec<Finding>> {
        let (conditions, _) = self.run().await?;
        let connection = self.objects.connection.get().await?;
        Ok(vec![
            pass("bucket", &connection.base),
            connection.tls.finding("use an https:// endpoint"),
            self.checks.as_accepted(conditions),
            match self.objects.list(&self.objects.options.folder, None).await {
                Ok(_) => pass("rights", "it may read, write, delete and list objects"),
                Err(error) if error.is_denied() => {
                    warn("rights", "holders cannot be listed; allow s3:ListBucket")
                }
                Err(error) => return Err(error),
            },
        ])
    }
}

/// Some servers close the connection after a refused write, under the next request. Starting the whole test again
/// would meet the same fate, and leave an object behind each time.
async fn twice<T, F: Future<Output = Result<T>>>(request: impl Fn() -> F) -> Result<T> {
    match request().await {
        Err(error) if error.is_retryable() => request().await,
        outcome => outcome,
    }
}

#[async_trait]
impl Connector for Probe {
    type Connection = Behaviour;

    async fn connect(&self) -> Result<Behaviour> {
        if !self.checks.is_enforced(SUBJECT) {
            return Ok(Behaviour::default());
        }
        let probing = HEDGING.first_outcome(|| self.run());
        let (finding, behaviour) = in_time(self.objects.options.connect_timeout, probing).await?;
        self.checks.enforce(finding).map(|()| behaviour)
    }

    fn is_usable(_: &Behaviour) -> bool {
        true
    }
}
