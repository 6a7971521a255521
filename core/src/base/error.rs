//! What can go wrong, in the terms a caller decides by.

use std::fmt::Display;

use super::Holder;

const CLOSED: &str = "the client is closed";

/// The result of every fallible call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. No message contains a password or key.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "every variant has the lock's name, if there is one, and a message")]
pub enum Error {
    /// Someone else held the lock for the whole wait.
    #[error("{message}")]
    #[non_exhaustive]
    Timeout {
        name: Option<String>,
        message: String,
        #[doc(hidden)]
        holder: Option<Box<Holder>>,
    },
    /// The hold can no longer be vouched for. Work done under it stands.
    #[error("{message}")]
    #[non_exhaustive]
    Lost { name: Option<String>, message: String },
    /// The store did not answer, or refused. `retryable` says whether trying again can help.
    #[error("{message}")]
    #[non_exhaustive]
    Store {
        name: Option<String>,
        message: String,
        retryable: bool,
        #[doc(hidden)]
        denied: bool,
    },
    /// A URL, name, duration or option is unusable.
    #[error("{message}")]
    #[non_exhaustive]
    Config { name: Option<String>, message: String },
    /// This store cannot do what was asked.
    #[error("{message}")]
    #[non_exhaustive]
    Unsupported { name: Option<String>, message: String },
    /// A limit was reached, such as `max_held` or the last instance id.
    #[error("{message}")]
    #[non_exhaustive]
    LimitExceeded { name: Option<String>, message: String },
}

macro_rules! with_fields {
    ($error:expr, $fields:tt => $result:expr) => {
        match $error {
            Error::Timeout $fields
            | Error::Lost $fields
            | Error::Store $fields
            | Error::Config $fields
            | Error::Unsupported $fields
            | Error::LimitExceeded $fields => $result,
        }
    };
}

impl Error {
    /// The name of the lock concerned, if there is one.
    pub fn name(&self) -> Option<&str> {
        with_fields!(self, { name, .. } => name.as_deref())
    }

    /// Whether this is a store error that may pass by itself.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Error::Store { retryable: true, .. })
    }

    /// Who was in the way of a [timeout](Error::Timeout), if the failed attempt showed that.
    pub fn holder(&self) -> Option<&Holder> {
        match self {
            Error::Timeout { holder, .. } => holder.as_deref(),
            _ => None,
        }
    }

    pub(crate) fn busy() -> Self {
        Error::held_by(None)
    }

    pub(crate) fn held_by(holder: Option<Holder>) -> Self {
        Error::Timeout { name: None, message: "someone else holds it".into(), holder: holder.map(Box::new) }
    }

    pub(crate) fn lost(name: &str, reason: impl Display) -> Self {
        Error::Lost { name: Some(name.into()), message: format!("lock {name:?} was lost: {reason}") }
    }

    /// A store fault that may pass: a refused or broken connection, an overloaded server.
    pub(crate) fn unreachable(cause: impl Display) -> Self {
        Error::Store { name: None, message: cause.to_string(), retryable: true, denied: false }
    }

    /// A store fault that needs a person: bad credentials, an unsafe set-up, a missing table.
    pub(crate) fn refused(cause: impl Display) -> Self {
        Error::Store { name: None, message: cause.to_string(), retryable: false, denied: false }
    }

    pub(crate) fn no_answer() -> Self {
        Error::unreachable("the store did not answer in time")
    }

    pub(crate) fn closed() -> Self {
        Error::refused(CLOSED)
    }

    pub(crate) fn is_closed(&self) -> bool {
        matches!(self, Error::Store { message, .. } if message.ends_with(CLOSED))
    }

    pub(crate) fn config(cause: impl Display) -> Self {
        Error::Config { name: None, message: cause.to_string() }
    }

    pub(crate) fn unsupported(cause: impl Display) -> Self {
        Error::Unsupported { name: None, message: cause.to_string() }
    }

    pub(crate) fn limit_exceeded(cause: impl Display) -> Self {
        Error::LimitExceeded { name: None, message: cause.to_string() }
    }

    /// If `condition` holds, marks a store error as a denial: the store works, but this account may not do that.
    pub(crate) fn denied_if(mut self, condition: bool) -> Self {
        if let Error::Store { denied, .. } = &mut self {
            *denied |= condition;
        }
        self
    }

    pub(crate) fn is_denied(&self) -> bool {
        matches!(self, Error::Store { denied: true, .. })
    }

    pub(crate) fn named(mut self, lock: &str) -> Self {
        with_fields!(&mut self, { name, .. } => *name = Some(lock.into()));
        if let Error::Timeout { holder: Some(holder), .. } = &mut self {
            holder.name = Some(lock.into());
        }
        self
    }

    pub(crate) fn reworded(mut self, reword: impl FnOnce(&str) -> String) -> Self {
        with_fields!(&mut self, { message, .. } => *message = reword(message));
        self
    }
}
