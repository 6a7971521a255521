//! Holds the source to its layers, which docs/dev/README.md describes.

use std::fs;
use std::path::Path;

/// From the lowest. A module may use the rows before its own, but not its neighbours in a row.
const LAYERS: &[&[&str]] = &[
    &["base"],
    &["config"],
    &["runtime"],
    &["store"],
    &["engine", "stores"],
    &["api"],
    &["recipes"],
    &["backend"],
    &["internal", "testing"],
];
/// The only parts of `stores` that a store may use besides itself.
const SHARED_BY_STORES: &[&str] = &["common", "cas"];

fn row(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

/// The start of every `crate::` and `super::` path in `source`, made absolute. `module` is where it stands.
fn paths<'a>(module: &[&'a str], source: &'a str) -> Vec<Vec<&'a str>> {
    let mut found = Vec::new();
    let mut inline_module = None;
    for line in source.lines().filter(|line| !line.trim_start().starts_with("//")) {
        match line.strip_suffix(" {").and_then(|line| line.split_once("mod ")) {
            Some((_, name)) => inline_module = Some(name),
            None if line == "}" => inline_module = None,
            None => {}
        }
        for path in line.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c)) {
            let segments: Vec<_> = path.split("::").collect();
            let supers = segments.iter().take_while(|segment| **segment == "super").count();
            let here: Vec<_> = module.iter().copied().chain(inline_module).collect();
            match segments[..] {
                ["crate", _, ..] => found.push(segments[1..].to_vec()),
                ["super", _, ..] => found.push([&here[..here.len() - supers], &segments[supers..]].concat()),
                _ => {}
            }
        }
    }
    found
}

fn is_allowed(from: &[&str], to: &[&str]) -> bool {
    let own_row = row(from[0]).unwrap_or_else(|| panic!("{} is in no layer", from[0]));
    match (from, to) {
        (["stores", store, ..], ["stores", other, ..]) if *store != "url_tests" => {
            store == other || SHARED_BY_STORES.contains(other)
        }
        // What is in no row is re-exported by lib.rs, which stands above every layer.
        _ => from[0] == to[0] || row(to[0]).map_or(own_row == LAYERS.len() - 1, |row| row < own_row),
    }
}

fn violations(file: &str, source: &str) -> Vec<String> {
    let module: Vec<_> = file.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect();
    let forbidden = paths(&module, source).into_iter().filter(|path| !is_allowed(&module, path));
    forbidden.map(|path| format!("{file} uses crate::{}", path.join("::"))).collect()
}

fn files(root: &Path, folder: &str) -> Vec<String> {
    let names = fs::read_dir(root.join(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    let paths = names.map(|name| format!("{folder}{}", name.to_str().unwrap()));
    paths
        .flat_map(|path| if root.join(&path).is_dir() { files(root, &(path + "/")) } else { vec![path] })
        .collect()
}

#[test]
fn each_module_uses_only_the_layers_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = files(&root, "");
    assert!(files.iter().any(|file| file == "engine/hold.rs"));
    let sources = files.iter().filter(|file| file.ends_with(".rs") && *file != "lib.rs");
    let found: Vec<_> =
        sources.flat_map(|file| violations(file, &fs::read_to_string(root.join(file)).unwrap())).collect();
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn every_way_to_reach_a_higher_layer_is_caught() {
    for (file, source) in [
        ("base/clock.rs", "use crate::config::Settings;"),
        ("engine/hold.rs", "let _ = $crate::stores::target(url);"),
        ("stores/redis/claim.rs", "use crate::engine::Retry;"),
        ("stores/redis/claim.rs", "use crate::stores::azure::Blob;"),
        ("stores/redis/mod.rs", "use super::azure::Blob;"),
        ("store/record.rs", "use super::super::api::Client;"),
        ("store/mod.rs", "use crate::Client;"),
        ("api/client.rs", "use crate::{base::Error, recipes::Leases};"),
        ("runtime/mod.rs", "mod tests {\n}\nuse super::engine::Hold;"),
    ] {
        assert_eq!(violations(file, source).len(), 1, "{file}: {source}");
    }
}

#[test]
fn only_the_log_macro_calls_a_subscriber() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut files = files(&root, "");
    files.retain(|file| fs::read_to_string(root.join(file)).unwrap().contains("target: \"crosslock\""));
    assert_eq!(files, ["base/events.rs"]);
}
