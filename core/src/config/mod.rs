//! What a user can set: URLs and their options, defaults and limits.

mod duration;
mod foreign;
mod limits;
mod settings;
mod url;
mod waivers;

pub use duration::{duration_from_seconds, parse_duration};
pub(crate) use foreign::plain;
pub(crate) use limits::{
    MAX_NAME_BYTES, RELEASE_WAIT, check_metadata, check_name, check_positive, check_text, check_ttl,
    check_within,
};
pub(crate) use settings::Settings;
use url::parse_flag;
pub(crate) use url::{Host, StoreUrl};
pub(crate) use waivers::Waivers;
