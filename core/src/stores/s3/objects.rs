//! S3's four requests, and what their refusals mean.

use std::sync::Mutex;

use http::Request as Http;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::connect::Bucket;
use super::options::Options;
use crate::stores::cas::Record;
use crate::stores::common::error::unreadable;
use crate::stores::common::http::Reply;
use crate::stores::common::prelude::*;
use crate::stores::common::reconnect::Reconnecting;

/// What a signature needs escaped.
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');
/// A larger object is no record, and is not worth reading to find that out.
const LARGEST_LISTED: u64 = 4 << 20;

pub(super) struct Objects {
    pub options: Arc<Options>,
    pub connection: Reconnecting<Bucket>,
}

pub(super) struct Page {
    pub objects: Vec<String>,
    pub next: Option<Position>,
}

/// Where a listing goes on.
pub(super) enum Position {
    After(String),
    Token(String),
}

impl Objects {
    pub fn new(options: Arc<Options>) -> Objects {
        Objects {
            connection: Reconnecting::new(Bucket {
                options: options.clone(),
                signer: Mutex::default(),
                has_had_credentials: false.into(),
            }),
            options,
        }
    }

    /// With its ETag.
    pub async fn get(&self, object: &str) -> Result<Option<(Reply, String)>> {
        let reply = self.connection.send(Http::get(path_of(object)), "").await?;
        // Without the second right, S3 does not say that an object is missing.
        let reply = outcome(reply, "s3:GetObject and s3:ListBucket")?;
        reply.map(|reply| etag_of(&reply).map(|etag| (reply, etag))).transpose()
    }

    /// Gives the new ETag. Without `if_match`, it only creates.
    pub async fn put(&self, object: &str, record: &Record, if_match: Option<&str>) -> Result<Option<String>> {
        let (condition, value) = if_match.map_or(("if-none-match", "*"), |etag| ("if-match", etag));
        let request =
            Http::put(path_of(object)).header(condition, value).header("content-type", "application/json");
        let reply =
            outcome(self.connection.send(request, record.to_json()).await?, "s3:PutObject and s3:GetObject")?;
        reply.as_ref().map(etag_of).transpose()
    }

    pub async fn delete(&self, object: &str, if_match: &str) -> Result<bool> {
        let reply =
            self.connection.send(Http::delete(path_of(object)).header("if-match", if_match), "").await?;
        Ok(outcome(reply, "s3:DeleteObject and s3:GetObject")?.is_some())
    }

    /// The objects that begin with `start` and have no slash after it.
    pub async fn list(&self, start: &str, from: Option<&Position>) -> Result<Page> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Listing {
            #[serde(default)]
            contents: Vec<Entry>,
            next_continuation_token: Option<String>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Entry {
            key: String,
            size: u64,
        }
        let escaped = |text| utf8_percent_encode(text, IN_QUERY);
        let mut path = format!("/?delimiter=%2F&list-type=2&prefix={}", escaped(start));
        path.extend(from.map(|from| match from {
            Position::After(object) => format!("&start-after={}", escaped(object)),
            Position::Token(token) => format!("&continuation-token={}", escaped(token)),
        }));
        let reply = outcome(self.connection.send(Http::get(path), "").await?, "s3:ListBucket")?;
        let reply = reply.ok_or_else(|| unreadable("it is no listing"))?;
        let listing: Listing = quick_xml::de::from_reader(&reply.body[..]).map_err(unreadable)?;
        let small = listing.contents.into_iter().filter(|entry| (1..=LARGEST_LISTED).contains(&entry.size));
        let token = listing.next_continuation_token.filter(|token| !token.is_empty());
        Ok(Page { objects: small.map(|entry| entry.key).collect(), next: token.map(Position::Token) })
    }
}

fn path_of(object: &str) -> String {
    format!("/{}", utf8_percent_encode(object, IN_PATH))
}

fn etag_of(reply: &Reply) -> Result<String> {
    reply.header("etag").map(String::from).ok_or_else(|| unreadable("it has no ETag"))
}

pub(super) fn error_code(reply: &Reply) -> String {
    #[derive(Deserialize)]
    struct Refusal {
        #[serde(rename = "Code")]
        code: String,
    }
    quick_xml::de::from_reader::<_, Refusal>(&reply.body[..]).map(|refusal| refusal.code).unwrap_or_default()
}

/// `None` if the object is missing, or the condition does not hold. Of a refusal only the code is shown, since the
/// rest can quote the request's signature.
fn outcome(reply: Reply, rights: &str) -> Result<Option<Reply>> {
    if reply.is_success() {
        return Ok(Some(reply));
    }
    let code = error_code(&reply);
    let remedy = match (reply.status, &*code) {
        (412, _) | (404, "NoSuchKey") | (409, "ConditionalRequestConflict") => return Ok(None),
        (_, "RequestTimeout" | "OperationAborted") => return Err(Error::unreachable(reply.failure(code))),
        (_, "NoSuchBucket") => "; create the bucket".into(),
        (_, "AccessDenied") => return Err(reply.failure(format!("{code}; allow {rights}")).denied_if(true)),
        (_, "RequestTimeTooSkewed") => "; correct this machine's clock".into(),
        (_, "PermanentRedirect" | "AuthorizationHeaderMalformed" | "IllegalLocationConstraintException") => {
            format!(
                "; add ?region={} to the URL",
                reply.header("x-amz-bucket-region").unwrap_or("and the bucket's region")
            )
        }
        (403, _) => "; check the access key and its secret".into(),
        (501, _) => "; locks need a server with conditional writes and deletes".into(),
        _ => String::new(),
    };
    Err(reply.failure(format!("{code}{remedy}")))
}
