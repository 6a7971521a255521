//! What an `s3://` URL says.

use url::Url;

use crate::stores::common::http::take_endpoint;
use crate::stores::common::options::login;
use crate::stores::common::prelude::*;
use crate::stores::common::tls::Tls;

/// With the longest name, a key then fits in S3's 1,024 bytes.
const LONGEST_FOLDER: usize = 512;

pub(super) struct Options {
    pub bucket: String,
    /// Empty, or ending in a slash.
    pub folder: String,
    pub keys: Option<(String, String)>,
    pub profile: Option<String>,
    pub region: Option<String>,
    pub endpoint: Option<Url>,
    pub tls: Tls,
    pub connect_timeout: Duration,
}

impl Options {
    pub fn take_from(url: &mut StoreUrl, settings: &Settings) -> Result<Options> {
        let bucket = match &url.hosts[..] {
            [Host { name, port: None }] if is_word(name) && !name.ends_with(".amazonaws.com") => name.clone(),
            _ => {
                return Err(Error::config(
                    "write s3://bucket/prefix; another server's address goes in endpoint",
                ));
            }
        };
        let folder = url.path.trim_matches('/');
        if folder.len() > LONGEST_FOLDER
            || !(folder.is_empty() || folder.split('/').all(super::format::is_plain))
        {
            return Err(Error::config(
                "the prefix must be at most 512 bytes of printable text, with no empty part and none that begins \
                 with a dot",
            ));
        }
        let folder = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let region = url.take("region");
        if region.as_ref().is_some_and(|region| !is_word(region)) {
            return Err(Error::config("the region must be a name such as eu-west-1"));
        }
        Ok(Options {
            bucket,
            folder,
            keys: login(url)?,
            profile: url.take("profile"),
            region,
            endpoint: take_endpoint(url)?,
            tls: Tls::take_from(url, true)?,
            connect_timeout: settings.connect_timeout,
        })
    }
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}
