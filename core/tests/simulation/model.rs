//! The plainest compare-and-swap server, behind a network that delays, loses and refuses messages on cue.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::sleep;

use super::ms;
use crate::api::Client;
use crate::base::{Error, Moment, Result, locked};
use crate::config::{Settings, StoreUrl};
use crate::store::{Target, Timing};
use crate::stores::cas::{Backend, CasStore, Record, RecordKey, Stored};

/// What happens to one request.
#[derive(Debug, Clone, Copy)]
pub enum Fate {
    /// Milliseconds on the way there and back.
    Delayed(u64, u64),
    RequestLost,
    ReplyLost,
    Refused,
    /// Carried out, and then the connection breaks.
    Reset,
}

#[derive(Default)]
pub struct Server {
    /// Each record with its version, which is the number of the request that wrote it, and its time.
    records: HashMap<RecordKey, (Record, usize, Moment)>,
    pub requests: usize,
}

impl Server {
    pub fn shared() -> Arc<Mutex<Server>> {
        Arc::default()
    }

    pub fn live_locks(&self) -> usize {
        self.list().iter().filter(|stored| stored.live_holder(&Timing::default()).is_some()).count()
    }

    pub fn drop_lock(&mut self, name: &str) {
        self.records.remove(&RecordKey::Lock(name.into())).unwrap();
    }

    fn get(&self, key: &RecordKey) -> Option<Stored<usize>> {
        let (record, version, written) = self.records.get(key).cloned()?;
        Some(Stored::new(record, version, written.elapsed()))
    }

    fn list(&self) -> Vec<Stored<usize>> {
        self.records.keys().filter_map(|key| self.get(key)).collect()
    }

    fn version(&self, key: &RecordKey) -> Option<usize> {
        self.get(key).map(|stored| stored.version)
    }
}

pub struct Script {
    pub next: VecDeque<Fate>,
    pub then: Fate,
}

/// One client's way to the server.
#[derive(Clone)]
pub struct Network {
    pub server: Arc<Mutex<Server>>,
    script: Arc<Mutex<Script>>,
    resends: bool,
}

impl Network {
    /// A client with a `ttl` of 1 s and a `connect_timeout` of 2 s, unless `options` say otherwise.
    /// With the option `resends`, it sends unanswered requests again.
    pub fn connect(server: &Arc<Mutex<Server>>, options: &[(&str, &str)]) -> (Client, Network) {
        let script = Arc::new(Mutex::new(Script { next: VecDeque::new(), then: Fate::Delayed(1, 1) }));
        let network =
            Network { server: server.clone(), script, resends: options.contains(&("resends", "true")) };
        let mut url = StoreUrl::parse("model://?ttl=1&connect_timeout=2").unwrap();
        url.options.extend(options.iter().map(|(option, value)| (option.to_string(), value.to_string())));
        let settings = Settings::take_from(&mut url).unwrap();
        let store = Arc::new(CasStore::new(network.clone()));
        let open = Box::new(move || store.clone() as _);
        let (label, options, secrets) = (url.label(), url.options, Vec::new());
        (
            Client::new(Target { kind: "model", label, options, previous: None, secrets, settings, open }),
            network,
        )
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        locked(&self.script)
    }

    async fn send<T>(&self, act: impl FnOnce(&mut Server) -> T) -> Result<T> {
        let fate = {
            let mut script = self.script();
            script.next.pop_front().unwrap_or(script.then)
        };
        let (there, back) = match fate {
            Fate::Delayed(there, back) => (ms(there), ms(back)),
            Fate::RequestLost => return std::future::pending().await,
            Fate::Refused => return Err(Error::unreachable("connection refused")),
            Fate::ReplyLost | Fate::Reset => (ms(1), Duration::ZERO),
        };
        sleep(there).await;
        let answer = {
            let mut server = locked(&self.server);
            server.requests += 1;
            act(&mut server)
        };
        sleep(back).await;
        match fate {
            Fate::ReplyLost => std::future::pending().await,
            Fate::Reset => Err(Error::unreachable("connection reset")),
            _ => Ok(answer),
        }
    }
}

/// Panics if the client, the schedule or the server still has anything of any lock.
pub fn assert_nothing_left(server: &Mutex<Server>, clients: &[&Client]) {
    assert_eq!(locked(server).live_locks(), 0, "locks on the server");
    for engine in clients.iter().map(|client| client.engine().unwrap()) {
        assert_eq!(engine.schedule.holds().len(), 0, "holds in the schedule");
        assert!(engine.queue.is_empty(), "waiters in the queue");
        assert_eq!(engine.held.load(std::sync::atomic::Ordering::Relaxed), 0, "holds counted");
    }
}

#[async_trait]
impl Backend for Network {
    type Version = usize;

    fn timing(&self) -> Timing {
        Timing::default()
    }

    fn resends(&self) -> bool {
        self.resends
    }

    async fn get(&self, key: &RecordKey) -> Result<Option<Stored<usize>>> {
        self.send(|server| server.get(key)).await
    }

    async fn put(&self, key: &RecordKey, record: Record, if_version: Option<usize>) -> Result<Option<usize>> {
        let put = |server: &mut Server| {
            let version = (server.version(key) == if_version).then_some(server.requests)?;
            server.records.insert(key.clone(), (record, version, Moment::now()));
            Some(version)
        };
        self.send(put).await
    }

    async fn delete(&self, key: &RecordKey, if_version: usize) -> Result<bool> {
        self.send(|server| server.version(key) == Some(if_version) && server.records.remove(key).is_some())
            .await
    }

    async fn list(&self, _prefix: &str) -> Result<Vec<Stored<usize>>> {
        self.send(|server| server.list()).await
    }
}
