//! What the library needs of libc, behind safe functions.

mod allocator;
mod clock;
mod current;
mod descriptors;
mod file;
mod latch;
mod text;
mod ticker;

use std::ffi::CStr;

pub use allocator::is_short_of_memory;
pub use clock::{cpu_time, now, wall_time};
pub use current::{ThreadEnd, guarded, recorder, recorder_if_any, set_up, with_known_thread, with_thread};
pub use descriptors::DescriptorWatch;
pub use file::{Opened, OwnFile, bytes_of, map_memory};
pub use latch::Latch;
pub use text::Text;
pub use ticker::Ticker;

pub fn tid() -> u32 {
    // SAFETY: it takes no arguments. glibc has had a wrapper only since 2.30.
    unsafe { libc::syscall(libc::SYS_gettid) as u32 }
}

pub fn host_name() -> String {
    let mut name = [0_u8; 65];
    // SAFETY: it writes no more than it is told.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(handler) };
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn_deaf(work: impl FnOnce() + Send + 'static) {
    // SAFETY: zeroes are a valid set, and the caller's mask is put back.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let _ = std::thread::Builder::new().name("gpuacct".into()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
    }
}

/// Puts off `pthread_cancel`, which would abort the program if it struck in a system call of ours.
pub fn uncancelled<T>(work: impl FnOnce() -> T) -> T {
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
