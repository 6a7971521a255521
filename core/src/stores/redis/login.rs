//! Opening a connection to one server, and what that says about itself.

use std::collections::HashMap;
use std::net::IpAddr;

use redis::{ErrorKind, ServerError, Value};
use tokio::net::TcpStream;

use super::connection::{Connection, Socket};
use super::error::{error_of, text_of};
use super::options::{Address, Login, Options};
use crate::stores::common::error::{cannot_connect, connection_broke};
use crate::stores::common::prelude::*;

/// The reply to `INFO`. It is empty where the command is forbidden.
pub(super) struct Info(pub String);

impl Info {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }
}

#[derive(PartialEq)]
pub(super) enum Mode {
    Standalone,
    Cluster,
    Sentinel,
}

pub(super) struct Server {
    pub version: String,
    pub mode: Mode,
    pub is_replica: bool,
    pub memory: Info,
}

/// Logs in to a server that keeps data, which has not been checked yet.
pub(super) async fn log_in(options: &Options, address: &Address) -> Result<(Connection, Server)> {
    let connection = greet(open(options, address).await?, address, options, &options.login).await?;
    let greeting = describe(&connection);
    let select = (options.database != 0).then(|| connection.call(redis::cmd("SELECT").arg(options.database)));
    let memory = connection.send(redis::cmd("INFO").arg("memory"));
    // A server that has paused its writers holds this back too, and so does not pass for a healthy one.
    let script = connection.send(redis::cmd("EVAL").arg("return 1").arg(0));

    let mut server = greeting.await?;
    if server.mode == Mode::Sentinel {
        return Err(Error::refused("this is a sentinel; write the URL as redis+sentinel://h1,h2/service"));
    }
    if let Some(select) = select {
        let () = select.await?;
    }
    server.memory = match memory.await?.into() {
        Err(error) if error.is_retryable() => return Err(error),
        shown => Info(shown.unwrap_or_default()),
    };
    let () = script.await?.into()?;
    Ok((connection, server))
}

/// Switches to RESP3, and logs in.
pub(super) async fn greet(
    socket: Box<dyn Socket>,
    address: &Address,
    options: &Options,
    login: &Login,
) -> Result<Connection> {
    let too_old = || Error::refused("the server does not speak RESP3; use Redis 6 or later, or Valkey");
    let hint = match options.tls.is_on() {
        true => "does the server want a client certificate?",
        false => "if this port speaks TLS, use rediss://",
    };
    Connection::over(socket, address, login).await.map_err(|error| {
        match ServerError::try_from(error.clone()) {
            _ if error.kind() == ErrorKind::RESP3NotSupported => too_old(),
            Ok(said) if said.code() == "NOPROTO" || text_of(&said).contains("unknown command") => too_old(),
            Ok(said) => error_of(&said),
            Err(_) => connection_broke(format!("{error}; {hint}")),
        }
    })
}

/// Asks now what the server is.
pub(super) fn describe(connection: &Connection) -> impl Future<Output = Result<Server>> + use<> {
    let hello = connection.call(redis::cmd("HELLO").arg(3));
    async move {
        let hello: HashMap<String, Value> = hello.await?;
        let said = |field| -> String {
            hello.get(field).and_then(|value| redis::from_redis_value_ref(value).ok()).unwrap_or_default()
        };
        let mode = match &*said("mode") {
            "cluster" => Mode::Cluster,
            "sentinel" => Mode::Sentinel,
            _ => Mode::Standalone,
        };
        let version = format!("{} {}", said("server"), said("version"));
        Ok(Server { version, mode, is_replica: is_replica(&said("role")), memory: Info(String::new()) })
    }
}

/// Servers have many words for a replica. KeyDB's "active" ones take writes, and so would grant the same lock.
fn is_replica(role: &str) -> bool {
    !matches!(role, "master" | "primary" | "")
}

pub(super) async fn open(options: &Options, address: &Address) -> Result<Box<dyn Socket>> {
    let (host, port) = match address {
        Address::Tcp { host, port } => (host.as_str(), *port),
        #[cfg(unix)]
        Address::Socket(path) => {
            return Ok(Box::new(tokio::net::UnixStream::connect(path).await.map_err(cannot_connect)?));
        }
        #[cfg(not(unix))]
        Address::Socket(_) => return Err(Error::unsupported("this system has no Unix sockets")),
    };
    let dial = async || {
        let stream = TcpStream::connect((host, port)).await.map_err(cannot_connect)?;
        stream.set_nodelay(true).map(|()| stream).map_err(cannot_connect)
    };
    if !options.tls.is_on() {
        return Ok(Box::new(dial().await?));
    }
    let secured = match (options.tls.handshake(host, dial().await?).await, &options.addresses[0]) {
        // Sentinels and Clusters mostly give out bare addresses, of servers whose certificate has the URL's name.
        (Err(error), Address::Tcp { host: named, .. })
            if !error.is_retryable()
                && host.parse::<IpAddr>().is_ok()
                && !options.addresses.contains(address) =>
        {
            options.tls.handshake(named, dial().await?).await.map_err(|_| error)
        }
        (outcome, _) => outcome,
    };
    Ok(Box::new(secured?))
}

#[test]
fn a_replica_that_takes_writes_is_still_a_replica() {
    assert_eq!(["master", "replica", "active-replica"].map(is_replica), [false, true, true]);
}
