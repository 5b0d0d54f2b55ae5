//! Locks.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::guard::without_cancellation;

/// Locks a mutex and ignores poisoning, so that one caught panic does not disable all users of the lock.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A lock for data that one thread uses all the time and others rarely. Unlocking is a plain store, so it
/// costs half as much as a mutex. In exchange, a waiting thread has to poll.
pub struct PollingLock<T> {
    is_locked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that holds the lock can reach the value.
unsafe impl<T: Send> Sync for PollingLock<T> {}

pub struct PollingGuard<'a, T>(&'a PollingLock<T>);

impl<T> Drop for PollingGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_locked.store(false, Release);
    }
}

impl<T> PollingGuard<'_, T> {
    #[inline(always)]
    pub fn value(&mut self) -> &mut T {
        // SAFETY: only one guard exists at a time, and the result borrows it.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> PollingLock<T> {
    pub fn new(value: T) -> Self {
        Self { is_locked: false.into(), value: value.into() }
    }

    #[inline(always)]
    pub fn lock(&self) -> PollingGuard<'_, T> {
        while self.is_locked.swap(true, Acquire) {
            pause();
        }
        PollingGuard(self)
    }
}

#[cold]
fn pause() {
    without_cancellation(|| std::thread::sleep(Duration::from_micros(20)));
}
