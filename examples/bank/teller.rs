//! A bank teller in Rust: `teller ACCOUNT_FILE DEPOSITS locked|unlocked`.

use std::error::Error;
use std::time::Duration;
use std::{env, fs, io, process, thread};

fn deposit(account: &str) -> Result<(), Box<dyn Error>> {
    let balance: u64 = fs::read_to_string(account)?.parse()?;
    thread::sleep(Duration::from_millis(2));
    let draft = format!("{account}.{}", process::id());
    fs::write(&draft, (balance + 1).to_string())?;
    Ok(fs::rename(draft, account)?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [account, deposits, mode] = &arguments[..] else {
        return Err("usage: teller ACCOUNT_FILE DEPOSITS locked|unlocked".into());
    };
    // The tellers start together, when their input closes.
    println!("ready");
    io::read_to_string(io::stdin())?;

    for _ in 0..deposits.parse()? {
        if mode == "locked" {
            let held = crosslock::lock("demo:account").acquire_blocking()?;
            deposit(account)?;
            held.release_blocking()?;
        } else {
            deposit(account)?;
        }
    }
    Ok(())
}
