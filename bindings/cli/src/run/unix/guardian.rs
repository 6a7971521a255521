//! A second process, which kills the command when this one cannot: because it was killed, or is stopped.
//!
//! It is a fork with no exec, so it works the same under Python and Node. As the parent has threads, it may only
//! make async-signal-safe calls. It keeps copies of the parent's descriptors, so on Linux a lock that lives in a
//! file or a connection is not freed by the parent's death until the command is dead too.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crosslock::internal::uptime;
use libc::{SIGKILL, pid_t};

use super::family::Family;
use super::signals::{is_readable, send, with_signals_blocked};

/// Timers stand still during a suspend, so a long wait looks at the clock this often.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// Killed processes may stay on as zombies, so the wait for them to vanish has an end.
const TIME_TO_DIE: Duration = Duration::from_millis(250);

/// A message is one of these bytes and a number.
const KILL_AT: u8 = 0;
const WATCH_GROUP: u8 = 1;
const WATCH_SESSION: u8 = 2;

pub struct Guardian {
    pid: pid_t,
    line: UnixStream,
}

impl Guardian {
    pub fn start() -> io::Result<Guardian> {
        let (line, far_end) = UnixStream::pair()?;
        let (pid, line) = with_signals_blocked(|| match fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(line);
                guard(far_end);
                // SAFETY: this ends the process, without running the parent's exit handlers.
                unsafe { libc::_exit(0) }
            }
            pid => Ok((pid, line)),
        })?;
        let mut guardian = Guardian { pid, line };
        // This byte says that it has left our session.
        guardian.line.read_exact(&mut [0])?;
        guardian.line.set_nonblocking(true)?;
        Ok(guardian)
    }

    /// Has the command killed at this reading of [`uptime`], unless a later call moves it.
    pub fn kill_at(&self, deadline: Duration) {
        // If the guardian has been killed, this process still does the same job.
        drop(tell(&self.line, KILL_AT, u64::try_from(deadline.as_nanos()).unwrap_or(u64::MAX)));
    }

    /// For the command to call before its exec, so that there is no moment at which it runs unguarded.
    pub(super) fn enlister(&self) -> io::Result<impl Fn(Family) -> io::Result<()> + use<>> {
        let line = self.line.try_clone()?;
        Ok(move |family: Family| {
            tell(
                &line,
                if family.has_own_session { WATCH_SESSION } else { WATCH_GROUP },
                family.leader as u64,
            )
        })
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        #[cfg(target_os = "linux")]
        const ANY_KIND: libc::c_int = libc::__WALL;
        #[cfg(not(target_os = "linux"))]
        const ANY_KIND: libc::c_int = 0;
        // SAFETY: the status may be null.
        let wait = |flags| unsafe { libc::waitpid(self.pid, std::ptr::null_mut(), flags | ANY_KIND) };
        if wait(libc::WNOHANG) == 0 {
            send(self.pid, SIGKILL);
            wait(0);
        }
    }
}

fn tell(mut line: &UnixStream, kind: u8, number: u64) -> io::Result<()> {
    let mut message = [kind; 9];
    message[1..].copy_from_slice(&number.to_ne_bytes());
    line.write_all(&message)
}

fn guard(mut line: UnixStream) {
    // Out of reach of whatever kills or stops the parent's whole group or session, as an outer `run` does.
    // SAFETY: the call takes no arguments.
    unsafe { libc::setsid() };
    if line.write_all(&[0]).is_err() {
        return;
    }
    let (mut family, mut kill_at) = (None, Duration::MAX);
    loop {
        let time_left = if family.is_some() { kill_at.saturating_sub(uptime()) } else { Duration::MAX };
        if is_readable(&line, time_left.min(LONGEST_WAIT)) {
            let mut message = [0; 9];
            if line.read_exact(&mut message).is_err() {
                break;
            }
            let [kind, number @ ..] = message;
            match (kind, u64::from_ne_bytes(number)) {
                (KILL_AT, nanos) => kill_at = Duration::from_nanos(nanos),
                (_, pid) => {
                    family = Some(Family { leader: pid as pid_t, has_own_session: kind == WATCH_SESSION })
                }
            }
        } else if time_left.is_zero() {
            break;
        }
    }
    let give_up_at = uptime() + TIME_TO_DIE;
    while family.is_some_and(|family| family.signal(SIGKILL)) && uptime() < give_up_at {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Skips the fork handlers, which would close the lock's descriptors. With no exit signal, the child is also
/// hidden from `waitpid(-1)`.
#[cfg(target_os = "linux")]
fn fork() -> pid_t {
    const NONE: libc::c_long = 0;
    // SAFETY: with no flags and no stack this is a fork, and the child keeps to async-signal-safe calls.
    let pid = unsafe { libc::syscall(libc::SYS_clone, NONE, NONE, NONE, NONE, NONE) } as pid_t;
    if pid == 0 {
        // Under another name it survives `killall crosslock`.
        // SAFETY: the name is a C string.
        unsafe { libc::prctl(libc::PR_SET_NAME, c"lock-guardian".as_ptr()) };
    }
    pid
}

#[cfg(not(target_os = "linux"))]
fn fork() -> pid_t {
    // SAFETY: the child keeps to async-signal-safe calls.
    unsafe { libc::fork() }
}
