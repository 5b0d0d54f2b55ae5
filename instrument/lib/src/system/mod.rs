//! Safe wrappers of the parts of libc that the library needs.

mod allocator;
mod c_text;
mod clock;
mod descriptors;
mod fast_clock;
mod file;
mod guard;
mod lock;
mod threads;

use std::ffi::CStr;

pub use allocator::is_short_of_memory;
pub use c_text::CText;
pub use clock::{cpu_time, now, use_vdso, wall_time};
pub use descriptors::DescriptorCanary;
pub use fast_clock::FastClock;
pub use file::{OpenFile, OutputFile, bytes_of, detach_mapping, map_memory};
pub use guard::{errno, guarded, guarded_with, without_cancellation};
pub use lock::{PollingLock, lock};
pub use threads::{ThreadExitHook, spawn_with_signals_blocked, tid};

pub fn host_name() -> String {
    let mut name = [0_u8; 65];
    // SAFETY: it writes no more than the length that it is given.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(handler) };
}
