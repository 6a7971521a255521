//! The command and the file store, with nothing but Rust and the system's shell, so that they run on every platform.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crosslock::Client;
use serde_json::Value;
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);
const SHELL: [&str; 2] = if cfg!(windows) { ["cmd", "/c"] } else { ["sh", "-c"] };
/// Prints its fencing token, and lasts until its input ends.
const JOB: &str =
    if cfg!(windows) { "echo %CROSSLOCK_FENCE%& set /p line=& exit 0" } else { "echo $CROSSLOCK_FENCE; cat" };
/// As [`JOB`], but a child does the lasting.
const BACKGROUND_JOB: &str = if cfg!(windows) {
    "echo %CROSSLOCK_FENCE%& start /b cmd /c set /p line="
} else {
    "echo $CROSSLOCK_FENCE; exec 3<&0; cat <&3 &"
};

struct Folder {
    url: String,
    path: TempDir,
}

impl Folder {
    fn new() -> Folder {
        let path = tempfile::Builder::new().prefix("some locks é").tempdir().unwrap();
        Folder { url: format!("file:///{}", path.path().to_str().unwrap().trim_start_matches('/')), path }
    }

    fn client(&self) -> Client {
        crosslock::connect(&self.url).unwrap()
    }

    fn crosslock(&self, arguments: &[&str]) -> Command {
        // An emulator, where the kernel cannot start this platform's programs.
        let runner = std::env::var("CROSSLOCK_TEST_RUNNER").unwrap_or_default();
        let mut words = runner.split_whitespace().chain([env!("CARGO_BIN_EXE_crosslock")]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args(arguments).env("CROSSLOCK_URL", &self.url);
        command
    }

    fn command(&self, options: &[&str], script: &str) -> Command {
        self.crosslock(&[&["run"], options, &["--"], &SHELL, &[script]].concat())
    }

    fn run(&self, options: &[&str], script: &str) -> Option<i32> {
        self.command(options, script).status().unwrap().code()
    }

    fn start(&self, options: &[&str]) -> Job {
        self.start_script(options, JOB)
    }

    /// Returns when the script has printed its token.
    fn start_script(&self, options: &[&str], script: &str) -> Job {
        let mut run =
            self.command(options, script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut output, mut line) = (BufReader::new(run.stdout.take().unwrap()), String::new());
        output.read_line(&mut line).unwrap();
        Job { run, output, fence: line.trim().parse().unwrap() }
    }

    fn holders(&self) -> Vec<Value> {
        let output = self.crosslock(&["status", "--json"]).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["holders"].as_array().unwrap().clone()
    }
}

struct Job {
    run: Child,
    output: BufReader<ChildStdout>,
    fence: u64,
}

impl Job {
    fn finish(mut self) {
        drop(self.run.stdin.take());
        assert!(self.run.wait().unwrap().success());
    }

