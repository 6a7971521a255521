//! The Rust workload; ../plan.py describes what it does, and ../history.py what it records.

#[cfg(unix)]
mod lease;
#[cfg(unix)]
mod transaction;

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

    use crosslock::{Client, Error, Held, HeldAll, Lock};
    use serde_json::Value;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::UnixStream;
    use tokio::task::{JoinSet, LocalSet};
    use tokio::time::{sleep, timeout};

    use crate::{lease, transaction};

    pub static PLAN: LazyLock<Value> = LazyLock::new(|| {
        serde_json::from_slice(&std::fs::read(std::env::args().nth(1).unwrap()).unwrap()).unwrap()
    });

    #[tokio::main(flavor = "current_thread")]
    pub async fn main() {
        let runner_gone = tokio::task::spawn_blocking(|| std::io::stdin().lines().count());
        let client = crosslock::connect(text(&PLAN["url"])).unwrap();
        let tasks = PLAN["tasks"].as_array().unwrap().iter().enumerate();
        let (mut running, local) = (JoinSet::new(), LocalSet::new());
        for (index, steps) in tasks {
            let client = client.clone();
            if steps[0]["mode"] == "thread" {
                // Its runtime serves only its sleeps and its writes to the resource.
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
                running.spawn_blocking(move || runtime.block_on(task(client, index, steps)));
            } else {
                running.spawn_local_on(task(client, index, steps), &local);
            }
        }
        let run = async {
            tokio::join!(running.join_all(), stand(&client));
            record("idle", text(&PLAN["label"]), "");
            std::future::pending().await
        };
        // Returning after a task's panic would wait for the thread that reads standard input.
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::exit(101);
        }));
        tokio::select! {
            () = local.run_until(run) => {}
            _ = runner_gone => {}
        }
    }

    pub fn text(value: &Value) -> &str {
        value.as_str().unwrap()
    }

    pub fn seconds(value: &Value) -> Duration {
        Duration::from_secs_f64(value.as_f64().unwrap())
    }

    pub fn is_flagged(flag: &str) -> bool {
        Path::new(text(&PLAN[flag])).exists()
    }

    /// `Instant` is this same clock, but hides its reading.
    pub fn now() -> Duration {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is a valid place to write to, and the call has no other effect.
        assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) }, 0);
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    pub fn record_at(at: Duration, event: &str, hold: &str, detail: impl Display) {
        let line = format!("{:.6} {event} {hold} {detail}\n", at.as_secs_f64());
        std::io::stdout().write_all(line.as_bytes()).unwrap();
    }

    pub fn record(event: &str, hold: &str, detail: impl Display) {
        record_at(now(), event, hold, detail);
    }

    pub fn record_ask(hold: &str, name: &str, step: &Value) {
        record("ask", hold, format!("{name} {} {}", text(&step["mode"]), step["limit"]));
    }

    pub fn record_grant(hold: &str, slot: Option<u32>) {
        let wall_clock = UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        record("grant", hold, format!("{wall_clock} {}", slot.unwrap_or(0)));
    }

    pub fn record_error(hold: &str, error: &Error) {
        if matches!(error, Error::Timeout { .. }) {
            return record("busy", hold, "");
        }
        record(if error.is_retryable() { "outage" } else { "error" }, hold, Value::from(error.to_string()));
    }

    /// What `Held` and `HeldAll` have in common.
    trait Guard: Send + 'static {
        /// The hold whose token is drawn.
        fn fenced(&self, step: &Value) -> &Held;
        fn lost(&self) -> bool;
        fn told(&self) -> impl Future<Output = bool>;
        fn free(&self, step: &Value) -> impl Future<Output = crosslock::Result<()>>;
    }

    impl Guard for Held {
        fn fenced(&self, _: &Value) -> &Held {
            self
        }

        fn lost(&self) -> bool {
            self.is_lost()
        }

        fn told(&self) -> impl Future<Output = bool> {
            self.wait_lost()
        }

        async fn free(&self, step: &Value) -> crosslock::Result<()> {
            if step["mode"] == "thread" { self.release_blocking() } else { self.release().await }
        }
    }

    impl Guard for HeldAll {
        fn fenced(&self, step: &Value) -> &Held {
            &self[text(&step["name"]).split(',').next().unwrap()]
        }

        fn lost(&self) -> bool {
            self.is_lost()
        }

        fn told(&self) -> impl Future<Output = bool> {
            self.wait_lost()
        }

        async fn free(&self, _: &Value) -> crosslock::Result<()> {
            self.release().await
        }
    }

    fn check(hold: &str, held: &impl Guard) -> bool {
        let before = now();
        let is_lost = held.lost();
        if is_lost {
            record("lost", hold, "")
        } else {
            record_at(before, "valid", hold, "")
        }
        !is_lost
    }

    async fn work(
        hold: &str,
        held: &impl Guard,
        step: &Value,
        mut resource: Option<&mut UnixStream>,
    ) -> bool {
        let (until, fenced, mut token) = (now() + seconds(&step["hold"]), held.fenced(step), None);
        if step["fence"] == true && check(hold, held) {
            let is_blocking = step["mode"] == "thread";
            match if is_blocking { fenced.fencing_token_blocking() } else { fenced.fencing_token().await } {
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
                let line = format!("{hold} {}#{} {token}\n", fenced.name(), fenced.slot().unwrap_or(0));
                resource.write_all(line.as_bytes()).await.unwrap();
                resource.read_u8().await.unwrap();
            }
            if !is_valid || now() >= until || is_flagged("faults_ended") {
                return is_valid;
            }
            sleep(seconds(&PLAN["check_every"])).await;
            turn += 1;
        }
    }

    async fn use_hold(hold: &str, held: &impl Guard, step: &Value, resource: &mut UnixStream) {
        let told = held.told();
        if !work(hold, held, step, (step["writes"] == true).then_some(resource)).await
            && timeout(seconds(&PLAN["told_within"]), told).await == Ok(true)
        {
            record("told", hold, "");
        }
        record("release", hold, "");
    }

    async fn run_once(client: &Client, hold: &str, step: &Value, resource: &mut UnixStream) {
        let (name, mode) = (text(&step["name"]), text(&step["mode"]));
        let once = client.once(name, seconds(&step["limit"])).retry(mode == "once");
        let (once, mut has_begun) = (once.timeout(seconds(&step["timeout"])), false);
        record_ask(hold, name, step);
        // The work's own failure is `None`.
        let work = async |held: &Held| {
            record_grant(hold, None);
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
            record_grant(&hold, None);
            work(&hold, &*held, &terms[TERMS_ENDED.load(Ordering::Relaxed) % terms.len()], None).await;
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

    async fn take<G: Guard>(lock: Lock<G>, hold: &str, name: &str, step: &Value, resource: &mut UnixStream) {
        let lock = lock.timeout(seconds(&step["timeout"])).metadata(hold);
        record_ask(hold, name, step);
        let answer = match step["cancel"].as_f64() {
            Some(after) => timeout(Duration::from_secs_f64(after), lock.acquire()).await,
            None if step["mode"] == "thread" => Ok(lock.acquire_blocking()),
            None => Ok(lock.acquire().await),
        };
        let held = match answer {
            Ok(Ok(held)) => held,
            Ok(Err(error)) => return record_error(hold, &error),
            Err(_) => return record("cancel", hold, ""),
        };
        record_grant(hold, held.fenced(step).slot());
        use_hold(hold, &held, step, resource).await;
        match held.free(step).await {
            Ok(()) => record("released", hold, ""),
            Err(Error::Lost { .. }) => record("raised", hold, ""),
            Err(error) => panic!("{error}"),
        }
    }

    async fn attempt(client: &Client, hold: &str, step: &Value, resource: &mut UnixStream) {
        let name = &text(&step["name"]).replace('#', hold);
        let lock = match text(&step["mode"]) {
            "once" | "no-retry" => return run_once(client, hold, step, resource).await,
            "lease" => return lease::attempt(client, hold, step).await,
            "all" => return take(client.lock_all(name.split(',')), hold, name, step, resource).await,
            "semaphore" => client.semaphore(name, step["limit"].as_u64().unwrap() as u32),
            "shared" => client.lock(name).shared(),
            "max-hold" => client.lock(name).max_hold(seconds(&step["limit"])),
            _ => client.lock(name),
        };
        take(lock, hold, name, step, resource).await;
    }

    async fn task(client: Client, index: usize, steps: &Value) {
        let mut resource = UnixStream::connect(text(&PLAN["resource"])).await.unwrap();
        let (mut due, mut database) = (now(), None);
        let steps = steps.as_array().unwrap().iter().cycle().enumerate();
        for (number, step) in steps.take_while(|_| !is_flagged("stop")) {
            let hold = format!("{}.{index}.{number}", text(&PLAN["label"]));
            if step["mode"] == "transaction" {
                transaction::attempt(&client, &mut database, &hold, step).await;
            } else {
                attempt(&client, &hold, step, &mut resource).await;
            }
            if !seconds(&step["rest"]).is_zero() {
                due = if step["paced"] == true { due } else { now() } + seconds(&step["rest"]);
                sleep(due.saturating_sub(now())).await;
            }
        }
    }
}
