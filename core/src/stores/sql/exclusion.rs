//! Whether the server's locks exclude at all. Some servers speak the protocol, and grant whatever is asked for.

use super::dialect::{Round, ServerLock, Session};
use super::{FIRST_LEASE, Server};
use crate::stores::common::check::fail;
use crate::stores::common::prelude::*;

pub(crate) const SUBJECT: &str = "exclusion";

pub(crate) fn only_imitates() -> Finding {
    fail(SUBJECT, "this server grants locks that do not exclude; turn its locks on, or use another store")
}

/// Refuses the server unless it shows that its locks exclude. A server that lists a lock which it has just granted
/// is believed, since a second login takes time, and the account or the pooler may have no room for it.
pub(super) async fn require_exclusion(server: &Server, session: &mut dyn Session) -> Result<()> {
    if !server.checks.is_enforced(SUBJECT) {
        return Ok(());
    }
    let key = Key::Number((getrandom::u64().map_err(Error::unreachable)? >> 1).cast_signed());
    let is_listed = session.lists_own_lock(&key).await?;
    let excludes = match is_listed {
        Some(true) => true,
        _ => match server.connect().await {
            Ok(rival) => keeps_out(session, rival, key).await?,
            // With no right to either check, nothing speaks against the server.
            Err(error) if error.is_denied() => is_listed.is_none(),
            Err(error) => return Err(error),
        },
    };
    if excludes { Ok(()) } else { server.checks.enforce(only_imitates()) }
}

async fn keeps_out(holder: &mut dyn Session, mut rival: Box<dyn Session>, key: Key) -> Result<bool> {
    let round = |unlock: Vec<ServerLock>, lock: Vec<ServerLock>| {
        let is_last = lock.is_empty();
        Round {
            lease: FIRST_LEASE,
            unlock,
            lock,
            queues_until: None,
            has_holds: false,
            stacks: false,
            is_last,
        }
    };
    let key = ServerLock::exclusive(key);
    let (lock, unlock) = (round(vec![], vec![key.clone()]), round(vec![key], vec![]));
    let excludes = holder.exchange(&lock).await? == [true] && rival.exchange(&lock).await? == [false];
    holder.exchange(&unlock).await?;
    rival.close().await;
    Ok(excludes)
}
