//! Values that a forked child must not inherit.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use arc_swap::ArcSwapOption;

use super::Process;

/// A value that only the process that made it may use. A forked child neither sees nor drops it,
/// since its sockets are the parent's and its mutexes may be locked by threads that are gone.
pub(crate) struct ProcessBound<T> {
    process: &'static Process,
    value: ManuallyDrop<T>,
}

impl<T> ProcessBound<T> {
    pub fn new(process: &'static Process, value: T) -> Self {
        ProcessBound { process, value: ManuallyDrop::new(value) }
    }

    pub fn get(&self) -> Option<&T> {
        self.process.is_current().then_some(&self.value)
    }

    pub fn process(&self) -> &'static Process {
        self.process
    }

    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.process.is_current().then_some(&mut self.value)
    }
}

impl<T> Drop for ProcessBound<T> {
    fn drop(&mut self) {
        if self.process.is_current() {
            // SAFETY: this is the only place that drops the value, and nothing reads it afterwards.
            unsafe { ManuallyDrop::drop(&mut self.value) }
        }
    }
}

/// A value that each process makes for itself. It has no mutex, which a fork could copy in its locked state.
pub(crate) struct PerProcess<T>(ArcSwapOption<ProcessBound<Arc<T>>>);

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        PerProcess(ArcSwapOption::const_empty())
    }

    /// Threads that race may each call `make`, but all get the same value.
    pub fn get_or_init(&self, process: &'static Process, mut make: impl FnMut() -> T) -> Arc<T> {
        loop {
            let known = self.0.load();
            if let Some(value) = known.as_ref().and_then(|value| value.get()) {
                return value.clone();
            }
            self.0.compare_and_swap(&known, Some(Arc::new(ProcessBound::new(process, Arc::new(make())))));
        }
    }

    pub fn get(&self) -> Option<Arc<T>> {
        self.0.load().as_ref()?.get().cloned()
    }

    pub fn take(&self) -> Option<Arc<T>> {
        self.0.swap(None)?.get().cloned()
    }
}
