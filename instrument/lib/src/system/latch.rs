//! A lock for what one thread uses all the time and others rarely.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

/// It costs half of a mutex, because letting go is a plain store. The price is that waiting is polling.
pub struct Latch<T> {
    is_taken: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that has taken it reaches the value.
unsafe impl<T: Send> Sync for Latch<T> {}

pub struct Taken<'a, T>(&'a Latch<T>);

impl<T> Drop for Taken<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_taken.store(false, Release);
    }
}

impl<T> Taken<'_, T> {
    #[inline(always)]
    pub fn value(&mut self) -> &mut T {
        // SAFETY: there is one `Taken` at a time, and this borrows it.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Latch<T> {
    pub fn new(value: T) -> Self {
        Self { is_taken: false.into(), value: value.into() }
    }

    #[inline(always)]
    pub fn take(&self) -> Taken<'_, T> {
        while self.is_taken.swap(true, Acquire) {
            pause();
        }
        Taken(self)
    }
}

#[cold]
fn pause() {
    super::uncancelled(|| std::thread::sleep(Duration::from_micros(20)));
}
