//! Asking the sentinels which server is the primary, and hearing of a failover at once.
//!
//! A deposed primary goes on granting locks for some ten seconds, and says nothing. The sentinel that runs a failover
//! knows of it before the others do, so every one is listened to, and the newest answer counts.

use std::collections::HashMap;
use std::sync::Mutex;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Notify;

use super::connection::Connection;
use super::login::{Mode, describe, greet, open};
use super::options::{Address, Options};
use crate::stores::common::hedging::{HEAD_START, in_time};
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::{Connector, Reconnecting};

/// The second comes seconds earlier, from the sentinel that runs the failover.
const EVENTS: [&str; 2] = ["+switch-master", "+promoted-slave"];
/// An event can be missed.
const ASK_EVERY: Duration = Duration::from_secs(1);
/// How long news of a failover outweighs the answers of sentinels that have not heard of it. It must end, because
/// sentinels that are set up anew count their epochs from zero.
const NEWS_LASTS: Duration = Duration::from_secs(15);

/// A primary, after its epoch, which rises with each failover.
type Primary = (u64, Address);

pub(super) struct Sentinels {
    all: Vec<Reconnecting<Sentinel>>,
    news: Arc<Notify>,
    /// The successor that was heard of last, and until when that counts.
    successor: Mutex<Option<(Primary, Moment)>>,
}

struct Sentinel {
    options: Arc<Options>,
    address: Address,
    news: Arc<Notify>,
}

#[async_trait]
impl Connector for Sentinel {
    type Connection = Connection;

    async fn connect(&self) -> Result<Connection> {
        let connecting = async {
            let (began, socket) = (Moment::now(), open(&self.options, &self.address).await?);
            let login = self.options.sentinel.as_ref().and_then(|sentinel| sentinel.login.clone());
            let mut connection =
                greet(socket, &self.address, &self.options, &login).await.map_err(with_login_hint)?;
            let server = describe(&connection).await?;
            if server.mode != Mode::Sentinel {
                return Err(Error::refused("this is not a sentinel; their usual port is 26379"));
            }
            connection.silence_limit = began.elapsed() + ASK_EVERY;
            EVENTS.into_iter().for_each(|event| connection.listen(event, self.news.clone()));
            Ok(connection)
        };
        in_time(self.options.connect_timeout / 2, connecting).await
    }

    fn is_usable(connection: &Connection) -> bool {
        connection.is_open() && !connection.is_silent()
    }
}

fn with_login_hint(error: Error) -> Error {
    if error.is_retryable() {
        return error;
    }
    error.reworded(|cause| {
        let cause = cause.split("; write it").next().unwrap_or(cause);
        format!("{cause}; a sentinel's login goes in ?sentinel_password= and sentinel_username=")
    })
}

/// The primary according to one sentinel.
async fn ask(sentinel: &Reconnecting<Sentinel>) -> Result<Primary> {
    let (connection, options) = (sentinel.get().await?, &sentinel.connector().options);
    let command = |word: &str| redis::cmd("SENTINEL").arg(word).take();
    let services = async || {
        let services: Vec<HashMap<String, String>> = connection.call(&command("MASTERS")).await?;
        Ok::<_, Error>(Vec::from_iter(services.into_iter().filter_map(|mut service| service.remove("name"))))
    };
    let service = match options.sentinel.as_ref().and_then(|sentinel| sentinel.service.clone()) {
        Some(service) => service,
        None => <[_; 1]>::try_from(services().await?).map(|[only]| only).map_err(|all| {
            Error::refused(format!("it watches the services {all:?}; name one with ?master_name="))
        })?,
    };
    // In this order, so that an old address is never taken for a new one.
    let state = connection.call::<HashMap<String, String>>(command("MASTER").arg(&service));
    let address = connection.call::<Option<(String, u16)>>(command("GET-MASTER-ADDR-BY-NAME").arg(&service));
    let epoch = state.await.ok().and_then(|state| state.get("config-epoch")?.parse().ok());
    match address.await? {
        Some((host, port)) => Ok((epoch.unwrap_or(0), Address::Tcp { host, port })),
        None => {
            let known = services().await.unwrap_or_default();
            Err(Error::refused(format!("it does not know the service {service:?}, but only {known:?}")))
        }
    }
}

impl Sentinels {
    pub fn new(options: &Arc<Options>) -> Sentinels {
        let news = Arc::<Notify>::default();
        let sentinel = |address: &Address| Sentinel {
            options: options.clone(),
            address: address.clone(),
            news: news.clone(),
        };
        Sentinels {
            all: options.addresses.iter().map(sentinel).map(Reconnecting::new).collect(),
            news,
            successor: Mutex::default(),
        }
    }

    /// Each sentinel's answer, as it comes.
    pub fn answers(&self) -> FuturesUnordered<impl Future<Output = Result<Primary>>> {
        self.all.iter().map(ask_by_name).collect()
    }

    pub async fn find_primary(&self) -> Result<Primary> {
        let (mut answers, mut limit) = (self.answers(), Moment::NEVER);
        let (mut newest, mut errors) = (None, Vec::new());
        while let Some(Some(answer)) = within(limit, answers.next()).await {
            match answer {
                Ok(answer) => {
                    newest = newest.into_iter().chain([answer]).max_by_key(|(epoch, _)| *epoch);
                    limit = limit.min(Moment::now() + HEAD_START / 2);
                }
                Err(error) => errors.push(error),
            }
        }
        let heard = locked(&self.successor).clone().filter(|(_, until)| !until.has_passed());
        let known = heard.map(|(primary, _)| primary).into_iter().chain(newest);
        known.max_by_key(|(epoch, _)| *epoch).ok_or_else(|| {
            let error =
                if errors.iter().all(Error::is_retryable) { Error::unreachable } else { Error::refused };
            error(Vec::from_iter(errors.iter().map(Error::to_string)).join("; "))
        })
    }

    /// Resolves when a sentinel that is not behind names another primary than the server of `connection`.
    pub async fn until_deposed(&self, connection: &Connection) {
        let mut epoch = connection.epoch;
        loop {
            tokio::select! {
                Some(successor) = self.successor_of(&connection.address, &mut epoch) => {
                    *locked(&self.successor) = Some((successor, Moment::now() + NEWS_LASTS));
                    return;
                }
                _ = within(Moment::now() + ASK_EVERY, self.news.notified()) => {}
            }
        }
    }

    /// Asks each sentinel once. If every one is behind `known_epoch`, they have been set up anew, and it is lowered.
    async fn successor_of(&self, address: &Address, known_epoch: &mut u64) -> Option<Primary> {
        let (mut answers, mut behind) = (self.answers(), Vec::new());
        while let Some(answer) = answers.next().await {
            let Ok((epoch, primary)) = answer else { continue };
            if epoch < *known_epoch {
                behind.push((epoch, primary));
            } else if primary != *address && (epoch > *known_epoch || epoch == 0) {
                return Some((epoch, primary));
            }
        }
        let are_all_behind = behind.len() == self.all.len();
        let (epoch, primary) = behind.into_iter().max().filter(|_| are_all_behind)?;
        *known_epoch = epoch;
        (primary != *address).then_some((epoch, primary))
    }

    pub fn close(&self) {
        self.all.iter().for_each(|sentinel| drop(sentinel.close()));
    }
}

async fn ask_by_name(sentinel: &Reconnecting<Sentinel>) -> Result<Primary> {
    let address = &sentinel.connector().address;
    ask(sentinel).await.map_err(|error| error.reworded(|cause| format!("the sentinel at {address}: {cause}")))
}
