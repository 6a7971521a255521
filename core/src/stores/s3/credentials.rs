//! Finding credentials where AWS's tools do. The search is reqsign's, and this lends it files, HTTP and commands.

use bytes::Bytes;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, RequestSigner, StaticCredentialProvider};
use reqsign_core::{CommandExecute, CommandOutput, Context, FileRead, HttpSend, OsEnv, Signer};
use reqsign_crypto_rustcrypto::RustCryptoProvider;

use super::options::Options;
use crate::stores::common::blocking;
use crate::stores::common::hedging::in_time;
use crate::stores::common::http::{HttpRequest, Pool};
use crate::stores::common::prelude::*;
use crate::stores::common::tls::{Mode, OWN_OPTIONS, Tls};

/// Outside AWS, the address that an instance's credentials come from is silent.
const LONGEST_REQUEST: Duration = Duration::from_secs(3);
/// They give a pod or a container a role of its own.
const OWN_ROLE: [&str; 3] = [
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
];

pub(super) fn context() -> Context {
    let context = Context::new().with_env(OsEnv).with_crypto(RustCryptoProvider::new());
    context.with_file_read(System).with_http_send(System).with_command_execute(System)
}

/// It keeps the credentials, and replaces them before they expire.
pub(super) fn signer(options: &Options, region: &str) -> Signer<Credential> {
    let (context, signing) = (context(), RequestSigner::new("s3", region));
    if let Some((id, secret)) = &options.keys {
        return Signer::new(context, StaticCredentialProvider::new(id, secret), signing);
    }
    let mut search = DefaultCredentialProvider::builder();
    if let Some(profile) = &options.profile {
        // As with `aws --profile`, it goes before the keys in the environment.
        search = search.with_profile(profile).no_env();
    }
    // The search goes on after a failure, and must not end at the machine's role in place of the one that was meant.
    if options.profile.is_some()
        || OWN_ROLE.iter().any(|variable| context.env_var(variable).is_some())
        || context
            .env_var("AWS_EC2_METADATA_DISABLED")
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    {
        search = search.no_imds();
    }
    Signer::new(context, search.build(), signing)
}

/// A source that has worked before is only failing for now.
pub(super) fn no_credentials(cause: reqsign_core::Error, has_worked: bool) -> Error {
    let message = format!(
        "no AWS credentials were found ({cause}); set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or a profile"
    );
    let message = message.replace(char::is_control, " ");
    if has_worked || cause.is_retryable() { Error::unreachable(message) } else { Error::refused(message) }
}

#[derive(Debug)]
struct System;

fn failed(error: Error) -> reqsign_core::Error {
    reqsign_core::Error::unexpected(error.to_string()).set_retryable(error.is_retryable())
}

impl FileRead for System {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        let path = path.to_owned();
        Ok(blocking(move || Ok(std::fs::read(path))).await.map_err(failed)??)
    }
}

impl HttpSend for System {
    async fn http_send(&self, request: HttpRequest) -> reqsign_core::Result<http::Response<Bytes>> {
        let mode = if request.uri().scheme_str() == Some("http") { Mode::Off } else { Mode::Verified };
        let tls =
            Tls { mode, ca: None, identity: None, names: &OWN_OPTIONS, is_lenient: false, is_inline: false };
        let pool = Pool::new(&tls, request.uri().host().unwrap_or_default()).await.map_err(failed)?;
        let reply = in_time(LONGEST_REQUEST, pool.send(request)).await.map_err(failed)?;
        let mut response = http::Response::builder().status(reply.status).body(reply.body)?;
        *response.headers_mut() = reply.headers;
        Ok(response)
    }
}

impl CommandExecute for System {
    async fn command_execute(&self, program: &str, args: &[&str]) -> reqsign_core::Result<CommandOutput> {
        let mut command = std::process::Command::new(program);
        command.args(args);
        let output = blocking(move || Ok(command.output())).await.map_err(failed)??;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }
}
