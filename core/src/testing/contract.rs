//! The contract, as tests that anyone can run on a [`Backend`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

use crate::backend::{Backend, Record, RecordKey};
use crate::base::locked;
use crate::runtime::{Process, block_on};
use crate::store::unique_token;
use crate::{Client, Error, ForceRelease, Lock, Result};

const TTL: Duration = Duration::from_secs(2);
/// For what must happen, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(20);
/// Each is something that a server or a path might trim, fold, decode or cut short.
const ENDINGS: &[&str] =
    &["", " ", ".", "/", "/a", "/..", "%2F", "A", "a", "\n", "'\"\\", "é", "e\u{301}", "🔒"];

/// Tests that the store behind `open` keeps the lock's contract. Each call of `open` must reach the same server.
///
/// It blocks for a few seconds, and uses names that no other run does. It cannot show what the server does in a
/// crash or a failover.
///
/// # Panics
///
/// At the first rule that the store breaks, with the rule.
pub fn check_backend<B: Backend>(open: impl Fn() -> B + Send + Sync + 'static) {
    let (open, prefix) = (Arc::new(open), format!("{}-", unique_token()));
    let connect = || {
        let open = open.clone();
        crate::backend::connect(&format!("backend://?lock_prefix={prefix}"), move || open())
    };
    let check = || {
        let (open, name) = (open.clone(), prefix.clone());
        let broken = block_on(Process::current()?.run(async move { broken_rule(open(), &name).await }))?;
        assert!(broken.is_none(), "{}", broken.unwrap_or_default());
        let (client, rival) = (connect()?, connect()?);
        exclusion_and_fencing(&connect)?;
        for check in [names, renewal_and_expiry, loss, readers, once, listing] {
            check(&client, &rival)?;
        }
        [client, rival].iter().for_each(Client::close_blocking);
        Ok::<(), Error>(())
    };
    check().unwrap_or_else(|error| panic!("{error}"));
}

/// The rules for single requests. A failed assertion here would be on another thread.
async fn broken_rule<B: Backend>(store: B, name: &str) -> Result<Option<&'static str>> {
    macro_rules! require {
        ($holds:expr, $rule:literal) => {
            if !$holds {
                return Ok(Some($rule));
            }
        };
    }
    let (key, began) = (RecordKey::Mark(name.into()), Instant::now());
    let put = |version| store.put(&key, Record::mark(name, PATIENCE), version);
    let first = put(None).await?;
    let (Some(first), Some(stored)) = (first, store.get(&key).await?) else {
        return Ok(Some("a record that was created must be there"));
    };
    require!(stored.version == first, "a read must give the version of the last write");
    require!(stored.age.unwrap_or_default() <= began.elapsed(), "an age must never be too high");
    require!(
        store.get(&RecordKey::Lock(name.into())).await?.is_none(),
        "a mark and a lock must not share a place"
    );
    require!(put(None).await?.is_none(), "a record that exists must not be created");

    let mut winners = try_join_all((0..8).map(|_| put(Some(first.clone())))).await?.into_iter().flatten();
    let (Some(second), None) = (winners.next(), winners.next()) else {
        return Ok(Some("of several writes over one version, exactly one must succeed"));
    };
    require!(second != first, "a version must never repeat");
    require!(!store.delete(&key, first.clone()).await?, "a delete of an old version must fail");
    require!(store.delete(&key, second.clone()).await?, "a delete of the current version must succeed");
    require!(!store.delete(&key, second.clone()).await?, "a delete of a missing record must fail");
    require!(put(Some(second.clone())).await?.is_none(), "a write over a deleted record must fail");

    let mut winners = try_join_all((0..8).map(|_| put(None))).await?.into_iter().flatten();
    let (Some(third), None) = (winners.next(), winners.next()) else {
        return Ok(Some("of several creations, exactly one must succeed"));
    };
    require!(third != first && third != second, "a version must never repeat, even after a delete");
    store.delete(&key, third).await.map(|_| None)
}

fn is_free(lock: Lock) -> Result<bool> {
    lock.try_acquire_blocking()?.map(|held| held.release_blocking()).transpose().map(|freed| freed.is_some())
}

