//! Tasks that may take a step on a caller's thread, which spares a lone caller a change of threads.
//!
//! Waking a sleeping thread costs more than all else that the client does for an uncontended lock. So work begins
//! on the caller's thread, and the background thread hears of it only when something wakes it, such as a reply.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex, TryLockError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::runtime::Handle;

use super::stack;
use crate::base::locked;

/// Whoever moves a task out of this state must see to its next step.
const WAITING: u8 = 0;
const STEPPING: u8 = 1;
const WOKEN: u8 = 2;

/// How often, and how far apart, [`Task::abort`] looks whether another thread has ended its step.
const ABORT_LOOKS: (u32, Duration) = (200, Duration::from_micros(100));

pub(super) struct Task {
    runtime: Handle,
    state: AtomicU8,
    /// The waker keeps the task alive to its end, so that dropping another never drops the work under some mutex.
    work: Mutex<Option<(BoxFuture<'static, ()>, Waker)>>,
}

/// What this thread does about a task that it wakes.
enum Offer {
    /// Leaves it to the background, until [`start`] is called.
    None,
    /// Will take its next step, after the present one.
    Open,
    Taken(Arc<Task>),
    /// In the background: will take the next step of each, which is cheaper than a task of tokio's for each.
    All(Vec<Arc<Task>>),
    /// Is taking that step. A chain of tasks that wake each other would otherwise overflow the stack.
    Used,
}

thread_local! {
    /// Without a destructor, so that it can be reached at any point of a thread's life.
    static OFFER: Cell<ManuallyDrop<Offer>> = const { Cell::new(ManuallyDrop::new(Offer::None)) };
}

fn replace_offer(offer: Offer) -> Offer {
    ManuallyDrop::into_inner(OFFER.replace(ManuallyDrop::new(offer)))
}

/// Runs `work` here up to its first wait, and the rest in the background. The first task that this wakes, such as
/// that of a connection with something to send, takes its next step here too. On a small stack no step is
/// taken here.
///
/// No step taken here may call `yield_now`, which would wait for the caller's own runtime.
pub(super) fn start(runtime: &Handle, work: impl Future<Output = ()> + Send + 'static) -> Arc<Task> {
    let started = Task::new(runtime.clone(), Box::pin(work));
    let task = started.clone();
    if !can_work_here() {
        task.step_in_background();
        return started;
    }
    let _context = runtime.enter();
    match replace_offer(Offer::Open) {
        Offer::None => {
            task.step_here();
            if let Offer::Taken(woken) = replace_offer(Offer::Used) {
                woken.step_here();
            }
            replace_offer(Offer::None);
        }
        outer => {
            replace_offer(outer);
            task.step_here();
        }
    }
    started
}

fn can_work_here() -> bool {
    stack::has_room() && !Handle::try_current().is_err_and(|cause| cause.is_thread_local_destroyed())
}

/// Leaves any task that `wake` wakes to the background, where it may find more to do at once.
#[cfg(feature = "redis")]
pub(crate) fn wake_in_background<T>(wake: impl FnOnce() -> T) -> T {
    let outer = replace_offer(Offer::Used);
    let result = wake();
    replace_offer(outer);
    result
}

/// Starts `work` in the background. Unlike a task of tokio's, it can take later steps in [`start`].
pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) {
    Task::new(Handle::current(), Box::pin(work)).step_in_background();
}

impl Task {
    fn new(runtime: Handle, work: BoxFuture<'static, ()>) -> Arc<Task> {
        let task = Arc::new(Task { runtime, state: AtomicU8::new(WOKEN), work: Mutex::new(None) });
        *locked(&task.work) = Some((work, task.clone().into()));
        task
    }

    fn step_in_background(self: Arc<Self>) {
        self.runtime.clone().spawn(async move {
            let outer = replace_offer(Offer::All(Vec::new()));
            self.step(|work, context| work.poll(context));
            if let Offer::All(woken) = replace_offer(Offer::Used) {
                woken.into_iter().for_each(Task::step_here);
            }
            replace_offer(outer);
        });
    }

    /// Drops the work on this thread, unless that cannot be done soon. A step under way could be waiting for this
    /// very thread, in a caller's waker.
    pub fn abort(&self) {
        let offer = replace_offer(Offer::None);
        let is_in_step = !matches!(offer, Offer::None);
        replace_offer(offer);
        for _ in (0..ABORT_LOOKS.0).take_while(|_| can_work_here()) {
            let work = match self.work.try_lock() {
                Ok(mut slot) => slot.take(),
                Err(TryLockError::WouldBlock) if !is_in_step => {
                    std::thread::sleep(ABORT_LOOKS.1);
                    continue;
                }
                Err(_) => return,
            };
            let _context = self.runtime.enter();
            return drop(catch_unwind(AssertUnwindSafe(|| drop(work))));
        }
    }

