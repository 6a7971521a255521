//! `allow_unsafe`: the checks that a server may fail and still be used.

use super::{StoreUrl, parse_flag};
use crate::base::{Error, Result};

/// The checks that can be waived by name, as `crosslock doctor` calls them.
const CHECKS: &[&str] = &["conditions", "durability", "eviction", "hashtext", "primary", "replica"];

/// One bit for each of [`CHECKS`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Waivers(u32);

impl Waivers {
    const ALL: Waivers = Waivers(u32::MAX);

    pub fn take_from(url: &mut StoreUrl) -> Result<Waivers> {
        let text = url.take("allow_unsafe").unwrap_or("false".into());
        if let Some(all) = parse_flag(&text) {
            return Ok(if all { Waivers::ALL } else { Waivers(0) });
        }
        let bits = text.split(',').try_fold(0, |bits, name| Some(bits | bit(name.trim())?));
        bits.map(Waivers).ok_or_else(|| {
            let checks = CHECKS.join(", ");
            Error::config(format!(
                "allow_unsafe must be true or false, or a list of checks from {checks}, not {text:?}"
            ))
        })
    }

    /// With a check that does not apply.
    pub fn and(self, check: &str) -> Waivers {
        Waivers(self.0 | bit(check).unwrap_or(0))
    }

    pub fn covers(self, check: &str) -> bool {
        bit(check).map_or(self == Waivers::ALL, |bit| self.0 & bit != 0)
    }

    /// What to add to a URL to waive `check`.
    pub fn option_for(check: &str) -> String {
        match bit(check) {
            Some(_) => format!("allow_unsafe={check} (allow_unsafe=true waives every check)"),
            None => "allow_unsafe=true".into(),
        }
    }
}

fn bit(check: &str) -> Option<u32> {
    CHECKS.iter().position(|known| known.eq_ignore_ascii_case(check)).map(|index| 1 << index)
}
