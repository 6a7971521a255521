//! Every public item with its signature. Nothing here runs: a break fails to compile.
//!
//! `tests/released/test_surface.py` fails when an export is missing from this file, where a method is
//! written as `Type::method`.

#![cfg(all(feature = "postgres", feature = "zookeeper", feature = "testing"))]
#![allow(dead_code)]

use std::fmt::{Debug, Display};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crosslock::backend::{Backend, Record, RecordKey, Stored};
use crosslock::testing::{self, Proxy, Server};
use crosslock::zookeeper::{Create, Mode, Node, Transaction, ZooKeeper};
use crosslock::{
    Candidate, Client, Election, Error, ForceRelease, Held, HeldAll, Holder, Leases, Lock, Once, Result,
    TransactionLock,
};

fn is<T>(_: T) {}

/// A future that borrows nothing, and so can be spawned.
fn spawns<T>(_: impl Future<Output = T> + Send + 'static) {}

fn awaits<T>(_: impl IntoFuture<Output = T, IntoFuture: Send>) {}

macro_rules! implements {
    ($($kind:ty),+: $($bounds:tt)+) => {{
        fn check<T: Send + Sync + Unpin + 'static + $($bounds)+>() {}
        $(check::<$kind>();)+
    }};
}

fn traits() {
    implements!(Held, HeldAll, Server, Proxy: Debug);
    implements!(Lock, Lock<HeldAll>, Leases, ZooKeeper, Transaction: Debug + Clone);
    implements!(Client: Debug + Clone + Display);
    implements!(Error: Clone + std::error::Error);
    implements!(Holder: Debug + Clone + Default + Eq);
    implements!(ForceRelease: Debug + Clone + Default);
    implements!(Node: Debug + Clone + Eq);
    implements!(Create: Debug + Copy + Default);
    implements!(Mode: Debug + Copy + Default + Eq + std::str::FromStr<Err = Error>);
}

fn backend<B: Backend>(store: &B, open: fn() -> B, key: &RecordKey, record: Record, version: B::Version) {
    is::<Result<Client>>(crosslock::backend::connect("", open));
    is::<[Error; 2]>([crosslock::backend::unreachable(""), crosslock::backend::refused("")]);
    is::<fn(fn() -> B)>(testing::check_backend);
    is::<String>(Record::to_json(&record));
    is::<Option<Record>>(Record::from_json(""));
    is::<Option<Duration>>(Record::lasts(&record));
    is::<Stored<u8>>(Stored::new(record.clone(), 0, B::POLL));
    awaits::<Result<Vec<Stored<B::Version>>>>(store.list(""));
    awaits::<Result<Vec<Stored<B::Version>>>>(store.sweepable());
    awaits::<()>(store.changed(key, &version));
    is::<[(); 2]>([store.reconnect(Duration::ZERO), store.close()]);
}

/// A further method without a default, or a further kind of key, would break this.
struct LeastBackend;

#[crosslock::backend::async_trait]
impl Backend for LeastBackend {
    type Version = ();

    async fn get(&self, key: &RecordKey) -> Result<Option<Stored<()>>> {
        match key {
            RecordKey::Lock(_) | RecordKey::Mark(_) | RecordKey::Fence => Ok(None),
        }
    }

    async fn put(&self, _: &RecordKey, _: Record, _: Option<()>) -> Result<Option<()>> {
        Ok(None)
    }

    async fn delete(&self, _: &RecordKey, (): ()) -> Result<bool> {
        Ok(false)
    }
}

fn default_store(text: impl AsRef<str> + Copy, names: impl IntoIterator<Item: AsRef<str>>, name: &str) {
    is::<Result<Client>>(crosslock::connect(text));
    is::<Result<Client>>(crosslock::configure(text));
    is::<Result<Client>>(crosslock::connect_with_previous(text, text));
    is::<Result<Client>>(crosslock::configure_with_previous(text, text));
    is::<Lock<Held>>(crosslock::lock(text));
    is::<Lock<HeldAll>>(crosslock::lock_all(names));
    is::<Lock>(crosslock::semaphore(text, 1_u32));
    is::<Lock>(crosslock::instance_id(text, 1_u32));
    is::<Result<Leases>>(crosslock::leases(text, Duration::ZERO));
    is::<Result<ZooKeeper>>(crosslock::zookeeper());
    awaits::<Result<Option<Holder>>>(crosslock::holder(name));
    spawns::<Result<Vec<Holder>>>(crosslock::holders());
    awaits::<Result<Option<Holder>>>(crosslock::force_release(name, ForceRelease::default()));
}

fn client(
    client: &Client,
    text: impl AsRef<str> + Copy,
    names: impl IntoIterator<Item: AsRef<str>>,
    name: &str,
) {
    is::<Lock>(Client::lock(client, text));
    is::<Lock<HeldAll>>(Client::lock_all(client, names));
    is::<Lock>(Client::semaphore(client, text, 1_u32));
    is::<Lock>(Client::instance_id(client, text, 1_u32));
    is::<Result<Leases>>(Client::leases(client, text, Duration::ZERO));
    is::<Result<ZooKeeper>>(Client::zookeeper(client));
    spawns::<Result<Option<Holder>>>(Client::holder(client, name));
    spawns::<Result<Vec<Holder>>>(Client::holders(client));
    spawns::<Result<Option<Holder>>>(Client::force_release(client, name, ForceRelease::default()));
    spawns::<()>(Client::close(client));
    is::<fn(&Client)>(Client::close_blocking);
}

fn lock<G: Send + 'static>(lock: &Lock<G>, text: impl AsRef<str>) {
    is::<[fn(Lock<G>, Duration) -> Lock<G>; 3]>([Lock::timeout, Lock::ttl, Lock::max_hold]);
    is::<Lock<G>>(Lock::metadata(lock.clone(), text));
    spawns::<Result<G>>(lock.clone().into_future());
    spawns::<Result<G>>(Lock::acquire(lock));
    spawns::<Result<Option<G>>>(Lock::try_acquire(lock));
    is::<Result<G>>(Lock::acquire_blocking(lock));
    is::<Result<Option<G>>>(Lock::try_acquire_blocking(lock));
}

