//! Opening a connection to one server, and what that says about itself.

use std::collections::HashMap;
use std::net::IpAddr;

use redis::Value;
use tokio::net::TcpStream;

use super::connection::Connection;
use super::options::{Address, Login, Options};
use crate::stores::common::error::cannot_connect;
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
    let connection = open(options, address).await?;
    let greeting = greet(&connection, options, &options.login);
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

/// Sends `HELLO` now.
pub(super) fn greet(
    connection: &Connection,
    options: &Options,
    login: &Login,
) -> impl Future<Output = Result<Server>> + use<> {
    let mut hello = redis::cmd("HELLO");
    hello.arg(3);
    if let Some((user, password)) = login {
        hello.arg("AUTH").arg(user).arg(password);
    }
    let hint = match options.tls.is_on() {
        true => "does the server want a client certificate?",
        false => "if this port speaks TLS, use rediss://",
    };
    let hello = connection.send(&hello);
    async move {
        let hello = hello.await.map_err(|error| error.reworded(|cause| format!("{cause}; {hint}")))?;
        if hello.is_error("unknown command") || hello.is_error("NOPROTO") {
            return Err(Error::refused("the server does not speak RESP3; use Redis 6 or later, or Valkey"));
        }
        let hello: HashMap<String, Value> = hello.into()?;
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

pub(super) async fn open(options: &Options, address: &Address) -> Result<Connection> {
    let (host, port) = match address {
        Address::Tcp { host, port } => (host.as_str(), *port),
        #[cfg(unix)]
        Address::Socket(path) => {
            return Ok(Connection::over(
                tokio::net::UnixStream::connect(path).await.map_err(cannot_connect)?,
                address,
            ));
        }
        #[cfg(not(unix))]
        Address::Socket(_) => return Err(Error::unsupported("this system has no Unix sockets")),
    };
    let dial = async || {
        let stream = TcpStream::connect((host, port)).await.map_err(cannot_connect)?;
        stream.set_nodelay(true).map(|()| stream).map_err(cannot_connect)
    };
    if !options.tls.is_on() {
        return Ok(Connection::over(dial().await?, address));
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
    Ok(Connection::over(secured?, address))
}

#[test]
fn a_replica_that_takes_writes_is_still_a_replica() {
    assert_eq!(["master", "replica", "active-replica"].map(is_replica), [false, true, true]);
}
