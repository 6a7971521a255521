//! What a `kubernetes://` URL says.

use url::Url;

use crate::stores::common::http::take_endpoint;
use crate::stores::common::prelude::*;

pub(super) struct Options {
    pub namespace: Option<String>,
    pub kubeconfig: Option<String>,
    pub context: Option<String>,
    /// In place of the address that comes with the credentials.
    pub endpoint: Option<Url>,
    pub connect_timeout: Duration,
}

impl Options {
    pub fn take_from(url: &mut StoreUrl, settings: &Settings) -> Result<Options> {
        let namespace = match &url.hosts[..] {
            [] => None,
            [Host { name, port: None }] if name.len() <= 63 && super::format::is_label(name) => {
                Some(name.clone())
            }
            _ => {
                return Err(Error::config(
                    "write kubernetes://namespace, in lower-case letters, digits and hyphens; the server's address \
                     comes from the pod or the kubeconfig, or goes in endpoint",
                ));
            }
        };
        if url.user.is_some() || url.password.is_some() {
            return Err(Error::config(
                "the login comes from the pod or the kubeconfig, and not from the URL",
            ));
        }
        if !url.path.trim_matches('/').is_empty() {
            return Err(Error::config(
                "this URL has no path; to put text in front of every name, use lock_prefix",
            ));
        }
        Ok(Options {
            namespace,
            kubeconfig: url.take("kubeconfig"),
            context: url.take("context"),
            endpoint: take_endpoint(url)?,
            connect_timeout: settings.connect_timeout,
        })
    }
}
