//! The server's replies, and which of its errors can be retried.

use redis::{FromRedisValue, ServerError, Value};

use crate::base::{Error, Result};

/// Errors of a server that is starting, failing over, moving a slot or overloaded.
const TRANSIENT: [&str; 11] = [
    "LOADING",
    "BUSY",
    "TRYAGAIN",
    "MASTERDOWN",
    "NOREPLICAS",
    "max number of clients",
    "CLUSTERDOWN",
    "cluster is down",
    "non local key",
    "UNBLOCKED",
    "with replica instances",
];

/// How the versions of the server say that an ACL forbids a command or key, in a script or outside one.
const DENIED: [&str; 3] = ["NOPERM", "ACL failure", "The user executing the script can't"];

pub(super) fn text_of(error: &ServerError) -> String {
    format!("{} {}", error.code(), error.details().unwrap_or_default())
}

/// The server's answer to one command, which may be an error.
pub(super) struct Reply(pub Value);

impl Reply {
    pub fn is_error(&self, containing: &str) -> bool {
        matches!(&self.0, Value::ServerError(error) if text_of(error).contains(containing))
    }

    /// Where a Cluster sends the command: whether that is for this once, and the host and port.
    pub fn redirection(&self) -> Option<(bool, &str, u16)> {
        let Value::ServerError(error) = &self.0 else { return None };
        let (host, port) = error.details()?.split_once(' ')?.1.rsplit_once(':')?;
        matches!(error.code(), "ASK" | "MOVED").then_some((error.code() == "ASK", host, port.parse().ok()?))
    }

    pub fn into<T: FromRedisValue>(self) -> Result<T> {
        let Value::ServerError(error) = &self.0 else {
            // The driver's message would quote the value, which may be anybody's data.
            return T::from_redis_value(self.0)
                .map_err(|_| Error::refused("the server's reply is not Redis's"));
        };
        Err(error_of(error))
    }
}

pub(super) fn error_of(error: &ServerError) -> Error {
    let text = text_of(error);
    match error.code() {
        _ if TRANSIENT.iter().any(|code| text.contains(code)) => Error::unreachable(text),
        "NOAUTH" => Error::refused("the server wants a password; write it as redis://:password@host"),
        "WRONGPASS" => Error::refused(format!("authentication failed: {text}")),
        _ => Error::refused(&text).denied_if(DENIED.iter().any(|words| text.contains(words))),
    }
}
