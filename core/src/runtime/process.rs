//! The one background runtime of a process. A forked child gets its own, and leaks its parent's.

use std::any::Any;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::task::{Context, Poll, ready};
use std::thread;

use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::oneshot;

use super::ProcessBound;
use super::background::Background;
use super::descriptors::Descriptors;
use super::exit::{self, ExitHook, Releases};
use super::task::{self, Task};
use crate::base::{Error, NOTICED_PAUSE, Result};

/// Not a mutex or a `Once`: a fork could copy either in its locked state.
static CURRENT: AtomicPtr<Process> = AtomicPtr::new(std::ptr::null_mut());

const CUT_OFF: &str = "this process has closed crosslock's file descriptors, and cannot lock again; \
                       close descriptors only before the first lock, or in a forked child";

#[cfg(test)]
thread_local! {
    static SIMULATED: std::cell::Cell<Option<&'static Process>> = const { std::cell::Cell::new(None) };
}

pub(crate) struct Process {
    pub runtime: Handle,
    pub(super) background: Background,
    pub id: u32,
    pub releases: Releases,
    pub(super) slot: OnceLock<&'static dyn ExitHook>,
    descriptors: Option<Descriptors>,
    /// The program has closed the descriptors. Their numbers may be its own files by now, so nothing may run.
    is_cut_off: AtomicBool,
    has_early_timer: AtomicBool,
}

/// The result of a task. Dropping it ends the task at once, so that the next call does not take that for a rival.
struct Call<T> {
    process: &'static Process,
    /// Until it has ended.
    task: Option<Arc<Task>>,
    /// Dropping it has the background end the task, if the caller could not.
    result: oneshot::Receiver<Result<T>>,
}

impl<T> Future for Call<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let result = ready!(self.result.poll_unpin(context));
        self.task = None;
        Poll::Ready(result.unwrap_or_else(|_| Err(Error::refused("a bug in crosslock panicked"))))
    }
}

impl<T> Drop for Call<T> {
    fn drop(&mut self) {
        self.task.take().filter(|_| self.process.is_intact()).inspect(|task| task.abort());
    }
}

