//! Where a name's nodes are. This mapping is stored data.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::base::{Error, Result};

/// Node names that begin with this are crosslock's own.
const RESERVED: &str = ".crosslock";
const ESCAPED: &str = ".crosslock~";
const PIN: &str = ".crosslock-pin";
/// The server removes one level of empty parents a minute.
const DEEPEST: usize = 32;

/// The node that the URL names, without a trailing slash: empty for the root.
#[derive(Debug, Clone)]
pub(crate) struct Base(String);

impl Base {
    pub fn parse(path: &str) -> Result<Base> {
        let path = path.trim_end_matches('/');
        if !path.is_empty() {
            check_path(path)?;
        }
        Ok(Base(path.into()))
    }

    pub fn path(&self) -> &str {
        if self.0.is_empty() { "/" } else { &self.0 }
    }

    /// The node under which crosslock keeps its own: the sessions' guards and the holders' tokens.
    pub fn own_root(&self) -> String {
        format!("{}/{RESERVED}", self.0)
    }

    /// The parent of the nodes of [`Base::marks_of`].
    pub fn marks(&self) -> String {
        format!("{}/once", self.own_root())
    }

    pub fn marks_of(&self, name: &str) -> String {
        format!("{}/mark-{}", self.marks(), escape(name))
    }

    pub fn line_of(&self, name: &str) -> String {
        format!("{}/line-{}", self.own_root(), escape(name))
    }

    pub fn paths(&self, name: &str) -> LockPaths {
        let is_ordinary = |part: &str| is_node_name(part) && !part.starts_with(RESERVED);
        let node = if name.split('/').all(is_ordinary) && name.split('/').count() <= DEEPEST {
            format!("{}/{name}", self.0)
        } else {
            format!("{}/{ESCAPED}{}", self.0, escape(name))
        };
        LockPaths {
            node,
            tokens: format!("{}/lock-{}", self.own_root(), escape(name)),
            base_length: self.0.len(),
        }
    }

    /// The name whose lock is the node `path`, if there is one.
    pub fn name_at(&self, path: &str) -> Option<String> {
        let relative = path.strip_prefix(&self.0)?.strip_prefix('/')?;
        let name = match relative.strip_prefix(ESCAPED) {
            Some(escaped) => percent_decode_str(escaped).decode_utf8().ok()?.into_owned(),
            None => relative.to_owned(),
        };
        (self.paths(&name).node == path).then_some(name)
    }
}

/// The nodes of one name.
#[derive(Debug, Clone)]
pub(crate) struct LockPaths {
    /// The lock, as jfix sees it.
    pub node: String,
    /// Exists while a crosslock client has the lock. Its one child is named by that holder's token.
    pub tokens: String,
    base_length: usize,
}

impl LockPaths {
    pub fn token_node(&self, token: &str) -> String {
        format!("{}/{token}", self.tokens)
    }

    /// A child that keeps the server from sweeping away a container while it serves as the lock.
    pub fn pin(&self) -> String {
        format!("{}/{PIN}", self.node)
    }

    /// The nodes between the base and the lock, from the top.
    pub fn parents(&self) -> impl DoubleEndedIterator<Item = &str> {
        ancestors(&self.node).filter(|parent| parent.len() > self.base_length)
    }
}

/// The nodes between the root and `path`, from the top.
pub(crate) fn ancestors(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.match_indices('/').filter(|(at, _)| *at > 0).map(|(at, _)| &path[..at])
}

/// Accepts what ZooKeeper accepts.
pub(crate) fn check_path(path: &str) -> Result<()> {
    if path == "/" || path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_node_name)) {
        return Ok(());
    }
    Err(Error::config(format!(
        "{path:?} is not a ZooKeeper path, which starts with / and has no empty, . or .. part, \
         and no control character or emoji"
    )))
}

fn is_node_name(part: &str) -> bool {
    !matches!(part, "" | "." | "..") && !part.contains(is_rejected)
}

/// The server looks at UTF-16, and so rejects everything beyond U+FFFF as surrogates.
fn is_rejected(character: char) -> bool {
    matches!(character, '\0'..='\u{1f}' | '\u{7f}'..='\u{9f}' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..)
}

fn escape(name: &str) -> String {
    let mut escaped = String::with_capacity(name.len());
    for character in name.chars() {
        if matches!(character, '/' | '%') || is_rejected(character) {
            escaped.extend(utf8_percent_encode(character.encode_utf8(&mut [0; 4]), NON_ALPHANUMERIC));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_map_to_the_documented_nodes() {
        let base = Base::parse("/locks/").unwrap();
        for (name, node) in [
            ("invoice:42", "/locks/invoice:42"),
            ("orders/42", "/locks/orders/42"),
            ("100% Zoë", "/locks/100% Zoë"),
            ("/orders", "/locks/.crosslock~%2Forders"),
            ("a//100%", "/locks/.crosslock~a%2F%2F100%25"),
            ("..", "/locks/.crosslock~.."),
            ("a\n🔒", "/locks/.crosslock~a%0A%F0%9F%94%92"),
            (".crosslock", "/locks/.crosslock~.crosslock"),
            ("a/.crosslock-pin", "/locks/.crosslock~a%2F.crosslock-pin"),
        ] {
            assert_eq!(base.paths(name).node, node);
        }
        let paths = base.paths("a/b/c");
        assert_eq!(paths.token_node("t"), "/locks/.crosslock/lock-a%2Fb%2Fc/t");
        assert_eq!(paths.pin(), "/locks/a/b/c/.crosslock-pin");
        assert_eq!(paths.parents().collect::<Vec<_>>(), ["/locks/a", "/locks/a/b"]);
        assert_eq!(base.paths(&["a"; 32].join("/")).parents().count(), 31);
        assert_eq!(base.paths(&["a"; 33].join("/")).parents().count(), 0);
        assert_eq!(Base::parse("/").unwrap().paths("a").node, "/a");
    }

    proptest! {
        #![proptest_config(crate::base::seeded(1000))]

        #[test]
        fn every_name_has_valid_nodes_that_lead_back_to_it(
            name in r"(/|\.|%|%2F|a|\.crosslock|~|-pin|[^\x00]){1,12}",
            base in "|/base",
        ) {
            let base = Base::parse(&base).unwrap();
            let paths = base.paths(&name);
            prop_assert!(check_path(&paths.node).is_ok() && check_path(&paths.tokens).is_ok());
            prop_assert_eq!(base.name_at(&paths.node), Some(name));
            prop_assert_eq!(ancestors(&paths.tokens).last().map(String::from), Some(base.own_root()));
            for own in [paths.pin(), paths.token_node("t"), paths.tokens, base.own_root()] {
                prop_assert_eq!(base.name_at(&own), None);
            }
        }
    }
}