    /// Out of budget, the work would wait for the caller's own runtime, which the caller may be about to block.
    fn step_here(self: Arc<Self>) {
        self.step(|work, context| pin!(tokio::task::coop::unconstrained(work)).poll(context));
    }

    fn step(self: Arc<Self>, poll: fn(Pin<&mut (dyn Future<Output = ()> + Send)>, &mut Context) -> Poll<()>) {
        // A swap and not a store, so that this step sees all that was done before each wake-up.
        self.state.swap(STEPPING, Ordering::AcqRel);
        let mut slot = locked(&self.work);
        let Some((work, waker)) = &mut *slot else { return };
        let outcome = catch_unwind(AssertUnwindSafe(|| poll(work.as_mut(), &mut Context::from_waker(waker))));
        if !matches!(outcome, Ok(Poll::Pending)) {
            return drop(catch_unwind(AssertUnwindSafe(|| *slot = None)));
        }
        drop(slot);
        if self.state.compare_exchange(STEPPING, WAITING, Ordering::AcqRel, Ordering::Acquire).is_err() {
            self.step_in_background();
        }
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        if self.state.swap(WOKEN, Ordering::AcqRel) != WAITING {
            return;
        }
        match replace_offer(Offer::None) {
            Offer::Open => drop(replace_offer(Offer::Taken(self))),
            Offer::All(mut woken) => {
                woken.push(self);
                replace_offer(Offer::All(woken));
            }
            other => {
                replace_offer(other);
                self.step_in_background();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread::{self, ThreadId};

    use tokio::sync::{Semaphore, oneshot};

    use super::*;
    use crate::runtime::Process;

    fn runtime() -> &'static Handle {
        &Process::current().unwrap().runtime
    }

    /// A waiting task, the way to wake it, and the thread on which it then ran.
    fn sleeper() -> (oneshot::Sender<()>, mpsc::Receiver<ThreadId>) {
        let ((wake, woken), (report, reported)) = (oneshot::channel(), mpsc::channel());
        start(runtime(), async move {
            woken.await.unwrap();
            report.send(thread::current().id()).unwrap();
        });
        (wake, reported)
    }

    #[test]
    fn a_caller_takes_a_step_of_the_first_task_that_it_wakes_and_of_no_other() {
        let ((first, first_ran), (second, second_ran), (later, later_ran)) =
            (sleeper(), sleeper(), sleeper());
        start(runtime(), async move { [first, second].into_iter().for_each(|wake| wake.send(()).unwrap()) });
        later.send(()).unwrap();
        let here = thread::current().id();
        assert_eq!(first_ran.try_recv(), Ok(here));
        assert_ne!(second_ran.recv().unwrap(), here);
        assert_ne!(later_ran.recv().unwrap(), here);
    }

    #[test]
    fn a_long_chain_of_tasks_that_wake_each_other_does_not_grow_the_stack() {
        let (mut next, last_ran) = sleeper();
        for _ in 0..50_000 {
            let (wake, woken) = oneshot::channel();
            let successor = std::mem::replace(&mut next, wake);
            start(runtime(), async move {
                woken.await.unwrap();
                start(runtime(), async move { successor.send(()).unwrap() });
            });
        }
        start(runtime(), async move { next.send(()).unwrap() });
        assert_ne!(last_ran.recv().unwrap(), thread::current().id());
    }

    #[test]
    fn dropping_a_call_ends_its_work_at_once_even_in_the_middle_of_a_step() {
        for _ in 0..200 {
            let (in_use, (wake, woken)) = (Arc::new(()), oneshot::channel::<()>());
            let captured = in_use.clone();
            let call = Process::current().unwrap().run(async move {
                let _captured = captured;
                drop(woken.await);
                std::future::pending::<crate::base::Result<()>>().await
            });
            drop((wake, call));
            assert_eq!(Arc::strong_count(&in_use), 1);
        }
    }

    #[test]
    fn a_panic_ends_its_task_and_loses_no_other() {
        let (wake, ran) = sleeper();
        start(runtime(), async move {
            wake.send(()).unwrap();
            panic!("on purpose");
        });
        assert!(ran.try_recv().is_ok());
    }

    #[test]
    fn no_wake_up_is_lost_between_threads() {
        const EACH: usize = 5_000;
        let (permits, (report, reported)) = (Arc::new(Semaphore::new(0)), mpsc::channel());
        let taker = permits.clone();
        start(runtime(), async move {
            loop {
                taker.acquire().await.unwrap().forget();
                report.send(()).unwrap();
            }
        });
        let reported = Mutex::new(reported);
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    for _ in 0..EACH {
                        let permits = permits.clone();
                        start(runtime(), async move { permits.add_permits(1) });
                        locked(&reported).recv_timeout(std::time::Duration::from_secs(60)).unwrap();
                    }
                });
            }
        });
    }
}