impl Process {
    /// This process's runtime, started on first use.
    pub fn current() -> Result<&'static Process> {
        if let Some(process) = Process::running() {
            return if process.is_intact() { Ok(process) } else { Err(Error::refused(CUT_OFF)) };
        }
        #[cfg(unix)]
        watch_fork_and_exit()?;
        let cannot_start = |cause| Error::unreachable(format!("cannot start the background thread: {cause}"));
        let fillers = Descriptors::make_room().map_err(cannot_start)?;
        let (start, started) = mpsc::channel::<(&Process, Runtime)>();
        thread::Builder::new()
            .name(exit::THREAD_NAME.into())
            .spawn(move || started.recv().map(|(process, runtime)| process.background.run(runtime)))
            .map_err(cannot_start)?;
        // One thread: the work is tiny, and a reply then reaches the engine without changing threads.
        let runtime = Builder::new_current_thread()
            .max_blocking_threads(8)
            .thread_name(exit::THREAD_NAME)
            .on_thread_park(stop_if_cut_off)
            .on_thread_unpark(stop_if_cut_off)
            .enable_all()
            .build()
            .map_err(cannot_start)?;
        drop(fillers);
        let process = Process::on(runtime.handle().clone(), Descriptors::of(runtime.handle()));
        let address = std::ptr::from_ref(process).cast_mut();
        if CURRENT
            .compare_exchange(std::ptr::null_mut(), address, Ordering::AcqRel, Ordering::Acquire)
            .is_err()
        {
            runtime.shutdown_background();
            return Process::current();
        }
        drop(start.send((process, runtime)));
        Ok(process)
    }

    fn on(runtime: Handle, descriptors: Option<Descriptors>) -> &'static Process {
        Box::leak(Box::new(Process {
            runtime,
            background: Background::default(),
            id: std::process::id(),
            releases: Releases::default(),
            slot: OnceLock::new(),
            descriptors,
            is_cut_off: AtomicBool::new(false),
            has_early_timer: AtomicBool::new(false),
        }))
    }

    /// Makes `runtime` that of a process of its own, which only this thread sees.
    #[cfg(test)]
    pub fn simulate(runtime: Handle) {
        SIMULATED.set(Some(Process::on(runtime, None)));
    }

    /// The one value that this process keeps for the engine, which `make` gives on first use.
    pub fn slot<T: ExitHook>(&self, make: impl FnOnce() -> &'static T) -> &'static T {
        let value: &dyn Any = *self.slot.get_or_init(|| make());
        value.downcast_ref().expect("the slot has one user")
    }

    pub fn running() -> Option<&'static Process> {
        #[cfg(test)]
        if let Some(process) = SIMULATED.get() {
            return Some(process);
        }
        // SAFETY: the pointer is null or comes from `Box::leak`, and is only ever read through.
        unsafe { CURRENT.load(Ordering::Acquire).as_ref() }
    }

    /// False in a forked child, and once the descriptors are known to be closed.
    pub fn is_current(&self) -> bool {
        Process::running().is_some_and(|running| std::ptr::eq(running, self))
            && !self.is_cut_off.load(Ordering::Relaxed)
    }

    /// Why something of this process is out of reach, given what to say if that is by a fork.
    pub fn why_not_current(&self, if_forked: &'static str) -> &'static str {
        if self.is_cut_off.load(Ordering::Relaxed) { CUT_OFF } else { if_forked }
    }

    /// Asks the system whether the descriptors are still open.
    pub(super) fn is_intact(&self) -> bool {
        if self.descriptors.as_ref().is_some_and(Descriptors::were_closed) {
            self.is_cut_off.store(true, Ordering::Relaxed);
        }
        !self.is_cut_off.load(Ordering::Relaxed)
    }

    /// Runs `work` here up to its first wait, and the rest in the background.
    /// Work that needs no wait, like an uncontended file lock, thus never changes threads.
    pub fn start(&'static self, work: impl Future<Output = ()> + Send + 'static) {
        self.start_task(work);
    }

    fn start_task(&'static self, work: impl Future<Output = ()> + Send + 'static) -> Option<Arc<Task>> {
        if !self.is_intact() {
            std::mem::forget(work);
            return None;
        }
        let task = task::start(&self.runtime, work);
        self.keep_early_timer();
        Some(task)
    }

    /// tokio wakes its thread for each timer that is due before all others, as a lone request's would be. In a run of
    /// requests this one is always earlier, which saves a third of all wake-ups.
    fn keep_early_timer(&'static self) {
        if !self.has_early_timer.swap(true, Ordering::Relaxed) {
            self.runtime.spawn(async {
                tokio::time::sleep(NOTICED_PAUSE / 2).await;
                self.has_early_timer.store(false, Ordering::Relaxed);
            });
        }
    }

    /// Starts `work`, and gives its result to any executor. Dropping the returned future drops the work.
    pub fn run<T, W>(&'static self, work: W) -> impl Future<Output = Result<T>> + Send + use<T, W>
    where
        T: Send + 'static,
        W: Future<Output = Result<T>> + Send + 'static,
    {
        let (mut sender, result) = oneshot::channel();
        // Boxed, or the task would hold the work twice: as captured, and as polled.
        let work = Box::pin(work);
        let task = self.start_task(async move {
            tokio::select! {
                biased;
                () = sender.closed() => {}
                result = work => drop(sender.send(result)),
            }
        });
        self.bind(Call { process: self, task, result })
    }

    /// Makes `work` fail, untouched, if it is carried into a forked child.
    pub fn bind<T, W>(&'static self, work: W) -> impl Future<Output = Result<T>> + Send + use<T, W>
    where
        W: Future<Output = Result<T>> + Send + Unpin,
    {
        let mut work = ProcessBound::new(self, work);
        std::future::poll_fn(move |context| match work.get_mut() {
            Some(work) => work.poll_unpin(context),
            None => {
                let why = self.why_not_current("this call began in the parent of a forked process");
                Poll::Ready(Err(Error::refused(why)))
            }
        })
    }
}

fn stop_if_cut_off() {
    let is_ours = || thread::current().name() == Some(exit::THREAD_NAME);
    while is_ours() && Process::running().is_some_and(|process| !process.is_intact()) {
        thread::park();
    }
}

#[cfg(unix)]
fn watch_fork_and_exit() -> Result<()> {
    static WATCHING: AtomicBool = AtomicBool::new(false);

    extern "C" fn in_forked_child() {
        Process::running().iter().flat_map(|parent| &parent.descriptors).for_each(Descriptors::close_sockets);
        CURRENT.store(std::ptr::null_mut(), Ordering::Release);
    }

    // Racing threads may each register the handlers, which do no harm when run twice.
    if !WATCHING.load(Ordering::Acquire) {
        // SAFETY: the fork handler makes only async-signal-safe calls, and neither unwinds.
        let failed = unsafe {
            libc::pthread_atfork(None, None, Some(in_forked_child)) != 0 || libc::atexit(exit::at_exit) != 0
        };
        if failed {
            return Err(Error::unreachable("cannot register the fork and exit handlers"));
        }
        WATCHING.store(true, Ordering::Release);
    }
    Ok(())
}
