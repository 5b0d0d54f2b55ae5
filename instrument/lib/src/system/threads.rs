//! Thread IDs, the library's own background thread, and hooks that run when a thread ends.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

pub fn tid() -> u32 {
    // SAFETY: it takes no arguments. glibc has had a wrapper only since 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

/// Starts a thread that receives none of the program's signals.
pub fn spawn_with_signals_blocked(work: impl FnOnce() + Send + 'static) {
    // SAFETY: zeroes are a valid set, and the caller's mask is put back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let _ = std::thread::Builder::new().name("gpuacct".into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
    }
}

/// A function to run when a thread ends. Unlike the destructor of a `thread_local`, it runs after the
/// program's own, and not at `exit`, where the program's handlers may still use timers.
pub struct ThreadExitHook {
    handler: unsafe extern "C" fn(*mut c_void),
    /// The pthread key plus one, or zero until the key is created.
    key: AtomicU64,
}

impl ThreadExitHook {
    pub const fn new(handler: extern "C" fn(*mut c_void)) -> Self {
        Self { handler, key: AtomicU64::new(0) }
    }

    /// Makes the handler run when the calling thread ends.
    pub fn arm(&self) {
        let mut new = 0;
        // SAFETY: the library is never unloaded, and the value is never dereferenced.
        unsafe {
            if self.key.load(Acquire) == 0
                && libc::pthread_key_create(&mut new, Some(self.handler)) == 0
                && self.key.compare_exchange(0, u64::from(new) + 1, AcqRel, Acquire).is_err()
            {
                libc::pthread_key_delete(new);
            }
            if let Some(key) = self.key.load(Acquire).checked_sub(1) {
                libc::pthread_setspecific(key as libc::pthread_key_t, ptr::dangling());
            }
        }
    }
}