fn held(held: &Held) {
    is::<&str>(Held::name(held));
    is::<Duration>(Held::ttl(held));
    is::<Option<u32>>(Held::slot(held));
    is::<bool>(Held::is_lost(held));
    is::<Result<()>>(Held::check(held));
    spawns::<bool>(Held::wait_lost(held));
    spawns::<Result<u64>>(Held::fencing_token(held));
    is::<Result<u64>>(Held::fencing_token_blocking(held));
    is::<Result<()>>(Held::set_max_hold(held, Duration::ZERO));
    spawns::<Result<()>>(Held::release(held));
    is::<Result<()>>(Held::release_blocking(held));
}

fn held_all(all: &HeldAll, name: &str) {
    is::<Option<&str>>(HeldAll::names(all).next());
    is::<Option<&Held>>(HeldAll::get(all, name));
    is::<&Held>(&all[name]);
    is::<bool>(HeldAll::is_lost(all));
    is::<Result<()>>(HeldAll::check(all));
    spawns::<bool>(HeldAll::wait_lost(all));
    is::<Result<()>>(HeldAll::set_max_hold(all, Duration::ZERO));
    spawns::<Result<()>>(HeldAll::release(all));
    is::<Result<()>>(HeldAll::release_blocking(all));
}

fn leases(leases: &Leases, name: &str) {
    is::<&str>(Leases::owner(leases));
    is::<Duration>(Leases::ttl(leases));
    spawns::<Result<()>>(Leases::acquire(leases, name));
    spawns::<Result<()>>(Leases::renew(leases, name));
    spawns::<Result<()>>(Leases::claim(leases, name));
    spawns::<Result<()>>(Leases::release(leases, name));
    is::<Result<()>>(Leases::acquire_blocking(leases, name));
    is::<Result<()>>(Leases::renew_blocking(leases, name));
    is::<Result<()>>(Leases::claim_blocking(leases, name));
    is::<Result<()>>(Leases::release_blocking(leases, name));
}

fn transaction_lock(
    client: &Client,
    sql: &mut sqlx::Transaction<'_, sqlx::Postgres>,
    text: impl AsRef<str> + Copy,
) {
    is::<TransactionLock<'_>>(Client::transaction_lock(client, sql, text));
    awaits::<Result<()>>(TransactionLock::timeout(crosslock::transaction_lock(sql, text), Duration::ZERO));
}

fn inspection(holder: Holder, limits: ForceRelease) {
    is::<[String; 2]>([holder.id, holder.key]);
    is::<[Option<String>; 3]>([holder.name, holder.host, holder.metadata]);
    is::<Option<u32>>(holder.pid);
    is::<Option<SystemTime>>(holder.since);
    is::<Option<String>>(limits.holder_id);
    is::<bool>(limits.whole_connection);
}

fn errors(error: Error) {
    is::<Option<&str>>(Error::name(&error));
    is::<bool>(Error::is_retryable(&error));
    is::<Option<&Holder>>(Error::holder(&error));
    is::<Result<(), Error>>(Result::<()>::Ok(()));
    match error {
        Error::Store { name, message, retryable, .. } => {
            is::<(Option<String>, String, bool)>((name, message, retryable))
        }
        Error::Timeout { name, message, .. }
        | Error::Lost { name, message, .. }
        | Error::Config { name, message, .. }
        | Error::Unsupported { name, message, .. }
        | Error::LimitExceeded { name, message, .. } => is::<(Option<String>, String)>((name, message)),
        _ => {}
    }
}

