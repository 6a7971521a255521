//! The Rust worker; ../workers.py describes the commands.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use crosslock::{Election, Error, Held, Result};
use serde_json::{Value, json};

fn main() {
    let (mut holds, mut elections) = (HashMap::new(), HashMap::new());
    for line in std::io::stdin().lines() {
        let command: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let reply = match obey(&command, &mut holds, &mut elections) {
            Ok(result) => json!({"ok": result}),
            Err(error) => json!({"error": class(&error), "message": error.to_string()}),
        };
        println!("{reply}");
    }
}

fn obey(
    command: &Value,
    holds: &mut HashMap<String, Held>,
    elections: &mut HashMap<String, Election>,
) -> Result<Value> {
    let text = |index: usize| command[index].as_str().unwrap();
    let number = |index: usize| u32::try_from(command[index].as_u64().unwrap()).unwrap();
    let name = text(1);
    let held = match text(0) {
        "acquire" => crosslock::lock(name).acquire_blocking()?,
        "try_acquire" => match crosslock::lock(name).try_acquire_blocking()? {
            Some(held) => held,
            None => return Ok(json!(false)),
        },
        "semaphore" => crosslock::semaphore(name, number(2)).acquire_blocking()?,
        "instance_id" => crosslock::instance_id(name, number(2)).acquire_blocking()?,
        "share" => crosslock::lock(name).shared().acquire_blocking()?,
        "once" => {
            let once = crosslock::once(name, Duration::from_secs(number(2).into()));
            return once.run_blocking(|_| Ok(())).map(|ran| json!(ran.is_some()));
        }
        "elect" => {
            elections.insert(name.into(), crosslock::elect(name).start()?);
            return Ok(Value::Null);
        }
        "is_leader" => return Ok(json!(elections[name].is_leader())),
        "lost" => return Ok(json!(holds[name].is_lost())),
        "fencing_token" => return holds[name].fencing_token_blocking().map(Value::from),
        "release" => return holds[name].release_blocking().map(Value::from),
        "deposit" => return (0..number(3)).try_for_each(|_| deposit(name, text(2))).map(Value::from),
        // The rest are for tests of Rust alone.
        "acquire_on_bare_runtime" => bare_runtime().block_on(async { crosslock::lock(name).await })?,
        "block_inside_runtime" => {
            bare_runtime().block_on(async { crosslock::lock(name).acquire_blocking() })?
        }
        "keep_on_thread" => {
            let held = holds.remove(name).unwrap();
            std::thread::spawn(move || pollster::block_on(held.wait_lost()));
            return Ok(Value::Null);
        }
        "exit" => std::process::exit(0),
        unknown => panic!("unknown command {unknown}"),
    };
    let reply = held.slot().map_or(json!(true), Value::from);
    holds.insert(name.into(), held);
    Ok(reply)
}

/// One thread, no timers and no I/O; and it is gone before the lock is.
fn bare_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().build().unwrap()
}

fn deposit(name: &str, ledger: &str) -> Result<()> {
    let held = crosslock::lock(name).acquire_blocking()?;
    let token = held.fencing_token_blocking()?;
    let balance = fs::read_to_string(ledger).unwrap().lines().count();
    std::thread::sleep(Duration::from_millis(2));
    let entry = format!("{} {token} rust\n", balance + 1);
    File::options().append(true).open(ledger).unwrap().write_all(entry.as_bytes()).unwrap();
    held.release_blocking()
}

/// The name that Python and Node give to this kind of error.
fn class(error: &Error) -> &'static str {
    match error {
        Error::Timeout { .. } => "LockTimeout",
        Error::Lost { .. } => "LockLost",
        Error::Store { .. } => "StoreError",
        Error::Config { .. } => "ConfigError",
        Error::Unsupported { .. } => "Unsupported",
        Error::LimitExceeded { .. } => "LimitExceeded",
        _ => "LockError",
    }
}
