//! `lock_all`, semaphores, leases and elections.

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::model::{Fate, Network, Server};
use super::{assert_busy, ms, simulate, taking, with_rival};
use crate::Error;
use crate::base::locked;

fn names(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|index| format!("{index:03}"))
}

#[test]
fn lock_all_starts_again_when_an_early_lock_is_lost_during_the_wait() {
    simulate(async || {
        let server = Server::shared();
        let ((client, _), (rival, _)) = (Network::connect(&server, &[]), Network::connect(&server, &[]));
        let blocker = rival.lock("b").await.unwrap();
        let waiter = tokio::spawn(client.lock_all(["b", "a", "b"]).acquire());
        sleep(ms(100)).await;
        locked(&server).drop_lock("a");
        sleep(ms(1000)).await;
        drop(blocker);
        let all = waiter.await.unwrap().unwrap();
        assert_eq!(all.names().collect::<Vec<_>>(), ["a", "b"]);
        assert_eq!(locked(&server).live_locks(), 2);
        all.release().await.unwrap();
    });
}

#[test]
fn lock_all_takes_many_free_names_in_few_round_trips() {
    with_rival(async |client, network, _| {
        network.script().then = Fate::Delayed(10, 10);
        let all = taking(20..=200, client.lock_all(names(250))).await.unwrap();
        assert!(names(250).all(|name| all[&name].name() == name));
        assert_eq!(locked(&network.server).live_locks(), 250);
    });
}

#[test]
fn lock_all_holds_no_later_name_while_it_waits_for_an_earlier_one() {
    with_rival(async |client, network, rival| {
        let blocker = rival.lock("040").await.unwrap();
        let error = client.lock_all(names(100)).timeout(ms(100)).await.unwrap_err();
        assert_eq!((error.name(), locked(&network.server).live_locks()), (Some("040"), 1));
        let waiter = tokio::spawn(client.lock_all(names(100)).acquire());
        sleep(ms(200)).await;
        assert_eq!(locked(&network.server).live_locks(), 41);
        drop(blocker);
        assert_eq!(waiter.await.unwrap().unwrap().names().count(), 100);
    });
}

#[test]
fn lock_all_rides_out_a_short_outage_and_gives_a_dead_store_one_connect_timeout() {
    with_rival(async |client, network, _| {
        network.script().next.extend([Fate::Delayed(1, 1); 4].into_iter().chain([Fate::Refused; 16]));
        client.lock_all(names(8)).await.unwrap().release().await.unwrap();
        network.script().next.extend([Fate::Delayed(1, 1); 4]);
        network.script().then = Fate::RequestLost;
        assert!(taking(2000..=2020, client.lock_all(names(8))).await.unwrap_err().is_retryable());
    });
}

#[test]
fn a_large_semaphore_finds_its_lowest_free_slot_or_none_in_few_round_trips() {
    with_rival(async |client, network, rival| {
        let mut holds = join_all((0..250).map(|_| rival.semaphore("a", 250).acquire())).await;
        network.script().then = Fate::Delayed(10, 10);
        assert_busy(taking(20..=300, client.semaphore("a", 250).timeout(ms(0))).await);
        assert_busy(taking(1000..=1100, client.semaphore("a", 250).timeout(ms(1000))).await);
        holds.retain(|held| ![Some(200), Some(230)].contains(&held.as_ref().unwrap().slot()));
        let held = taking(20..=320, client.semaphore("a", 250)).await.unwrap();
        assert_eq!(held.slot(), Some(200));
    });
}

#[test]
fn a_lease_is_its_owners_until_it_runs_out() {
    with_rival(async |client, _, rival| {
        let (mine, theirs) = (client.leases("me", ms(1000)).unwrap(), rival.leases("you", ms(1000)).unwrap());
        mine.acquire("a").await.unwrap();
        assert_busy(mine.acquire("a").await);
        assert!(matches!(theirs.release("a").await, Err(Error::Lost { .. })));
        sleep(ms(800)).await;
        rival.leases("me", ms(1000)).unwrap().renew("a").await.unwrap();
        sleep(ms(800)).await;
        assert_busy(theirs.claim("a").await);
        sleep(ms(300)).await;
        assert!(matches!(mine.renew("a").await, Err(Error::Lost { .. })));
        theirs.claim("a").await.unwrap();
    });
}

#[test]
fn a_lease_that_is_granted_after_its_caller_has_gone_is_released() {
    with_rival(async |client, network, _| {
        network.script().next.push_back(Fate::Delayed(300, 1));
        assert!(timeout(ms(10), client.leases("me", ms(60_000)).unwrap().acquire("a")).await.is_err());
    });
}

#[test]
fn closing_an_election_waits_until_its_lock_is_free() {
    with_rival(async |client, network, rival| {
        let election = client.elect("a").start().unwrap();
        sleep(ms(50)).await;
        assert!(election.is_leader());
        network.script().then = Fate::Delayed(100, 1);
        election.close().await;
        assert!(rival.lock("a").try_acquire().await.unwrap().is_some());
    });
}
