//! The many ways in which a URL asks for TLS. Each is met, exceeded or refused; none is weakened.

use crate::stores::common::options::{NO, YES, take, take_choice};
use crate::stores::common::prelude::*;
use crate::stores::common::tls::Mode::{self, Authority, IfOffered, Off, Required, Verified};
use crate::stores::common::tls::{OptionNames, Tls};

pub(super) const MODE_OPTIONS: [&str; 3] = ["sslmode", "ssl", "tls"];
const MODES: &[(&str, Mode)] = &[
    ("disable disabled false 0 no off", Off),
    ("prefer preferred allow", IfOffered),
    (r#"require required no-verify skip-verify {"rejectUnauthorized":false}"#, Required),
    ("verify-ca", Authority),
    (r#"verify-full verify-identity true 1 yes on {"rejectUnauthorized":true} {}"#, Verified),
];

/// Options, and the mode that each of their values asks for.
type Demands = &'static [(&'static str, &'static [(&'static str, Option<Mode>)])];
const IF_VERIFYING: &[(&str, Option<Mode>)] = &[(YES, Some(Verified)), (NO, None)];
const DEMANDS: Demands = &[
    ("ssl_verify_cert", IF_VERIFYING),
    ("ssl_verify_identity", IF_VERIFYING),
    ("ssl_verify_server_cert", IF_VERIFYING),
    ("ssl_check_hostname", IF_VERIFYING),
    ("verifyServerCertificate", IF_VERIFYING),
    ("ssl_disabled", &[(YES, Some(Off)), (NO, None)]),
    ("useSSL", &[(YES, Some(Required)), (NO, Some(Off))]),
    ("requireSSL", &[(YES, Some(Required)), (NO, None)]),
    // The driver has no channel binding. A verified certificate keeps out the same impostors.
    ("channel_binding", &[("require", Some(Verified)), ("prefer", None), ("disable", None)]),
    ("sslnegotiation", &[("postgres", None), ("direct", Some(Required))]),
];

pub(super) fn take_tls(url: &mut StoreUrl, names: &'static OptionNames) -> Result<Tls> {
    let mut modes = Vec::new();
    for option in MODE_OPTIONS {
        modes.extend(take_choice(url, option, MODES)?);
    }
    // With these modes, the servers' own clients check the authority and not the host.
    let mut checks_host = !modes.iter().any(|mode| matches!(mode, Required | Authority));
    for (option, choices) in DEMANDS {
        modes.extend(take_choice(url, option, choices)?.flatten());
    }
    let is_strict = take_choice(url, "sslaccept", &[("strict", true), ("accept_invalid_certs", false)])?;
    let is_off = modes.contains(&Off);
    if is_off && modes.iter().any(|mode| *mode >= Required) {
        return Err(Error::config("the options both turn TLS off and ask for it"));
    }

    let (authority, identity) = match (take(url, "sslrootcert")?, take(url, "sslcert")?, take(url, "sslkey")?)
    {
        (authority, Some(certificate), Some(key)) => (authority, Some((certificate, key))),
        (authority, None, None) => (authority, None),
        // Prisma calls the authority `sslcert`.
        (None, authority, None) => {
            checks_host = true;
            (authority, None)
        }
        _ => return Err(Error::config("a client certificate needs both sslcert and sslkey")),
    };
    if is_strict.unwrap_or(authority.is_some()) {
        modes.push(if checks_host || is_strict.is_some() { Verified } else { Authority });
    }
    let ca = authority.filter(|file| file != "system");
    let mode = match modes.into_iter().max().unwrap_or(IfOffered) {
        _ if is_off => Off,
        // Anybody can get a certificate for some host from the system's authorities.
        Authority if ca.is_none() => Verified,
        mode => mode,
    };
    Ok(Tls { mode, ca, identity, names, is_lenient: true, is_inline: false })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(options: &str) -> Result<Tls> {
        let mut url = StoreUrl::parse(&format!("sql://host/db?{options}"))?;
        url.translate_options("postgres")?;
        let tls = take_tls(&mut url, &crate::stores::common::tls::OWN_OPTIONS)?;
        url.refuse_unknown_options().map(|()| tls)
    }

    #[test]
    fn each_spelling_gets_at_least_the_protection_it_asks_for() {
        for (options, mode) in [
            ("", IfOffered),
            ("sslmode=allow&channel_binding=prefer&gssencmode=disable", IfOffered),
            ("sslmode=disable&sslrootcert=ca.pem", Off),
            ("useSSL=false", Off),
            ("ssl-mode=REQUIRED", Required),
            ("ssl=require", Required),
            ("sslmode=require&sslcert=ca.pem&sslaccept=accept_invalid_certs", Required),
            ("sslmode=verify-full&sslaccept=accept_invalid_certs", Verified),
            ("sslmode=require&sslrootcert=ca.pem", Authority),
            ("ssl-mode=VERIFY_CA&ssl-ca=ca.pem", Authority),
            ("sslmode=verify-ca&sslrootcert=system", Verified),
            ("sslmode=require&sslcert=ca.pem", Verified),
            ("sslmode=require&sslrootcert=ca.pem&channel_binding=require", Verified),
            ("sslmode=require&channel_binding=require", Verified),
            ("sslrootcert=system", Verified),
            ("sslMode=VERIFY_CA", Verified),
            ("ssl_ca=ca.pem&ssl_check_hostname=false", Verified),
            ("sslaccept=strict", Verified),
            ("ssl=true", Verified),
            (r#"ssl={"rejectUnauthorized": true}"#, Verified),
        ] {
            assert_eq!(parse(options).unwrap().mode, mode, "{options}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (options, cause) in [
            ("sslmode=requird", "sslmode"),
            ("sslmode=require&ssl-mode=disabled", "contradict"),
            ("sslmode=disable&channel_binding=require", "turn TLS off"),
            ("gssencmode=require", "gssencmode"),
            ("ssl_min_protocol_version=TLSv1.3", "ssl_min_protocol_version"),
            ("sslcrl=list.pem", "sslcrl"),
            ("sslkey=key.pem", "sslcert and sslkey"),
            ("require_auth=scram-sha-256", "require_auth"),
        ] {
            let error = parse(options).unwrap_err().to_string();
            assert!(error.contains(cause), "{options}: {error}");
        }
    }
}
