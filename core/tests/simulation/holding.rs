//! From the grant to the release: validity, renewals, losses and closing.

use std::pin::Pin;

use futures_util::FutureExt;
use tokio::time::sleep;

use super::model::{Fate, Network, Server};
use super::{assert_busy, ms, simulate, taking, with_rival};
use crate::base::locked;
use crate::{Error, Held, Lock};

/// An acquisition whose caller has looked once and is then stuck, as on a blocked event loop.
fn stuck_acquiring(lock: Lock) -> Pin<Box<impl Future<Output = crate::Result<Held>>>> {
    let mut acquiring = Box::pin(lock.acquire());
    assert!((&mut acquiring).now_or_never().is_none());
    acquiring
}

#[test]
fn validity_counts_from_the_sending_of_a_slow_grant() {
    with_rival(async |client, network, _| {
        network.script().next.push_back(Fate::Delayed(0, 400));
        network.script().then = Fate::RequestLost;
        let held = client.lock("a").await.unwrap();
        assert!(taking(525..=535, held.wait_lost()).await);
    });
}

#[test]
fn a_grant_that_arrives_expired_is_taken_again_before_it_is_handed_out() {
    with_rival(async |client, network, rival| {
        network.script().next.push_back(Fate::Delayed(0, 1200));
        let held = client.lock("a").await.unwrap();
        assert!(rival.lock("a").try_acquire().await.unwrap().is_none());
        held.release().await.unwrap();
    });
}

#[test]
fn a_grant_lost_before_its_caller_looks_is_not_handed_out() {
    with_rival(async |client, network, _| {
        let acquiring = stuck_acquiring(client.lock("a"));
        sleep(ms(10)).await;
        network.script().then = Fate::Refused;
        sleep(ms(1500)).await;
        network.script().then = Fate::Delayed(1, 1);
        acquiring.await.unwrap().release().await.unwrap();
    });
}

#[test]
fn one_lost_renewal_loses_nothing() {
    for fate in [Fate::RequestLost, Fate::ReplyLost, Fate::Refused, Fate::Reset] {
        with_rival(async |client, network, _| {
            let held = client.lock("a").await.unwrap();
            network.script().next.push_back(fate);
            sleep(ms(5000)).await;
            held.release().await.unwrap();
        });
    }
}

#[test]
fn a_cut_off_holder_is_lost_before_a_rival_is_granted_and_stays_lost() {
    with_rival(async |client, network, rival| {
        let held = client.lock("a").await.unwrap();
        network.script().then = Fate::RequestLost;
        let successor = taking(990..=1110, rival.lock("a")).await.unwrap();
        network.script().then = Fate::Delayed(1, 1);
        sleep(ms(2000)).await;
        assert!(matches!(held.release().await, Err(Error::Lost { .. })));
        held.release().await.unwrap();
        successor.release().await.unwrap();
    });
}

#[test]
fn max_hold_ends_the_hold_and_rivals_wait_a_further_ttl() {
    with_rival(async |client, _, rival| {
        let held = client.lock("a").max_hold(ms(300)).await.unwrap();
        sleep(ms(200)).await;
        held.set_max_hold(ms(2000)).unwrap();
        assert!(taking(2000..=2002, held.wait_lost()).await);
        assert!(matches!(held.set_max_hold(ms(9000)), Err(Error::Lost { .. })));
        drop(taking(1000..=1110, rival.lock("a")).await.unwrap());
    });
}

#[test]
fn a_release_into_silence_returns_after_two_seconds_without_an_error() {
    with_rival(async |client, network, _| {
        let held = client.lock("a").await.unwrap();
        network.script().then = Fate::RequestLost;
        taking(2000..=2002, held.release()).await.unwrap();
        assert!(!held.is_lost());
    });
}

#[test]
fn a_grant_that_is_not_collected_is_given_back_after_a_ttl() {
    with_rival(async |client, _, rival| {
        let lock = client.lock("a").timeout(ms(100));
        for lock in [lock.clone(), lock.max_hold(ms(100)), client.semaphore("a", 1).timeout(ms(100))] {
            let acquiring = stuck_acquiring(lock);
            sleep(ms(10)).await;
            let successor = taking(990..=1110, rival.lock("a")).await.unwrap();
            assert_busy(acquiring.await);
            successor.release().await.unwrap();
        }
    });
}

#[test]
fn a_caller_that_is_slower_than_the_ttl_at_every_turn_still_gets_its_lock() {
    with_rival(async |client, _, _| {
        let mut acquiring = stuck_acquiring(client.lock("a"));
        sleep(ms(1500)).await;
        assert!((&mut acquiring).now_or_never().is_none());
        sleep(ms(1500)).await;
        let held = acquiring.now_or_never().unwrap().unwrap();
        sleep(ms(5000)).await;
        held.release().await.unwrap();
    });
}

