//! The command on Windows. This process joins a job object that kills its members when the process ends, so the
//! command and its children never outlive it. There is no TERM, and the console delivers Ctrl-C by itself.

use std::io;
use std::process::{Child, Command};
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::thread::Thread;
use std::time::Duration;

use windows_sys::Win32::Foundation::{CloseHandle, HANDLE};
use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
    JOBOBJECT_BASIC_ACCOUNTING_INFORMATION, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectBasicAccountingInformation, JobObjectExtendedLimitInformation, QueryInformationJobObject,
    SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, OpenProcess, PROCESS_SET_QUOTA, PROCESS_TERMINATE,
};

use super::State;
use crate::failure::code;

const SIGINT: i32 = 2;
/// The end of a process wakes nobody, so it is polled for.
const LONGEST_WAIT: Duration = Duration::from_millis(20);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);
static WAITER: OnceLock<Thread> = OnceLock::new();

pub fn foreground_width() -> Option<usize> {
    Some(80)
}

fn checked(result: i32) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// This process changes nothing that the command inherits.
#[derive(Clone, Copy)]
pub struct Inherited;

impl Inherited {
    pub fn set_aside() -> Inherited {
        Inherited
    }
}

pub struct Signals;

impl Wake for Signals {
    fn wake(self: Arc<Self>) {
        WAITER.get().into_iter().for_each(Thread::unpark);
    }
}

impl Signals {
    pub fn catch() -> io::Result<Signals> {
        unsafe extern "system" fn note(_event: u32) -> i32 {
            INTERRUPTED.store(true, Ordering::SeqCst);
            1
        }
        WAITER.get_or_init(std::thread::current);
        // SAFETY: the handler only stores to an atomic.
        checked(unsafe { SetConsoleCtrlHandler(Some(note), 1) }).map(|()| Signals)
    }

    pub fn is_fatal(_signal: i32) -> bool {
        true
    }

    pub fn waker(&self) -> Waker {
        Arc::new(Signals).into()
    }

    pub fn wait(&self, limit: Duration) -> impl Iterator<Item = i32> + use<> {
        std::thread::park_timeout(limit.min(LONGEST_WAIT));
        INTERRUPTED.swap(false, Ordering::SeqCst).then_some(SIGINT).into_iter()
    }
}

pub struct Watchdog;

impl Watchdog {
    pub fn start() -> io::Result<Watchdog> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        let (limits, size) = (std::ptr::from_ref(&limits).cast(), size_of_val(&limits) as u32);
        // SAFETY: `limits` is of the kind and size given. The handle stays open until the process ends.
        unsafe {
            let job = CreateJobObjectW(null(), null());
            checked(SetInformationJobObject(job, JobObjectExtendedLimitInformation, limits, size))?;
            checked(AssignProcessToJobObject(job, GetCurrentProcess())).map(|()| Watchdog)
        }
    }

    /// Nothing here acts for a suspended process.
    pub fn kill_at(&self, _deadline: Duration) {}
}

pub struct Job {
    child: Child,
    /// A nested job object, without this process.
    job_object: HANDLE,
    was_interrupted: bool,
}

impl Job {
    pub fn start(mut command: Command, _watchdog: Watchdog, _inherited: Inherited) -> io::Result<Job> {
        let mut job = Job { child: command.spawn()?, job_object: null_mut(), was_interrupted: false };
        // SAFETY: the attributes and the name may be null, and a null handle makes the later calls fail.
        unsafe {
            job.job_object = CreateJobObjectW(null(), null());
            let process = OpenProcess(PROCESS_SET_QUOTA | PROCESS_TERMINATE, 0, job.child.id());
            // It fails for a command that has already ended.
            AssignProcessToJobObject(job.job_object, process);
            CloseHandle(process);
        }
        Ok(job)
    }

    pub fn watchdog(&self) -> &Watchdog {
        &Watchdog
    }

    pub fn was_interrupted(&self) -> bool {
        self.was_interrupted
    }

    pub(super) fn state(&mut self) -> State {
        let Ok(Some(status)) = self.child.try_wait() else { return State::Running };
        let mut counts = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        let (into, size) = (std::ptr::from_mut(&mut counts).cast(), size_of_val(&counts) as u32);
        // SAFETY: `counts` is of the kind and size given. A null handle makes the call fail, and leaves it zero.
        unsafe {
            QueryInformationJobObject(
                self.job_object,
                JobObjectBasicAccountingInformation,
                into,
                size,
                null_mut(),
            )
        };
        if counts.ActiveProcesses > 0 {
            return State::Lingering;
        }
        State::Gone(status.code().and_then(|code| code.try_into().ok()).unwrap_or(code::FAILED))
    }

    pub fn terminate(&mut self) {
        self.kill();
    }

    pub fn kill(&mut self) {
        // SAFETY: the handle is this job's own, or null.
        unsafe { TerminateJobObject(self.job_object, code::LOST.into()) };
        drop(self.child.kill());
    }

    pub fn handle(&mut self, _signal: i32) {
        self.was_interrupted = true;
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.kill();
    }
}
