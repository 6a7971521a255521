//! What the service's refusals mean. They are told apart by error code, since one status covers many.

use azure_core::error::ErrorKind;

use crate::base::{Error, Result};
use crate::stores::common::error::{cannot_connect, connection_broke};
use crate::stores::common::http::{causes, is_transient};
use crate::stores::common::tls::{OWN_OPTIONS, handshake_error};

/// The outcome of a request that the state of a blob can stand in the way of.
pub(super) type Outcome<T> = Result<Result<T, Conflict>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Conflict {
    NoContainer,
    NoBlob,
    /// The blob is not as it was read, or what was to be created exists.
    Changed,
    /// The blob has a lease, and the request did not name it.
    Leased,
    /// The request named a lease, and the blob has no live one.
    NotLeased,
}

pub(super) fn outcome<T>(result: azure_core::Result<T>) -> Outcome<T> {
    let error = match result {
        Ok(value) => return Ok(Ok(value)),
        Err(error) => error,
    };
    let ErrorKind::HttpResponse { error_code: Some(code), .. } = error.kind() else {
        return Err(explain(&error));
    };
    Ok(Err(match code.as_str() {
        "ContainerNotFound" => Conflict::NoContainer,
        "BlobNotFound" => Conflict::NoBlob,
        "ConditionNotMet" | "BlobAlreadyExists" | "ContainerAlreadyExists" => Conflict::Changed,
        "LeaseAlreadyPresent"
        | "LeaseIdMissing"
        | "LeaseIdMismatchWithBlobOperation"
        | "LeaseIdMismatchWithLeaseOperation"
        | "LeaseIsBreakingAndCannotBeAcquired" => Conflict::Leased,
        "LeaseLost"
        | "LeaseNotPresentWithBlobOperation"
        | "LeaseNotPresentWithLeaseOperation"
        | "LeaseIsBrokenAndCannotBeRenewed" => Conflict::NotLeased,
        _ => return Err(explain(&error)),
    }))
}

/// The body of a refusal is left out, since it can quote the request's signature.
pub(super) fn explain(error: &azure_core::Error) -> Error {
    if let Some(own) = error.downcast_ref::<Error>() {
        return own.clone();
    }
    let (status, code) = match error.kind() {
        ErrorKind::HttpResponse { status, error_code, .. } => (u16::from(*status), error_code.as_deref()),
        ErrorKind::Credential => return no_token(error),
        _ => return Error::refused(format!("the answer is not Azure Blob Storage's: {error}")),
    };
    let said = format!("the service answered {status} {}", code.unwrap_or("with no error code"));
    match (status, code.unwrap_or_default()) {
        (_, "ContainerBeingDeleted") => Error::unreachable(said),
        _ if is_transient(status) => Error::unreachable(said),
        (_, "ContainerDisabled" | "AccountIsDisabled") => Error::refused(said),
        (401 | 403, _) => Error::refused(format!(
            "{said}; check the credential, its expiry and its rights to read, write, delete and list blobs, \
             the account's firewall, and this machine's clock"
        ))
        .denied_if(status == 403),
        _ => Error::refused(said),
    }
}

fn no_token(error: &azure_core::Error) -> Error {
    let can_retry =
        causes(error).filter_map(|cause| cause.downcast_ref::<azure_core::Error>()).any(|cause| {
            matches!(cause.kind(), ErrorKind::Connection | ErrorKind::Io)
                || cause.http_status().is_some_and(|status| is_transient(status.into()))
        });
    let message = format!("cannot get a token from Entra: {}", error.to_string().replace(['\r', '\n'], " "));
    if can_retry { Error::unreachable(message) } else { Error::refused(message) }
}

/// Only the root cause is shown: the others quote the URL, with any signature.
pub(super) fn unanswered(error: azure_core::Error) -> Error {
    let root = causes(&error).last().unwrap_or(&error);
    match error.kind() {
        _ if root.is::<rustls::Error>() => handshake_error(root, &OWN_OPTIONS),
        ErrorKind::Connection => cannot_connect(root),
        _ => connection_broke(root),
    }
}
