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

use super::process_group::ProcessGroup;
use super::signals::{is_readable, send, with_signals_blocked};

/// Timers stand still during a suspend, so a long wait looks at the clock this often.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// Killed processes may stay on as zombies, so the wait for them to vanish has an end.
const TIME_TO_DIE: Duration = Duration::from_millis(250);

/// A message is one of these bytes and a number.
const KILL_AT: u8 = 0;
const WATCH_GROUP: u8 = 1;
const WATCH_SESSION: u8 = 2;

pub struct Watchdog {
    pid: pid_t,
    socket: UnixStream,
}

impl Watchdog {
    pub fn start() -> io::Result<Watchdog> {
        let (socket, child_end) = UnixStream::pair()?;
        let (pid, socket) = with_signals_blocked(|| match fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                drop(socket);
                watch(child_end);
                // SAFETY: this ends the process, without running the parent's exit handlers.
                unsafe { libc::_exit(0) }
            }
            pid => Ok((pid, socket)),
        })?;
        let mut watchdog = Watchdog { pid, socket };
        // This byte says that it has left our session.
        watchdog.socket.read_exact(&mut [0])?;
        watchdog.socket.set_nonblocking(true)?;
        Ok(watchdog)
    }

    /// Has the command killed at this reading of [`uptime`], unless a later call moves it.
    pub fn kill_at(&self, deadline: Duration) {
        // If the watchdog has been killed, this process still does the same job.
        drop(send_message(&self.socket, KILL_AT, u64::try_from(deadline.as_nanos()).unwrap_or(u64::MAX)));
    }

    /// For the command to call before its exec, so that there is no moment at which it runs unwatched.
    pub(super) fn group_registration(&self) -> io::Result<impl Fn(ProcessGroup) -> io::Result<()> + use<>> {
        let socket = self.socket.try_clone()?;
        Ok(move |group: ProcessGroup| {
            send_message(
                &socket,
                if group.has_own_session { WATCH_SESSION } else { WATCH_GROUP },
                group.leader as u64,
            )
        })
    }
}

impl Drop for Watchdog {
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

fn send_message(mut socket: &UnixStream, kind: u8, number: u64) -> io::Result<()> {
    let mut message = [kind; 9];
    message[1..].copy_from_slice(&number.to_ne_bytes());
    socket.write_all(&message)
}

fn watch(mut socket: UnixStream) {
    // Out of reach of whatever kills or stops the parent's whole group or session, as an outer `run` does.
    // SAFETY: the call takes no arguments.
    unsafe { libc::setsid() };
    if socket.write_all(&[0]).is_err() {
        return;
    }
    let (mut group, mut kill_at) = (None, Duration::MAX);
    loop {
        let time_left = if group.is_some() { kill_at.saturating_sub(uptime()) } else { Duration::MAX };
        if is_readable(&socket, time_left.min(LONGEST_WAIT)) {
            let mut message = [0; 9];
            if socket.read_exact(&mut message).is_err() {
                break;
            }
            let [kind, number @ ..] = message;
            match (kind, u64::from_ne_bytes(number)) {
                (KILL_AT, nanos) => kill_at = Duration::from_nanos(nanos),
                (_, pid) => {
                    group =
                        Some(ProcessGroup { leader: pid as pid_t, has_own_session: kind == WATCH_SESSION })
                }
            }
        } else if time_left.is_zero() {
            break;
        }
    }
    let give_up_at = uptime() + TIME_TO_DIE;
    while group.is_some_and(|group| group.signal(SIGKILL)) && uptime() < give_up_at {
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Skips the fork handlers, which would close the lock's descriptors. With no exit signal, the child is also
/// hidden from `waitpid(-1)`.
#[cfg(target_os = "linux")]
fn fork() -> pid_t {
    const NONE: libc::c_long = 0;
    // SAFETY: with only an exit signal and no stack this is a fork, and the child keeps to async-signal-safe calls.
    let clone =
        |signal: libc::c_long| unsafe { libc::syscall(libc::SYS_clone, signal, NONE, NONE, NONE, NONE) }
            as pid_t;
    let pid = match clone(NONE) {
        // QEMU, which runs containers that were made for another processor, insists on the usual signal.
        -1 => clone(libc::SIGCHLD.into()),
        pid => pid,
    };
    if pid == 0 {
        // Under another name it survives `killall crosslock`. Users see this name, so it stays.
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
