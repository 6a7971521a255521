//! The contract under random schedules of callers, cancellations and faults.

use std::sync::{Arc, Mutex};

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use tokio::time::{sleep, timeout};

use super::model::{Fate, Network, Server, assert_nothing_left};
use super::{ms, simulate};
use crate::base::{locked, seeded};
use crate::{Client, Error, Held};

/// One caller's plan, in milliseconds.
#[derive(Debug, Clone)]
struct Caller {
    client: usize,
    name: &'static str,
    start: u64,
    timeout: Option<u64>,
    /// When its future is dropped, wherever it has got to.
    cancel: u64,
    hold: u64,
    draws_token: bool,
    is_shared: bool,
}

fn callers() -> impl Strategy<Value = Vec<Caller>> {
    let span = || prop_oneof![0..20u64, 0..3000u64];
    let cancel = prop_oneof![span(), Just(60_000)];
    let caller = (
        0..3usize,
        prop_oneof![Just("a"), Just("b")],
        span(),
        option::of(span()),
        cancel,
        span(),
        any::<bool>(),
        any::<bool>(),
    );
    let caller = caller.prop_map(|(client, name, start, timeout, cancel, hold, draws_token, is_shared)| {
        Caller { client, name, start, timeout, cancel, hold, draws_token, is_shared }
    });
    vec(caller, 1..14)
}

fn fates() -> impl Strategy<Value = Vec<Fate>> {
    let fate = prop_oneof![
        4 => (0..5u64, 0..5u64).prop_map(|(there, back)| Fate::Delayed(there, back)),
        2 => (0..700u64, 0..1500u64).prop_map(|(there, back)| Fate::Delayed(there, back)),
        1 => Just(Fate::RequestLost),
        1 => Just(Fate::ReplyLost),
        1 => Just(Fate::Refused),
        1 => Just(Fate::Reset),
    ];
    vec(fate, 0..40)
}

/// A hold that was handed out.
struct Grant {
    held: std::sync::Weak<Held>,
    caller: Caller,
    token: Option<u64>,
}

type History = Mutex<Vec<Grant>>;

fn conflict(one: &Caller, other: &Caller) -> bool {
    one.name == other.name && !(one.is_shared && other.is_shared)
}

async fn call(client: Client, caller: Caller, history: Arc<History>) -> crate::Result<()> {
    let lock = if caller.is_shared { client.lock(caller.name).shared() } else { client.lock(caller.name) };
    let held = Arc::new(caller.timeout.map_or(lock.clone(), |limit| lock.timeout(ms(limit))).await?);
    assert!(!held.is_lost(), "handed out a lost hold");
    let index = {
        let mut history = locked(&history);
        let rivals = history
            .iter()
            .filter(|grant| conflict(&grant.caller, &caller))
            .filter_map(|grant| grant.held.upgrade());
        assert_eq!(
            rivals.filter(|rival| rival.check().is_ok()).count(),
            0,
            "a writer beside another valid holder"
        );
        history.push(Grant { held: Arc::downgrade(&held), caller: caller.clone(), token: None });
        history.len() - 1
    };
    if caller.draws_token {
        let token = held.fencing_token().await.ok();
        locked(&history)[index].token = token;
    }
    sleep(ms(caller.hold)).await;
    let was_lost = held.is_lost();
    let released = held.release().await;
    assert!(!was_lost || matches!(released, Err(Error::Lost { .. })), "a silent loss");
    released
}

