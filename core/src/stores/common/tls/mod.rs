//! What a URL asks of TLS, and what to tell the user when that fails.

#[cfg(feature = "_tls")]
mod client;
#[cfg(feature = "_tls")]
mod verifier;

use std::fmt::Display;

use super::check::{pass, warn};
use super::prelude::*;

/// Weakest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Off,
    /// Only the SQL servers can say whether they have TLS.
    IfOffered,
    /// Encrypted, but any certificate is accepted.
    Required,
    /// The certificate must be from a trusted authority, but may be for any host.
    Authority,
    /// The certificate must be for the host, from a trusted authority.
    Verified,
}

/// The files are read at each connect, so renewed certificates need no restart.
#[derive(Debug, Clone)]
pub(crate) struct Tls {
    pub mode: Mode,
    /// The file of the authorities to trust.
    pub ca: Option<String>,
    /// The files of this client's certificate and its key.
    pub identity: Option<(String, String)>,
    pub names: &'static OptionNames,
    /// Whether to accept certificates that OpenSSL accepts and rustls does not, if `ca` vouches for them.
    pub is_lenient: bool,
    /// `ca` and `identity` hold the PEM text itself.
    pub is_inline: bool,
}

impl Tls {
    /// Takes `tls`, `tls_ca`, `tls_cert` and `tls_key`. Naming a file turns TLS on, as does a scheme where it is
    /// `implied`.
    pub fn take_from(url: &mut StoreUrl, implied: bool) -> Result<Tls> {
        let (ca, certificate, key) = (url.take("tls_ca"), url.take("tls_cert"), url.take("tls_key"));
        if certificate.is_some() != key.is_some() {
            return Err(Error::config("tls_cert and tls_key go together; give both or neither"));
        }
        let implied = implied || ca.is_some() || key.is_some();
        let mode = match url.take_flag("tls")?.unwrap_or(implied) {
            true => Mode::Verified,
            false if implied => return Err(Error::config("tls=false contradicts the rest of the URL")),
            false => Mode::Off,
        };
        Ok(Tls {
            mode,
            ca,
            identity: certificate.zip(key),
            names: &OWN_OPTIONS,
            is_lenient: true,
            is_inline: false,
        })
    }

    pub fn is_on(&self) -> bool {
        self.mode != Mode::Off
    }

    /// The authorities to trust instead of the system's, as PEM.
    pub fn ca_pem(&self) -> Result<Option<String>> {
        self.ca.as_ref().map(|path| self.read(self.names.ca, path)).transpose()
    }

    /// This client's certificate chain and private key, as PEM.
    pub fn identity_pem(&self) -> Result<Option<(String, String)>> {
        let read_both = |(chain, key): &(String, String)| {
            Ok((self.read(self.names.certificate, chain)?, self.read(self.names.key, key)?))
        };
        self.identity.as_ref().map(read_both).transpose()
    }

    /// For a driver that reads the files itself, and would report a missing one like a missing server.
    pub fn check_files(&self) -> Result<()> {
        let client = self.identity.iter().flat_map(|(certificate, key)| [certificate, key]);
        for file in self.ca.iter().chain(client).filter(|_| self.is_on()) {
            if file.contains("-----BEGIN") {
                return Err(Error::refused("a TLS option holds PEM text; give the path of a file instead"));
            }
            std::fs::File::open(file)
                .map_err(|cause| Error::refused(format!("cannot read {file:?}: {cause}")))?;
        }
        Ok(())
    }

    /// What `crosslock doctor` says. `remedy` tells how to turn TLS on.
    pub fn finding(&self, remedy: &str) -> Finding {
        match self.mode {
            Mode::Verified => pass("TLS", "on, and the certificate is verified"),
            Mode::Authority => warn("TLS", "on, but the certificate may be for any host"),
            Mode::Required => warn("TLS", "on, but any certificate is accepted; give tls_ca instead"),
            Mode::IfOffered | Mode::Off => warn("TLS", format!("off; {remedy}")),
        }
    }

    fn read(&self, option: &str, path: &str) -> Result<String> {
        if self.is_inline {
            return Ok(path.into());
        }
        // The path is not echoed: it may be a key that was pasted in its place.
        std::fs::read_to_string(path)
            .map_err(|cause| Error::config(format!("cannot read the PEM file that {option} names: {cause}")))
    }
}

/// What a store's URL calls its TLS options, for the remedy in an error.
#[derive(Debug)]
pub(crate) struct OptionNames {
    pub ca: &'static str,
    pub certificate: &'static str,
    pub key: &'static str,
    /// How to do with less, if there is a way: without checking the host, without any check, and without TLS.
    pub any_host: &'static str,
    pub unverified: &'static str,
    pub off: &'static str,
}

pub(crate) const OWN_OPTIONS: OptionNames = OptionNames {
    ca: "tls_ca",
    certificate: "tls_cert",
    key: "tls_key",
    any_host: "",
    unverified: "",
    off: "",
};

const FAILED: &str = "TLS failed: ";

/// A handshake that one side rejected. It goes by rustls's text, since some drivers pass on nothing else.
pub(crate) fn handshake_error(cause: impl Display, names: &OptionNames) -> Error {
    let (cause, OptionNames { ca, certificate, key, any_host, unverified, off }) = (cause.to_string(), names);
    let says = |words| cause.contains(words);
    let reissue = |flaw| format!("the certificate {flaw}, so reissue it with a subjectAltName and CA:FALSE");
    let identity = format!("the server may want a {certificate} and {key} that it trusts");
    let (remedy, way_round) = match () {
        _ if says("UnsupportedCertVersion") => (reissue("is of X.509 version 1"), unverified),
        _ if says("CaUsedAsEndEntity") => (reissue("is marked as an authority's"), unverified),
        _ if says("not valid for any names") => (reissue("does not name this host"), any_host),
        _ if says("not valid for name") => ("connect by a name that is in the certificate".into(), any_host),
        _ if says("expired") || says("Expired") || says("not valid yet") => {
            ("renew it, or correct this machine's clock".into(), &"")
        }
        _ if says("UnknownIssuer") || says("BadSignature") => {
            (format!("name the server's authority in {ca}"), &"")
        }
        _ if says("invalid peer certificate") => (reissue("is unusable"), unverified),
        _ if says("does not support TLS") => ("turn it on at the server".into(), &""),
        _ if says("HandshakeFailure") => (format!("{identity}; if not, give it TLS 1.2 with ECDHE"), off),
        _ if says("fatal alert") && !says("ProtocolVersion") => (identity, &""),
        _ => ("check that the port speaks TLS 1.2 or later".into(), off),
    };
    let or = if way_round.is_empty() { "" } else { ", or use " };
    Error::refused(format!("{FAILED}{cause}; {remedy}{or}{way_round}"))
}

pub(crate) fn is_handshake_error(error: &Error) -> bool {
    !error.is_retryable() && error.to_string().contains(FAILED)
}
