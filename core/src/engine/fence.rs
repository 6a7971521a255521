//! Drawing a hold's fencing token.

use std::sync::Arc;
use std::time::Duration;

use super::{Hold, retrying};
use crate::base::{Error, Moment, Result, within};

impl Hold {
    /// Draws a number and then confirms the hold. Any later holder is granted after that confirmation,
    /// so it draws after this draw, and gets a greater number.
    ///
    /// A denial that may pass, as at an account's limit of connections, is retried only for `denial_limit`.
    pub async fn fencing_token(self: Arc<Self>, denial_limit: Duration) -> Result<u64> {
        let denial_is_final_at = Moment::now() + denial_limit;
        let draw_once = || async {
            match self.engine.store.draw_fence(0).await {
                Err(error) if error.is_denied() && denial_is_final_at.has_passed() => Ok(Err(error)),
                drawn => drawn.map(Ok),
            }
        };
        let draw = async {
            let token = retrying!(self.engine, draw_once())??;
            Ok(token)
        };
        self.fence.get_or_init(Box::default).get_or_try_init(|| self.confirmed_after(draw)).await.copied()
    }

    /// Runs `work` while the hold is valid, and then confirms the hold by a new round trip.
    /// So every later holder sees what `work` has written.
    pub async fn confirmed_after<T>(self: &Arc<Self>, work: impl Future<Output = Result<T>>) -> Result<T> {
        let renew =
            || async { within(self.renewal_limit(), self.renew()).await.ok_or_else(Error::no_answer)? };
        let confirmed = async {
            let result = work.await?;
            retrying!(self.engine, renew()).map(|_| result)
        };
        self.remaining()?;
        let result = tokio::select! {
            biased;
            _ = self.ended() => None,
            result = self.unless_releasing(confirmed) => result,
        };
        self.remaining()?;
        result.unwrap_or_else(|| Err(Error::lost(&self.name, "it ended before the store had confirmed it")))
    }
}