/// Plays the plans and checks what must always hold. Gives the errors that callers saw.
fn play(callers: Vec<Caller>, fates: [Vec<Fate>; 3], resends: bool) -> Vec<Error> {
    simulate(async || {
        let server = Server::shared();
        let clients = fates.map(|fates| {
            let (client, network) = Network::connect(&server, &[("resends", &resends.to_string())]);
            network.script().next = fates.into();
            client
        });
        let history = Arc::new(History::default());
        let start = |caller: Caller| {
            let (client, history) = (clients[caller.client].clone(), history.clone());
            tokio::spawn(async move {
                sleep(ms(caller.start)).await;
                timeout(ms(caller.cancel), call(client, caller, history)).await
            })
        };
        let mut errors = Vec::new();
        for task in callers.into_iter().map(start).collect::<Vec<_>>() {
            errors.extend(task.await.unwrap().ok().and_then(Result::err));
        }

        let grants = std::mem::take(&mut *locked(&history));
        for (index, later) in grants.iter().enumerate().filter(|(_, grant)| grant.token.is_some()) {
            let mut earlier =
                grants[..index].iter().filter(|earlier| conflict(&earlier.caller, &later.caller));
            assert!(earlier.all(|earlier| earlier.token < later.token), "a token did not rise");
        }
        sleep(ms(5000)).await;
        assert_nothing_left(&server, &clients.each_ref());
        errors
    })
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn under_any_faults_holds_exclude_losses_show_tokens_rise_and_nothing_stays(
        callers in callers(), fates in [fates(), fates(), fates()], resends in any::<bool>(),
    ) {
        play(callers, fates, resends);
    }

    #[test]
    fn without_faults_the_only_error_is_busy(callers in callers()) {
        for error in play(callers, Default::default(), false) {
            prop_assert!(matches!(error, Error::Timeout { .. }), "{error}");
        }
    }

    #[test]
    fn without_faults_readers_alone_are_never_turned_away(mut callers in callers()) {
        callers.iter_mut().for_each(|caller| caller.is_shared = true);
        prop_assert!(play(callers, Default::default(), false).is_empty());
    }

    #[test]
    fn a_writer_waits_only_for_the_readers_that_came_before_it(
        readers in vec((0..3usize, 1..300u64), 2..8), client in 0..3usize, start in 0..3000u64,
    ) {
        simulate(async || {
            let server = Server::shared();
            let clients = [(); 3].map(|()| Network::connect(&server, &[]).0);
            let read = async |&(client, hold): &(usize, u64)| loop {
                let _held = clients[client].lock("a").shared().await.unwrap();
                sleep(ms(hold)).await;
            };
            let write = async {
                sleep(ms(start)).await;
                clients[client].lock("a").timeout(ms(1000)).await
            };
            tokio::select! {
                _ = futures_util::future::join_all(readers.iter().map(read)) => {}
                held = write => drop(held.unwrap()),
            }
        });
    }

    #[test]
    fn under_any_faults_work_never_begins_after_it_has_been_marked(
        callers in callers(), fates in [fates(), fates(), fates()], retry: bool,
    ) {
        simulate(async || {
            let server = Server::shared();
            let clients = fates.map(|fates| {
                let (client, network) = Network::connect(&server, &[]);
                network.script().next = fates.into();
                client
            });
            let is_marked = std::cell::Cell::new(false);
            let call = async |caller: &Caller| {
                sleep(ms(caller.start)).await;
                let once = clients[caller.client].once("a", ms(600_000)).retry(retry);
                let work = async |_: &Held| {
                    assert!(!is_marked.replace(!retry), "a second run");
                    sleep(ms(caller.hold)).await;
                    Ok::<_, Error>(())
                };
                let once = once.timeout(ms(caller.timeout.unwrap_or(0)));
                if let Ok(Ok(Some(()))) = timeout(ms(caller.cancel), once.run(work)).await {
                    is_marked.set(true);
                }
            };
            futures_util::future::join_all(callers.iter().map(call)).await;
        });
    }

    #[test]
    fn waiters_of_one_client_are_served_in_order_whoever_gives_up(limits in vec(option::of(0..400u64), 1..30)) {
        let served = simulate(async || {
            let (client, _) = Network::connect(&Server::shared(), &[]);
            let served = Mutex::new(Vec::new());
            let wait = async |(index, limit): (usize, &Option<u64>)| {
                if let Ok(_held) = client.lock("a").timeout(ms(limit.unwrap_or(60_000))).await {
                    locked(&served).push(index);
                    sleep(ms(20)).await;
                }
            };
            futures_util::future::join_all(limits.iter().enumerate().map(wait)).await;
            served.into_inner().unwrap()
        });
        prop_assert!(served.is_sorted(), "{served:?}");
        prop_assert!(limits.iter().enumerate().all(|(index, limit)| limit.is_some() || served.contains(&index)));
    }
}

/// Each message takes whole milliseconds, so a cancellation at each one falls on every await in turn.
#[test]
fn cancelled_at_every_await_the_lock_is_free_at_once_and_nothing_renews() {
    let scripts: [&[Fate]; 4] = [
        &[],
        &[Fate::Reset, Fate::Refused, Fate::Refused],
        &[Fate::Delayed(1, 600)],
        &[Fate::Delayed(2, 2), Fate::Reset, Fate::Delayed(2, 2), Fate::Reset, Fate::Reset],
    ];
    for (script, has_rival) in scripts.into_iter().flat_map(|script| [(script, false), (script, true)]) {
        for cancel in (0..80).chain(595..640) {
            simulate(async || {
                let server = Server::shared();
                let ((client, network), (rival, _)) =
                    (Network::connect(&server, &[]), Network::connect(&server, &[]));
                let blocker = if has_rival { Some(rival.lock("a").await.unwrap()) } else { None };
                let blocker = tokio::spawn(async move {
                    timeout(ms(15), async move { blocker?.wait_lost().await.then_some(()) }).await
                });
                network.script().then = Fate::Delayed(2, 2);
                network.script().next.extend(script);
                let cycle = async {
                    let held = client.lock("a").await?;
                    held.fencing_token().await?;
                    held.release().await
                };
                drop(timeout(ms(cancel), cycle).await);
                drop(blocker.await);
                // All scripted faults are spent by now or within a few retries; a lease would take 1 s.
                sleep(ms(if script.len() == 1 { 650 } else { 100 })).await;
                assert_nothing_left(&server, &[&client, &rival]);
                let requests = locked(&server).requests;
                sleep(ms(3000)).await;
                assert_eq!(locked(&server).requests, requests, "cancelled at {cancel} ms of {script:?}");
            });
        }
    }
}
