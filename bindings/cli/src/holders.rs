//! `crosslock status`, `crosslock break` and `crosslock clear-once`.

use std::io::IsTerminal;
use std::time::{Duration, SystemTime};

use clap::builder::styling::Style;
use crosslock::internal::{
    block_on, force_release_key, force_release_shown, holder_of_key, holders_of, status_of, stores_in_use,
};
use crosslock::{Client, Error, Holder};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use crate::arguments::{Break, Status};
use crate::failure::{Failure, Outcome, code};
use crate::output::{is_unprintable, print, print_error, print_store, table, to_stderr, whole_seconds};

const BOLD: Style = Style::new().bold();
const EXACT_NAME: &str = "NAME is taken as an exact name, not as a pattern or as the store's key; see status --match and break --key.";
const LOOK_UP: &str = "To look up one lock: crosslock status NAME";

pub fn status(client: &Client, options: &Status) -> Outcome {
    let name = options.name.as_deref();
    let mut holders = match name {
        Some(name) => block_on(holders_of(client, name))?,
        None => block_on(client.holders()).map_err(|error| match error {
            Error::Unsupported { .. } => Failure::new(code::STORE, format!("{error}\n{LOOK_UP}")),
            _ => error.into(),
        })?,
    };
    if let Some(pattern) = options.pattern.as_deref().map(WildMatch::new) {
        let unnamed = holders.iter().filter(|holder| holder.name.is_none()).count();
        if unnamed > 0 {
            print_error(&format!(
                "{unnamed} lock(s) are left out, because the store has keys in place of their names"
            ));
        }
        holders.retain(|holder| holder.name.as_ref().is_some_and(|name| pattern.matches(name)));
        if holders.is_empty() && !options.json {
            return print_store(client).and_then(|()| print("No lock that is held matches.")).map(|()| 0);
        }
    }
    if options.json { print(&to_json(client, &holders)) } else { show(client, name, &holders) }.map(|()| 0)
}

pub fn break_lock(client: &Client, options: &Break) -> Outcome {
    let (name, key) = (options.name.as_deref(), options.key.clone().unwrap_or_default());
    let lock = name.map_or_else(|| format!("with the key {key:?}"), |name| format!("{name:?}"));
    let holders = match name {
        Some(name) => block_on(holders_of(client, name))?,
        None => Vec::from_iter(block_on(holder_of_key(client, key))?),
    };
    if name.is_none() && holders.is_empty() {
        return print_store(client).and_then(|()| print(&format!("No lock {lock} is held."))).map(|()| 0);
    }
    show(client, name, &holders)?;
    if holders.is_empty() {
        return Ok(0);
    } else if !options.yes && std::io::stdin().is_terminal() && !confirms() {
        return Err(Failure::new(code::FAILED, format!("lock {lock} was left alone")));
    }
    let with_flag = |error: Error| {
        Failure::from(error).reworded("ask for the whole connection", "add --whole-connection")
    };
    // Only the holders that were shown, however long the question stood.
    let is_broken = match name {
        Some(name) => block_on(force_release_shown(client, name, holders, options.whole_connection)),
        None => {
            block_on(force_release_key(client, holders[0].clone(), options.whole_connection)).map(|()| true)
        }
    };
    match is_broken.map_err(with_flag)? {
        true => print(&format!("Broke lock {lock}.")),
        false => print(&format!("Lock {lock} was released in the meantime.")),
    }
    .map(|()| 0)
}

pub fn clear_once(client: &Client, name: &str) -> Outcome {
    let was_marked = block_on(client.clear_once(name))?;
    print_store(client)?;
    print(&if was_marked {
        format!("Cleared the mark of {name:?}.")
    } else {
        format!("{name:?} has no mark.")
    })
    .map(|()| 0)
}

fn confirms() -> bool {
    to_stderr("Break it? Its holder may still be working. [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).is_ok() && matches!(&*answer.trim().to_lowercase(), "y" | "yes")
}

fn show(client: &Client, name: Option<&str>, holders: &[Holder]) -> Result<(), Failure> {
    print_store(client)?;
    if holders.is_empty() {
        let is_free = |name| format!("{EXACT_NAME}\nLock {name:?} is free.");
        return print(&name.map_or("No lock is held.".into(), is_free));
    }
    let heading = ["NAME", "HOST", "PID", "HELD FOR", "HOLDER", "METADATA", "TIME LEFT", "WAITERS", "MODE"];
    let mut rows: Vec<_> =
        [heading.map(String::from).to_vec()].into_iter().chain(holders.iter().map(row)).collect();
    // Each of the last three goes before the holder, or is left out if it has nothing to show.
    let known: Vec<_> = (6..9).filter(|column| rows[1..].iter().any(|row| row[*column] != "-")).collect();
    let columns = [&[0, 1, 2, 3], &known[..], &[4, 5]].concat();
    rows.iter_mut().for_each(|row| *row = columns.iter().map(|column| row[*column].clone()).collect());
    let lines = table(&rows);
    print(&format!("{BOLD}{}{BOLD:#}\n{}", lines[0], lines[1..].join("\n")))?;
    if holders.iter().any(|holder| holder.name.is_none()) {
        print(&format!("The store has keys in place of these names. {LOOK_UP}"))?;
    }
    Ok(())
}

fn row(holder: &Holder) -> Vec<String> {
    let cells = [
        holder.name.clone().or_else(|| Some(format!("(key {})", holder.key))),
        holder.host.clone(),
        holder.pid.map(|pid| pid.to_string()),
        holder.since.map(|since| whole_seconds(since.elapsed().unwrap_or_default())),
        Some(holder.id.clone()),
        holder.metadata.clone(),
        status_of(holder)
            .time_left
            .map(|left| if left == Duration::MAX { "no end".into() } else { whole_seconds(left) }),
        status_of(holder).waiters.map(|waiters| waiters.to_string()),
        status_of(holder).is_shared.then(|| "shared".into()),
    ];
    cells.map(|cell| cell.unwrap_or_else(|| "-".into())).to_vec()
}

fn to_json(client: &Client, holders: &[Holder]) -> String {
    let describe = |holder: &Holder| {
        let time_left = status_of(holder).time_left;
        json!({
            "id": holder.id,
            "key": holder.key,
            "name": holder.name,
            "host": holder.host,
            "pid": holder.pid,
            "since": holder.since.and_then(timestamp),
            "metadata": holder.metadata,
            "seconds_left": time_left.filter(|left| *left != Duration::MAX).map(|left| left.as_millis() as f64 / 1e3),
            "expires": time_left.map(|left| left != Duration::MAX),
            "shared": status_of(holder).is_shared,
            "waiters": status_of(holder).waiters,
        })
    };
    let mut stores = stores_in_use(client)
        .into_iter()
        .map(|(store, options)| [("store", store)].into_iter().chain(options).collect::<Value>());
    let mut status = stores.next().unwrap_or_default();
    status["holders"] = holders.iter().map(describe).collect();
    if let Some(previous) = stores.next() {
        status["previous"] = previous;
    }
    // JSON itself escapes only the first 32 control characters.
    let escape = |c: char| if is_unprintable(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    status.to_string().chars().map(escape).collect()
}

/// None for a time that RFC 3339 cannot express, which another program may have stored.
fn timestamp(time: SystemTime) -> Option<String> {
    const YEAR_10000: u64 = 253_402_300_800;
    let seconds = time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs();
    (seconds < YEAR_10000).then(|| humantime::format_rfc3339_millis(time).to_string())
}