#[test]
fn a_grant_that_used_half_its_ttl_on_the_way_is_renewed_before_it_is_handed_out() {
    for (delay, valid_for) in [(480, 450), (520, 930)] {
        with_rival(async |client, network, _| {
            network.script().next.push_back(Fate::Delayed(0, delay));
            if delay > 500 {
                network.script().next.push_back(Fate::Delayed(1, 1));
            }
            network.script().then = Fate::RequestLost;
            let held = client.lock("a").await.unwrap();
            assert!(taking(valid_for - 5..=valid_for, held.wait_lost()).await);
        });
    }
}

#[test]
fn a_store_that_is_always_slower_than_half_the_ttl_grants_nothing() {
    with_rival(async |client, network, _| {
        network.script().then = Fate::Delayed(0, 600);
        let error = client.lock("a").await.unwrap_err();
        assert!(error.to_string().contains("too slowly"), "{error}");
    });
}

#[test]
fn a_dropped_lock_is_lost_at_the_next_renewal_and_can_be_taken_again_at_once() {
    with_rival(async |client, network, _| {
        let held = client.lock("a").await.unwrap();
        locked(&network.server).drop_lock("a");
        assert!(!held.is_lost());
        assert!(taking(200..=310, held.wait_lost()).await);
        assert!(held.is_lost());
        assert!(client.lock("a").try_acquire().await.unwrap().is_some());
    });
}

#[test]
fn a_release_that_finds_the_lock_gone_is_a_loss_unless_the_ttl_ran_out_on_the_way() {
    with_rival(async |client, network, rival| {
        let held = client.lock("a").await.unwrap();
        locked(&network.server).drop_lock("a");
        assert!(matches!(held.release().await, Err(Error::Lost { .. })));

        let held = client.lock("a").await.unwrap();
        network.script().next.push_back(Fate::Delayed(1500, 1));
        let (released, successor) = tokio::join!(held.release(), rival.lock("a").acquire());
        released.unwrap();
        successor.unwrap().release().await.unwrap();
    });
}

#[test]
fn a_release_whose_request_is_lost_is_sent_again_long_before_the_ttl_ends() {
    simulate(async || {
        let (server, options) = (Server::shared(), [("ttl", "20"), ("connect_timeout", "10")]);
        let ((client, network), (rival, _)) =
            (Network::connect(&server, &options), Network::connect(&server, &[]));
        let held = client.lock("a").await.unwrap();
        network.script().next.push_back(Fate::RequestLost);
        drop(held);
        drop(taking(5000..=5110, rival.lock("a")).await.unwrap());
    });
}

#[test]
fn closing_fails_waiters_loses_holds_and_returns_once_the_store_has_heard() {
    simulate(async || {
        let server = Server::shared();
        let ((client, network), (other, _)) =
            (Network::connect(&server, &[]), Network::connect(&server, &[]));
        let (held, others) = (client.lock("a").await.unwrap(), other.lock("b").await.unwrap());
        let waiters = ["a", "b"].map(|name| tokio::spawn(client.lock(name).acquire()));
        sleep(ms(50)).await;
        network.script().then = Fate::Delayed(20, 20);
        taking(40..=45, client.close()).await;
        assert_eq!(locked(&server).live_locks(), 1);
        assert!(held.is_lost() && !others.is_lost());
        for waiter in waiters {
            assert!(waiter.now_or_never().unwrap().unwrap().unwrap_err().to_string().contains("closed"));
        }
    });
}

#[test]
fn closing_waits_two_seconds_for_a_silent_store_and_not_at_all_for_one_that_refuses() {
    for (fate, time) in [(Fate::RequestLost, 2000..=2005), (Fate::Refused, 0..=5)] {
        simulate(async || {
            let (client, network) = Network::connect(&Server::shared(), &[]);
            let _held = client.lock("a").await.unwrap();
            network.script().then = fate;
            taking(time, client.close()).await;
        });
    }
}

#[test]
fn a_late_copy_of_an_attempt_hides_no_loss_and_leaves_no_lock() {
    // Its answer comes at once or never, and the holder releases before it, just after it or never.
    for (back, releases_at) in [(1, Some(1500)), (60_000, Some(2600)), (60_000, None)] {
        simulate(async || {
            let server = Server::shared();
            let (client, network) = Network::connect(&server, &[("ttl", "10"), ("resends", "true")]);
            network.script().next.push_back(Fate::Delayed(2500, back));
            let held = taking(1000..=1010, client.lock("a")).await.unwrap();
            locked(&server).drop_lock("a");
            match releases_at {
                Some(time) => sleep(ms(time - 1000)).await,
                None => assert!(taking(1500..=3100, held.wait_lost()).await),
            }
            assert!(matches!(held.release().await, Err(Error::Lost { .. })));
            sleep(ms(1100)).await;
            assert_eq!(locked(&server).live_locks(), 0);
        });
    }
}