fn exclusion_and_fencing(connect: &(impl Fn() -> Result<Client> + Sync)) -> Result<()> {
    let (is_inside, tokens) = (AtomicBool::new(false), std::sync::Mutex::new(Vec::new()));
    let contend = || -> Result<()> {
        let client = connect()?;
        for _ in 0..5 {
            let held = client.lock("contended").timeout(PATIENCE).acquire_blocking()?;
            assert!(!is_inside.swap(true, SeqCst), "a lock must have one holder");
            let token = held.fencing_token_blocking()?;
            locked(&tokens).push(token);
            is_inside.store(false, SeqCst);
            held.release_blocking()?;
        }
        Ok(())
    };
    let outcomes = scope(|scope| [(); 4].map(|()| scope.spawn(contend)).map(|thread| thread.join()));
    outcomes
        .into_iter()
        .try_for_each(|outcome| outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))?;
    assert!(locked(&tokens).is_sorted_by(|earlier, later| earlier < later), "fencing tokens must rise");
    Ok(())
}

fn names(client: &Client, rival: &Client) -> Result<()> {
    let long = ["a", "b"].map(|end| format!("{}{end}", "x".repeat(1023)));
    let mut holds = Vec::new();
    for name in ENDINGS.iter().map(|ending| format!("name{ending}")).chain(long) {
        let held = client.lock(&name).try_acquire_blocking()?;
        holds.push(
            held.unwrap_or_else(|| panic!("different names must be different locks, and {name:?} is not")),
        );
        assert!(!is_free(rival.lock(&name))?, "a lock must have one holder");
    }
    holds.into_iter().try_for_each(|held| held.release_blocking())
}

fn renewal_and_expiry(client: &Client, rival: &Client) -> Result<()> {
    let (held, began) = (client.lock("renewed").ttl(TTL).acquire_blocking()?, Instant::now());
    client.leases("owner", TTL)?.acquire_blocking("unrenewed")?;
    let successor = rival.lock("unrenewed").timeout(PATIENCE).acquire_blocking();
    assert!(!matches!(successor, Err(Error::Timeout { .. })), "an age must grow, so that a lease runs out");
    assert!(began.elapsed() >= TTL, "a lease must last for its ttl");
    sleep(TTL / 2);
    assert!(!is_free(rival.lock("renewed"))?, "a renewal must start the age again");
    successor?.release_blocking().and(held.release_blocking())
}

fn loss(client: &Client, rival: &Client) -> Result<()> {
    let held = client.lock("broken").acquire_blocking()?;
    block_on(rival.force_release("broken", ForceRelease::default()))?;
    let successor = rival.lock("broken").timeout(PATIENCE).acquire_blocking()?;
    assert!(
        matches!(held.release_blocking(), Err(Error::Lost { .. })),
        "a broken lock must be reported as lost"
    );
    successor.release_blocking()
}

fn readers(client: &Client, rival: &Client) -> Result<()> {
    let first = client.lock("shared").shared().acquire_blocking()?;
    assert!(is_free(rival.lock("shared").shared())?, "readers must overlap");
    assert!(!is_free(rival.lock("shared"))?, "a reader must keep a writer out");
    first.release_blocking()
}

fn once(client: &Client, rival: &Client) -> Result<()> {
    let ran = |client: &Client| client.once("once", PATIENCE).run_blocking(|_| Ok::<(), Error>(()));
    assert_eq!((ran(client)?, ran(rival)?), (Some(()), None), "work must be done once");
    block_on(client.clear_once("once")).map(drop)
}

fn listing(client: &Client, rival: &Client) -> Result<()> {
    let held = client.lock("listed").acquire_blocking()?;
    let names = match block_on(rival.holders()) {
        Err(Error::Unsupported { .. }) => return held.release_blocking(),
        holders => holders?.into_iter().filter_map(|holder| holder.name).collect::<Vec<_>>(),
    };
    assert_eq!(names, ["listed"], "a listing must show the locks that are held");
    held.release_blocking()
}