    /// Its input stays open, so only its death ends its output. Gives the exit code of `run`.
    fn wait_for_death(mut self) -> Option<i32> {
        let (ended, end) = std::sync::mpsc::channel();
        std::thread::spawn(move || ended.send(self.output.read_to_end(&mut Vec::new()).is_ok()));
        assert_eq!(end.recv_timeout(PATIENCE), Ok(true));
        self.run.wait().unwrap().code()
    }
}

#[test]
fn the_command_and_the_library_exclude_each_other_and_tokens_rise() {
    let folder = Folder::new();
    let lock = folder.client().lock("job");
    let job = folder.start(&["job"]);
    assert!(lock.try_acquire_blocking().unwrap().is_none());
    let first = job.fence;
    job.finish();

    let held = lock.try_acquire_blocking().unwrap().unwrap();
    let second = held.fencing_token_blocking().unwrap();
    assert_eq!(folder.run(&["-w", "100ms", "job"], "exit 3"), Some(75));
    held.release_blocking().unwrap();

    let job = folder.start(&["-n", "job"]);
    assert!(first < second && second < job.fence);
    job.finish();
}

#[test]
fn run_gives_the_commands_exit_code_or_its_own_and_leaves_no_lock() {
    let folder = Folder::new();
    assert_eq!(folder.run(&["job"], "exit 3"), Some(3));
    let missing = folder.crosslock(&["run", "job", "--", "no-such-program"]).output().unwrap();
    assert_eq!(missing.status.code(), Some(127));
    let left: Vec<_> =
        folder.path.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(left, [".fence"]);
}

#[test]
fn killing_run_kills_its_command_and_frees_the_lock() {
    let folder = Folder::new();
    let mut job = folder.start(&["job"]);
    let [holder] = &folder.holders()[..] else { panic!("one holder") };
    assert_eq!((&holder["name"], &holder["pid"]), (&"job".into(), &job.run.id().into()));
    job.run.kill().unwrap();
    job.wait_for_death();
    folder.client().lock("job").timeout(PATIENCE).acquire_blocking().unwrap().release_blocking().unwrap();
}

#[test]
fn the_lock_is_kept_for_a_child_that_outlives_the_command() {
    let folder = Folder::new();
    let job = folder.start_script(&["job"], BACKGROUND_JOB);
    assert_eq!(folder.run(&["-w", "2s", "job"], "exit 0"), Some(75));
    job.finish();
}

#[test]
fn max_hold_stops_the_command() {
    assert_eq!(Folder::new().start(&["--max-hold", "3s", "job"]).wait_for_death(), Some(70));
}

#[test]
fn readers_overlap_and_keep_a_writer_out_until_the_last_has_left() {
    let folder = Folder::new();
    let [first, second] = [(); 2].map(|()| folder.start(&["-s", "-n", "job"]));
    first.finish();
    assert_eq!(folder.run(&["-n", "job"], "exit 0"), Some(75));
    second.finish();
    let writer = folder.start(&["-n", "job"]);
    assert_eq!(folder.run(&["-s", "-n", "job"], "exit 0"), Some(75));
    writer.finish();
}

#[test]
fn a_semaphore_lets_in_as_many_as_its_limit() {
    let (folder, options) = (Folder::new(), ["--limit", "2", "-n", "job"]);
    let jobs = [(); 2].map(|()| folder.start(&options));
    assert_eq!(folder.run(&options, "exit 0"), Some(75));
    jobs.into_iter().for_each(Job::finish);
}

#[test]
fn once_repeats_a_failure_and_skips_after_a_success_until_it_is_cleared() {
    let folder = Folder::new();
    let once = |script| folder.run(&["--once", "1h", "-E", "9", "job"], script);
    assert_eq!(["exit 3", "exit 0", "exit 3"].map(once), [Some(3), Some(0), Some(9)]);
    assert!(folder.crosslock(&["clear-once", "job"]).output().unwrap().status.success());
    assert_eq!(once("exit 3"), Some(3));
}

#[test]
fn names_that_a_file_system_would_confuse_are_different_locks() {
    let (folder, long) = (Folder::new(), "long".repeat(100));
    let mut names = ["a", "A", "a.", "a ", "a:b", "a/b", r"a\b", "..", "NUL", "con", "a*?", "é", "É", &long];
    let client = folder.client();
    let holds = names.map(|name| client.lock(name).try_acquire_blocking().unwrap().expect(name));
    let holders = folder.holders();
    let mut listed: Vec<_> = holders.iter().map(|holder| holder["name"].as_str().unwrap()).collect();
    listed.sort_unstable();
    names.sort_unstable();
    assert_eq!(listed, names);
    holds.into_iter().for_each(|held| held.release_blocking().unwrap());
}

#[test]
fn clients_that_race_for_one_file_never_overlap() {
    let (folder, is_inside) = (Folder::new(), AtomicBool::new(false));
    let take_turns = || {
        let lock = folder.client().lock("job").timeout(PATIENCE);
        for _ in 0..50 {
            let held = lock.acquire_blocking().unwrap();
            assert!(!is_inside.swap(true, Ordering::SeqCst));
            std::thread::sleep(Duration::from_micros(200));
            is_inside.store(false, Ordering::SeqCst);
            held.release_blocking().unwrap();
        }
    };
    std::thread::scope(|threads| (0..4).for_each(|_| drop(threads.spawn(take_turns))));
}

#[test]
fn doctor_passes_a_folder() {
    let output = Folder::new().crosslock(&["doctor"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