fn zookeeper<E: From<Error> + Send>(zookeeper: &ZooKeeper, node: Node, path: &str) {
    spawns::<Result<Option<Node>>>(ZooKeeper::get(zookeeper, path));
    spawns::<Result<String>>(ZooKeeper::tree(zookeeper, path, true));
    is::<Transaction>(ZooKeeper::transaction(zookeeper));
    awaits::<Result<u8, E>>(ZooKeeper::try_commit(zookeeper, 1_u32, |_: Transaction| async { Ok(0) }));
    is::<(Vec<u8>, i32)>((node.data, node.version));
    is::<fn(Create, Mode) -> Create>(Create::mode);
    is::<fn(Create, bool) -> Create>(Create::parents);
    is([
        Mode::Persistent,
        Mode::PersistentSequential,
        Mode::Ephemeral,
        Mode::EphemeralSequential,
        Mode::Container,
    ]);
}

fn zookeeper_transaction(steps: &Transaction, held: &Held, path: &str, data: impl Into<Vec<u8>> + Copy) {
    let version = Some(0_i32);
    is::<&Transaction>(Transaction::check(steps, path, version));
    is::<&Transaction>(Transaction::create(steps, path, data));
    is::<&Transaction>(Transaction::create_with(steps, path, data, Create::default()));
    is::<&Transaction>(Transaction::set(steps, path, data, version));
    is::<&Transaction>(Transaction::delete(steps, path, version));
    is::<&Transaction>(Transaction::delete_with_children(steps, path, version));
    is::<&Transaction>(Transaction::require(steps, held));
    spawns::<Result<i32>>(Transaction::guard_version(steps, path, true));
    spawns::<Result<Vec<String>>>(Transaction::commit(steps));
    is::<Vec<String>>(Transaction::created(steps));
}

fn test_kit(client: &Client, server: &Server, proxy: &Proxy, text: &str) {
    is::<Result<Held>>(testing::hold(client, text));
    is::<Result<()>>(testing::lose(client, text));
    is::<Result<Server>>(Server::start(text));
    is::<Result<Server>>(Server::start_with(text, &[(text, text)]));
    is::<&str>(Server::url(server));
    is::<u16>(Server::port(server));
    is::<fn(&Server)>(Server::stop);
    is::<Result<Proxy>>(Proxy::start(text));
    is::<u16>(Proxy::port(proxy));
    is::<Result<()>>(Proxy::reopen(proxy));
    is::<[fn(&Proxy); 3]>([Proxy::close, Proxy::freeze, Proxy::unfreeze]);
}

fn jobs(client: &Client, name: &str, once: Once, candidate: Candidate, election: &Election) {
    implements!(Once, Candidate: Debug + Clone);
    implements!(Election: Debug);
    is::<usize>(crosslock::locks_held());
    is::<Lock>(Lock::shared(client.lock(name)));
    spawns::<()>(Client::close_within(client, Duration::ZERO));
    is::<fn(&Client, Duration)>(Client::close_within_blocking);

    is::<[Once; 2]>([crosslock::once(name, Duration::ZERO), Client::once(client, name, Duration::ZERO)]);
    awaits::<Result<bool>>(crosslock::clear_once(name));
    spawns::<Result<bool>>(Client::clear_once(client, name));
    is::<[fn(Once, Duration) -> Once; 3]>([Once::timeout, Once::ttl, Once::max_hold]);
    let once = Once::metadata(Once::retry(once, false), name);
    is::<Result<Option<u64>>>(Once::run_blocking(&once, |held| held.fencing_token_blocking()));
    spawns::<Result<Option<u64>>>(
        async move { Once::run(&once, async |held| held.fencing_token().await).await },
    );

    is::<[Candidate; 2]>([crosslock::elect(name), Client::elect(client, name)]);
    let candidate = Candidate::metadata(Candidate::ttl(candidate, Duration::ZERO), name);
    is::<Result<Election>>(Candidate::start(candidate.clone()));
    is::<Result<Election>>(Candidate::spawn(candidate.clone(), |held: &Held| held.check()));
    if let Ok((election, serving)) = Candidate::lead(candidate, |held: Arc<Held>| async move { held.check() })
    {
        is::<Election>(election);
        spawns::<()>(serving);
    }
    is::<bool>(Election::is_leader(election));
    spawns::<Result<Option<Holder>>>(Election::leader(election));
    spawns::<()>(Election::resign(election));
    spawns::<()>(Election::close(election));
    is::<fn(&Election)>(Election::close_blocking);
}
