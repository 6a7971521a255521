//! What the driver's errors and the server's codes mean.

use mongodb::bson::Document;
use mongodb::error::ErrorKind;

use crate::stores::common::error::{cannot_connect, connection_broke};
use crate::stores::common::prelude::*;
use crate::stores::common::tls::{OWN_OPTIONS, OptionNames, handshake_error};

const TLS_OPTIONS: OptionNames = OptionNames {
    ca: "tlsCAFile",
    certificate: "certificate in tlsCertificateKeyFile",
    key: "its key",
    unverified: "tlsInsecure=true",
    ..OWN_OPTIONS
};

const UNAUTHORIZED: [i32; 2] = [13, 8000];
/// The network, a change of primary, a shutdown, a time limit, a race between writes, or throttling.
const PASSING: &[i32] = &[
    6, 7, 24, 50, 63, 64, 89, 91, 112, 133, 134, 148, 189, 202, 262, 317, 365, 384, 462, 9001, 10107, 11000,
    11600, 11601, 11602, 13388, 13435, 13436, 16500,
];
/// What look-alikes of MongoDB, and versions before 4.4, say to an update pipeline or `$$NOW`.
const MISSING_FEATURE: &[i32] = &[115, 168, 238, 303, 17276];

pub(super) fn explain(error: mongodb::error::Error) -> Error {
    let cause = error.kind.to_string();
    let rejection =
        ["invalid peer certificate", "received fatal alert"].iter().find_map(|words| cause.find(words));
    match &*error.kind {
        ErrorKind::Command(refusal) => of_code(refusal.code, &refusal.message),
        // The driver has only text for what each server did, and the labels of that error follow it.
        _ if rejection.is_some() => handshake_error(
            cause[rejection.unwrap_or(0)..].split(", labels").next().unwrap_or_default(),
            &TLS_OPTIONS,
        ),
        ErrorKind::ServerSelection { .. } | ErrorKind::DnsResolve { .. } => cannot_connect(cause),
        ErrorKind::Io(_) | ErrorKind::ConnectionPoolCleared { .. } => connection_broke(cause),
        ErrorKind::Authentication { .. } => {
            Error::refused(format!("{cause}; check the user, password and authSource"))
        }
        ErrorKind::IncompatibleServer { .. } => Error::unsupported(cause),
        ErrorKind::InvalidArgument { .. } | ErrorKind::InvalidTlsConfig { .. } => Error::config(cause),
        _ => Error::refused(cause),
    }
}

pub(super) fn of_write(failure: &Document) -> Error {
    of_code(failure.get_i32("code").unwrap_or_default(), failure.get_str("errmsg").unwrap_or_default())
}

fn of_code(code: i32, message: &str) -> Error {
    // A refusal can quote the whole command.
    let message = message.split_once(" to execute command").map_or(message, |(start, _)| start);
    let said = format!("the server answered error {code}: {message}").replace(char::is_control, " ");
    match code {
        _ if PASSING.contains(&code) => Error::unreachable(said),
        _ if UNAUTHORIZED.contains(&code) => Error::refused(format!(
            "{said}; log in as a user who may find, insert, update and remove on the collection"
        ))
        .denied_if(true),
        _ if MISSING_FEATURE.contains(&code) => {
            Error::unsupported(format!("{said}; locks need all of MongoDB 4.4"))
        }
        _ => Error::refused(said),
    }
}
