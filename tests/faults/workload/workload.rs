//! The Rust workload; ../plan.py describes what it does, and ../history.py what it records.

#[cfg(unix)]
fn main() {
    unix::main();
}

#[cfg(not(unix))]
fn main() {
    panic!("the fault runs need Linux");
}

#[cfg(unix)]
mod unix {
    use std::fmt::Display;
    use std::io::Write;
    use std::path::Path;
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::{Duration, UNIX_EPOCH};

    use crosslock::{Client, Error, Held};
    use serde_json::Value;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::UnixStream;
    use tokio::task::JoinSet;
    use tokio::time::{sleep, timeout};

    static PLAN: LazyLock<Value> = LazyLock::new(|| {
        serde_json::from_slice(&std::fs::read(std::env::args().nth(1).unwrap()).unwrap()).unwrap()
    });

    #[tokio::main(flavor = "current_thread")]
    pub async fn main() {
        let runner_gone = tokio::task::spawn_blocking(|| std::io::stdin().lines().count());
        let client = crosslock::connect(text(&PLAN["url"])).unwrap();
        let tasks = PLAN["tasks"].as_array().unwrap().iter().enumerate();
        let tasks: JoinSet<_> = tasks.map(|(index, steps)| task(client.clone(), index, steps)).collect();
        let run = async {
            tokio::join!(tasks.join_all(), stand(&client));
            record("idle", text(&PLAN["label"]), "");
            std::future::pending().await
        };
        // Returning after a task's panic would wait for the thread that reads standard input.
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::exit(101);
        }));
        tokio::select! {
            () = run => {}
            _ = runner_gone => {}
        }
    }

    fn text(value: &Value) -> &str {
        value.as_str().unwrap()
    }

    fn seconds(value: &Value) -> Duration {
        Duration::from_secs_f64(value.as_f64().unwrap())
    }

    fn is_flagged(flag: &str) -> bool {
        Path::new(text(&PLAN[flag])).exists()
    }

    /// `Instant` is this same clock, but hides its reading.
    fn now() -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is a valid place to write to, and the call has no other effect.
        assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) }, 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    fn record_at(at: Duration, event: &str, hold: &str, detail: impl Display) {
        let line = format!("{:.6} {event} {hold} {detail}\n", at.as_secs_f64());
        std::io::stdout().write_all(line.as_bytes()).unwrap();
    }

    fn record(event: &str, hold: &str, detail: impl Display) {
        record_at(now(), event, hold, detail);
    }

    fn record_error(hold: &str, error: &Error) {
        record(if error.is_retryable() { "outage" } else { "error" }, hold, Value::from(error.to_string()));
    }

    fn check(hold: &str, held: &Held) -> bool {
        let before = now();
        let is_lost = held.is_lost();
        if is_lost {
            record("lost", hold, "")
        } else {
            record_at(before, "valid", hold, "")
        }
        !is_lost
    }

    async fn acquire(client: &Client, hold: &str, step: &Value) -> Option<Held> {
        let name = text(&step["name"]).replace('#', hold);
        let lock = client.lock(&name).timeout(seconds(&step["timeout"])).metadata(hold);
        let lock = if step["mode"] == "shared" { lock.shared() } else { lock };
        let cancel_after = step["cancel"].as_f64().map_or(Duration::MAX, Duration::from_secs_f64);
        record("ask", hold, format!("{name} {}", text(&step["mode"])));
        match timeout(cancel_after, lock.acquire()).await {
            Ok(Ok(held)) => {
                record("grant", hold, UNIX_EPOCH.elapsed().unwrap().as_secs_f64());
                return Some(held);
            }
            Ok(Err(Error::Timeout { .. })) => record("busy", hold, ""),
            Ok(Err(error)) => record_error(hold, &error),
            Err(_) => record("cancel", hold, ""),
        }
        None
    }

    async fn work(hold: &str, held: &Held, step: &Value, mut resource: Option<&mut UnixStream>) -> bool {
        let (until, mut token) = (now() + seconds(&step["hold"]), None);
        if check(hold, held) && step["fence"] == true {
            match held.fencing_token().await {
                Ok(drawn) => record("token", hold, token.insert(drawn)),
                Err(Error::Lost { .. }) => record("lost", hold, ""),
                Err(error) => record_error(hold, &error),
            }
        }
        let mut turn = 0;
        loop {
            let is_valid = check(hold, held);
            let writes = !is_valid || turn % PLAN["checks_per_write"].as_u64().unwrap() == 0;
            if let Some((token, resource)) = token.zip(resource.as_mut()).filter(|_| writes) {
                resource.write_all(format!("{hold} {} {token}\n", held.name()).as_bytes()).await.unwrap();
                resource.read_u8().await.unwrap();
            }
            if !is_valid || now() >= until || is_flagged("faults_ended") {
                return is_valid;
            }
            sleep(seconds(&PLAN["check_every"])).await;
            turn += 1;
        }
    }

    async fn use_hold(hold: &str, held: &Held, step: &Value, resource: &mut UnixStream) {
        let told = held.wait_lost();
        if !work(hold, held, step, (step["writes"] == true).then_some(resource)).await
            && timeout(seconds(&PLAN["told_within"]), told).await == Ok(true)
        {
            record("told", hold, "");
        }
        record("release", hold, "");
    }

    async fn run_once(client: &Client, hold: &str, step: &Value, resource: &mut UnixStream) {
        let (name, mode) = (text(&step["name"]), text(&step["mode"]));
        let once = client.once(name, seconds(&step["within"])).retry(mode == "once");
        let (once, mut has_begun) = (once.timeout(seconds(&step["timeout"])), false);
        record("ask", hold, format!("{name} {mode} {}", step["within"]));
        // The work's own failure is `None`.
        let work = async |held: &Held| {
            record("grant", hold, UNIX_EPOCH.elapsed().unwrap().as_secs_f64());
            has_begun = true;
            use_hold(hold, held, step, resource).await;
            if step["fails"] == true { Err(None::<Error>) } else { Ok(()) }
        };
        match once.run(work).await {
            Ok(Some(())) => record("released", hold, ""),
            Ok(None) => record("skip", hold, ""),
            Err(Some(Error::Lost { .. })) if has_begun => record("raised", hold, ""),
            Err(None | Some(Error::Lost { .. })) => record("ended", hold, ""),
            Err(Some(error)) => {
                record_error(hold, &error);
                if has_begun {
                    record("ended", hold, "");
                }
            }
        }
    }

    static TERMS_ENDED: AtomicUsize = AtomicUsize::new(0);

    /// It ends when it is dropped, because that is how `lead` is told of a loss.
    struct Term;

    impl Term {
        fn id() -> String {
            format!("{}.lead.{}", text(&PLAN["label"]), TERMS_ENDED.load(Ordering::Relaxed))
        }

        fn ask() {
            record("ask", &Term::id(), format!("{} lead", text(&PLAN["terms"][0]["name"])));
        }
    }

    impl Drop for Term {
        fn drop(&mut self) {
            record("ended", &Term::id(), "");
            TERMS_ENDED.fetch_add(1, Ordering::Relaxed);
            Term::ask();
        }
    }

    async fn stand(client: &Client) {
        let terms = PLAN["terms"].as_array().unwrap();
        let Some(first) = terms.first() else { return };
        Term::ask();
        let candidacy = client.elect(text(&first["name"])).lead(|held| async move {
            let (_term, hold) = (Term, Term::id());
            record("grant", &hold, UNIX_EPOCH.elapsed().unwrap().as_secs_f64());
            work(&hold, &held, &terms[TERMS_ENDED.load(Ordering::Relaxed) % terms.len()], None).await;
            Ok::<_, Error>(())
        });
        let (election, leading) = candidacy.unwrap();
        let close = async {
            while !is_flagged("stop") {
                sleep(Duration::from_millis(100)).await;
            }
            election.close().await;
        };
        tokio::join!(leading, close);
        record("cancel", &Term::id(), "");
    }

    async fn attempt(client: &Client, hold: &str, step: &Value, resource: &mut UnixStream) {
        if step["within"] != 0 {
            return run_once(client, hold, step, resource).await;
        }
        let Some(held) = acquire(client, hold, step).await else { return };
        use_hold(hold, &held, step, resource).await;
        match held.release().await {
            Ok(()) => record("released", hold, ""),
            Err(Error::Lost { .. }) => record("raised", hold, ""),
            Err(error) => panic!("{error}"),
        }
    }

    async fn task(client: Client, index: usize, steps: &Value) {
        let mut resource = UnixStream::connect(text(&PLAN["resource"])).await.unwrap();
        let mut due = now();
        let steps = steps.as_array().unwrap().iter().cycle().enumerate();
        for (number, step) in steps.take_while(|_| !is_flagged("stop")) {
            attempt(&client, &format!("{}.{index}.{number}", text(&PLAN["label"])), step, &mut resource)
                .await;
            due = if PLAN["paced"] == true { due } else { now() } + seconds(&step["rest"]);
            sleep(due.saturating_sub(now())).await;
        }
    }
}
