//! Shields the program from the library's panics, its changes of `errno` and its cancellation points.

use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};

#[inline]
pub fn errno() -> *mut c_int {
    // SAFETY: it has no preconditions.
    unsafe { libc::__errno_location() }
}

/// Runs `work` and restores `errno`. If `work` panics, the result is the default value.
#[inline(always)]
pub fn guarded<T: Default>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the address is that of this thread's `errno`.
    unsafe { guarded_with(errno(), work) }
}

/// Does the same as [`guarded`], for a caller that already has the address of `errno`.
///
/// # Safety
///
/// `errno` must be the calling thread's.
#[inline(always)]
pub unsafe fn guarded_with<T: Default>(errno: *mut c_int, work: impl FnOnce() -> T) -> T {
    // SAFETY: the caller guarantees that the address is valid.
    let before = unsafe { *errno };
    let result = panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_default();
    // SAFETY: as above.
    unsafe { *errno = before };
    result
}

/// Runs `work` with `pthread_cancel` deferred. A cancellation within one of the library's system calls would
/// abort the program.
pub fn without_cancellation<T>(work: impl FnOnce() -> T) -> T {
    const PTHREAD_CANCEL_DISABLE: libc::c_int = 1;
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: libc::c_int, before: &mut libc::c_int) -> libc::c_int;
    }
    let mut before = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut before);
    let result = work();
    pthread_setcancelstate(before, &mut 0);
    result
}
